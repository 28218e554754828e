//! How long to wait after failures in a row.

use std::time::Duration;

/// A delay that doubles with each failure, up to a limit.
#[derive(Clone, Copy)]
pub(crate) struct Backoff {
    pub(crate) first: Duration,
    pub(crate) longest: Duration,
}

impl Backoff {
    /// The delay after a failure that followed `earlier` others.
    pub(crate) fn delay(self, earlier: u32) -> Duration {
        self.first.saturating_mul(2_u32.saturating_pow(earlier)).min(self.longest)
    }

    /// The same, [`spread`] so that clients that failed together do not return together.
    pub(crate) fn jittered(self, earlier: u32) -> Duration {
        spread(self.delay(earlier))
    }
}

/// `delay`, and up to half as much again.
pub(crate) fn spread(delay: Duration) -> Duration {
    delay.mul_f64(1.0 + fastrand::f64() / 2.0)
}
