//! What a pod asks for as a whole, and the quality of service that follows.

use std::collections::BTreeMap;

use setpoint_api::core::v1::{PodSpec, ResourceRequirements};
use setpoint_api::{Map, Quantity};

use super::walk;

/// The resources that decide the quality of service, and that can be resized.
pub(super) const COMPUTE: [&str; 2] = ["cpu", "memory"];

pub(super) fn is_huge_pages(resource: &str) -> bool {
    resource.starts_with("hugepages-")
}

/// Whether `spec.resources` may name it.
pub(super) fn is_pod_level(resource: &str) -> bool {
    COMPUTE.contains(&resource) || is_huge_pages(resource)
}

/// The most of each resource that the containers need at any one time, by the list that `pick` chooses.
pub(crate) fn peaks(spec: &PodSpec, pick: fn(&ResourceRequirements) -> &Map<Quantity>) -> BTreeMap<&str, Quantity> {
    let (mut running, mut starting) = (BTreeMap::<&str, Quantity>::new(), BTreeMap::<&str, Quantity>::new());
    let inits = spec.init_containers.iter().map(|container| (container, container.is_sidecar()));
    for (container, stays) in inits.chain(spec.containers().iter().map(|container| (container, true))) {
        for (name, amount) in pick(&container.resources) {
            let sum = running.get(name.as_str()).copied().unwrap_or_default() + *amount;
            if stays {
                running.insert(name, sum);
            } else {
                starting.entry(name).and_modify(|most| *most = sum.max(*most)).or_insert(sum);
            }
        }
    }
    for (name, sum) in starting {
        running.entry(name).and_modify(|most| *most = sum.max(*most)).or_insert(sum);
    }
    running
}

/// `Guaranteed`, `Burstable` or `BestEffort`.
pub(super) fn qos_class(spec: &PodSpec) -> &'static str {
    match spec.resources.as_deref() {
        Some(own) => class_of([own].into_iter()),
        None => class_of(walk::planned(spec).map(|container| &container.resources)),
    }
}

fn class_of<'a>(parts: impl Iterator<Item = &'a ResourceRequirements>) -> &'static str {
    let (mut any, mut all_fixed) = (false, true);
    for part in parts {
        for resource in COMPUTE {
            let amount = |list: &Map<Quantity>| list.get(resource).copied().filter(|it| *it > Quantity::default());
            let (request, limit) = (amount(&part.requests), amount(&part.limits));
            any |= request.or(limit).is_some();
            all_fixed &= limit.is_some() && request == limit;
        }
    }
    match (any, all_fixed) {
        (false, _) => "BestEffort",
        (true, true) => "Guaranteed",
        (true, false) => "Burstable",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{app, pod};
    use super::*;

    #[test]
    fn the_class_follows_from_cpu_and_memory() {
        let both = json!({"limits": {"cpu": "1", "memory": "1Gi"}});
        for (spec, class) in [
            (json!({}), "BestEffort"),
            (app(json!({"resources": {"limits": {"cpu": "0", "ephemeral-storage": "1Gi"}}})), "BestEffort"),
            (app(json!({"resources": {"limits": {"cpu": "1"}}})), "Burstable"),
            (app(json!({"resources": both})), "Guaranteed"),
            (json!({"initContainers": [{"name": "init", "image": "i", "resources": both}]}), "Burstable"),
            (json!({"resources": both}), "Guaranteed"),
        ] {
            assert_eq!(pod(spec.clone()).stored().status.qos_class, class, "{spec}");
        }
    }

    #[test]
    fn an_init_container_runs_beside_the_sidecars_before_it() {
        let asking = |name, cpu, restart: Option<&str>| {
            let resources = json!({"requests": {"cpu": cpu}});
            json!({"name": name, "image": "i", "restartPolicy": restart, "resources": resources})
        };
        for (init, expected) in [("1", "7"), ("9", "10")] {
            let inits = [asking("a", "1", Some("Always")), asking("b", init, None), asking("c", "2", Some("Always"))];
            let spec = pod(json!({"initContainers": inits, "containers": [asking("d", "4", None)]})).stored().spec;
            assert_eq!(peaks(&spec, |it| &it.requests), [("cpu", expected.parse().unwrap())].into());
        }
    }
}
