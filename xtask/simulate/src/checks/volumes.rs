//! A volume has one claim, and keeps it for as long as that exists. This allows for no lag.

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};

use super::{Check, Invariant, Verdict};
use crate::history::Entry;
use crate::world::World;

pub(super) struct Volumes;

/// The claim that `volume` is kept for, if that exists.
pub(super) fn holder<'a>(volume: &PersistentVolume, world: &'a World) -> Option<&'a PersistentVolumeClaim> {
    world.with_uid(&volume.spec.claim_ref.as_ref()?.uid)?.downcast_ref()
}

impl Check for Volumes {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        if let Some(claim) = entry.after::<PersistentVolumeClaim>().filter(|claim| !claim.spec.volume_name.is_empty()) {
            let name = &claim.spec.volume_name;
            let bound = world.all::<PersistentVolumeClaim>().filter(|other| other.spec.volume_name == *name).count();
            verdict.demand(Invariant::Volumes, name, bound == 1, || format!("{bound} claims are bound to {name}"));
        }
        if let Some(claim) = entry.before().and_then(|volume| holder(volume, world)) {
            let (name, after) = (&entry.metadata().name, entry.after::<PersistentVolume>());
            let next = after.and_then(|volume| volume.spec.claim_ref.as_ref()).map(|link| &link.uid);
            let is_kept = next == Some(&claim.metadata.uid) && after.is_some_and(|it| it.status.phase != "Released");
            // Two volumes can be kept for one claim, as after a lost reply. The one that it does not take is let go.
            let is_spare = !claim.spec.volume_name.is_empty() && claim.spec.volume_name != *name;
            verdict.demand(Invariant::Volumes, name, is_kept || is_spare, || {
                format!("{name} was taken from the claim {}", claim.metadata.name)
            });
        }
    }
}
