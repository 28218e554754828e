//! The metrics of Syncs. A Sync's series go with it.

use std::sync::LazyLock;

use setpoint_reconcile::Key;
use setpoint_telemetry::metrics::{self, Counter, Family, Gauge, Histogram};

const LABELS: [&str; 2] = ["namespace", "name"];
const LAG_BOUNDS: &[f64] = &[0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 60.0, 600.0];

struct Families {
    drifted: Family<Gauge, 2>,
    corrections: Family<Counter, 2>,
    partial_applies: Family<Counter, 2>,
    rollbacks: Family<Counter, 2>,
    lag: Family<Histogram, 0>,
}

static FAMILIES: LazyLock<Families> = LazyLock::new(|| {
    let all = metrics::of_process();
    Families {
        drifted: all.gauges("setpoint_sync_drifted_objects", "Objects that differ from Git, in all clusters", LABELS),
        corrections: all.counters(
            "setpoint_sync_drift_corrections_total",
            "Drifted objects that were put back",
            LABELS,
        ),
        partial_applies: all.counters(
            "setpoint_sync_partial_applies_total",
            "Times that a cluster refused part of a commit which it had begun to take",
            LABELS,
        ),
        rollbacks: all.counters("setpoint_sync_rollbacks_total", "Commits that were judged to have failed", LABELS),
        lag: all.histograms(
            "setpoint_sync_drift_detection_lag_seconds",
            "From a change to a field that Git sets until it was known as drift",
            [],
            LAG_BOUNDS,
        ),
    }
});

#[derive(Clone)]
pub(super) struct Meter {
    pub(super) drifted: Gauge,
    pub(super) corrections: Counter,
    pub(super) partial_applies: Counter,
    pub(super) rollbacks: Counter,
    pub(super) lag: Histogram,
}

impl Meter {
    pub(super) fn of(sync: &Key) -> Self {
        let (all, labels) = (&*FAMILIES, [sync.namespace(), sync.name()]);
        Self {
            drifted: all.drifted.get(labels),
            corrections: all.corrections.get(labels),
            partial_applies: all.partial_applies.get(labels),
            rollbacks: all.rollbacks.get(labels),
            lag: all.lag.get([]),
        }
    }

    pub(super) fn forget(sync: &Key) {
        let (all, labels) = (&*FAMILIES, [("namespace", sync.namespace()), ("name", sync.name())]);
        all.drifted.remove(&labels);
        [&all.corrections, &all.partial_applies, &all.rollbacks].iter().for_each(|family| family.remove(&labels));
    }
}
