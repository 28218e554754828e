//! Writers that have lost a race for an object line up, so that none starves and none spins.

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::ResourceQuota;
use tokio::sync::{Mutex, OwnedMutexGuard};

use super::charge;
use crate::error::ApiError;
use crate::server::Call;

/// The longest that a new write gives way. It may come from the very webhook for which the holder of the turn waits.
const MAX_GIVING_WAY: Duration = Duration::from_millis(250);

/// Each key has a line of its own while somebody stands in it, since a turn can last as long as a slow webhook.
#[derive(Default)]
pub(crate) struct Turns(parking_lot::Mutex<HashMap<String, Arc<Mutex<()>>>>);

/// A place in a line.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    key: String,
    /// `None` while it waits.
    held: Option<OwnedMutexGuard<()>>,
}

impl Turns {
    /// Waits until nobody else has the turn for `key`.
    pub(crate) async fn take(&self, key: String) -> Turn<'_> {
        let mut turn = Turn { turns: self, key, held: None };
        let line = self.0.lock().entry(turn.key.clone()).or_default().clone();
        turn.held = Some(line.lock_owned().await);
        turn
    }

    /// Lets those go first who are in line for the object. Else a writer that always wins would keep them there.
    pub(super) async fn give_way(&self, call: &Call) {
        if !self.0.lock().is_empty() {
            self.pass(key(call)).await;
        }
    }

    async fn pass(&self, key: String) {
        let _ = tokio::time::timeout(MAX_GIVING_WAY, self.take(key)).await;
    }

    /// Waits for the caller's turn, which it keeps in `turn` through further attempts.
    ///
    /// If the race was lost to a change of the kind's definition, `call` moves to the new one instead.
    pub(super) async fn wait<'a>(
        &'a self,
        call: &mut Cow<'_, Call>,
        turn: &mut Option<Turn<'a>>,
    ) -> Result<(), ApiError> {
        if call.served.custom.as_ref().is_some_and(|custom| !call.server.definitions.is_current(&custom.record)) {
            *turn = None;
            *call = Cow::Owned(call.redefined().await?);
        } else if turn.is_some() {
            tokio::task::yield_now().await;
        } else {
            *turn = Some(self.take(key(call)).await);
        }
        Ok(())
    }
}

fn key(call: &Call) -> String {
    if call.served.is::<ResourceQuota>() {
        // Else a stream of charges could keep a quota from being edited or deleted.
        return charge::turn_key(&call.namespace);
    }
    format!("{}{}/{}", call.served.collection().prefix(), call.namespace, call.name)
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.held = None;
        let mut lines = self.turns.0.lock();
        if lines.get(&self.key).is_some_and(|line| Arc::strong_count(line) == 1) {
            lines.remove(&self.key);
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_line_holds_up_only_its_own_key_and_goes_with_its_last_member() {
        let turns = Turns::default();
        let first = turns.take("a".into()).await;
        assert!(turns.take("a".into()).now_or_never().is_none());
        assert!(turns.take("b".into()).now_or_never().is_some());
        let mut second = Box::pin(turns.take("a".into()));
        assert!((&mut second).now_or_never().is_none());
        drop(first);
        drop(second);
        assert!(turns.0.lock().is_empty());
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_write_gives_way_to_a_line_but_not_for_ever() {
        let turns = Turns::default();
        let held = turns.take("a".into()).await;
        assert!(turns.pass("a".into()).now_or_never().is_none());
        assert!(turns.pass("b".into()).now_or_never().is_some());
        turns.pass("a".into()).await;
        drop(held);
        assert!(turns.0.lock().is_empty());
    }
}
