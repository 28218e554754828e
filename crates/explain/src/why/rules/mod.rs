//! One rule for each kind. It says how an object stands, unless that has converged, and looks one step further down.

mod containers;
mod custom;
mod deletion;
mod extensions;
mod fights;
mod jobs;
mod network;
mod pods;
mod references;
mod refusals;
mod scheduling;
mod status;
mod storage;
mod workloads;

use std::collections::HashSet;

use setpoint_api::admissionregistration::v1::{MutatingWebhookConfiguration, ValidatingWebhookConfiguration};
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::apiregistration::v1::APIService;
use setpoint_api::apps::v1::{DaemonSet, Deployment, ReplicaSet, StatefulSet};
use setpoint_api::autoscaling::v2::HorizontalPodAutoscaler;
use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::{
    Node, PersistentVolume, PersistentVolumeClaim, Pod, ReplicationController, ResourceQuota, Service,
};
use setpoint_api::meta::v1::PartialObjectMetadata;
use setpoint_api::networking::v1::Ingress;
use setpoint_api::policy::v1::PodDisruptionBudget;
use setpoint_api::{Object, Untyped, table};
use setpoint_reconcile::Resource;

use super::finding::{self, Finding};
use super::world::{Shape, World};

/// An object's state in a few words, and what is behind that. With no findings it has converged after all.
type Verdict = Option<(String, Vec<Finding>)>;

const SPEAKING_FOR_PARTS: [&str; 7] =
    ["Deployment", "ReplicaSet", "ReplicationController", "StatefulSet", "DaemonSet", "Job", "CronJob"];

macro_rules! rules {
    ($($kind:ty => $rule:path,)*) => {
        fn judge(world: &World, object: &dyn Object) -> Verdict {
            $(if let Some(object) = object.downcast_ref::<$kind>() {
                return $rule(world, object);
            })*
            custom::judge(world, object.downcast_ref()?)
        }

        fn typed() -> impl Iterator<Item = (Resource, Shape)> {
            [$((Resource::of::<$kind>(), Shape::of::<$kind>())),*].into_iter()
        }
    };
}

rules! {
    Pod => pods::judge,
    Node => scheduling::judge_node,
    Deployment => workloads::judge_deployment,
    ReplicaSet => workloads::judge_replica_set,
    ReplicationController => workloads::judge_replication_controller,
    StatefulSet => workloads::judge_stateful_set,
    DaemonSet => workloads::judge_daemon_set,
    HorizontalPodAutoscaler => workloads::judge_autoscaler,
    PodDisruptionBudget => network::judge_budget,
    ResourceQuota => refusals::judge_quota,
    Job => jobs::judge_job,
    CronJob => jobs::judge_cron_job,
    Service => network::judge_service,
    Ingress => network::judge_ingress,
    PersistentVolumeClaim => storage::judge_claim,
    PersistentVolume => storage::judge_volume,
    APIService => extensions::judge_api,
    CustomResourceDefinition => extensions::judge_definition,
    MutatingWebhookConfiguration => extensions::judge_mutating,
    ValidatingWebhookConfiguration => extensions::judge_validating,
}

/// Of a built-in kind that has no rule, such as Secret, only the metadata is read.
pub(super) fn reading_of(resource: &Resource) -> (Resource, Shape) {
    let is_built_in = table::resources().any(|it| it.group == resource.group && it.plural == resource.plural);
    typed().find(|(it, _)| it.group == resource.group && it.plural == resource.plural).unwrap_or_else(|| {
        (resource.clone(), if is_built_in { Shape::of::<PartialObjectMetadata>() } else { Shape::of::<Untyped>() })
    })
}

pub(super) fn explain(world: &World, object: &dyn Object) -> Vec<Finding> {
    world.once(object, || {
        let verdict =
            if object.metadata().is_deleting() { deletion::judge(world, object) } else { judge(world, object) };
        let verdicts = fights::judge(world, object).into_iter().chain(verdict);
        worst(verdicts.flat_map(|(state, findings)| finding::under(object, &state, findings)).collect())
    })
}

/// `None` if nothing could be read.
pub(super) fn survey(world: &World, namespace: &str) -> Option<Vec<Finding>> {
    let kinds = world.stored_kinds().filter(|kind| kind.resource.namespaced || namespace.is_empty());
    let lists = Vec::from_iter(kinds.filter_map(|kind| world.list_any(kind, namespace)));
    let (mut findings, mut of_parts) = (Vec::new(), Vec::new());
    for object in lists.iter().flatten() {
        let is_finished = object.downcast_ref().is_some_and(Pod::is_finished);
        match object.metadata().controller() {
            None => findings.extend(explain(world, *object)),
            // An owner does not wait for the end of its parts.
            Some(_) if object.metadata().is_deleting() => of_parts.extend(trouble(explain(world, *object))),
            Some(owner) if is_finished || SPEAKING_FOR_PARTS.contains(&&*owner.kind) => {}
            Some(_) => of_parts.extend(trouble(explain(world, *object))),
        }
    }
    let below = findings.iter().chain(&of_parts).flat_map(|finding| finding.chain.iter().skip(1));
    let named = HashSet::<_>::from_iter(below.flat_map(|link| link.others.iter().chain([&link.first])).cloned());
    findings.extend(of_parts.into_iter().filter(|finding| !named.contains(&finding.chain[0].first)));
    let (pods, others) = findings.into_iter().partition(|finding| finding.chain[0].first.kind == "Pod");
    (!lists.is_empty()).then(|| [others, finding::merged(pods)].concat())
}

fn explain_all<'a, K: Object>(world: &World, objects: impl IntoIterator<Item = &'a K>) -> Vec<Finding> {
    worst(objects.into_iter().flat_map(|object| explain(world, object)).collect())
}

/// Without what is merely under way.
fn trouble(mut findings: Vec<Finding>) -> Vec<Finding> {
    findings.retain(|finding| !finding.cause.is_progress());
    findings
}

/// The same, unless that is all there is.
fn worst(findings: Vec<Finding>) -> Vec<Finding> {
    if findings.iter().all(|finding| finding.cause.is_progress()) { findings } else { trouble(findings) }
}

/// `None` for no findings, so that the next place can be tried with `or_else`.
fn some(findings: Vec<Finding>) -> Option<Vec<Finding>> {
    Some(findings).filter(|findings| !findings.is_empty())
}
