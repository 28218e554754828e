//! Spans, and which one is current.

mod collector;
mod context;
mod export;
mod otlp;
mod span;

use std::sync::OnceLock;

pub use collector::{Collector, CollectorError, Protocol};
pub use context::Context;
pub use export::Exporter;
use http::HeaderName;
pub use span::{Kind, Span};

/// Names the span that a request is sent from.
pub const PARENT_HEADER: HeaderName = HeaderName::from_static("traceparent");
/// Asks a watch in JSON to begin each event with the span that wrote it, if that is known.
pub const CAUSES_HEADER: HeaderName = HeaderName::from_static("setpoint-causes");
/// How such an event begins. A [`Context`] follows, then `",` and the usual members.
pub const CAUSED_EVENT: &str = r#"{"traceparent":""#;

static TRACER: OnceLock<Tracer> = OnceLock::new();

struct Tracer {
    /// Of the traces that begin here, how many are sampled.
    share: f64,
    outbox: Option<export::Outbox>,
}

tokio::task_local! {
    static CURRENT: Option<Context>;
}

/// Turns spans on for this process. Without a collector they only give the log its ids. It needs a Tokio runtime, and
/// only the first call counts.
pub fn start(collector: Option<Collector>, share: f64) -> Option<Exporter> {
    let (outbox, exporter) = collector.map(export::start).unzip();
    TRACER.set(Tracer { share: if outbox.is_some() { share } else { 0.0 }, outbox }).ok().and(exporter)
}

/// Whether [`start`] has been called.
pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// The span that this code runs in.
pub fn current() -> Option<Context> {
    CURRENT.try_with(|current| *current).ok().flatten()
}

/// Runs `work` in a span.
pub fn enter<T>(span: Option<Context>, work: impl FnOnce() -> T) -> T {
    CURRENT.sync_scope(span, work)
}

/// The same, for a future.
pub fn within<F: Future>(span: Option<Context>, work: F) -> impl Future<Output = F::Output> {
    CURRENT.scope(span, work)
}
