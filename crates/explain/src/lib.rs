//! Why an object has not converged, and what a change will do. It is a client of any Kubernetes API server.
//!
//! ```text
//! why:   API ◀─ wants ─ World ─▶ rules ─▶ findings: a chain of objects, and a typed cause
//! plan:  API ─▶ Replica ─▶ a sandbox ─▶ Trial: settle, apply, settle ─▶ Forecast, with the findings of `why`
//! ```
//!
//! A rule is a function of what has been read. What it asks for and does not find is fetched, and it runs again.

mod near;
pub mod plan;
mod references;
mod text;
pub mod why;

pub use text::Style;

/// Why there is no answer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The server refused, or was not reached.
    #[error("{0}")]
    Api(#[from] setpoint_reconcile::Error),
    /// A request that the answer rests on has failed.
    #[error("cannot read {0}: {1}")]
    Unreadable(String, String),
    /// The object in question.
    #[error("{0} was not found")]
    NotFound(String),
}
