//! The claims that each ordinal gets from `volumeClaimTemplates`, and how long they are kept.
//!
//! No claim is ever deleted here. The retention policy only picks its owner, and the garbage collector does the rest:
//! the set for `whenDeleted: Delete`, and for `whenScaled: Delete` the pod, from just before it is scaled away.

use std::sync::Arc;

use setpoint_api::Kind;
use setpoint_api::apps::v1::StatefulSet;
use setpoint_api::core::v1::{PersistentVolumeClaim, PersistentVolumeClaimVolumeSource, Pod, Volume, VolumeSource};
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_reconcile::{Note, Write};

use super::Surroundings;
use super::members::{self, Members};
use crate::pods::FAILED_CREATE;

const DELETE: &str = "Delete";

/// The name of the claim from `template` for the pod called `pod`. Given the set's name, it is the stem of all those.
pub(super) fn name(template: &PersistentVolumeClaim, pod: &str) -> String {
    format!("{}-{pod}", template.metadata.name)
}

/// Of several templates with one name, the last counts.
fn templates(set: &StatefulSet) -> impl Iterator<Item = &PersistentVolumeClaim> {
    let mut templates = std::collections::BTreeMap::new();
    templates.extend(set.spec.volume_claim_templates.iter().map(|template| (&template.metadata.name, template)));
    templates.into_values()
}

/// Gives `pod` a volume for each of its claims, in place of any other of that name.
pub(super) fn mount(set: &StatefulSet, pod: &mut Pod) {
    let mut volumes = Vec::from_iter(templates(set).map(|template| {
        let claim_name = name(template, &pod.metadata.name);
        let claim = Some(Box::new(PersistentVolumeClaimVolumeSource { claim_name, read_only: false }));
        let volume_source = VolumeSource { persistent_volume_claim: claim, ..VolumeSource::default() };
        Volume { name: template.metadata.name.clone(), volume_source }
    }));
    pod.spec.volumes.retain(|volume| volumes.iter().all(|claimed| claimed.name != volume.name));
    volumes.append(&mut pod.spec.volumes);
    pod.spec.volumes = volumes;
}

/// Creates the claims that the pod called `pod` lacks.
pub(super) fn create_missing(set: &StatefulSet, pod: &str, around: &impl Surroundings) -> Vec<Write> {
    let missing = templates(set).filter(|template| around.claim(&name(template, pod)).is_none());
    missing.map(|template| create(set, template, pod)).collect()
}

fn create(set: &StatefulSet, template: &PersistentVolumeClaim, pod: &str) -> Write {
    let ObjectMeta { labels, annotations, finalizers, owner_references, .. } = template.metadata.clone();
    let named = ObjectMeta::named(&set.metadata.namespace, &name(template, pod));
    let mut metadata = ObjectMeta { labels, annotations, finalizers, owner_references, ..named };
    metadata.labels.extend(set.spec.selector.iter().flat_map(|selector| selector.match_labels.clone()));
    if metadata.controller().is_none() {
        metadata.owner_references.extend(lasting_owner(set));
    }
    let what = format!("create Claim {} Pod {pod} in StatefulSet {}", metadata.name, set.metadata.name);
    Write::create(PersistentVolumeClaim { metadata, spec: template.spec.clone(), ..Default::default() })
        .on_success(Note::normal(set, "SuccessfulCreate", format!("{what} success")))
        .on_failure(Note::warning(set, FAILED_CREATE, format!("{what} failed error: ")))
}

/// Says why the pod called `pod`, which does not exist, must wait for one of its claims to go.
pub(super) fn obstacle(set: &StatefulSet, pod: &str, around: &impl Surroundings) -> Option<Note> {
    let is_doomed = |claim: &Arc<PersistentVolumeClaim>| {
        claim.metadata.is_deleting() || claim.metadata.owner_references.iter().any(|it| is_former(it, set, pod, ""))
    };
    let doomed = templates(set).filter_map(|template| around.claim(&name(template, pod))).find(is_doomed)?;
    let message = format!("Pod {pod} waits for a new claim, since {} is being deleted", doomed.metadata.name);
    Some(Note::warning(set, FAILED_CREATE, message))
}

