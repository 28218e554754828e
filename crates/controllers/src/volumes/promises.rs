//! Which free volume each claim is about to take.
//!
//! The volume's version is what keeps two claims from both getting it. Promises keep claims that are decided at once
//! from all trying the same one, and a claim whose write had no clear answer from trying a second.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use setpoint_api::core::v1::PersistentVolume;
use setpoint_placement::volumes::{Wants, capacity};
use setpoint_reconcile::Key;

#[derive(Default)]
pub(super) struct Promises {
    by_claim: HashMap<Key, Arc<PersistentVolume>>,
    /// The names of those volumes.
    promised: HashSet<String>,
}

impl Promises {
    /// Ends the promise to `claim`, and returns the volume as it was when it was promised.
    pub(super) fn end(&mut self, claim: &Key) -> Option<Arc<PersistentVolume>> {
        let volume = self.by_claim.remove(claim)?;
        self.promised.remove(&volume.metadata.name);
        Some(volume)
    }

    pub(super) fn make(&mut self, claim: Key, volume: Arc<PersistentVolume>) {
        self.promised.insert(volume.metadata.name.clone());
        self.by_claim.insert(claim, volume);
    }

    /// The one of `free` that was tried `before` if it is unchanged, or else the one that wastes least. Access modes
    /// count before size, since volumes that can be shared are the scarce ones.
    pub(super) fn choose(
        &self,
        wants: &Wants,
        free: Vec<Arc<PersistentVolume>>,
        before: Option<&Arc<PersistentVolume>>,
    ) -> Option<Arc<PersistentVolume>> {
        let is_new = |volume: &Arc<PersistentVolume>| before.is_none_or(|before| before.metadata != volume.metadata);
        let open = free.into_iter().filter(|it| !self.promised.contains(&it.metadata.name) && wants.may_take(it));
        open.min_by_key(|volume| (is_new(volume), volume.spec.access_modes.len(), capacity(volume)))
    }
}
