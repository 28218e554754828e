//! What whoever changes a namespace's policy is told about its effect.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use setpoint_api::core::v1::{Namespace, Pod};
use setpoint_kinds::admission::pod_security::{Level, Standard};
use setpoint_store::Object as Stored;

use super::{Request, own_labels};

/// How many of the pods that are there already are checked, and how much of their JSON is read.
const MOST_CHECKED: (usize, usize) = (3000, 64 << 20);

pub(super) async fn warn(request: &Request<'_>, new: &Namespace) {
    let (settings, name) = (&request.server.config.admission.pod_security, &new.metadata.name);
    let policy_of = |namespace: &Namespace| {
        let labels = namespace.metadata.labels.iter().map(|(key, value)| (&**key, &**value));
        settings.defaults.for_namespace(&own_labels(labels))
    };
    let (policy, old) = (policy_of(new), request.old.and_then(|old| old.downcast_ref()).map(policy_of));
    if old.is_some_and(|old| !may_be_stricter(policy.enforce, old.enforce)) {
        return;
    }
    if settings.exempts_namespace(name) {
        let modes = Vec::from_iter(policy.modes().map(|(mode, standard)| format!("{mode}={standard}"))).join(", ");
        if !modes.is_empty() && !policy.modes().eq(settings.defaults.modes()) {
            request.notes.warn(format!("namespace {name:?} is exempt from Pod Security, so {modes} has no effect"));
        }
    } else if old.is_some() {
        warn_of_pods(request, name, policy.enforce).await;
    }
}

fn may_be_stricter(new: Standard, old: Standard) -> bool {
    new.level != Level::Privileged && (new.level > old.level || new.version != old.version)
}

async fn warn_of_pods(request: &Request<'_>, namespace: &str, standard: Standard) {
    let (server, served) = (request.server, request.server.registry.of::<Pod>());
    let mut pods = Vec::from_iter(served.collection().snapshot().range(Some(namespace), None));
    let (total, bytes) = (pods.len(), keep_a_sample(&mut pods));
    if pods.len() < total {
        let checked = pods.len();
        request.notes.warn(format!("only {checked} of the {total} existing pods were checked against the new level"));
    }
    // For each set of failed checks: the first pod by name, and how many others there are.
    let mut groups = BTreeMap::<String, (&str, usize)>::new();
    let sort_in = || {
        for stored in &pods {
            let Ok(pod) = served.decode(stored.json()) else { continue };
            let settings = &server.config.admission.pod_security;
            let Some(pod) = pod.downcast_ref::<Pod>().filter(|pod| !settings.exempts_pod(&pod.spec)) else { continue };
            let failed = Vec::from_iter(standard.violations(&pod.metadata, &pod.spec).iter().map(|it| it.name));
            if !failed.is_empty() {
                groups.entry(failed.join(", ")).and_modify(|(_, others)| *others += 1).or_insert((stored.name(), 0));
            }
        }
    };
    server.offload.run(bytes, sort_in).await;
    let mut lines = Vec::from_iter(groups.iter().map(|(failed, (first, others))| match others {
        0 => format!("{first}: {failed}"),
        1 => format!("{first} (and 1 other pod): {failed}"),
        _ => format!("{first} (and {others} other pods): {failed}"),
    }));
    if !lines.is_empty() {
        lines.sort();
        let level = format!("the new PodSecurity enforce level \"{standard}\"");
        request.notes.warn(format!("existing pods in namespace {namespace:?} violate {level}"));
        request.notes.warn_all(lines);
    }
}

/// Cuts `pods` down to [`MOST_CHECKED`], and gives their size. A workload's pods share the stem of their names, so one
/// of each stem goes first.
fn keep_a_sample(pods: &mut Vec<Arc<Stored>>) -> usize {
    let (mut stems, mut bytes) = (HashSet::new(), 0);
    pods.sort_by_cached_key(|pod| !stems.insert(pod.name().rsplit_once('-').map_or(pod.name(), |it| it.0).to_owned()));
    pods.truncate(MOST_CHECKED.0);
    pods.retain(|pod| {
        let fits = bytes < MOST_CHECKED.1;
        bytes += if fits { pod.json().len() } else { 0 };
        fits
    });
    pods.sort_by(|one, other| one.name().cmp(other.name()));
    bytes
}
