//! The two ways in. Each finds out who is calling, and hands the request to [`crate::dispatch`].

mod connection;
mod gzip;
mod listener;
mod local;
mod websocket;
mod wire;

pub use listener::{ServeError, Tls};
pub use local::LocalService;
pub(crate) use setpoint_tls::crypto;
pub(crate) use websocket::refuse_foreign_page;
