//! The time of day in a run. Tokio's paused clock leaps to the next timer whenever no task is ready.

use std::cell::Cell;
use std::time::Duration;

use setpoint_api::MicroTime;
use tokio::time::Instant;

/// Midnight at the start of 2030, in microseconds.
const START: i64 = 1_893_456_000_000_000;

thread_local! {
    static BEGAN: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Makes this thread's time of day follow Tokio's clock.
pub(crate) fn install() {
    BEGAN.set(Some(Instant::now()));
    MicroTime::set_thread_clock(|| MicroTime::from_unix_micros(START).unwrap_or_default() + elapsed());
}

/// How long the run has lasted.
pub(crate) fn elapsed() -> Duration {
    BEGAN.get().map_or(Duration::ZERO, |began| began.elapsed())
}

/// A random duration below `limit`.
pub(crate) fn up_to(limit: Duration) -> Duration {
    limit.mul_f64(fastrand::f64())
}
