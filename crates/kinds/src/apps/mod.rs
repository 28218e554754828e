//! The `apps` group.

mod deployment;
mod replica_set;
mod workload;
