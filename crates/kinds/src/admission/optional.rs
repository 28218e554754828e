//! The small plugins that are off by default: AlwaysPullImages, DenyServiceExternalIPs, ExtendedResourceToleration and
//! LimitPodHardAntiAffinityTopology.

use std::collections::BTreeSet;

use setpoint_api::Object;
use setpoint_api::core::v1::{Pod, PodSpec, Service, Toleration};

use super::{Request, Verdict, forbid};

const ALWAYS: &str = "Always";
const HOSTNAME: &str = "kubernetes.io/hostname";

/// So that a pod cannot use an image that only another pod's credentials could pull.
pub(super) fn pull_always(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = sent.downcast_mut().filter(|pod: &&mut Pod| has_new_image(pod, request)) else {
        return Ok(());
    };
    if let Some(earlier) = earlier_debuggers(request) {
        let all = spec.ephemeral_containers.iter_mut().map(|it| &mut it.ephemeral_container_common);
        all.filter(|it| !earlier.contains(&it.name)).for_each(|it| it.image_pull_policy = ALWAYS.into());
        return Ok(());
    }
    let planned = spec.init_containers.iter_mut().chain(spec.containers.iter_mut().flatten());
    let ephemeral = spec.ephemeral_containers.iter_mut().map(|it| &mut it.ephemeral_container_common.image_pull_policy);
    let volumes = spec.volumes.iter_mut().flat_map(|it| &mut it.volume_source.image).map(|it| &mut it.pull_policy);
    planned.map(|it| &mut it.image_pull_policy).chain(ephemeral).chain(volumes).for_each(|it| *it = ALWAYS.into());
    Ok(())
}

/// A webhook may have changed a policy since.
pub(super) fn require_pulls(new: &dyn Object, request: &Request) -> Verdict {
    let Some(pod) = new.downcast_ref().filter(|pod| has_new_image(pod, request)) else { return Ok(()) };
    let is_lax = |(_, policy): &(&str, &str)| *policy != ALWAYS;
    let lax = match earlier_debuggers(request) {
        None => images(&pod.spec).find(is_lax),
        Some(earlier) => {
            let all = pod.spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common);
            all.filter(|it| !earlier.contains(&it.name)).map(|it| (&*it.image, &*it.image_pull_policy)).find(is_lax)
        }
    };
    match lax {
        Some((image, policy)) => forbid(format_args!("the pull policy for {image:?} must be Always, not {policy:?}")),
        None => Ok(()),
    }
}

/// A pod from before the plugin cannot change its policies, and can still be updated as long as its images stay.
fn has_new_image(pod: &Pod, request: &Request) -> bool {
    let Some(old) = request.old::<Pod>() else { return true };
    let known = BTreeSet::from_iter(images(&old.spec).map(|(image, _)| image));
    ["", "ephemeralcontainers"].contains(&request.subresource)
        && images(&pod.spec).any(|(image, _)| !known.contains(image))
}

/// In a write that adds ephemeral containers, and can change no other: the names of those that were there.
fn earlier_debuggers<'a>(request: &'a Request) -> Option<BTreeSet<&'a String>> {
    let old = request.old::<Pod>().filter(|_| request.subresource == "ephemeralcontainers")?;
    Some(old.spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common.name).collect())
}

/// Each with its pull policy.
fn images(spec: &PodSpec) -> impl Iterator<Item = (&str, &str)> {
    let planned = spec.init_containers.iter().chain(spec.containers()).map(|it| (&*it.image, &*it.image_pull_policy));
    let ephemeral = spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common);
    let volumes = spec.volumes.iter().flat_map(|it| &it.volume_source.image);
    let ephemeral = ephemeral.map(|it| (&*it.image, &*it.image_pull_policy));
    planned.chain(ephemeral).chain(volumes.map(|it| (&*it.reference, &*it.pull_policy)))
}

/// Whoever can name any address there can draw its traffic. Those that a Service has already may stay.
pub(super) fn deny_external_addresses(new: &dyn Object, request: &Request) -> Verdict {
    let Some(Service { spec, .. }) = new.downcast_ref().filter(|_| request.is_whole()) else { return Ok(()) };
    let held = BTreeSet::from_iter(request.old::<Service>().iter().flat_map(|old| &old.spec.external_ips));
    match spec.external_ips.iter().find(|address| !held.contains(address)) {
        Some(address) => forbid(format_args!("spec.externalIPs cannot be added to in this cluster, so not {address}")),
        None => Ok(()),
    }
}

/// Nodes with a special device can then be tainted with its name, and still take the pods that ask for it.
pub(super) fn tolerate_extended_resources(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = sent.downcast_mut().filter(|_| request.is_whole()) else { return Ok(()) };
    let requested = spec.init_containers.iter().chain(spec.containers()).flat_map(|it| it.resources.requests.keys());
    let is_extended = |name: &&String| name.contains('/') && !name.contains("kubernetes.io/");
    let mut missing = BTreeSet::from_iter(requested.filter(is_extended).cloned());
    for given in spec.tolerations.iter().filter(|it| it.operator == "Exists" && it.effect == "NoSchedule") {
        missing.remove(&given.key);
    }
    let tolerate =
        |key| Toleration { key, operator: "Exists".into(), effect: "NoSchedule".into(), ..Default::default() };
    spec.tolerations.extend(missing.into_iter().map(tolerate));
    Ok(())
}

/// So that one pod cannot keep others out of a whole zone.
pub(super) fn limit_anti_affinity(new: &dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = new.downcast_ref().filter(|_| request.is_whole()) else { return Ok(()) };
    let rules = spec.affinity.iter().flat_map(|affinity| &affinity.pod_anti_affinity);
    let mut terms = rules.flat_map(|rules| &rules.required_during_scheduling_ignored_during_execution);
    match terms.find(|term| term.topology_key != HOSTNAME) {
        Some(term) => forbid(format_args!("required anti-affinity must be by {HOSTNAME}, not {}", term.topology_key)),
        None => Ok(()),
    }
}
