//! Gives memory back to the system when the process comes to rest.
//!
//! The allocator returns freed memory only in the course of later work. And the pages of the program that a start or a
//! burst of work has touched stay mapped, where the kernel cannot tell them from those in use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, Thread};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

/// The process is at rest if it has used less than the first in the second.
const QUIET: (Duration, Duration) = (Duration::from_millis(20), Duration::from_secs(4));
/// Less work than this leaves little behind. So a heartbeat need not map its code anew each time.
const WORTHWHILE: Duration = Duration::from_millis(20);

static WATCHER: OnceLock<Thread> = OnceLock::new();
static HAS_STIRRED: AtomicBool = AtomicBool::new(true);

/// Starts the thread that does it.
pub(crate) fn watch() {
    let work = || {
        let mut rests = Rests::default();
        loop {
            if !HAS_STIRRED.swap(false, Ordering::Relaxed) && rests.is_quiet {
                thread::park();
                continue;
            }
            thread::sleep(QUIET.1);
            if rests.begins(cpu_time()) {
                setpoint_heap::collect();
                #[cfg(target_os = "linux")]
                setpoint_embedded::unmap_program();
                // What that took is no work to rest from.
                rests.last_rest = cpu_time();
            }
        }
    };
    match thread::Builder::new().name("rest".into()).spawn(work) {
        Ok(started) => drop(WATCHER.set(started.thread().clone())),
        Err(error) => tracing::info!(%error, "cannot start the thread that gives back memory"),
    }
}

/// Says that there is work. Without any, the watcher sleeps for good.
pub(crate) fn stir() {
    if !HAS_STIRRED.load(Ordering::Relaxed) && !HAS_STIRRED.swap(true, Ordering::Relaxed) {
        WATCHER.get().inspect(|watcher| watcher.unpark());
    }
}

fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime).try_into().unwrap_or_default()
}

/// In the process's CPU time.
#[derive(Default)]
struct Rests {
    last_look: Duration,
    last_rest: Duration,
    is_quiet: bool,
}

impl Rests {
    /// Whether it is time to give memory back.
    fn begins(&mut self, now: Duration) -> bool {
        self.is_quiet = now.saturating_sub(std::mem::replace(&mut self.last_look, now)) < QUIET.0;
        let begins = self.is_quiet && now.saturating_sub(self.last_rest) >= WORTHWHILE;
        if begins {
            self.last_rest = now;
        }
        begins
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rest_begins_once_after_work_and_seldom_between_heartbeats() {
        let mut rests = Rests::default();
        let looks = [60, 500, 501, 502, 510, 522, 523, 900, 900];
        assert_eq!(
            Vec::from_iter(looks.into_iter().filter(|now| rests.begins(Duration::from_millis(*now)))),
            [501, 522, 900]
        );
    }
}
