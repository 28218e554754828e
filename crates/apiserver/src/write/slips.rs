//! The warning for a Service whose selector matches nothing, and would but for a slip of the finger.

use serde::Deserialize;
use setpoint_api::Map;
use setpoint_api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use setpoint_api::core::v1::{Pod, Service};
use setpoint_kinds::rbac::Access;
use setpoint_near::Miss;

use crate::authz::Question;
use crate::server::Call;

/// In a namespace with more, there is no warning.
const MOST_PODS: usize = 10_000;
const MOST_WORKLOADS: usize = 500;

/// The way to a workload's `spec.template.metadata.labels`.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Part {
    #[serde(alias = "template")]
    spec: Option<Box<Part>>,
    metadata: Labelled,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Labelled {
    labels: Map<String>,
}

/// Only for a user who could see those labels anyway.
pub(super) async fn warn(call: &Call, service: &Service) {
    let Some(Miss { wanted, found, .. }) = find(call, &service.spec.selector).filter(|miss| !miss.is_different) else {
        return;
    };
    let access = Access::Resource { verb: "list", group: "", resource: "pods", subresource: "", name: "" };
    if Question::new(&call.user, &call.namespace, access).is_allowed(&call.server).await {
        call.notes.warn(format!("spec.selector: no pod has {wanted}; did you mean {found}?"));
    }
}

fn find(call: &Call, selector: &Map<String>) -> Option<Miss> {
    let (registry, namespace) = (&call.server.registry, Some(call.namespace.as_str()));
    let pods = || registry.of::<Pod>().collection().snapshot().range(namespace, None);
    let selects = |pod: &setpoint_store::Object| selector.iter().all(|(key, it)| pod.index().label(key) == Some(it));
    if selector.is_empty() || pods().enumerate().any(|(count, pod)| count == MOST_PODS || selects(&pod)) {
        return None;
    }
    // A workload that was applied a moment ago has no pods yet.
    let workloads = [registry.of::<Deployment>(), registry.of::<StatefulSet>(), registry.of::<DaemonSet>()];
    let workloads = workloads.iter().flat_map(|kind| kind.collection().snapshot().range(namespace, None));
    let templates =
        workloads.take(MOST_WORKLOADS + 1).map(|it| serde_json::from_slice::<Part>(it.json()).ok()?.spec?.spec);
    let mut all = Vec::from_iter(templates.flatten().map(|template| template.metadata.labels));
    if all.len() > MOST_WORKLOADS || all.iter().any(|labels| setpoint_near::selects(selector, labels)) {
        return None;
    }
    let mut own = Vec::from_iter(pods());
    own.dedup_by(|one, other| one.index().labels().eq(other.index().labels()));
    all.extend(own.iter().map(|pod| pod.index().labels().map(|(key, it)| (key.into(), it.into())).collect()));
    setpoint_near::miss(selector, &all)
}
