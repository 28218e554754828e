//! Deletes the pods that do not tolerate a `NoExecute` taint of their node, or whose `tolerationSeconds` have run out.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use setpoint_api::MicroTime;
use setpoint_api::core::v1::{Node, Pod, Taint};
use setpoint_reconcile::{Decision, Driver, Key, Note, Turn, Write};

use super::{ACCOUNT, NO_EXECUTE, NOT_READY, UNREACHABLE, disruption, node_of};
use crate::Context;

const REASON: &str = "TaintManagerEviction";

/// Since when a pod has been under each taint that it does not tolerate for ever, by the taint's key.
type Exposure = BTreeMap<String, MicroTime>;

pub(crate) async fn run(context: Context) {
    let (nodes, pods) = (context.caches.of::<Node>(), context.caches.of::<Pod>());
    let driver = Driver::new("taint-eviction-controller", (context.clients)(ACCOUNT), &context.caches);
    // By uid, so that a pod never inherits the clock of an earlier one of its name.
    let exposures = Arc::new(Mutex::new(HashMap::<String, Exposure>::new()));
    nodes.on_change({
        let (pods, queue) = (pods.clone(), driver.queue().clone());
        move |before, after| {
            if let Some(node) = after.or(before).filter(|_| evicting_taints(before) != evicting_taints(after)) {
                pods.on_node(&node.metadata.name).iter().for_each(|pod| queue.add(Key::of(pod.as_ref())));
            }
        }
    });
    pods.on_change({
        let (nodes, exposures, queue) = (nodes.clone(), Arc::clone(&exposures), driver.queue().clone());
        move |before, after| match (before, after) {
            (Some(gone), None) => drop(exposures.lock().remove(&gone.metadata.uid)),
            (Some(old), Some(new)) if node_of(before) == node_of(after) && is_as_tolerant(old, new) => {}
            _ => {
                let node = node_of(after).and_then(|name| nodes.get(&Key::cluster(name)));
                if let Some(pod) = after.filter(|_| !evicting_taints(node.as_ref()).is_empty()) {
                    queue.add(Key::of(pod.as_ref()));
                }
            }
        }
    });
    driver
        .run(move |key, turn| {
            // Locked before the pod is read, so that its removal comes after the entry is put back.
            let mut exposures = exposures.lock();
            let Some(pod) = pods.get(key) else { return Decision::default() };
            let node = nodes.get(&Key::cluster(&pod.spec.node_name));
            let mut exposure = exposures.remove(&pod.metadata.uid).unwrap_or_default();
            let decision = decide(&pod, &evicting_taints(node.as_ref()), &mut exposure, turn);
            if !exposure.is_empty() {
                exposures.insert(pod.metadata.uid.clone(), exposure);
            }
            decision
        })
        .await;
}

fn is_as_tolerant(one: &Pod, other: &Pod) -> bool {
    one.spec.tolerations == other.spec.tolerations
}

fn evicting_taints(node: Option<&Arc<Node>>) -> Vec<&Taint> {
    node.iter().flat_map(|node| &node.spec.taints).filter(|taint| taint.effect == NO_EXECUTE).collect()
}

fn decide(pod: &Pod, taints: &[&Taint], exposure: &mut Exposure, turn: &Turn) -> Decision {
    let earlier = std::mem::take(exposure);
    if pod.metadata.is_deleting() {
        return Decision::default();
    }
    let deadlines = taints.iter().filter_map(|taint| {
        let patience = patience(pod, taint)?;
        // A node that flips between the two is no healthier for it.
        let clock = if taint.key == UNREACHABLE { NOT_READY } else { &taint.key };
        let since = earlier.get(clock).copied().unwrap_or(turn.now);
        exposure.insert(clock.into(), since);
        Some((since + patience, &taint.key))
    });
    let name = Key::of(pod);
    match deadlines.min() {
        None if earlier.is_empty() => Decision::default(),
        None => Decision::default().note(Note::normal(pod, REASON, format!("Pod {name} is no longer to be evicted"))),
        Some((deadline, _)) if deadline > turn.now => Decision::default().wake_after(deadline.since(turn.now)),
        Some((_, taint)) => {
            let message = format!("Evicting pod {name} because of its node's taint {taint}");
            let delete = Write::delete(pod).on_success(Note::normal(pod, REASON, &message));
            Decision::new([disruption::mark(pod, "DeletionByTaintManager", message, json!({}), turn)]).then([delete])
        }
    }
}

