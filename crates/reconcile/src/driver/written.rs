//! Read your writes: what the caches must show before a key's next turn.

use std::sync::Arc;
use std::time::Duration;

use crate::Key;
use crate::cache::Mirror;

/// How long a stalled cache can hold a key back.
const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(super) struct Written {
    revisions: Vec<(Arc<Mirror>, u64)>,
    removals: Vec<(Arc<Mirror>, Key, String)>,
}

impl Written {
    /// A write was answered with an object at `revision`. A cache passes it by that very event or by a later list, and
    /// is already there if the write changed nothing.
    pub(super) fn stored(&mut self, mirror: Arc<Mirror>, revision: u64) {
        match self.revisions.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &mirror)) {
            Some((_, highest)) => *highest = revision.max(*highest),
            None => self.revisions.push((mirror, revision)),
        }
    }

    /// The object with `uid` is gone, and the answer did not say since when.
    pub(super) fn removed(&mut self, mirror: Arc<Mirror>, key: Key, uid: String) {
        self.removals.push((mirror, key, uid));
    }

    /// Waits until the caches show all of it. False if they did not in time.
    pub(super) async fn shown(self) -> bool {
        let all = async {
            for (mirror, revision) in &self.revisions {
                mirror.reached(*revision).await;
            }
            for (mirror, key, uid) in &self.removals {
                mirror.dropped(key, uid).await;
            }
        };
        tokio::time::timeout(PATIENCE, all).await.is_ok()
    }
}
