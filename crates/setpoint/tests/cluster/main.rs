//! The real program, with its real store, driven as its users drive it: by flags, signals and HTTPS on loopback.
//!
//! No test depends on how long anything takes. Each waits for a state, and gives up only after minutes.

// Lets the helpers, too, fail by panicking.
#![cfg(test)]

mod access;
mod admission;
mod aggregation;
mod api;
mod apply;
mod asking;
mod at_rest;
mod authorizers;
mod backup;
mod certificates;
mod crashes;
mod daemons;
mod envtest;
#[cfg(target_os = "linux")]
mod etcd;
mod first_run;
mod formats;
mod history;
mod housekeeping;
mod identity;
mod jobs;
mod joining;
mod layers;
mod metrics;
mod network;
mod overload;
mod policies;
mod process;
mod protection;
mod quota;
mod refusals;
mod roles;
mod scaling;
mod scheduling;
mod stateful;
mod test_cluster;
mod tokens;
mod tracing;
mod volumes;
