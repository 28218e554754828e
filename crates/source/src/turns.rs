//! Decides which jobs run now, so that slow servers mostly wait for each other.
//!
//! A repository is prompt, new or slow, by its last job. Each standing has a lane of its own, and no server gets more
//! than half of a lane. So a repository that hangs leaves the prompt lane after one job, however many there are of it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::url::Url;

const SLOW_FROM: Duration = Duration::from_secs(10);
const MOST_REMEMBERED: usize = 16_384;

/// How many jobs of each standing run at once.
#[derive(Clone, Copy)]
pub(crate) struct Widths {
    pub(crate) prompt: usize,
    pub(crate) new: usize,
    pub(crate) slow: usize,
}

#[derive(Debug)]
pub(crate) struct Turns {
    prompt: Lane,
    new: Lane,
    slow: Lane,
    hasher: RandomState,
    /// By the hash of the URL.
    was_slow: Mutex<HashMap<u64, bool>>,
}

#[derive(Debug)]
struct Lane {
    all: Arc<Semaphore>,
    share: usize,
    servers: Mutex<HashMap<String, Weak<Semaphore>>>,
}

/// The right to run, until it is dropped.
pub(crate) struct Turn {
    turns: Arc<Turns>,
    repository: u64,
    start: Instant,
    _permits: [Option<OwnedSemaphorePermit>; 2],
}

impl Turns {
    pub(crate) fn new(widths: Widths) -> Self {
        let [prompt, new, slow] = [widths.prompt, widths.new, widths.slow].map(Lane::new);
        Self { prompt, new, slow, hasher: RandomState::new(), was_slow: Mutex::default() }
    }

    pub(crate) async fn wait(self: &Arc<Self>, url: &Url) -> Turn {
        let repository = self.hasher.hash_one(&url.text);
        let lane = match self.was_slow.lock().get(&repository) {
            Some(false) => &self.prompt,
            Some(true) => &self.slow,
            None => &self.new,
        };
        // The server's share comes first, so that its queue holds no place in the lane. Neither is ever closed.
        let share = lane.share_of(&url.server).acquire_owned().await.ok();
        let place = lane.all.clone().acquire_owned().await.ok();
        Turn { turns: self.clone(), repository, start: Instant::now(), _permits: [share, place] }
    }

    fn record(&self, repository: u64, took: Duration) {
        let mut was_slow = self.was_slow.lock();
        if was_slow.len() >= MOST_REMEMBERED {
            was_slow.clear();
        }
        was_slow.insert(repository, took >= SLOW_FROM);
    }
}

impl Lane {
    fn new(width: usize) -> Self {
        Self { all: Arc::new(Semaphore::new(width)), share: width.div_ceil(2), servers: Mutex::default() }
    }

    fn share_of(&self, server: &str) -> Arc<Semaphore> {
        let mut servers = self.servers.lock();
        servers.get(server).and_then(Weak::upgrade).unwrap_or_else(|| {
            servers.retain(|_, share| share.strong_count() > 0);
            let share = Arc::new(Semaphore::new(self.share));
            servers.insert(server.to_owned(), Arc::downgrade(&share));
            share
        })
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.turns.record(self.repository, self.start.elapsed());
    }
}

#[cfg(test)]
mod tests {
    use std::pin::pin;
    use std::task::{Context, Poll, Waker};

    use super::*;

    fn turns() -> Arc<Turns> {
        Arc::new(Turns::new(Widths { prompt: 2, new: 2, slow: 2 }))
    }

    fn at_once(turns: &Arc<Turns>, url: &str) -> Option<Turn> {
        match pin!(turns.wait(&Url::parse(url).unwrap())).poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(turn) => Some(turn),
            Poll::Pending => None,
        }
    }

    #[test]
    fn one_server_gets_half_of_a_lane() {
        let turns = turns();
        let first = at_once(&turns, "git://a.test/1").unwrap();
        assert!(at_once(&turns, "git://A.test/2").is_none());
        assert!(at_once(&turns, "git://b.test/1").is_some());
        drop(first);
        assert!(at_once(&turns, "git://a.test/2").is_some());
    }

    #[test]
    fn new_repositories_do_not_hold_up_one_that_was_prompt() {
        let turns = turns();
        drop(at_once(&turns, "git://good.test/1"));
        let _hanging = ["git://a.test/1", "git://b.test/1"].map(|url| at_once(&turns, url).unwrap());
        assert!(at_once(&turns, "git://c.test/1").is_none());
        assert!(at_once(&turns, "git://good.test/1").is_some());
    }

    #[test]
    fn slow_repositories_wait_only_for_each_other() {
        let turns = turns();
        let slow = ["git://a.test/1", "git://b.test/1", "git://c.test/1"];
        for url in slow {
            turns.record(turns.hasher.hash_one(url), SLOW_FROM);
        }
        let running = slow.map(|url| at_once(&turns, url));
        assert_eq!(running.iter().flatten().count(), 2);
        assert!(at_once(&turns, "git://a.test/new").is_some());
    }
}
