//! The API as its clients see it, on the real store.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod access;
mod admission;
mod apply;
mod audit;
mod bootstrap;
mod conversion;
mod custom;
mod deletion;
mod door;
mod encryption;
mod eviction;
mod formats;
mod front_proxy;
mod harness;
mod https;
mod impersonation;
mod lists;
mod oidc;
mod openapi;
mod remote;
mod reviews;
mod services;
mod system;
mod token_webhook;
mod watches;
mod webhooks;
mod websocket;
mod writes;
