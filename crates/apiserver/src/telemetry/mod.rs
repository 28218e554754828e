//! What the server tells of itself and of the cluster: `/metrics`, and a span for each request.
//!
//! Convergence is measured here, where every write to every kind passes, whoever its controller is. It costs one look
//! at each written object's status, and memory only for objects that are behind.

mod causes;
mod kinds;
mod requests;
mod restarts;
mod scrape;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub(crate) use requests::{Measure, count_rejection};
pub(crate) use scrape::answer;
use setpoint_telemetry::metrics::Metrics;

use crate::ApiServer;
use crate::registry::Registry;

pub(crate) struct Telemetry {
    metrics: Metrics,
    requests: requests::Families,
    pub(crate) kinds: kinds::Kinds,
    pub(crate) causes: causes::Causes,
    has_elections: AtomicBool,
    /// Held during a scrape, so that many at once take no more memory.
    scraping: Arc<tokio::sync::Mutex<()>>,
}

impl Telemetry {
    pub(crate) fn new(registry: &Registry) -> Self {
        let metrics = Metrics::default();
        Self {
            requests: requests::Families::new(&metrics),
            kinds: kinds::Kinds::new(&metrics, registry),
            causes: causes::Causes::default(),
            has_elections: true.into(),
            scraping: Arc::default(),
            metrics,
        }
    }

    /// Drops the series of a custom kind whose definition is gone.
    pub(crate) fn forget(&self, group: &str, plural: &str) {
        self.kinds.forget(group, plural);
        self.requests.forget(group, plural);
    }
}

impl ApiServer {
    /// Says that the controllers and the scheduler hold no elections, so that Leases from earlier days raise no alarm.
    pub fn expect_no_leaders(&self) {
        self.0.telemetry.has_elections.store(false, Ordering::Relaxed);
    }
}
