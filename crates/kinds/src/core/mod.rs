//! The core group.

mod config_map;
pub(crate) mod event;
pub(crate) mod namespace;
mod node;
pub(crate) mod pod;
mod secret;
mod service;
mod service_account;
