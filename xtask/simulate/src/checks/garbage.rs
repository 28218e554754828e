//! Nothing is collected while an owner lives, and nothing goes before what it must wait for.

use std::collections::HashMap;

use setpoint_api::meta::v1::ObjectMeta;

use super::{Check, Invariant, Recent, Verdict};
use crate::history::Entry;
use crate::world::World;

const COLLECTOR: &str = "generic-garbage-collector";

#[derive(Default)]
pub(super) struct Garbage {
    /// For each owner that is being deleted, its dependents when that began. A controller may not have heard of the
    /// deletion, so nothing is promised for later ones.
    dependents: HashMap<String, Vec<String>>,
    /// As upstream, a deletion in the foreground waits only for the dependents that the caches show.
    linked: Recent,
}

fn is_owned_by(object: &ObjectMeta, owner: &ObjectMeta) -> bool {
    object.owner_references.iter().any(|link| link.uid == owner.uid)
}

impl Check for Garbage {
    fn see(&mut self, entry: &Entry, world: &World, verdict: &Verdict) {
        let (object, name) = (entry.metadata(), &entry.metadata().name);
        if entry.before.as_ref().is_none_or(|before| before.metadata().owner_references != object.owner_references) {
            self.linked.note(&object.uid, entry);
        }
        if entry.is_deletion() && !object.finalizers.is_empty() {
            let counts =
                |other: &ObjectMeta| object.has_finalizer(ObjectMeta::ORPHAN) || !self.linked.has(&other.uid, entry);
            let dependents = world.everything().filter(|(_, other)| is_owned_by(other, object) && counts(other));
            self.dependents.insert(object.uid.clone(), dependents.map(|(_, other)| other.uid.clone()).collect());
        }
        if entry.kind == "Namespace" && entry.after.is_none() {
            let left = world.everything().find(|(_, other)| other.namespace == *name);
            verdict.demand(Invariant::Garbage, name, left.is_none(), || {
                format!("the namespace {name} went before {:?}", left.map(|(kind, other)| (kind, &other.name)))
            });
        }
        let Some(before) = entry.before.as_ref().map(|it| it.metadata()).filter(|_| entry.is_by(COLLECTOR)) else {
            return;
        };
        if entry.is_deletion() {
            let mut owners = before.owner_references.iter().filter_map(|link| world.with_uid(&link.uid));
            let is_garbage = owners.all(|owner| owner.metadata().has_finalizer(ObjectMeta::FOREGROUND_DELETION));
            verdict.demand(Invariant::Garbage, name, is_garbage && !before.owner_references.is_empty(), || {
                format!("{} {name} was collected, and is no garbage", entry.kind)
            });
        }
        for finalizer in [ObjectMeta::ORPHAN, ObjectMeta::FOREGROUND_DELETION] {
            if before.has_finalizer(finalizer) && (entry.after.is_none() || !object.has_finalizer(finalizer)) {
                let holds = |other: &&ObjectMeta| {
                    let mut links = other.owner_references.iter().filter(|link| link.uid == object.uid);
                    links.any(|link| finalizer == ObjectMeta::ORPHAN || link.block_owner_deletion == Some(true))
                };
                let earlier = self.dependents.get(&object.uid).into_iter().flatten();
                let left = earlier.filter_map(|uid| world.with_uid(uid)).map(|it| it.metadata()).find(holds);
                verdict.demand(Invariant::Garbage, name, left.is_none(), || {
                    format!("{name} lost the finalizer {finalizer} while it owned {:?}", left.map(|it| &it.name))
                });
            }
        }
    }
}
