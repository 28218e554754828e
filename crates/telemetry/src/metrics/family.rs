//! The series of one name. Unlike the library's own family, it has a limit, and finds a series without allocating.

use std::fmt;
use std::hash::BuildHasher;
use std::sync::Arc;

use hashbrown::{DefaultHashBuilder, HashTable};
use parking_lot::RwLock;
use prometheus_client::encoding::{EncodeMetric, MetricEncoder};
use prometheus_client::metrics::{MetricType, TypedMetric};

use super::Labels;

/// Of one family. Further ones are counted together, with [`OTHER`] in each label.
pub const MOST_SERIES: usize = 10_000;
/// The value that stands for those which are past a limit.
pub const OTHER: &str = "other";

/// Clones share it.
pub struct Family<M, const N: usize>(Arc<Shared<M, N>>);

struct Shared<M, const N: usize> {
    labels: Labels<N>,
    make: Box<dyn Fn() -> M + Send + Sync>,
    hasher: DefaultHashBuilder,
    series: RwLock<HashTable<Series<M, N>>>,
}

struct Series<M, const N: usize> {
    hash: u64,
    values: [Box<str>; N],
    metric: M,
}

impl<M, const N: usize> Series<M, N> {
    fn has(&self, values: [&str; N]) -> bool {
        // With AVX-512, `memcmp` takes hundreds of cycles for two empty strings.
        self.values
            .iter()
            .zip(values)
            .all(|(its, value)| its.len() == value.len() && (value.is_empty() || **its == *value))
    }
}

impl<M: Clone, const N: usize> Family<M, N> {
    pub(super) fn new(labels: Labels<N>, make: impl Fn() -> M + Send + Sync + 'static) -> Self {
        let (hasher, series) = Default::default();
        Self(Arc::new(Shared { labels, make: Box::new(make), hasher, series }))
    }

    /// The series with these values, in the order of the labels. From now on it is exported.
    pub fn get(&self, values: [&str; N]) -> M {
        let hash = self.0.hasher.hash_one(values);
        let found = self.0.series.read().find(hash, |it| it.has(values)).map(|it| it.metric.clone());
        found.unwrap_or_else(|| self.insert(hash, values))
    }

    /// Drops the series that have all these labels, each as its name and value.
    pub fn remove(&self, labels: &[(&str, &str)]) {
        let has = |series: &Series<M, N>, label| {
            self.0.labels.into_iter().zip(&series.values).any(|(name, it)| (name, &**it) == label)
        };
        self.0.series.write().retain(|series| !labels.iter().all(|label| has(series, *label)));
    }

    fn insert(&self, mut hash: u64, mut values: [&str; N]) -> M {
        let mut all = self.0.series.write();
        if all.len() >= MOST_SERIES && all.find(hash, |it| it.has(values)).is_none() {
            values = [OTHER; N];
            hash = self.0.hasher.hash_one(values);
        }
        let new = || Series { hash, values: values.map(Box::from), metric: (self.0.make)() };
        all.entry(hash, |it| it.has(values), |it| it.hash).or_insert_with(new).get().metric.clone()
    }
}

impl<M: EncodeMetric + TypedMetric, const N: usize> EncodeMetric for Family<M, N> {
    fn encode(&self, mut encoder: MetricEncoder) -> fmt::Result {
        let all = self.0.series.read();
        let mut sorted = Vec::from_iter(all.iter());
        sorted.sort_unstable_by_key(|series| &series.values);
        sorted.into_iter().try_for_each(|series| {
            let labels: [_; N] = std::array::from_fn(|at| (self.0.labels[at], &*series.values[at]));
            series.metric.encode(encoder.encode_family(&labels)?)
        })
    }

    fn metric_type(&self) -> MetricType {
        M::TYPE
    }

    fn is_empty(&self) -> bool {
        self.0.series.read().is_empty()
    }
}

impl<M, const N: usize> Clone for Family<M, N> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<M, const N: usize> fmt::Debug for Family<M, N> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "Family({:?})", self.0.labels)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Metrics;
    use super::*;

    #[test]
    fn past_the_limit_nothing_is_lost_and_nothing_grows() {
        let metrics = Metrics::default();
        let family = metrics.counters("calls_total", "Calls", ["a", "b"]);
        for number in (0..MOST_SERIES + 5).chain([0]) {
            family.get([&number.to_string(), ""]).inc();
        }
        assert_eq!([family.get([OTHER; 2]).get(), family.get(["0", ""]).get()], [5, 2]);
        assert_eq!(metrics.text().lines().filter(|line| !line.starts_with('#')).count(), MOST_SERIES + 1);
    }

    #[test]
    fn values_do_not_run_into_each_other() {
        let family = Metrics::default().counters("calls_total", "Calls", ["a", "b"]);
        family.get(["x", ""]).inc();
        assert_eq!(family.get(["", "x"]).get(), 0);
    }
}
