//! Starts a controller again if it panics outside a decision, where the driver cannot catch it.

use std::panic::AssertUnwindSafe;
use std::time::Duration;

use futures_util::FutureExt;

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

/// Returns once a run does, as one does that has nothing to do under its settings.
pub async fn keep_running<F: Future<Output = ()>>(controller: &'static str, run: impl Fn() -> F) {
    let mut pause = FIRST_PAUSE;
    while AssertUnwindSafe(run()).catch_unwind().await.is_err() {
        tracing::error!(controller, "a controller panicked; starting it again in {pause:?}");
        crate::meter::count_panic(controller);
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use tokio::time::Instant;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn each_panic_costs_a_longer_pause() {
        let (began, starts) = (Instant::now(), RefCell::new(Vec::new()));
        keep_running("test", async || {
            starts.borrow_mut().push(began.elapsed().as_secs());
            assert!(starts.borrow().len() > 3, "planted");
        })
        .await;
        assert_eq!(*starts.borrow(), [0, 1, 3, 7]);
    }
}
