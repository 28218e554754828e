//! Setpoint's own kinds, on the real program and against Git servers on loopback. They need `git` on `PATH`.
//!
//! Those that need more run only when asked for: `cargo test --test delivery -- --ignored`. No test depends on how long
//! anything takes.

#![cfg(test)]
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/api.rs"]
mod api;
mod blueprints;
mod commits;
mod drift;
mod failover;
mod hub;
mod install;
mod instances;
mod plans;
mod platform;
#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/process.rs"]
mod process;
mod pruning;
#[path = "../monitoring/serve.rs"]
mod serve;
mod setbacks;
mod sources;
mod waves;
