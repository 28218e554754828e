//! What whoever changes a namespace's policy is told about its effect.

use std::collections::{BTreeMap, HashSet};

use setpoint_api::core::v1::{Namespace, Pod};
use setpoint_kinds::admission::pod_security::{Level, Standard};

use super::{Request, own_labels};

/// How many of the pods that are there already are checked, and how much of their JSON is read.
const MOST_CHECKED: (usize, usize) = (3000, 64 << 20);

/// A stored pod's name and JSON.
type Entry<'a> = (&'a str, &'a [u8]);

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
    let all = Vec::from_iter(served.collection().snapshot().range(Some(namespace), None));
    let pods = sample(all.iter().map(|pod| (pod.name(), &pod.json()[..])), MOST_CHECKED);
    let (checked, total) = (pods.len(), all.len());
    if checked < total {
        request.notes.warn(format!("only {checked} of the {total} existing pods were checked against the new level"));
    }
    // For each set of failed checks: the first pod by name, and how many others there are.
    let mut groups = BTreeMap::<String, (&str, usize)>::new();
    let sort_in = || {
        for &(name, json) in &pods {
            let Ok(pod) = served.decode(json) else { continue };
            let settings = &server.config.admission.pod_security;
            let Some(pod) = pod.downcast_ref::<Pod>().filter(|pod| !settings.exempts_pod(&pod.spec)) else { continue };
            let failed = Vec::from_iter(standard.violations(&pod.metadata, &pod.spec).iter().map(|it| it.name));
            if !failed.is_empty() {
                groups.entry(failed.join(", ")).and_modify(|(_, others)| *others += 1).or_insert((name, 0));
            }
        }
    };
    server.offload.run(pods.iter().map(|(_, json)| json.len()).sum(), sort_in).await;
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

/// As many of `pods` as `limits` allow, by name. A workload's pods share the stem of their names, so one of each stem
/// is taken first.
fn sample<'a>(pods: impl Iterator<Item = Entry<'a>>, (most, mut room): (usize, usize)) -> Vec<Entry<'a>> {
    let mut stems = HashSet::new();
    let (firsts, others): (Vec<_>, Vec<_>) =
        pods.partition(|(name, _)| stems.insert(name.rsplit_once('-').map_or(*name, |(stem, _)| stem)));
    let fits = |(_, json): &Entry| room.checked_sub(json.len()).map(|left| room = left).is_some();
    let mut taken = Vec::from_iter(firsts.into_iter().chain(others).filter(fits).take(most));
    taken.sort_unstable_by_key(|(name, _)| *name);
    taken
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_one_of_each_workload_before_a_second_of_any() {
        let pods = ["api-1", "api-2", "api-3", "lone", "web-1", "web-2"].map(|name| (name, &b"{}"[..]));
        for (limits, expected) in [((4, 100), "api-1 api-2 lone web-1"), ((100, 7), "api-1 lone web-1")] {
            let names = Vec::from_iter(sample(pods.into_iter(), limits).into_iter().map(|(name, _)| name));
            assert_eq!(names.join(" "), expected);
        }
    }
}
