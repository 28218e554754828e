//! The `apps` group.

mod deployment;
mod replica_set;
pub(crate) mod workload;
