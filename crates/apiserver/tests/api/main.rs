//! The API as its clients see it, on the real store.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod access;
mod admission;
mod apply;
mod bootstrap;
mod conversion;
mod custom;
mod deletion;
mod eviction;
mod formats;
mod harness;
mod https;
mod lists;
mod openapi;
mod remote;
mod reviews;
mod services;
mod system;
mod watches;
mod websocket;
mod writes;
