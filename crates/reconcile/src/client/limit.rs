//! A limit on how often something may happen.

use std::time::Duration;

use tokio::time::Instant;

/// How many requests one client may send. Watches do not count.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    interval: Duration,
    burst: u32,
}

impl RateLimit {
    /// `burst` requests at once (at least one), then `per_second`. `None`, for no limit, unless that is above zero.
    pub fn new(per_second: f64, burst: u32) -> Option<Self> {
        // The floor of one in an hour keeps the arithmetic on instants in range.
        (per_second > 0.0).then(|| Self::every(Duration::from_secs_f64(per_second.recip().min(3600.0)), burst))
    }

    /// `burst` at once, then one each `interval`.
    pub const fn every(interval: Duration, burst: u32) -> Self {
        Self { interval, burst }
    }
}

/// A token bucket, kept as the instant at which it is full again.
#[derive(Clone, Copy)]
pub struct Bucket(Instant);

impl Bucket {
    /// One that has its whole burst.
    pub fn full(now: Instant) -> Self {
        Self(now)
    }

    /// How long until it holds a token.
    pub fn wait(self, limit: RateLimit, now: Instant) -> Duration {
        let allowance = limit.interval.saturating_mul(limit.burst.saturating_sub(1));
        self.0.saturating_duration_since(now).saturating_sub(allowance)
    }

    /// Takes a token, or the next that will come.
    pub fn take(&mut self, limit: RateLimit, now: Instant) {
        self.0 = self.0.max(now) + limit.interval;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_goes_at_once_and_the_rest_at_the_rate() {
        let (limit, start) = (RateLimit::new(10.0, 3).unwrap(), Instant::now());
        let mut bucket = Bucket::full(start);
        let waits = [0, 0, 0, 0, 0, 60, 60, 60, 60].map(|seconds| {
            let now = start + Duration::from_secs(seconds);
            let wait = bucket.wait(limit, now);
            bucket.take(limit, now);
            wait.as_millis()
        });
        assert_eq!(waits, [0, 0, 0, 100, 200, 0, 0, 0, 100]);
    }

    #[test]
    fn only_a_rate_above_zero_is_a_limit() {
        let rates = [f64::NAN, -1.0, 0.0, f64::MIN_POSITIVE, f64::INFINITY];
        assert_eq!(rates.map(|rate| RateLimit::new(rate, 0).is_some()), [false, false, false, true, true]);
    }
}
