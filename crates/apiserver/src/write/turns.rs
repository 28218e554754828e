//! Writers that have lost a race for an object line up, so that none starves and none spins.

use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};

use crate::server::Call;

/// Objects share lines, which costs nothing but a wait in the rare case that two are fought over at once.
const LINES: usize = 64;

pub(crate) struct Turns {
    lines: [Mutex<()>; LINES],
    hasher: RandomState,
}

impl Default for Turns {
    fn default() -> Self {
        Self { lines: std::array::from_fn(|_| Mutex::new(())), hasher: RandomState::new() }
    }
}

impl Turns {
    /// Waits for the caller's turn, which it keeps in `turn` through further attempts.
    pub(super) async fn wait<'a>(&'a self, call: &Call, turn: &mut Option<MutexGuard<'a, ()>>) {
        if turn.is_some() {
            return tokio::task::yield_now().await;
        }
        let line =
            self.hasher.hash_one((call.served.collection.prefix(), &call.namespace, &call.name)) as usize % LINES;
        *turn = Some(self.lines[line].lock().await);
    }
}
