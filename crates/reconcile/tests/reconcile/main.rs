//! The crate from outside, against a server that each test scripts. The clock is paused, so waits take no time.

// The allowances for tests in `clippy.toml` reach only code under this attribute.
#![cfg(test)]

mod cache;
mod client;
mod driver;
mod election;
mod events;
mod follow;
mod queue;
mod server;
