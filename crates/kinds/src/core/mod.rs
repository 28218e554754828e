//! The core group.

mod config_map;
pub(crate) mod namespace;
