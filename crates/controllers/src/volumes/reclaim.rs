//! The binder's loop for volumes: offers the unclaimed ones, and releases those that their claims have left.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::meta::v1::{DeleteOptions, Preconditions};
use setpoint_placement::volumes::{BOUND_BY_CONTROLLER, Wants, points_at};
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Note, Resource, Turn, Verb, Write};

use super::migration::{self, MIGRATED_TO};
use super::{IN_TREE, PROVISIONED_BY, RECHECK, binder_driver, by_claim, claim_key, fresh, recycle};
use crate::Context;

/// Kubernetes keeps a volume with this until an in-tree plugin has deleted its storage.
const IN_TREE_FINALIZER: &str = "kubernetes.io/pv-controller";

struct Reclaimer {
    client: Client,
    volumes: Cache<PersistentVolume>,
    claims: Cache<PersistentVolumeClaim>,
    pods: Cache<Pod>,
}

/// What becomes of a released volume.
#[derive(PartialEq)]
enum Fate {
    /// It stays, for a person or an external provisioner.
    Wait,
    Recycle,
    /// The object is deleted. Its files are scratch on some host, and stay.
    Forget,
    /// Its policy cannot be carried out, for this reason and with this message.
    Fail(&'static str, String),
}

pub(crate) async fn run(context: Context) {
    let (driver, pods) = (binder_driver(&context), context.caches.of::<Pod>());
    let (claims, volumes) = (context.caches.of::<PersistentVolumeClaim>(), context.caches.of::<PersistentVolume>());
    tokio::join!(claims.synced(), volumes.synced(), pods.synced());
    volumes.wake(driver.queue());
    let (kept, for_claims, for_pods) = (by_claim(&volumes), driver.queue().clone(), driver.queue().clone());
    claims.on_change(move |before, after| {
        let is_same = before.zip(after).is_some_and(|(old, new)| old.spec.volume_name == new.spec.volume_name);
        if let Some(claim) = after.or(before).filter(|_| !is_same) {
            kept.get(&Key::of(&**claim).to_string()).iter().for_each(|volume| for_claims.add(Key::of(&**volume)));
        }
    });
    pods.on_change(move |before, after| {
        if let Some(volume) = after.or(before).and_then(|pod| recycle::volume_of(pod)) {
            for_pods.add(volume);
        }
    });
    let reclaimer = Arc::new(Reclaimer { client: driver.client().clone(), volumes, claims, pods });
    driver.run_async(move |key, turn| Arc::clone(&reclaimer).step(key, turn)).await;
}

impl Reclaimer {
    async fn step(self: Arc<Self>, key: Key, turn: Turn) -> Result<Decision, Error> {
        let recycler = self.pods.get(&recycle::pod_key(key.name()));
        let dismissal = recycler.as_deref().and_then(recycle::dismiss);
        let Some(volume) = self.volumes.get(&key) else { return Ok(Decision::new(dismissal)) };
        let (claim, recheck) = self.claim_of(&volume).await?;
        let is_left = claim.is_none() && is_taken(&volume) && is_released(&volume);
        if !is_left || fate(&volume) != Fate::Recycle || volume.metadata.is_deleting() {
            return Ok(decide(&volume, claim.as_deref()).then(dismissal).wake_after(recheck));
        }
        let decision = recycle::decide(&volume, recycler.as_deref(), &turn);
        // No precondition ties a new pod to the volume, which may be in use again. If so, its change is on the way.
        let is_outdated = decision.writes().any(|write| write.verb() == Verb::Create) && {
            let fresh = self.client.get::<PersistentVolume>(&key).await?;
            fresh.is_none_or(|fresh| fresh.metadata.resource_version != volume.metadata.resource_version)
        };
        Ok(if is_outdated { Decision::default() } else { decision })
    }

