//! Objects that have been deleted, and are still there.

use setpoint_api::Object;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_placement::volumes::claim_names;

use super::super::world::World;
use super::super::{Cause, Finding};
use super::status::{self, CONTROLLER_MANAGER, Condition};
use super::{Verdict, custom, explain, explain_all, scheduling, some, trouble, worst};

pub(super) fn judge(world: &World, object: &dyn Object) -> Verdict {
    let (metadata, since) = (object.metadata(), object.metadata().deletion_timestamp?);
    let mut findings = match object.downcast_ref::<Pod>() {
        Some(pod) => stopping(world, pod),
        None if object.type_meta().kind == "Namespace" => emptying(world, &metadata.name),
        None => Vec::new(),
    };
    for finalizer in &metadata.finalizers {
        findings.extend(match awaited_by(world, object, finalizer) {
            Some(awaited) => awaited,
            None => Cause::Finalizer { finalizer: finalizer.clone() }.since(since),
        });
    }
    let findings = some(worst(findings)).unwrap_or_else(|| status::awaited(world, CONTROLLER_MANAGER, since));
    Some(("it is being deleted".into(), findings))
}

/// Its `deletionTimestamp` is the end of its grace period.
fn stopping(world: &World, pod: &Pod) -> Vec<Finding> {
    let (node, due) = (&pod.spec.node_name, pod.metadata.deletion_timestamp.unwrap_or_default());
    if node.is_empty() || pod.metadata.deletion_grace_period_seconds == Some(0) {
        return Vec::new();
    }
    scheduling::dead_node(world, node).unwrap_or_else(|| match status::is_overdue(world, due) {
        true => Cause::ControllerDown { controller: format!("the node {node}") }.since(due),
        false => Cause::in_progress("it is stopping")
            .since(due.plus_seconds(-pod.metadata.deletion_grace_period_seconds.unwrap_or_default())),
    })
}

/// A namespace waits for its objects, and for every API that might have some.
fn emptying(world: &World, namespace: &str) -> Vec<Finding> {
    let kinds = world.stored_kinds().filter(|kind| kind.resource.namespaced);
    let left = leaving(world, kinds.filter_map(|kind| world.list_any(kind, namespace)).flatten());
    worst([left, trouble(explain_all(world, world.list::<APIService>("").unwrap_or_default()))].concat())
}

fn leaving<'a>(world: &World, objects: impl IntoIterator<Item = &'a dyn Object>) -> Vec<Finding> {
    objects.into_iter().filter(|it| it.metadata().is_deleting()).flat_map(|it| explain(world, it)).collect()
}

/// What one of Kubernetes' or Setpoint's own finalizers waits for. `None` for any other.
fn awaited_by(world: &World, object: &dyn Object, finalizer: &str) -> Option<Vec<Finding>> {
    let metadata = object.metadata();
    Some(match finalizer {
        "foregroundDeletion" => leaving(world, world.all_owned(metadata)),
        "orphan" | "batch.kubernetes.io/job-tracking" => Vec::new(),
        "kubernetes.io/pvc-protection" => {
            let mut pods =
                world.list::<Pod>(&metadata.namespace)?.into_iter().filter(|pod| !pod.spec.node_name.is_empty());
            match pods.find(|pod| claim_names(pod).any(|name| name == metadata.name)) {
                Some(pod) if pod.metadata.is_deleting() => explain(world, pod),
                Some(pod) => Cause::InUse { pod: pod.metadata.name.clone() }.since(metadata.deletion_timestamp?),
                None => Vec::new(),
            }
        }
        "kubernetes.io/pv-protection" => {
            let claim = object.downcast_ref::<PersistentVolume>()?.spec.claim_ref.as_ref()?;
            some(leaving(world, [world.get::<PersistentVolumeClaim>(&claim.namespace, &claim.name).ok()? as _]))?
        }
        "customresourcecleanup.apiextensions.k8s.io" => {
            let spec = &object.downcast_ref::<CustomResourceDefinition>()?.spec;
            let kind = world.stored_kinds().find(|it| it.resource.group == spec.group && it.kind == spec.names.kind)?;
            leaving(world, world.list_any(kind, "")?)
        }
        // Setpoint's own controllers say what they wait for.
        own if own.starts_with("setpoint.dev/") => {
            let custom = object.downcast_ref()?;
            let said =
                Condition::find(object, "Ready", "False").filter(|it| it.generation == Some(metadata.generation));
            some(trouble(leaving(world, custom::parts_of(world, custom))))
                .or_else(|| Some(custom::reported(custom, &said?)))?
        }
        _ => return None,
    })
}