/// The updates that give each claim the owner that the policy calls for, and warnings of those that cannot have it.
pub(super) fn assign_owners(members: &Members<'_>, around: &impl Surroundings) -> (Vec<Write>, Vec<Note>) {
    let set = members.set;
    let policy = set.spec.persistent_volume_claim_retention_policy.as_deref();
    let goes_with_pod = policy.is_some_and(|policy| policy.when_scaled == DELETE);
    let (mut writes, mut notes) = (Vec::new(), Vec::new());
    for template in templates(set) {
        for (ordinal, pod) in &members.pods {
            let Some(claim) = around.claim(&name(template, &pod.metadata.name)) else { continue };
            let is_leaving = goes_with_pod && !members.wanted.contains(ordinal);
            let owner = if is_leaving { Some(pod.controller_reference()) } else { lasting_owner(set) };
            match hand_over(set, &claim, &pod.metadata, owner) {
                Ok(write) => writes.extend(write),
                Err(conflict) => notes.push(*conflict),
            }
        }
    }
    // Claims outlive their pods, and a change to `Retain` must save those too.
    if lasting_owner(set).is_none() {
        for claim in around.owned_claims() {
            let Some((stem, ordinal)) = members::split(&claim.metadata.name) else { continue };
            if !members.pods.contains_key(&ordinal) && templates(set).any(|it| name(it, &set.metadata.name) == stem) {
                let others = claim.metadata.owner_references.iter().filter(|owner| owner.uid != set.metadata.uid);
                writes.push(set_owners(set, &claim, others.cloned().collect()));
            }
        }
    }
    (writes, notes)
}

/// The owner of the claims whose ordinals are wanted.
fn lasting_owner(set: &StatefulSet) -> Option<OwnerReference> {
    let policy = set.spec.persistent_volume_claim_retention_policy.as_deref()?;
    (policy.when_deleted == DELETE).then(|| set.controller_reference())
}

/// Makes `owner` the only one of the set and the pod that owns `claim`.
fn hand_over(
    set: &StatefulSet,
    claim: &PersistentVolumeClaim,
    pod: &ObjectMeta,
    owner: Option<OwnerReference>,
) -> Result<Option<Write>, Box<Note>> {
    let owners = &claim.metadata.owner_references;
    if claim.metadata.is_deleting() || owners.iter().any(|owner| is_former(owner, set, &pod.name, &pod.uid)) {
        return Ok(None);
    }
    let (ours, mut others): (Vec<_>, Vec<_>) =
        owners.iter().cloned().partition(|owner| owner.uid == set.metadata.uid || owner.uid == pod.uid);
    let is_contested = owner.is_some() && others.iter().any(|other| other.controller == Some(true));
    if is_contested && ours.is_empty() {
        let message = format!("The retention policy leaves out {}, which has another controller", claim.metadata.name);
        return Err(Box::new(Note::warning(set, "ConflictingController", message)));
    }
    let owner = owner.filter(|_| !is_contested);
    if ours == owner.as_slice() {
        return Ok(None);
    }
    others.extend(owner);
    Ok(Some(set_owners(set, claim, others)))
}

/// Whether `owner` is an earlier set or pod of the same name, for whose sake the claim is about to be collected.
fn is_former(owner: &OwnerReference, set: &StatefulSet, pod_name: &str, pod_uid: &str) -> bool {
    let was = |kind: &str, name: &str, uid: &str| owner.kind == kind && owner.name == name && owner.uid != uid;
    (owner.api_version == "apps/v1" && was("StatefulSet", &set.metadata.name, &set.metadata.uid))
        || was("Pod", pod_name, pod_uid)
}

fn set_owners(set: &StatefulSet, claim: &PersistentVolumeClaim, owners: Vec<OwnerReference>) -> Write {
    let mut changed = claim.clone();
    changed.metadata.owner_references = owners;
    let message = format!("Cannot apply the retention policy to {}: ", claim.metadata.name);
    Write::update(changed).on_failure(Note::warning(set, "FailedUpdate", message))
}
