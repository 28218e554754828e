//! The API as its clients see it, on the real store.
#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod access;
mod admission;
mod apply;
mod audit;
mod authorizers;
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
mod nodes;
mod openapi;
mod pod_security;
mod quota;
mod remote;
mod reviews;
mod services;
mod system;
mod token_webhook;
mod tokens;
mod watches;
mod webhooks;
mod websocket;
mod writes;
