//! `setpoint console` on a running cluster: its routes over plain HTTP, and its page in headless Chromium.
//!
//! No test depends on how long anything takes. Each waits for a state, and gives up only after minutes.

// Lets the helpers, too, fail by panicking.
#![cfg(test)]

#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/api.rs"]
mod api;
mod browser;
mod guard;
mod page;
#[allow(dead_code, reason = "the cluster's tests use the rest")]
#[path = "../cluster/process.rs"]
mod process;
mod stage;
mod views;
