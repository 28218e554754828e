//! The core group.

mod config_map;
pub(crate) mod event;
pub(crate) mod namespace;
pub(crate) mod pod;
mod node;
mod secret;
mod service;
mod service_account;
