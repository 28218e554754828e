//! Ordinals: which ones a set wants, which pod has each, and the identity that an ordinal gives its pod.

use std::collections::BTreeMap;
use std::ops::Range;

use serde_json::json;
use setpoint_api::MicroTime;
use setpoint_api::apps::v1::StatefulSet;
use setpoint_api::core::v1::{Pod, PodTemplateSpec};
use setpoint_reconcile::{Note, Patch, Write};

use super::claims;
use crate::history::POD_LABEL;
use crate::pods::{self, FAILED_CREATE, FAILED_DELETE, MinReady};

const NAME_LABEL: &str = "statefulset.kubernetes.io/pod-name";
const INDEX_LABEL: &str = "apps.kubernetes.io/pod-index";

/// Holds the sum of any first ordinal and any number of replicas.
pub(super) type Ordinal = u32;

/// A set's pods by ordinal.
pub(super) struct Members<'a> {
    pub(super) set: &'a StatefulSet,
    pub(super) pods: BTreeMap<Ordinal, &'a Pod>,
    /// The ordinals that should have a pod. There can be billions, so every walk over them must stop early.
    pub(super) wanted: Range<Ordinal>,
    now: MicroTime,
}

impl<'a> Members<'a> {
    pub(super) fn new(set: &'a StatefulSet, pods: &[&'a Pod], now: MicroTime) -> Self {
        let pods = pods.iter().filter_map(|pod| Some((ordinal_in(set, &pod.metadata.name)?, *pod))).collect();
        let first = natural(set.spec.ordinals.as_ref().map_or(0, |ordinals| ordinals.start));
        Self { set, pods, wanted: first..first + natural(size(set)), now }
    }

    /// The pods outside the wanted ordinals, highest first.
    pub(super) fn surplus(&self) -> impl Iterator<Item = &'a Pod> {
        self.pods.iter().rev().filter(|(ordinal, _)| !self.wanted.contains(ordinal)).map(|(_, pod)| *pod)
    }

    /// The wanted ordinals that get the newest template. The partition counts from the first ordinal.
    pub(super) fn past_partition(&self) -> Range<Ordinal> {
        let partition = self.set.spec.update_strategy.rolling_update.as_ref().and_then(|rolling| rolling.partition);
        self.wanted.start + natural(partition.unwrap_or(0))..self.wanted.end
    }

    pub(super) fn is_available(&self, pod: &Pod) -> bool {
        is_ready(pod) && MinReady(self.set.spec.min_ready_seconds).is_available(pod, self.now)
    }

    /// Whether others may go ahead, who wait for `pod`.
    pub(super) fn is_settled(&self, pod: &Pod) -> bool {
        self.is_available(pod) && !pod.metadata.is_deleting()
    }
}

fn natural(number: i32) -> Ordinal {
    number.try_into().unwrap_or(0)
}

pub(super) fn size(set: &StatefulSet) -> i32 {
    set.spec.replicas.unwrap_or(1)
}

pub(super) fn is_ready(pod: &Pod) -> bool {
    pod.status.phase == "Running" && pod.is_ready()
}

/// The stem and the ordinal of a name such as `db-2`. An ordinal has one spelling, so `db-02` has none: the API server
/// keeps names unique, and thereby no ordinal can have two pods, whatever the caches show.
pub(super) fn split(name: &str) -> Option<(&str, Ordinal)> {
    let (stem, digits) = name.rsplit_once('-')?;
    let ordinal = digits.parse().ok().filter(|_| digits == "0" || !digits.starts_with(['0', '+']))?;
    Some((stem, ordinal))
}

/// The ordinal of the pod called `name`, if that is a name for a pod of `set`.
pub(super) fn ordinal_in(set: &StatefulSet, name: &str) -> Option<Ordinal> {
    split(name).filter(|(stem, _)| *stem == set.metadata.name).map(|(_, ordinal)| ordinal)
}

pub(super) fn pod_name(set: &StatefulSet, ordinal: Ordinal) -> String {
    format!("{}-{ordinal}", set.metadata.name)
}

fn identity(set: &StatefulSet, ordinal: Ordinal) -> [(String, String); 2] {
    [(NAME_LABEL.into(), pod_name(set, ordinal)), (INDEX_LABEL.into(), ordinal.to_string())]
}

/// Creates the pod for `ordinal` from the `template` of `revision`.
pub(super) fn create(set: &StatefulSet, ordinal: Ordinal, revision: &str, template: &PodTemplateSpec) -> Write {
    let mut pod = pods::from_template(set, template);
    pod.metadata.name = pod_name(set, ordinal);
    pod.metadata.labels.extend(identity(set, ordinal));
    pod.metadata.labels.insert(POD_LABEL.into(), revision.into());
    pod.spec.hostname.clone_from(&pod.metadata.name);
    pod.spec.subdomain.clone_from(&set.spec.service_name);
    claims::mount(set, &mut pod);
    reported(Write::create(pod), set, ["create", "SuccessfulCreate", FAILED_CREATE])
}

pub(super) fn delete(set: &StatefulSet, pod: &Pod) -> Write {
    reported(Write::delete(pod), set, ["delete", "SuccessfulDelete", FAILED_DELETE])
}

/// Restores the labels by which a Service can select one pod.
pub(super) fn relabel(set: &StatefulSet, ordinal: Ordinal, pod: &Pod) -> Option<Write> {
    let identity = identity(set, ordinal);
    if pod.metadata.is_deleting() || identity.iter().all(|(key, value)| pod.metadata.labels.get(key) == Some(value)) {
        return None;
    }
    let patch = json!({"metadata": {"uid": pod.metadata.uid, "labels": BTreeMap::from(identity)}});
    Some(reported(Write::patch(pod, Patch::Merge(patch)), set, ["update", "SuccessfulUpdate", "FailedUpdate"]))
}

fn reported(write: Write, set: &StatefulSet, [verb, success, failure]: [&'static str; 3]) -> Write {
    let what = format!("{verb} Pod {} in StatefulSet {}", write.key.name(), set.metadata.name);
    let failure = Note::warning(set, failure, format!("{what} failed error: "));
    write.on_success(Note::normal(set, success, format!("{what} successful"))).on_failure(failure)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_ordinal_has_one_spelling() {
        assert_eq!([split("db-0"), split("a-1-4294967293")], [Some(("db", 0)), Some(("a-1", 4_294_967_293))]);
        for name in ["db", "db-", "db-00", "db-01", "db-+1", "db-1x", "db-4294967296"] {
            assert_eq!(split(name), None, "{name}");
        }
    }
}