/// How long the pod may stay under `taint`; `None` for ever. The first toleration that covers it counts.
fn patience(pod: &Pod, taint: &Taint) -> Option<Duration> {
    let seconds = match pod.spec.tolerations.iter().find(|toleration| toleration.tolerates(taint)) {
        Some(toleration) => toleration.toleration_seconds?,
        None => 0,
    };
    Some(Duration::from_secs(seconds.try_into().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{at, bodies, object};

    const EVICTION: [&str; 2] = ["patch pods/status shop/web", "delete pods shop/web"];

    /// A pod and its clocks.
    struct Case(Pod, Exposure);

    impl Case {
        fn tolerating(tolerations: &[(&str, Option<i64>)]) -> Self {
            let one = |(key, seconds): &(_, _)| json!({"key": key, "operator": "Exists", "tolerationSeconds": seconds});
            let metadata = json!({"namespace": "shop", "name": "web", "uid": "1", "generation": 3});
            let spec = json!({"tolerations": Vec::from_iter(tolerations.iter().map(one))});
            Self(object(json!({"metadata": metadata, "spec": spec})), Exposure::new())
        }

        fn under(&mut self, keys: &[&str], now: i64) -> Decision {
            let taints: Vec<Taint> = keys.iter().map(|key| object(json!({"key": key, "effect": NO_EXECUTE}))).collect();
            decide(&self.0, &Vec::from_iter(&taints), &mut self.1, &Turn::at(at(now)))
        }

        fn seconds_left(&mut self, keys: &[&str], now: i64) -> Option<u64> {
            let decision = self.under(keys, now);
            assert!(decision.summary().is_empty());
            decision.wake().map(|wait| wait.as_secs())
        }
    }

    #[test]
    fn a_pod_that_does_not_tolerate_a_taint_is_marked_and_then_deleted() {
        for tolerations in [&[][..], &[("other", None)], &[("a", Some(0))], &[("a", Some(-5))]] {
            let decision = Case::tolerating(tolerations).under(&["a"], 0);
            assert_eq!(decision.summary(), EVICTION, "{tolerations:?}");
            let marked: Pod = object(bodies(&decision).remove(0));
            let condition = marked.status.condition("DisruptionTarget").unwrap();
            assert_eq!((condition.reason.as_str(), condition.observed_generation), ("DeletionByTaintManager", 3));
            assert_eq!(marked.metadata.uid, "1");
        }
    }

    #[test]
    fn a_toleration_without_seconds_lasts_for_ever_and_a_huge_one_does_not_overflow() {
        assert_eq!(Case::tolerating(&[("", None)]).seconds_left(&["a", "b"], 0), None);
        assert!(Case::tolerating(&[("a", Some(i64::MAX))]).seconds_left(&["a"], 0) > Some(1 << 32));
    }

    #[test]
    fn each_taint_has_its_own_clock() {
        let mut case = Case::tolerating(&[("slow", Some(3600)), ("fast", Some(60))]);
        assert_eq!(case.seconds_left(&["slow"], 0), Some(3600));
        assert_eq!(case.seconds_left(&["slow", "fast"], 600), Some(60));
        assert_eq!(case.under(&["slow", "fast"], 660).summary(), EVICTION);
    }

    #[test]
    fn the_clock_runs_on_when_not_ready_turns_into_unreachable() {
        let mut case = Case::tolerating(&[(NOT_READY, Some(300)), (UNREACHABLE, Some(300))]);
        assert_eq!(case.seconds_left(&[NOT_READY], 0), Some(300));
        assert_eq!(case.seconds_left(&[UNREACHABLE], 100), Some(200));
    }

    #[test]
    fn removing_the_taint_calls_the_eviction_off() {
        let mut case = Case::tolerating(&[("a", Some(60))]);
        assert_eq!(case.seconds_left(&["a"], 0), Some(60));
        assert_eq!(case.under(&[], 30).notes().len(), 1);
        assert_eq!(case.under(&[], 31).notes().len(), 0);
        assert_eq!(case.seconds_left(&["a"], 90), Some(60));
    }

    #[test]
    fn a_pod_that_is_already_leaving_is_left_to_it() {
        let mut case = Case::tolerating(&[]);
        case.0.metadata.deletion_timestamp = Some(at(0));
        assert_eq!(case.seconds_left(&["a"], 0), None);
    }
}
