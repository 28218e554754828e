//! The next step for one claim.
//!
//! A binding takes four writes, one to a turn, and each names the version that it replaces: the volume's `claimRef`,
//! the volume's phase, the claim's `volumeName`, the claim's status. Whatever was cut short is found again by the
//! first, and the second protects the volume from deletion before the claim is tied to it for good.

use std::sync::Arc;

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, PersistentVolumeClaimStatus};
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::{
    BIND_COMPLETED, BOUND_BY_CONTROLLER, NO_PROVISIONER, SELECTED_NODE, Wants, binds_late, class_of_claim,
    csi_successor, is_kept_for, pointed_at, points_at,
};
use setpoint_reconcile::{Decision, Note, Write};

use super::{IN_TREE, migration, reclaim};

/// On a claim: who is asked to make its volume. Some provisioners read only the older key.
pub(super) const PROVISIONER: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
/// On a volume that has grown: the size that its file system still has.
const PRE_RESIZE_CAPACITY: &str = "volume.alpha.kubernetes.io/pre-resize-capacity";
const FAILED_BINDING: &str = "FailedBinding";
/// How many pods an Event names.
const NAMED_PODS: usize = 10;

/// What is known besides the claim.
#[derive(Default)]
pub(super) struct Surroundings {
    /// The volume that it names, or else one that is kept for it, or else the free one that it should take.
    pub(super) volume: Option<Arc<PersistentVolume>>,
    pub(super) class: Option<Arc<StorageClass>>,
    pub(super) default_class: Option<String>,
    /// The pods that use it and have no node yet.
    pub(super) waiting_pods: Vec<String>,
}

pub(super) fn decide(claim: &PersistentVolumeClaim, around: &Surroundings) -> Decision {
    let annotations = &claim.metadata.annotations;
    if let Some(marked) = migration::marked(claim, PROVISIONER.iter().find_map(|key| annotations.get(key))) {
        return Decision::new([Write::update(marked)]);
    }
    let (was_bound, is_named) = (annotations.contains_key(BIND_COMPLETED), !claim.spec.volume_name.is_empty());
    match around.volume.as_deref() {
        _ if was_bound && !is_named => lose(claim, "ClaimLost", "The claim was bound, and names no volume now".into()),
        None if was_bound => lose(claim, "ClaimLost", format!("Its volume {:?} is gone", claim.spec.volume_name)),
        None if is_named => wait(claim),
        None => go_without(claim, around),
        Some(volume) if points_at(volume, claim) => advance(claim, volume),
        Some(volume) if volume.spec.claim_ref.is_none() => take(claim, volume, was_bound),
        Some(volume) if was_bound => {
            lose(claim, "ClaimMisbound", format!("Its volume {:?} is bound to another claim", volume.metadata.name))
        }
        Some(volume) if is_kept_for(volume, claim) => point(claim, volume),
        Some(volume) => {
            let message = format!("volume {:?} already bound to a different claim", volume.metadata.name);
            wait(claim).note(Note::warning(claim, FAILED_BINDING, message))
        }
    }
}

fn take(claim: &PersistentVolumeClaim, volume: &PersistentVolume, was_bound: bool) -> Decision {
    match Wants::of(claim).mismatch(volume) {
        // Its data is there, whatever has been edited since.
        _ if was_bound => Decision::new([Write::update(pointed_at(volume, claim))]),
        None => point(claim, volume),
        Some(mismatch) => {
            let message = format!("Cannot bind to requested volume {:?}: {mismatch}", volume.metadata.name);
            wait(claim).note(Note::warning(claim, "VolumeMismatch", message))
        }
    }
}