    /// The very claim that `volume` points at, and when to look again if the cache lacks it.
    async fn claim_of(
        &self,
        volume: &PersistentVolume,
    ) -> Result<(Option<Arc<PersistentVolumeClaim>>, Option<Duration>), Error> {
        let Some(key) = claim_key(volume).filter(|_| is_taken(volume)) else { return Ok((None, None)) };
        let is_its_own = |claim: &Arc<PersistentVolumeClaim>| points_at(volume, claim);
        let cached = self.claims.get(&key).filter(is_its_own);
        if cached.is_some() || (is_released(volume) && matches!(fate(volume), Fate::Wait | Fate::Fail(..))) {
            return Ok((cached, None));
        }
        // What follows may cost the data, and the cache may not show a new claim yet.
        let found = fresh(&self.client, &key).await?.filter(is_its_own);
        let recheck = found.is_some().then_some(RECHECK);
        Ok((found, recheck))
    }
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
        let is_forgotten = is_released(volume) && fate(volume) == Fate::Forget;
        let is_due = policy(volume) == "Delete" && !annotations.contains_key(MIGRATED_TO) && !is_forgotten;
        (volume.metadata.has_finalizer(IN_TREE_FINALIZER) && !is_due).then(|| {
            let mut changed = volume.clone();
            changed.metadata.finalizers.retain(|finalizer| finalizer != IN_TREE_FINALIZER);
            changed
        })
    })
}

/// `Released` is what a provisioner waits for before it deletes.
fn release(volume: &PersistentVolume) -> Decision {
    match fate(volume) {
        Fate::Fail(reason, message) if volume.status.phase != "Failed" => fail(volume, reason, message),
        _ if !is_released(volume) => enter(volume, "Released"),
        Fate::Forget if !volume.metadata.is_deleting() => {
            let resource_version = Some(volume.metadata.resource_version.clone());
            let unchanged = Preconditions { uid: Some(volume.metadata.uid.clone()), resource_version };
            let options = DeleteOptions { preconditions: Some(Box::new(unchanged)), ..DeleteOptions::default() };
            Decision::new([Write::delete_with(Resource::of::<PersistentVolume>(), &volume.metadata, options)])
        }
        _ => Decision::default(),
    }
}

pub(super) fn fail(volume: &PersistentVolume, reason: &'static str, message: String) -> Decision {
    Decision::new([set_phase(volume, "Failed", &message).on_success(Note::warning(volume, reason, message))])
}

fn fate(volume: &PersistentVolume) -> Fate {
    let (annotations, source) = (&volume.metadata.annotations, &volume.spec.persistent_volume_source);
    let has_deleter = match annotations.get(PROVISIONED_BY).filter(|name| !name.is_empty()) {
        Some(provisioner) => !provisioner.starts_with(IN_TREE),
        None => source.csi.is_some(),
    };
    let scratch = source.host_path.as_ref().and_then(|folder| folder.path.strip_prefix("/tmp/"));
    match policy(volume) {
        _ if annotations.contains_key(MIGRATED_TO) => Fate::Wait,
        "Recycle" if source.host_path.is_some() || source.nfs.is_some() => Fate::Recycle,
        "Recycle" => {
            let message = "Only hostPath and nfs volumes can be recycled. \
                           Empty this one yourself, and then remove its spec.claimRef";
            Fate::Fail(recycle::FAILED, message.into())
        }
        "Delete" if has_deleter => Fate::Wait,
        "Delete" if scratch.is_some_and(|name| !name.is_empty()) => Fate::Forget,
        "Delete" => {
            let mut message = "No external provisioner made this volume, so nothing can carry out the reclaim policy \
                               Delete. Remove its storage yourself, and then delete it"
                .to_owned();
            if volume.metadata.has_finalizer(IN_TREE_FINALIZER) {
                message += &format!(" and its finalizer {IN_TREE_FINALIZER}");
            }
            Fate::Fail("VolumeFailedDelete", message)
        }
        _ => Fate::Wait,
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
pub(super) fn unbound(volume: &PersistentVolume) -> PersistentVolume {
    let mut changed = volume.clone();
    if changed.metadata.annotations.remove(BOUND_BY_CONTROLLER).is_some() {
        changed.spec.claim_ref = None;
    } else if let Some(claim) = &mut changed.spec.claim_ref {
        claim.uid.clear();
    }
    changed
}
