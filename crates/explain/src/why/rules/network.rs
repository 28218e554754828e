//! What selects pods, and what leads to them.

use setpoint_api::apps::v1::{DaemonSet, Deployment, StatefulSet};
use setpoint_api::core::v1::{Pod, Secret, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::networking::v1::{Ingress, IngressClass, IngressServiceBackend};
use setpoint_api::policy::v1::PodDisruptionBudget;
use setpoint_api::{IntOrString, Map, Object, Selector, Time};
use setpoint_near::selects;

use super::super::finding::under;
use super::super::world::{Found, World};
use super::super::{Cause, Finding};
use super::pods::is_live;
use super::status::{self, CONTROLLER_MANAGER, changed_at};
use super::{Verdict, explain, explain_all, references, some};

const NO_ENDPOINTS: &str = "it has no ready endpoints";

pub(super) fn judge_service(world: &World, service: &Service) -> Verdict {
    let (spec, since) = (&service.spec, changed_at(&service.metadata));
    let has_selector = !spec.selector.is_empty() && spec.type_ != "ExternalName";
    has_selector.then(|| endpoints(world, service, since)).flatten().or_else(|| {
        let is_unassigned = spec.type_ == "LoadBalancer" && service.status.load_balancer.ingress.is_empty();
        is_unassigned.then(|| ("it has no external address".into(), Cause::NoLoadBalancer.since(since)))
    })
}

fn endpoints(world: &World, service: &Service, since: Time) -> Verdict {
    let Service { metadata, spec, .. } = service;
    let pods = Vec::from_iter(world.list::<Pod>(&metadata.namespace)?.into_iter().filter(|pod| is_live(pod)));
    let selected = Vec::from_iter(pods.iter().copied().filter(|pod| selects(&spec.selector, &pod.metadata.labels)));
    if selected.is_empty() {
        return Some((NO_ENDPOINTS.into(), nothing_selected(world, metadata, &spec.selector, &pods)));
    }
    let is_listed = |pod: &&Pod| pod.is_ready() || (spec.publish_not_ready_addresses && !pod.status.pod_ips.is_empty());
    let Some(ready_at) = selected.iter().copied().filter(is_listed).map(ready_since).min() else {
        return Some((NO_ENDPOINTS.into(), explain_all(world, selected)));
    };
    let offered = || selected.iter().flat_map(|pod| pod.spec.containers().iter().chain(&pod.spec.init_containers));
    for port in &spec.ports {
        if let IntOrString::String(name) = &port.target_port
            && !offered().flat_map(|container| &container.ports).any(|it| it.name == *name)
        {
            let state = format!("its port {} has no endpoints", port.port);
            return Some((state, Cause::PortMissing { port: name.clone() }.since(since)));
        }
    }
    let slices = world.list::<EndpointSlice>(&metadata.namespace)?;
    let mut own =
        slices.iter().filter(|it| it.metadata.labels.get("kubernetes.io/service-name") == Some(&metadata.name));
    let is_published = own.any(|slice| slice.endpoints().iter().any(|it| it.conditions.ready != Some(false)));
    (!is_published).then(|| (NO_ENDPOINTS.into(), status::awaited(world, CONTROLLER_MANAGER, since.max(ready_at))))
}

fn ready_since(pod: &Pod) -> Time {
    pod.status.condition("Ready").map_or(pod.metadata.creation_timestamp, |ready| ready.last_transition_time)
}

/// Either a workload has yet to make the pods, or the selector is wrong.
fn nothing_selected(world: &World, owner: &ObjectMeta, selector: &Map<String>, pods: &[&Pod]) -> Vec<Finding> {
    let (namespace, mut templates) = (&owner.namespace, Vec::<(&dyn Object, _)>::new());
    templates.extend(world.list::<Deployment>(namespace).into_iter().flatten().map(|it| (it as _, &it.spec.template)));
    templates.extend(world.list::<StatefulSet>(namespace).into_iter().flatten().map(|it| (it as _, &it.spec.template)));
    templates.extend(world.list::<DaemonSet>(namespace).into_iter().flatten().map(|it| (it as _, &it.spec.template)));
    let makers = Vec::from_iter(templates.iter().filter(|(_, template)| selects(selector, &template.metadata.labels)));
    let resting = || {
        makers
            .first()
            .map(|(maker, _)| under(*maker, "it has no pods", Cause::NoPodsWanted.since(changed_at(maker.metadata()))))
    };
    some(makers.iter().flat_map(|(maker, _)| explain(world, *maker)).collect()).or_else(resting).unwrap_or_else(|| {
        let labels =
            pods.iter().map(|pod| &pod.metadata.labels).chain(templates.iter().map(|(_, it)| &it.metadata.labels));
        let cause = match setpoint_near::miss(selector, labels) {
            Some(miss) => Cause::SelectorMiss { wanted: miss.wanted, found: miss.found, target: "pod".into() },
            None => {
                let demands = Vec::from_iter(selector.iter().map(|(key, value)| format!("{key}={value}")));
                Cause::NothingSelected { selector: demands.join(",") }
            }
        };
        cause.since(changed_at(owner))
    })
}

/// What ails a Service that `holder` has named.
pub(super) fn behind(world: &World, holder: &ObjectMeta, namespace: &str, name: &str) -> Vec<Finding> {
    match world.get::<Service>(namespace, name) {
        Found::Is(service) => explain(world, service),
        Found::Missing => references::missing::<Service>(world, namespace, name).since(changed_at(holder)),
        Found::Unknown => Vec::new(),
    }
}

pub(super) fn judge_ingress(world: &World, ingress: &Ingress) -> Verdict {
    let (Ingress { metadata, spec, .. }, namespace) = (ingress, &ingress.metadata.namespace);
    let paths = spec.rules.iter().flat_map(|rule| &rule.ingress_rule_value.http).flat_map(|http| http.paths());
    let services = paths.map(|path| &path.backend).chain(spec.default_backend.as_deref()).flat_map(|it| &it.service);
    let secrets = spec.tls.iter().map(|tls| &tls.secret_name).filter(|name| world.lacks::<Secret>(namespace, name));
    let classes = spec.ingress_class_name.iter().filter(|name| world.lacks::<IngressClass>("", name));
    let missing = (secrets.map(|name| references::missing::<Secret>(world, namespace, name)))
        .chain(classes.map(|name| references::missing::<IngressClass>(world, "", name)));
    let closed = services.clone().filter_map(|backend| {
        let IngressServiceBackend { name, port } = &**backend;
        let ports =
            &world.get::<Service>(namespace, name).ok().filter(|it| it.spec.type_ != "ExternalName")?.spec.ports;
        let is_there =
            ports.iter().any(|it| if port.name.is_empty() { it.port == port.number } else { it.name == port.name });
        let port = if port.name.is_empty() { port.number.to_string() } else { port.name.clone() };
        (!is_there).then(|| Cause::ServicePortMissing { service: name.clone(), port })
    });
    let findings = missing.chain(closed).flat_map(|cause| cause.since(changed_at(metadata)));
    let findings = findings.chain(services.flat_map(|service| behind(world, metadata, namespace, &service.name)));
    Some(("it cannot serve all its rules".into(), findings.collect()))
}

pub(super) fn judge_budget(world: &World, budget: &PodDisruptionBudget) -> Verdict {
    let (status, labels) = (&budget.status, budget.spec.selector.as_deref()?);
    let pods = Vec::from_iter(world.list::<Pod>(&budget.metadata.namespace)?.into_iter().filter(|pod| is_live(pod)));
    let selector = Selector::try_from(labels).ok()?;
    let selected = Vec::from_iter(pods.iter().copied().filter(|pod| selector.matches(&pod.metadata.labels)));
    if selected.is_empty() {
        let mut findings = nothing_selected(world, &budget.metadata, &labels.match_labels, &pods);
        // It may well outlive its workload.
        findings.retain(|finding| matches!(finding.cause, Cause::SelectorMiss { .. }));
        return Some(("it protects no pod".into(), findings));
    }
    (status.current_healthy < status.desired_healthy).then(|| {
        let state =
            format!("{} of the {} pods that it needs are healthy", status.current_healthy, status.desired_healthy);
        (state, explain_all(world, selected))
    })
}