/// A volume that was given to a claim which is gone would be released at once, and perhaps deleted with its data.
fn point(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Decision {
    let failure = Note::warning(claim, FAILED_BINDING, format!("Cannot take volume {:?}: ", volume.metadata.name));
    Decision::new([Write::update(pointed_at(volume, claim)).on_failure(failure)]).if_still_live(claim)
}

fn advance(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> Decision {
    if volume.status.phase != "Bound" {
        return Decision::new([reclaim::set_phase(volume, "Bound", "")]);
    }
    if claim.metadata.annotations.contains_key(BIND_COMPLETED) {
        return Decision::default().status(claim, bound_status(claim, volume));
    }
    let mut bound = claim.clone();
    if bound.spec.volume_name.is_empty() {
        bound.spec.volume_name.clone_from(&volume.metadata.name);
        bound.metadata.annotations.insert(BOUND_BY_CONTROLLER.into(), "yes".into());
    }
    bound.metadata.annotations.insert(BIND_COMPLETED.into(), "yes".into());
    Decision::new([Write::update(bound)])
}

fn bound_status(claim: &PersistentVolumeClaim, volume: &PersistentVolume) -> PersistentVolumeClaimStatus {
    let mut status = claim.status.clone();
    status.access_modes.clone_from(&volume.spec.access_modes);
    // Once it is bound, the size and the attributes are a resizer's to report.
    if status.phase != "Bound" {
        status.phase = "Bound".into();
        status.capacity.clone_from(&volume.spec.capacity);
        let usable = volume.metadata.annotations.get(PRE_RESIZE_CAPACITY).and_then(|size| size.parse().ok());
        status.capacity.extend(usable.map(|size| ("storage".into(), size)));
        status.current_volume_attributes_class_name.clone_from(&volume.spec.volume_attributes_class_name);
    }
    status
}

fn unbound_status(claim: &PersistentVolumeClaim, phase: &str) -> PersistentVolumeClaimStatus {
    let mut status = claim.status.clone();
    status.phase = phase.into();
    status.access_modes.clear();
    status.capacity.clear();
    status.current_volume_attributes_class_name = None;
    status
}

fn wait(claim: &PersistentVolumeClaim) -> Decision {
    Decision::default().status(claim, unbound_status(claim, "Pending"))
}

fn lose(claim: &PersistentVolumeClaim, reason: &'static str, message: String) -> Decision {
    if claim.status.phase == "Lost" {
        return Decision::default();
    }
    let lost = PersistentVolumeClaim { status: unbound_status(claim, "Lost"), ..claim.clone() };
    Decision::new([Write::update_status(lost).on_success(Note::warning(claim, reason, message))])
}

/// No volume suits it.
fn go_without(claim: &PersistentVolumeClaim, around: &Surroundings) -> Decision {
    if claim.metadata.is_deleting() {
        return Decision::default();
    }
    let note = match (class_of_claim(claim), around.class.as_deref()) {
        (None, _) if around.default_class.is_some() => {
            let mut classed = claim.clone();
            classed.spec.storage_class_name.clone_from(&around.default_class);
            return Decision::new([Write::update(classed)]);
        }
        (None | Some(""), _) => {
            let message = "no persistent volumes available for this claim and no storage class is set";
            Note::normal(claim, FAILED_BINDING, message)
        }
        (Some(name), None) => cannot_provision(claim, format!("storageclass.storage.k8s.io {name:?} not found")),
        (_, Some(class)) if binds_late(class) && !claim.metadata.annotations.contains_key(SELECTED_NODE) => {
            await_consumer(claim, &around.waiting_pods)
        }
        (_, Some(class)) => return hand_over(claim, class),
    };
    wait(claim).note(note)
}

fn await_consumer(claim: &PersistentVolumeClaim, pods: &[String]) -> Note {
    let names = match pods {
        [] => {
            let message = "waiting for first consumer to be created before binding";
            return Note::normal(claim, "WaitForFirstConsumer", message);
        }
        [only] => format!("pod {only}"),
        _ => format!("pods {}", pods.get(..NAMED_PODS).unwrap_or(pods).join(",")),
    };
    Note::normal(claim, "WaitForPodScheduled", format!("waiting for {names} to be scheduled"))
}

fn hand_over(claim: &PersistentVolumeClaim, class: &StorageClass) -> Decision {
    let provisioner = csi_successor(&class.provisioner).unwrap_or(&class.provisioner);
    if provisioner.starts_with(IN_TREE) {
        let why = match provisioner {
            NO_PROVISIONER => "has no provisioner".into(),
            _ => format!("names the in-tree provisioner {provisioner}, which Setpoint does not have"),
        };
        let message = format!("No volume suits the claim, and its class {:?} {why}", class.metadata.name);
        return wait(claim).note(cannot_provision(claim, message));
    }
    if PROVISIONER.iter().all(|key| claim.metadata.annotations.get(key).is_some_and(|asked| asked == provisioner)) {
        let message = format!(
            "Waiting for a volume to be created by the external provisioner '{provisioner}'; \
             if none comes, check that it is running"
        );
        return wait(claim).note(Note::normal(claim, "ExternalProvisioning", message));
    }
    let mut asked = claim.clone();
    asked.metadata.annotations.extend(PROVISIONER.map(|key| (key.into(), provisioner.into())));
    Decision::new([Write::update(asked).on_failure(cannot_provision(claim, "Cannot ask for a volume: ".into()))])
}

fn cannot_provision(claim: &PersistentVolumeClaim, message: String) -> Note {
    Note::warning(claim, "ProvisioningFailed", message)
}
