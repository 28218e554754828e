//! Claims and volumes.

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::{NO_PROVISIONER, SELECTED_NODE, binds_late, claim_names, class_of_claim};

use super::super::finding::under;
use super::super::world::{Found, World};
use super::super::{Cause, Finding};
use super::{Verdict, explain, references, some, status, trouble};
use crate::text::brief;

/// What keeps the claims of a pod from being bound.
pub(super) fn claims_of(world: &World, pod: &Pod) -> Option<Vec<Finding>> {
    let (namespace, born) = (&pod.metadata.namespace, pod.metadata.creation_timestamp);
    let has_no_volume =
        pod.status.condition("PodScheduled").is_some_and(|it| it.message.contains("persistent volumes to bind"));
    let findings = claim_names(pod).flat_map(|name| match world.get::<PersistentVolumeClaim>(namespace, &name) {
        Found::Is(claim) if has_no_volume && claim.status.phase == "Pending" => {
            under(claim, "it is not bound", Cause::NoVolume.since(born))
        }
        Found::Is(claim) => explain(world, claim),
        Found::Missing => references::missing::<PersistentVolumeClaim>(world, namespace, &name).since(born),
        Found::Unknown => Vec::new(),
    });
    let findings = Vec::from_iter(findings);
    // A claim that waits for its pod's node is not why the pod has none.
    let is_refused = pod.status.condition("PodScheduled").is_some_and(|it| !it.message.contains("unbound"));
    some(if is_refused { trouble(findings) } else { findings })
}

pub(super) fn judge_claim(world: &World, claim: &PersistentVolumeClaim) -> Verdict {
    let (born, volume) = (claim.metadata.creation_timestamp, &claim.spec.volume_name);
    if claim.status.phase == "Bound" {
        return None;
    }
    let findings = match class_of_claim(claim).filter(|class| !class.is_empty()) {
        _ if world.lacks::<PersistentVolume>("", volume) => {
            references::missing::<PersistentVolume>(world, "", volume).since(born)
        }
        Some(class) if volume.is_empty() => match world.get::<StorageClass>("", class) {
            Found::Is(class) => unprovisioned(world, claim, class)?,
            Found::Missing => references::missing::<StorageClass>(world, "", class).since(born),
            Found::Unknown => Cause::in_progress("it waits for a volume").since(born),
        },
        _ => Cause::NoVolume.since(born),
    };
    Some(("it is not bound".into(), findings))
}

/// `None` if it is not meant to have a volume yet.
fn unprovisioned(world: &World, claim: &PersistentVolumeClaim, class: &StorageClass) -> Option<Vec<Finding>> {
    let (provisioner, since) = (class.provisioner.clone(), status::changed_at(&claim.metadata));
    if binds_late(class) && !claim.metadata.annotations.contains_key(SELECTED_NODE) {
        return None;
    }
    let cause = match world.warning(&claim.metadata, |event| event.reason == "ProvisioningFailed") {
        _ if provisioner == NO_PROVISIONER => Cause::NoVolume,
        Some(event) => Cause::NotProvisioned { provisioner, message: brief(&event.message) },
        None if status::is_overdue(world, since) => Cause::NotProvisioned { provisioner, message: String::new() },
        None => Cause::in_progress("its volume is being made"),
    };
    Some(cause.since(since))
}

pub(super) fn judge_volume(_: &World, volume: &PersistentVolume) -> Verdict {
    let cause = Cause::Reported { condition: "the phase Failed".into(), message: brief(&volume.status.message) };
    let since = volume.status.last_phase_transition_time.unwrap_or_default();
    (volume.status.phase == "Failed").then(|| ("it cannot be reclaimed".into(), cause.since(since)))
}
