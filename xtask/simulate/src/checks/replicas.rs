//! No pod is created for an owner that has enough, however often a reply is lost.

use setpoint_api::Object;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::ReplicationController;

use super::{Check, Generations, Invariant, Recent, Verdict};
use crate::history::Entry;
use crate::world::{World, count, is_live};

#[derive(Default)]
pub(super) struct Replicas {
    wanted: Generations,
    /// Nobody can know of a late write in time. Its pod is one too many, and is deleted.
    late: Recent,
}

/// How many pods it wants at once, and the generation that its controller has reported.
fn wish(owner: &dyn Object) -> Option<(i32, i64)> {
    if let Some(set) = owner.downcast_ref::<ReplicaSet>() {
        Some((set.spec.replicas?, set.status.observed_generation))
    } else if let Some(controller) = owner.downcast_ref::<ReplicationController>() {
        Some((controller.spec.replicas?, controller.status.observed_generation))
    } else {
        Some((owner.downcast_ref::<Job>()?.spec.parallelism?, 0))
    }
}

impl Check for Replicas {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        if let Some((wanted, _)) = wish(entry.object.as_ref()) {
            return self.wanted.note(entry, wanted);
        }
        let owner = entry.metadata().controller().and_then(|link| world.with_uid(&link.uid));
        let Some((owner, (_, observed))) = owner.and_then(|owner| Some((owner.metadata(), wish(owner)?))) else {
            return;
        };
        let is_new = entry.before.as_ref().is_none_or(|before| before.metadata().controller().is_none());
        if entry.author.is_late && is_new {
            self.late.note(&owner.uid, entry);
        }
        if entry.is_creation() && !self.late.has(&owner.uid, entry) {
            let (live, most) = (count(world.dependents(owner), is_live), self.wanted.largest(&owner.uid, observed));
            verdict.demand(Invariant::Replicas, &owner.name, live <= most, || {
                format!("{} was given {live} pods, and wants {most}", owner.name)
            });
        }
    }
}
