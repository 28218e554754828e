//! Writers that have lost a race for an object line up, so that none starves and none spins.

use std::borrow::Cow;
use std::hash::{BuildHasher, RandomState};

use tokio::sync::{Mutex, MutexGuard};

use crate::error::ApiError;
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
    ///
    /// If the race was lost to a change of the kind's definition, `call` moves to the new one instead.
    pub(super) async fn wait<'a>(
        &'a self,
        call: &mut Cow<'_, Call>,
        turn: &mut Option<MutexGuard<'a, ()>>,
    ) -> Result<(), ApiError> {
        if call.served.custom.as_ref().is_some_and(|custom| !call.server.definitions.is_current(&custom.record)) {
            // The keeper of definitions may need this line before it can answer.
            *turn = None;
            *call = Cow::Owned(call.redefined().await?);
        } else if turn.is_some() {
            tokio::task::yield_now().await;
        } else {
            let object = (call.served.collection().prefix(), &call.namespace, &call.name);
            *turn = Some(self.lines[self.hasher.hash_one(object) as usize % LINES].lock().await);
        }
        Ok(())
    }
}
