//! The tie between a Deployment's pod template and the ReplicaSet that runs it.

use setpoint_api::apps::v1::{Deployment, ReplicaSet, ReplicaSetSpec};
use setpoint_api::core::v1::PodTemplateSpec;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, json, names};

use super::plan::Plan;
use super::revision;
use crate::pods::MAX_NAME;

/// Keeps the pods of one Deployment's sets apart.
pub(super) const HASH_LABEL: &str = "pod-template-hash";
const HASH_LENGTH: usize = 10;

/// Whether `set` runs the template of `deployment`.
///
/// The content decides and never the hash, so a set is recognised whichever controller, or version of one, named it.
pub(super) fn is_of(set: &ReplicaSet, deployment: &Deployment) -> bool {
    let unhashed = |template: &PodTemplateSpec| {
        let mut metadata = template.metadata.clone();
        metadata.labels.remove(HASH_LABEL);
        metadata
    };
    let (held, wanted) = (&set.spec.template, &deployment.spec.template);
    held.spec == wanted.spec && unhashed(held) == unhashed(wanted)
}

/// The set for the Deployment's template. Its name follows from the Deployment alone, so it cannot be made twice.
pub(super) fn new_set(plan: &Plan<'_>, size: i64) -> ReplicaSet {
    let deployment = plan.deployment;
    let hash = hash(deployment);
    let (mut template, mut selector) = (deployment.spec.template.clone(), deployment.spec.selector.clone());
    template.metadata.labels.insert(HASH_LABEL.into(), hash.clone());
    selector.get_or_insert_default().match_labels.insert(HASH_LABEL.into(), hash);
    let mut metadata = ObjectMeta {
        labels: template.metadata.labels.clone(),
        owner_references: vec![deployment.controller_reference()],
        ..ObjectMeta::named(&deployment.metadata.namespace, &set_name(deployment))
    };
    revision::annotate_current(&mut metadata.annotations, plan);
    let spec =
        ReplicaSetSpec { replicas: None, min_ready_seconds: deployment.spec.min_ready_seconds, selector, template };
    let mut set = ReplicaSet { metadata, spec, ..ReplicaSet::default() };
    plan.set_size(&mut set, size);
    set
}

/// The name that a new set would get.
pub(super) fn set_name(deployment: &Deployment) -> String {
    let name = &deployment.metadata.name;
    let stem = &name[..name.floor_char_boundary(MAX_NAME - HASH_LENGTH - 1)];
    // A cut may end in a dot, and no part of a name can begin with a dash.
    format!("{}-{}", stem.trim_end_matches('.'), hash(deployment))
}

/// FNV-1a of the template and the count of collisions, in letters that spell no words.
fn hash(deployment: &Deployment) -> String {
    let mut bytes = json::to_vec(&deployment.spec.template);
    bytes.extend(deployment.status.collision_count.unwrap_or(0).to_le_bytes());
    let mix = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = bytes.iter().fold(0xcbf2_9ce4_8422_2325, mix);
    let base = names::SAFE_ALPHABET.len() as u64;
    let digits = std::iter::successors(Some(hash), |rest| Some(rest / base));
    digits.take(HASH_LENGTH).map(|rest| char::from(names::SAFE_ALPHABET[(rest % base) as usize])).collect()
}
