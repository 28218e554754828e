//! The two ways in. Each finds out who is calling, and hands the request to [`crate::dispatch`].

mod connection;
mod gzip;
mod listener;
mod local;
mod websocket;
mod wire;

pub use listener::{ServeError, Tls};
pub use local::LocalService;
pub(crate) use websocket::refuse_foreign_page;

/// The cryptography behind all TLS, in and out.
pub(crate) fn crypto() -> std::sync::Arc<rustls::crypto::CryptoProvider> {
    #[allow(deprecated, reason = "the post-quantum provider needs aws-lc, whose first key costs 40 ms or more")]
    rustls::crypto::ring::default_provider().into()
}
