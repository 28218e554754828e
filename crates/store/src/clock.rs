//! The time of day, behind a function that tests replace.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

/// Tells the time since the Unix epoch. Lifetimes outlast the process, so a monotonic clock will not do.
pub(crate) type Clock = Arc<dyn Fn() -> Duration + Send + Sync>;

#[expect(clippy::disallowed_methods, reason = "this is the store's edge, and it depends on no other crate of ours")]
pub(crate) fn system() -> Clock {
    Arc::new(|| SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}
