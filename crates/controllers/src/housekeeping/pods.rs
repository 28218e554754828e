//! Removes finished pods once the cluster has too many, and ends the deleted pods that never got a node.
//!
//! The pods of lost nodes are the business of [`stranded`].

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Decision, Key};

use crate::Context;
use crate::node::stranded;
use crate::pods::BURST;

/// Finding the oldest takes a look at every finished pod, so those that finish within this time share one.
const GATHER: Duration = Duration::from_secs(1);
const FINISHED: &str = "finished";

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Chore {
    Trim,
    EndUnscheduled(Key),
}

pub(crate) async fn run(context: Context) {
    let (pods, driver) = (context.caches.of::<Pod>(), context.driver(stranded::ACCOUNT));
    let limit = context.config.housekeeping.finished_pods.unwrap_or(usize::MAX);
    let (queue, count) = (driver.queue().clone(), AtomicUsize::new(0));
    pods.on_change(move |before, after| {
        match [before, after].map(|pod| pod.is_some_and(|pod| is_kept(pod))) {
            [false, true] if count.fetch_add(1, Ordering::Relaxed) >= limit => queue.add_after(Chore::Trim, GATHER),
            [true, false] => drop(count.fetch_sub(1, Ordering::Relaxed)),
            _ => {}
        }
        if let Some(pod) = after.filter(|pod| is_abandoned(pod)) {
            queue.add(Chore::EndUnscheduled(Key::of(&**pod)));
        }
    });
    let finished = pods.index(|pod| Vec::from_iter(is_kept(pod).then(|| FINISHED.into())));
    pods.synced().await;
    driver
        .run(move |chore, _| match chore {
            Chore::Trim => trim(finished.get(FINISHED), limit),
            Chore::EndUnscheduled(key) => {
                stranded::finish_deletions(pods.get(key).filter(|pod| is_abandoned(pod)).as_slice())
            }
        })
        .await;
}

fn is_kept(pod: &Pod) -> bool {
    pod.is_finished() && !pod.metadata.is_deleting()
}

/// No node will ever report its end, and whoever holds it by a finalizer may be waiting for that.
fn is_abandoned(pod: &Pod) -> bool {
    pod.metadata.is_deleting() && pod.spec.node_name.is_empty()
}

/// Evicted pods go first, and then the oldest.
fn trim(mut finished: Vec<Arc<Pod>>, limit: usize) -> Decision {
    let surplus = finished.len().saturating_sub(limit);
    let is_evicted = |pod: &Pod| pod.status.phase == "Failed" && pod.status.reason == "Evicted";
    finished.sort_by_cached_key(|pod| (!is_evicted(pod), pod.metadata.creation_timestamp));
    let doomed = finished.iter().take(surplus.min(BURST));
    Decision::new(doomed.map(|pod| stranded::delete_at_once(pod)))
        .wake_after((surplus > BURST).then_some(Duration::ZERO))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, object};

    fn finished(name: &str, created: i64, reason: &str) -> Arc<Pod> {
        let metadata = json!({"namespace": "shop", "name": name, "creationTimestamp": at(created).to_string()});
        Arc::new(object(json!({"metadata": metadata, "status": {"phase": "Failed", "reason": reason}})))
    }

    #[test]
    fn evicted_pods_go_first_and_then_the_oldest() {
        let pods = vec![finished("new", 2, ""), finished("old", 1, ""), finished("evicted", 3, "Evicted")];
        assert_eq!(trim(pods.clone(), 1).summary(), ["delete pods shop/evicted", "delete pods shop/old"]);
        let within = trim(pods, 3);
        assert_eq!((within.summary().len(), within.wake()), (0, None));
    }

    #[test]
    fn a_large_surplus_takes_several_turns() {
        let decision = trim(vec![finished("a", 0, ""); BURST + 2], 1);
        assert_eq!((decision.summary().len(), decision.wake()), (BURST, Some(Duration::ZERO)));
    }
}
