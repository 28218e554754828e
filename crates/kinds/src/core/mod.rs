//! The core group.

mod config_map;
mod endpoints;
pub(crate) mod event;
mod limit_range;
pub(crate) mod namespace;
mod node;
pub(crate) mod pod;
mod pod_template;
mod replication_controller;
mod resource_quota;
mod secret;
mod service;
mod service_account;
pub(crate) mod volume;
