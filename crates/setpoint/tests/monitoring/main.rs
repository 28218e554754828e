//! Watching the real program from outside: its roles' ports, and all that is in `deploy/monitoring`.
//!
//! The tests that need `prometheus` and `promtool` on `PATH`, or root, run only when asked for:
//! `cargo test --test monitoring -- --ignored`. No test depends on how long anything takes.

#![cfg(test)]

#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/api.rs"]
mod api;
mod caller;
mod live;
#[cfg(target_os = "linux")]
mod node;
mod ports;
#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/process.rs"]
mod process;
mod prometheus;
mod promql;
mod rules;
mod serve;
mod shipped;
