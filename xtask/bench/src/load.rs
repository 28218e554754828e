//! Ways to make many calls, to wait, and to sum up what they took.

use std::ops::Range;
use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::time::{sleep, sleep_until, timeout};

use crate::Result;

/// Makes a call for each number, `width` at a time. The results come in the order in which the calls ended.
pub(crate) async fn each<T>(
    numbers: Range<usize>,
    width: usize,
    call: impl AsyncFn(usize) -> Result<T>,
) -> Result<Vec<T>> {
    stream::iter(numbers).map(|number| call(number)).buffer_unordered(width).try_collect().await
}

/// Starts `count` calls at even intervals, however many are still open. Each is told when it was due, so that a
/// stall counts against every call that it delays.
pub(crate) async fn paced<T>(
    count: usize,
    per_second: usize,
    call: impl AsyncFn(usize, Instant) -> Result<T>,
) -> Result<Vec<T>> {
    let start = Instant::now();
    each(0..count, count.max(1), async |number| {
        let due = start + Duration::from_secs_f64(number as f64 / per_second as f64);
        sleep_until(due.into()).await;
        call(number, due).await
    })
    .await
}

/// How long after `start` the call ended.
pub(crate) async fn since<T>(start: Instant, call: impl Future<Output = Result<T>>) -> Result<Duration> {
    call.await.map(|_| start.elapsed())
}

pub(crate) async fn within<T>(limit: Duration, what: &str, work: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(limit, work).await.map_err(|_| format!("gave up waiting for {what} after {limit:.0?}"))?
}

/// Asks until there is an answer: each millisecond at first, and later so that the wait is at most 1% too long.
pub(crate) async fn poll<T>(limit: Duration, what: &str, mut ask: impl AsyncFnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    within(limit, what, async {
        loop {
            if let Some(answer) = ask().await? {
                return Ok(answer);
            }
            // Tokio's timers round up to its next millisecond.
            sleep((start.elapsed() / 100).max(Duration::from_micros(1))).await;
        }
    })
    .await
}

/// Does `work`, and meanwhile takes a sample at once and after each `period`.
pub(crate) async fn sampling<T>(
    period: Duration,
    mut sample: impl FnMut() -> Result,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let samples = async {
        loop {
            sample()?;
            sleep(period).await;
        }
    };
    tokio::select! {
        biased;
        failure = samples => failure,
        outcome = work => outcome,
    }
}

/// The nearest rank, in milliseconds. That of no times is not a number, which meets no target.
pub(crate) fn percentile(times: &[Duration], percent: usize) -> f64 {
    let mut times = times.to_vec();
    times.sort_unstable();
    let rank = (times.len() * percent).div_ceil(100).max(1);
    times.get(rank - 1).map_or(f64::NAN, |time| millis(*time))
}

pub(crate) fn millis(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(crate) fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub(crate) fn micros_each(time: Duration, count: usize) -> f64 {
    time.as_secs_f64() * 1e6 / count as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_percentile_is_the_nearest_rank() {
        let times = |count: u64| Vec::from_iter((1..=count).rev().map(Duration::from_secs));
        for (count, percent, seconds) in [(1, 99, 1.0), (5, 50, 3.0), (100, 99, 99.0), (101, 99, 100.0), (9, 0, 1.0)] {
            assert_eq!(percentile(&times(count), percent), seconds * 1e3, "p{percent} of {count}");
        }
        assert!(percentile(&[], 50).is_nan());
    }

    #[tokio::test]
    async fn one_failed_call_fails_them_all() {
        let call = async |number| if number == 7 { Err("seven".into()) } else { Ok(number) };
        assert_eq!(each(0..7, 3, call).await.unwrap().len(), 7);
        assert_eq!(each(0..9, 3, call).await.unwrap_err().to_string(), "seven");
    }
}
