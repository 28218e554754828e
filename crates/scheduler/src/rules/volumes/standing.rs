//! How far a claim has come towards a volume, counting the writes that the caches have yet to show.

use std::sync::Arc;

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::{
    SELECTED_NODE, Wants, binds_late, claim_name, class_of_claim, class_of_volume, is_bound, is_free, is_made_for,
};
use setpoint_reconcile::Key;

use super::stock::Stock;
use super::{CLAIM, CLASS};
use crate::rule::{Blocked, Change};

#[derive(Clone, Copy)]
pub(super) enum Standing<'a> {
    Bound(&'a PersistentVolume),
    /// Bound to the volume of this name, which the cache does not show.
    Unseen(&'a str),
    /// The volume binder will give it this volume.
    Coming(&'a PersistentVolume),
    /// A volume is to be made for this node.
    Provisioning(&'a str),
    /// It waits for the scheduler.
    Open(&'a StorageClass),
}

/// What has been set aside for a claim. It counts until the object that is written changes, or its pod is released.
pub(super) struct Promise {
    /// The uid of the pod.
    pub pod: String,
    pub claim: Arc<PersistentVolumeClaim>,
    pub way: Way,
}

pub(super) enum Way {
    Take(Arc<PersistentVolume>),
    /// For this node.
    Provision(String),
}

/// Each claim that the pod uses, and whether that must be the pod's own.
pub(super) fn claims_of(pod: &Pod) -> impl Iterator<Item = (Key, bool)> {
    pod.spec.volumes.iter().filter_map(|volume| {
        let key = Key::new(&pod.metadata.namespace, &claim_name(pod, volume)?);
        Some((key, volume.volume_source.ephemeral.is_some()))
    })
}

impl Stock {
    /// The claim at `key` and how it stands, or why `pod` cannot use it on any node.
    pub(super) fn standing(
        &self,
        pod: &Pod,
        key: &Key,
        must_own: bool,
    ) -> Result<(&Arc<PersistentVolumeClaim>, Standing<'_>), Blocked> {
        let blocked = |reason: String| Blocked { reason, awaits: vec![Change(CLAIM, key.clone())] };
        let name = key.name();
        let claim = self.claims.get(key).ok_or_else(|| {
            blocked(match must_own {
                true => format!("waiting for ephemeral volume controller to create the persistentvolumeclaim {name:?}"),
                false => format!("persistentvolumeclaim {name:?} not found"),
            })
        })?;
        let volume = claim.spec.volume_name.as_str();
        if claim.status.phase == "Lost" {
            return Err(blocked(format!(
                "persistentvolumeclaim {name:?} bound to non-existent persistentvolume {volume:?}"
            )));
        } else if claim.metadata.is_deleting() {
            return Err(blocked(format!("persistentvolumeclaim {name:?} is being deleted")));
        } else if must_own && !is_made_for(claim, pod) {
            return Err(blocked(format!("persistentvolumeclaim {name:?} was not created for this pod")));
        } else if is_bound(claim) {
            return Ok((claim, self.volumes.get(volume).map_or(Standing::Unseen(volume), |it| Standing::Bound(it))));
        }
        let class = class_of_claim(claim).unwrap_or_default();
        match self.classes.get(class).filter(|class| binds_late(class) && volume.is_empty()) {
            Some(class) => Ok((claim, self.under_way(key, claim).unwrap_or(Standing::Open(class)))),
            None => {
                let mut blocked = blocked(format!("pod has unbound immediate PersistentVolumeClaims ({name})"));
                blocked.awaits.push(Change(CLASS, Key::cluster(class)));
                Err(blocked)
            }
        }
    }

    fn under_way<'a>(&'a self, key: &Key, claim: &'a PersistentVolumeClaim) -> Option<Standing<'a>> {
        let kept = self.kept.get(key).into_iter().flatten().filter_map(|name| self.volumes.get(name));
        if let Some(volume) = Wants::of(claim).best_kept(kept.map(Arc::as_ref)) {
            return Some(Standing::Coming(volume));
        }
        if let Some(node) = claim.metadata.annotations.get(SELECTED_NODE) {
            return Some(Standing::Provisioning(node));
        }
        Some(match &self.promises.get(key)?.way {
            Way::Take(volume) => Standing::Coming(volume),
            Way::Provision(node) => Standing::Provisioning(node),
        })
    }

    pub(super) fn promise(&mut self, promise: Promise) {
        let claim = Key::of(&*promise.claim);
        if let Way::Take(volume) = &promise.way {
            self.promised.insert(volume.metadata.name.clone(), claim.clone());
        }
        self.promises.insert(claim, promise);
    }

    /// Ends the promise for `claim`, if there is one and it `is_over`.
    pub(super) fn withdraw(
        &mut self,
        claim: &Key,
        is_over: impl FnOnce(&Promise, &Self) -> bool,
        changes: &mut Vec<Change>,
    ) {
        if !self.promises.get(claim).is_some_and(|promise| is_over(promise, self)) {
            return;
        }
        changes.push(Change(CLAIM, claim.clone()));
        if let Some(Promise { way: Way::Take(volume), .. }) = self.promises.remove(claim) {
            self.promised.remove(&volume.metadata.name);
            let freed = self.volumes.get(&volume.metadata.name).filter(|volume| is_free(volume));
            changes.extend(freed.map(|volume| Change(CLASS, Key::cluster(class_of_volume(volume)))));
        }
    }
}

impl Promise {
    /// Whether the claim or the volume is now at a version that shows what became of the write.
    pub(super) fn is_overtaken(&self, stock: &Stock) -> bool {
        let differs = |then: &ObjectMeta, now: &ObjectMeta| then.resource_version != now.resource_version;
        let claim = stock.claims.get(&Key::of(&*self.claim)).filter(|it| it.metadata.uid == self.claim.metadata.uid);
        claim.is_none_or(|claim| match &self.way {
            Way::Take(then) => {
                stock.volumes.get(&then.metadata.name).is_none_or(|it| differs(&then.metadata, &it.metadata))
            }
            Way::Provision(_) => differs(&self.claim.metadata, &claim.metadata),
        })
    }
}
