//! Metrics, in Prometheus' text format.

mod family;
mod process;

use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;

pub use family::{Family, MOST_SERIES, OTHER};
use parking_lot::Mutex;
use prometheus_client::encoding::EncodeMetric;
use prometheus_client::encoding::prometheus_text;
pub use prometheus_client::encoding::prometheus_text::CONTENT_TYPE;
use prometheus_client::metrics::TypedMetric;
pub use prometheus_client::metrics::counter::Counter;
pub use prometheus_client::metrics::gauge::Gauge;
pub use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

/// A gauge of seconds.
pub type Seconds = Gauge<f64, AtomicU64>;

/// The names of a family's labels.
pub type Labels<const N: usize> = [&'static str; N];

/// A set of families. Each `help` is a sentence without its full stop.
#[derive(Default)]
pub struct Metrics {
    registry: Mutex<Registry>,
    refreshers: Mutex<Vec<fn()>>,
}

impl Metrics {
    /// Adds a family of counters. `name` ends in `_total`.
    pub fn counters<const N: usize>(&self, name: &str, help: &str, labels: Labels<N>) -> Family<Counter, N> {
        self.add(name.trim_end_matches("_total"), help, Family::new(labels, Counter::default))
    }

    /// Adds a family of gauges.
    pub fn gauges<const N: usize>(&self, name: &str, help: &str, labels: Labels<N>) -> Family<Gauge, N> {
        self.add(name, help, Family::new(labels, Gauge::default))
    }

    /// The same, for fractions.
    pub fn seconds<const N: usize>(&self, name: &str, help: &str, labels: Labels<N>) -> Family<Seconds, N> {
        self.add(name, help, Family::new(labels, Seconds::default))
    }

    /// Adds a family of histograms, whose buckets end at `bounds`.
    pub fn histograms<const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: Labels<N>,
        bounds: &'static [f64],
    ) -> Family<Histogram, N> {
        self.add(name, help, Family::new(labels, || Histogram::new(bounds.iter().copied())))
    }

    /// Has `refresh` called before each [`text`](Self::text), for a gauge that changes as time passes.
    pub fn before_each_scrape(&self, refresh: fn()) {
        self.refreshers.lock().push(refresh);
    }

    /// The families that have a series. The texts of two sets can be joined.
    pub fn text(&self) -> String {
        let refreshers = self.refreshers.lock().clone();
        refreshers.into_iter().for_each(|refresh| refresh());
        let mut text = String::new();
        // Only the writer could fail, and a string does not.
        let _ = prometheus_text::encode(&mut text, &self.registry.lock());
        text
    }

    fn add<M, const N: usize>(&self, name: &str, help: &str, family: Family<M, N>) -> Family<M, N>
    where
        M: EncodeMetric + TypedMetric + Send + Sync + 'static,
    {
        self.registry.lock().register(name, help, family.clone());
        family
    }
}

/// The set that all roles of this process share.
pub fn of_process() -> &'static Metrics {
    static SHARED: LazyLock<Metrics> = LazyLock::new(Metrics::default);
    &SHARED
}

/// That set's text, and what the process uses.
pub fn process_text() -> String {
    of_process().text() + &process::usage().text()
}

/// Notes the time for `process_start_time_seconds`. Without it, that is the time of the first scrape.
pub fn note_start() {
    LazyLock::force(&process::STARTED);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_labels_value_stays_text_and_an_empty_family_is_left_out() {
        let metrics = Metrics::default();
        metrics.gauges("unused", "Nothing", ["a"]);
        metrics.counters("calls_total", "Calls", ["who"]).get(["a\"} 9\n\\"]).inc();
        let expected =
            "# HELP calls_total Calls.\n# TYPE calls_total counter\ncalls_total{who=\"a\\\"} 9\\n\\\\\"} 1\n";
        assert_eq!(metrics.text(), expected);
    }

    #[test]
    fn the_process_tells_what_it_uses() {
        let text = process_text();
        let value = |name| text.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<f64>().ok());
        assert!(value("process_cpu_seconds_total").unwrap() > 0.0, "{text}");
        assert!(value("process_start_time_seconds").unwrap() > 1e9, "{text}");
        assert_eq!(value("process_resident_memory_bytes").is_some_and(|it| it > 1e5), cfg!(target_os = "linux"));
    }
}
