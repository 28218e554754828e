//! The binder's loop for volumes: offers the unclaimed ones, and releases those that their claims have left.

use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use setpoint_placement::volumes::{BOUND_BY_CONTROLLER, Wants, points_at};
use setpoint_reconcile::{Decision, Key, Note, Write};

use super::migration::{self, MIGRATED_TO};
use super::{IN_TREE, PROVISIONED_BY, RECHECK, binder_driver, by_claim, claim_key, fresh};
use crate::Context;

/// Kubernetes keeps a volume with this until an in-tree plugin has deleted its storage.
const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";

pub(crate) async fn run(context: Context) {
    let driver = binder_driver(&context);
    let (claims, volumes) = (context.caches.of::<PersistentVolumeClaim>(), context.caches.of::<PersistentVolume>());
    tokio::join!(claims.synced(), volumes.synced());
    volumes.wake(driver.queue());
    let kept = by_claim(&volumes);
    let (queue, client) = (driver.queue().clone(), driver.client().clone());
    claims.on_change(move |before, after| {
        let is_same = before.zip(after).is_some_and(|(old, new)| old.spec.volume_name == new.spec.volume_name);
        if let Some(claim) = after.or(before).filter(|_| !is_same) {
            kept.get(&Key::of(&**claim).to_string()).iter().for_each(|volume| queue.add(Key::of(&**volume)));
        }
    });
    let step = move |key: Key, _| {
        let (volume, claims, client) = (volumes.get(&key), claims.clone(), client.clone());
        async move {
            let Some(volume) = volume else { return Ok(Decision::default()) };
            let Some(key) = claim_key(&volume).filter(|_| is_taken(&volume)) else { return Ok(decide(&volume, None)) };
            let is_its_own = |claim: &Arc<PersistentVolumeClaim>| points_at(&volume, claim);
            let cached = claims.get(&key).filter(is_its_own);
            if cached.is_some() || is_released(&volume) {
                return Ok(decide(&volume, cached.as_deref()));
            }
            // A release may cost the data, and the cache may not show a new claim yet.
            let found = fresh(&client, &key).await?.filter(is_its_own);
            Ok(decide(&volume, found.as_deref()).wake_after(found.map(|_| RECHECK)))
        }
    };
    driver.run_async(step).await;
}

/// `claim` is the very one that the volume points at, if that exists.
pub(super) fn decide(volume: &PersistentVolume, claim: Option<&PersistentVolumeClaim>) -> Decision {
    if let Some(tidied) = tidied(volume) {
        return Decision::new([Write::update(tidied)]);
    }
    match claim {
        _ if !is_taken(volume) => enter(volume, "Available"),
        None => release(volume),
        Some(claim) if claim.spec.volume_name.is_empty() => report_mismatch(volume, claim),
        Some(claim) if claim.spec.volume_name == volume.metadata.name => Decision::default(),
        // The claim has another volume, and nothing was ever written to this one.
        Some(_) if volume.metadata.annotations.contains_key(PROVISIONED_BY) && policy(volume) == "Delete" => {
            release(volume)
        }
        Some(_) => Decision::new([Write::update(unbound(volume))]),
    }
}

pub(super) fn set_phase(volume: &PersistentVolume, phase: &str, message: &str) -> Write {
    let mut changed = volume.clone();
    (changed.status.phase, changed.status.message) = (phase.into(), message.into());
    Write::update_status(changed)
}

fn enter(volume: &PersistentVolume, phase: &str) -> Decision {
    Decision::new((volume.status.phase != phase).then(|| set_phase(volume, phase, "")))
}

/// A pointer with no uid only keeps it for a claim of that name.
fn is_taken(volume: &PersistentVolume) -> bool {
    volume.spec.claim_ref.as_ref().is_some_and(|claim| !claim.uid.is_empty())
}

fn is_released(volume: &PersistentVolume) -> bool {
    matches!(volume.status.phase.as_str(), "Released" | "Failed")
}

fn policy(volume: &PersistentVolume) -> &str {
    &volume.spec.persistent_volume_reclaim_policy
}

/// A copy that is marked for its CSI driver, and that waits for no in-tree deletion which is not due.
fn tidied(volume: &PersistentVolume) -> Option<PersistentVolume> {
    let annotations = &volume.metadata.annotations;
    migration::marked(volume, annotations.get(PROVISIONED_BY)).or_else(|| {
        let is_due = policy(volume) == "Delete" && !annotations.contains_key(MIGRATED_TO);
        (volume.metadata.has_finalizer(IN_TREE_FINALIZER) && !is_due).then(|| {
            let mut changed = volume.clone();
            changed.metadata.finalizers.retain(|finalizer| finalizer != IN_TREE_FINALIZER);
            changed
        })
    })
}

/// `Released` is what a provisioner waits for before it deletes.
fn release(volume: &PersistentVolume) -> Decision {
    match cannot_reclaim(volume) {
        Some((reason, message)) if volume.status.phase != "Failed" => {
            Decision::new([set_phase(volume, "Failed", &message).on_success(Note::warning(volume, reason, message))])
        }
        _ if is_released(volume) => Decision::default(),
        _ => enter(volume, "Released"),
    }
}

fn cannot_reclaim(volume: &PersistentVolume) -> Option<(&'static str, String)> {
    let annotations = &volume.metadata.annotations;
    let has_deleter = match annotations.get(PROVISIONED_BY).filter(|name| !name.is_empty()) {
        Some(provisioner) => !provisioner.starts_with(IN_TREE),
        None => volume.spec.persistent_volume_source.csi.is_some(),
    };
    match policy(volume) {
        _ if annotations.contains_key(MIGRATED_TO) => None,
        "Recycle" => {
            let message = "Setpoint does not carry out the reclaim policy Recycle. \
                           Empty the volume yourself, and then remove its spec.claimRef";
            Some(("VolumeFailedRecycle", message.into()))
        }
        "Delete" if !has_deleter => {
            let mut message =
                "Setpoint has no in-tree plugins to carry out the reclaim policy Delete, and no external \
                               provisioner made this volume. Remove its storage yourself, and then delete it"
                    .to_owned();
            if volume.metadata.has_finalizer(IN_TREE_FINALIZER) {
                message += &format!(" and its finalizer {IN_TREE_FINALIZER}");
            }
            Some(("VolumeFailedDelete", message))
        }
        _ => None,
    }
}

/// The claim will pass over a volume that does not suit it, though that was made or set aside for it.
fn report_mismatch(volume: &PersistentVolume, claim: &PersistentVolumeClaim) -> Decision {
    let Some(mismatch) = Wants::of(claim).mismatch(volume) else { return Decision::default() };
    let message =
        format!("Cannot bind volume {:?} to claim {:?}: {mismatch}", volume.metadata.name, claim.metadata.name);
    let on_volume = Note::warning(volume, "VolumeMismatch", message);
    Decision::default().note(Note { regarding: claim.reference(), ..on_volume.clone() }).note(on_volume)
}

/// What a user wrote stays, so that the volume is kept for a later claim of that name.
fn unbound(volume: &PersistentVolume) -> PersistentVolume {
    let mut changed = volume.clone();
    if changed.metadata.annotations.remove(BOUND_BY_CONTROLLER).is_some() {
        changed.spec.claim_ref = None;
    } else if let Some(claim) = &mut changed.spec.claim_ref {
        claim.uid.clear();
    }
    changed
}
