//! How often each fault strikes.

use std::time::Duration;

use crate::clock::up_to;

/// The most that a watch event, or a late write, is held back.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_secs(10);
const LONGEST_WATCH: Duration = Duration::from_secs(180);

/// The chance of each fault. The default is none at all.
#[derive(Clone, Copy, Default)]
pub(crate) struct Weather {
    slow: f64,
    failed: f64,
    lost: f64,
    late: f64,
    crash: f64,
    lag: f64,
    cut: f64,
}

/// What becomes of one request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Answered,
    /// It has no effect, and its sender cannot tell.
    Failed,
    /// It takes effect, and its sender gets an error.
    ReplyLost,
    /// Its sender gets an error, and it takes effect afterwards.
    Late,
    /// It takes effect, and its sender's process dies.
    Crash,
}

impl Weather {
    /// Each seed leaves some faults out, since one that is common can hide what a rare one would show.
    pub(crate) fn stormy() -> Self {
        let some = |most: f64| if fastrand::u8(..4) == 0 { 0.0 } else { most * fastrand::f64() };
        let (slow, lag, cut) = (some(0.3), some(1.0), some(1.0));
        Self { slow, failed: some(0.15), lost: some(0.1), late: some(0.02), crash: some(0.004), lag, cut }
    }

    pub(super) fn fate(&self, is_write: bool) -> Fate {
        let fates = [
            (self.failed, Fate::Failed),
            (self.lost, Fate::ReplyLost),
            (self.late, Fate::Late),
            (self.crash, Fate::Crash),
        ];
        let mut possible = fates.into_iter().take(if is_write { fates.len() } else { 1 });
        possible.find(|(chance, _)| strikes(*chance)).map_or(Fate::Answered, |(_, fate)| fate)
    }

    /// The time for one way. It is never zero, so that a loop of requests cannot stop the clock.
    pub(super) fn latency(&self) -> Duration {
        Duration::from_millis(fastrand::u64(1..if strikes(self.slow) { 400 } else { 4 }))
    }

    /// How far behind a new watch runs.
    pub(super) fn lag(&self) -> Duration {
        if strikes(self.lag) { up_to(LONGEST_DELAY).mul_f64(fastrand::f64()) } else { Duration::ZERO }
    }

    /// When a new watch breaks. One that lags always does, so that each cache's lag varies, and ends with the storm.
    pub(super) fn lifetime(&self, lag: Duration) -> Option<Duration> {
        (!lag.is_zero() || strikes(self.cut)).then(|| LONGEST_DELAY + up_to(LONGEST_WATCH))
    }
}

fn strikes(chance: f64) -> bool {
    fastrand::f64() < chance
}
