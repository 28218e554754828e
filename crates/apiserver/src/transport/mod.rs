//! The two ways in. Each finds out who is calling, and hands the request to [`crate::dispatch`].

mod connection;
mod listener;
mod local;

pub use listener::{ServeError, Tls};
pub use local::LocalService;
