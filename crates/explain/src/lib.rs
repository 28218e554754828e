//! Why an object has not converged, what a change will do, and who changed what. It is a client of the API.
//!
//! ```text
//! why:   API ◀─ wants ─ World ─▶ rules ─▶ findings: a chain of objects, and a typed cause
//! plan:  API ─▶ Replica ─▶ a sandbox ─▶ Trial: settle, apply, settle ─▶ Forecast, with the findings of `why`
//! ```
//!
//! A rule is a function of what has been read. What it asks for and does not find is fetched, and it runs again. For
//! questions that are asked again and again, an [`Inquirer`](why::Inquirer) looks in the caller's memory first.

pub mod history;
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
    /// Its controllers were still writing.
    #[error("the sandbox has not settled within {0:?}\n  Plan a smaller change.")]
    Unsettled(std::time::Duration),
    /// It is not Setpoint's, or has its objects only in memory.
    #[error("this server keeps no history; Setpoint's does, unless it has no data folder")]
    NoHistory,
    /// With the object and the reason.
    #[error("cannot restore {0}: {1}")]
    CannotUndo(String, String),
}
