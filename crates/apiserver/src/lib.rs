//! Setpoint's Kubernetes API server: the only way to the store.
//!
//! Every request takes the same road, whether it came over TLS or from inside the process:
//!
//! ```text
//! transport ─▶ authn ─▶ audit ─▶ flow ─▶ authz ─┬▶ read         get, list, watch
//!                                               ├▶ write        create, update, patch, delete ─▶ admission
//!                                               ├▶ special      reviews, tokens, eviction     ─▶ admission
//!                                               ├▶ nodes        logs, exec, proxies           ─▶ admission
//!                                               ├▶ metrics      what nodes and pods use
//!                                               ├▶ aggregation  another server's API
//!                                               └▶ system       discovery, health, OpenAPI, `/metrics`
//! ```
//!
//! The server knows kinds only through [`setpoint_kinds`]. Objects leave the store as the JSON that they were written
//! in; a read decodes one only to show it in another form.

#![warn(missing_docs)]

mod admission;
mod aggregation;
mod audit;
mod authn;
mod authz;
mod body;
mod bootstrap;
mod chunk;
mod config_file;
mod deadline;
mod definitions;
mod dispatch;
mod encryption;
mod error;
mod flow;
mod history;
mod media;
mod metrics;
mod nodes;
mod notes;
mod offload;
mod outbound;
mod query;
mod read;
mod registry;
mod reloaded;
mod render;
mod route;
mod server;
mod special;
mod summary;
mod system;
mod telemetry;
mod transport;
mod user;
mod write;

pub use admission::{Admission, is_reserved_label};
pub use aggregation::Aggregation;
pub use audit::{Audit, AuditBatching, AuditDelivery, AuditRotation};
pub use authn::{
    Authentication, FrontProxy, Oidc, OidcFlags, ServiceAccountTokens, TokenFile, TokenKeys, TokenSigner, TokenWebhook,
};
pub use authz::{Authorization, AuthorizationWebhook};
pub use body::Body;
pub use config_file::ConfigError;
pub use encryption::Encryption;
pub use flow::Overload;
pub use nodes::NodeAccess;
pub use server::{ApiServer, Config, StartError};
pub use setpoint_kinds::Settings;
pub use transport::{LocalService, ServeError, Tls};
pub use user::{NODE_CALLER, User};

type BoxError = Box<dyn std::error::Error + Send + Sync>;
type Response = http::Response<Body>;

/// The same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
