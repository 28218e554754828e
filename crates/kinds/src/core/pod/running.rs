//! The subresources that change a running pod: `ephemeralcontainers` and `resize`.

use std::collections::BTreeMap;
use std::mem;

use setpoint_api::core::v1::{Container, Pod, PodSpec, ResourceRequirements};

use super::amounts::{self, COMPUTE};
use super::walk::{self, lists};
use super::{annotations, gates, platform};
use crate::facets::Facet;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

/// Puts back all of `old` that a subresource may not touch. `keep` carries the rest over from the spec that was sent.
fn restrict(mut sent: Pod, old: &Pod, keep: impl FnOnce(&mut PodSpec, PodSpec)) -> Pod {
    let wanted = mem::replace(&mut sent.spec, old.spec.clone());
    keep(&mut sent.spec, wanted);
    gates::drop_disabled(&mut sent.spec);
    sent.status.clone_from(&old.status);
    let (meta, before) = (&mut sent.metadata, &old.metadata);
    meta.labels.clone_from(&before.labels);
    meta.annotations.clone_from(&before.annotations);
    meta.finalizers.clone_from(&before.finalizers);
    meta.owner_references.clone_from(&before.owner_references);
    meta.deletion_timestamp = before.deletion_timestamp;
    meta.generation += i64::from(sent.spec != old.spec);
    sent
}

/// The `ephemeralcontainers` subresource, which can only add them.
pub(crate) struct EphemeralContainers;

impl Facet for EphemeralContainers {
    type Stored = Pod;
    type Shown = Pod;
    const SUBRESOURCE: &'static str = "ephemeralcontainers";

    fn show(stored: Pod) -> Pod {
        stored
    }

    fn apply_defaults(sent: &mut Pod) {
        sent.apply_defaults();
    }

    fn accept(sent: Pod, old: Option<&Pod>, _: &Context) -> Result<Pod, Refusal> {
        let old = old.ok_or(Refusal::Missing)?;
        Ok(restrict(sent, old, |spec, wanted| spec.ephemeral_containers = wanted.ephemeral_containers))
    }

    fn validate(new: &Pod, old: Option<&Pod>, context: &Context, problems: &Problems) {
        if annotations::is_mirror(&new.metadata) {
            return problems.at("[]").forbidden("a static pod cannot have ephemeral containers");
        }
        super::validate_spec(new, context, problems);
        let by_name = new.spec.ephemeral_containers.iter().map(|it| (&it.ephemeral_container_common.name, it));
        let now = BTreeMap::from_iter(by_name);
        for before in old.iter().flat_map(|old| &old.spec.ephemeral_containers) {
            let name = &before.ephemeral_container_common.name;
            if now.get(name) != Some(&before) {
                problems
                    .at("spec.ephemeralContainers")
                    .forbidden(format_args!("{name:?} cannot be changed or removed"));
            }
        }
    }
}

/// The `resize` subresource, which changes containers' cpu and memory.
pub(crate) struct Resize;

impl Facet for Resize {
    type Stored = Pod;
    type Shown = Pod;
    const SUBRESOURCE: &'static str = "resize";

    fn show(stored: Pod) -> Pod {
        stored
    }

    fn apply_defaults(sent: &mut Pod) {
        sent.apply_defaults();
    }

    fn accept(sent: Pod, old: Option<&Pod>, _: &Context) -> Result<Pod, Refusal> {
        Ok(restrict(sent, old.ok_or(Refusal::Missing)?, |spec, mut wanted| {
            if lists(spec).map(|(_, list)| list.len()) != lists(&wanted).map(|(_, list)| list.len()) {
                // For validation to refuse, as it does a change of name.
                return *spec = wanted;
            }
            for (container, wanted) in walk::planned_mut(spec).zip(walk::planned_mut(&mut wanted)) {
                if container.name != wanted.name {
                    mem::swap(container, wanted);
                    continue;
                }
                mem::swap(&mut container.resources, &mut wanted.resources);
                mem::swap(&mut container.resize_policy, &mut wanted.resize_policy);
            }
        }))
    }

    fn validate(new: &Pod, old: Option<&Pod>, context: &Context, problems: &Problems) {
        let (Some(old), at) = (old, problems.at("spec")) else { return };
        if annotations::is_mirror(&old.metadata) || platform::is_windows(&old.spec) {
            return problems.at("[]").forbidden("static pods and Windows pods cannot be resized");
        }
        if old.spec.resources.is_some() {
            return problems.at("[]").forbidden("a pod with spec.resources cannot be resized");
        }
        super::validate_spec(new, context, problems);
        let class = amounts::qos_class(&new.spec);
        if class != old.status.qos_class {
            at.invalid(class, format_args!("a resize must keep the quality of service at {}", old.status.qos_class));
        }
        // A node that can resize reports the resources of what it runs.
        let running = old.status.container_statuses.iter().find(|container| container.state.running.is_some());
        if running.is_some_and(|container| container.resources.is_none()) {
            at.forbidden("the pod's node cannot resize it");
        }
        if !at.passes(|| validate_same_containers(&new.spec, &old.spec, &at)) {
            return;
        }
        for ((field, new), (_, old)) in lists(&new.spec).into_iter().zip(lists(&old.spec)) {
            for ((new, at_container), old) in at.at(field).each(new).zip(old) {
                validate_resized(new, old, field == "containers" || new.is_sidecar(), &at, &at_container);
            }
        }
    }
}

fn validate_same_containers(new: &PodSpec, old: &PodSpec, at: &Problems) {
    for ((field, new), (_, old)) in lists(new).into_iter().zip(lists(old)) {
        if new.len() != old.len() {
            at.at(field).forbidden("a resize cannot add or remove containers");
            continue;
        }
        for ((new, at), old) in at.at(field).each(new).zip(old) {
            at.none_set(&[("name", new.name != old.name)], "a resize cannot rename or reorder containers");
        }
    }
}

fn validate_resized(new: &Container, old: &Container, keeps_running: bool, spec: &Problems, at: &Problems) {
    if new.resize_policy != old.resize_policy {
        spec.forbidden("a resize cannot change the resizePolicy");
    }
    if !keeps_running {
        if new.resources != old.resources {
            spec.forbidden(format_args!("the init container {:?} is no sidecar, so it cannot be resized", new.name));
        }
        return;
    }
    let (new, old) = (&new.resources, &old.resources);
    for (field, new, old) in
        [("resources.requests", &new.requests, &old.requests), ("resources.limits", &new.limits, &old.limits)]
    {
        if let Some(removed) = old.keys().find(|name| !new.contains_key(name)) {
            at.at(field).forbidden(format_args!("a resize cannot remove {removed}"));
        }
    }
    if without_compute(new) != without_compute(old) {
        spec.forbidden("only cpu and memory can be resized");
    }
}

fn without_compute(resources: &ResourceRequirements) -> ResourceRequirements {
    let mut rest = resources.clone();
    for list in [&mut rest.requests, &mut rest.limits] {
        list.retain(|name, _| !COMPUTE.contains(&name.as_str()));
    }
    rest
}
