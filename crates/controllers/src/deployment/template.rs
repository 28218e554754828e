//! The tie between a Deployment's pod template and the ReplicaSet that runs it.

use setpoint_api::Kind;
use setpoint_api::apps::v1::{Deployment, ReplicaSet, ReplicaSetSpec};
use setpoint_api::core::v1::PodTemplateSpec;
use setpoint_api::meta::v1::ObjectMeta;

use super::plan::{DESIRED_REPLICAS, Plan};
use super::revision;
use crate::template_hash;

/// Keeps the pods of one Deployment's sets apart.
pub(super) const HASH_LABEL: &str = "pod-template-hash";
/// On a set whose template was not stored as it was sent.
pub(super) const ALTERED: &str = "deployment.setpoint.dev/altered-at-creation";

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

/// Whether `set` was made for the template of `deployment` and not edited before that was noticed, so that any
/// difference is the work of admission. Another set would come out the same, and so would the next, without end.
pub(super) fn was_made_for(set: &ReplicaSet, deployment: &Deployment) -> bool {
    let ObjectMeta { name, generation, annotations, .. } = &set.metadata;
    let is_as_created = *generation == 1 && annotations.contains_key(DESIRED_REPLICAS);
    (is_as_created || annotations.contains_key(ALTERED)) && *name == set_name(deployment)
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
    template_hash::name(&deployment.metadata.name, &hash(deployment))
}

fn hash(deployment: &Deployment) -> String {
    template_hash::of(&deployment.spec.template, deployment.status.collision_count)
}
