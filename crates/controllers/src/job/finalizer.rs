//! The finalizer that keeps a pod until its Job has counted it, and its removal from pods that no Job will count.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Decision, Key, Patch, Write};

use super::{ACCOUNT, ending, is_ours};
use crate::Context;
use crate::pods::BURST;

pub(super) const NAME: &str = "batch.kubernetes.io/job-tracking";
const REMOVE: &str = "$deleteFromPrimitiveList/finalizers";

pub(super) fn is_on(pod: &Pod) -> bool {
    pod.metadata.has_finalizer(NAME)
}

/// For a pod whose end is in its Job's status.
pub(super) fn lift(pod: &Pod) -> Write {
    patch(pod, json!({"uid": pod.metadata.uid, REMOVE: [NAME]}))
}

/// For a pod that would have to be counted after all if it had ended, or been adopted, meanwhile.
pub(super) fn lift_unless_changed(pod: &Pod) -> Write {
    patch(pod, json!({"resourceVersion": pod.metadata.resource_version, REMOVE: [NAME]}))
}

pub(super) fn put_back(pod: &Pod) -> Write {
    patch(pod, json!({"resourceVersion": pod.metadata.resource_version, "finalizers": [NAME]}))
}

fn patch(pod: &Pod, metadata: Value) -> Write {
    Write::patch(pod, Patch::Strategic(json!({ "metadata": metadata })))
}

/// Where finalizers may have been left over.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
enum Site {
    /// On the pods of a Job that may be gone or finished.
    Job { key: Key, uid: String },
    /// On a pod with no controller.
    Orphan(Key),
}

impl Site {
    fn of_job(job: &Job) -> Self {
        Self::Job { key: Key::of(job), uid: job.metadata.uid.clone() }
    }

    /// `None` without the finalizer, or with a controller of another kind, which may use it for its own ends.
    fn of_pod(pod: &Pod) -> Option<Self> {
        match is_on(pod).then(|| pod.metadata.controller())? {
            None => Some(Self::Orphan(Key::of(pod))),
            Some(job) if job.kind == "Job" && job.api_version == "batch/v1" => {
                Some(Self::Job { key: Key::new(&pod.metadata.namespace, &job.name), uid: job.uid.clone() })
            }
            Some(_) => None,
        }
    }
}

/// Whether `found` is the Job with `uid`, and some controller may still count its pods.
fn still_counts(found: Option<&Job>, uid: &str) -> bool {
    found.is_some_and(|job| job.metadata.uid == uid && !(is_ours(job) && ending(job).is_some()))
}

/// Lifts the finalizers that would otherwise keep pods, and so namespaces, for ever.
pub(crate) async fn run(context: Context) {
    let (jobs, pods) = (context.caches.of::<Job>(), context.caches.of::<Pod>());
    let driver = context.driver::<Site>(ACCOUNT);
    tokio::join!(jobs.synced(), pods.synced());
    let queue = driver.queue().clone();
    jobs.on_change(move |before, after| {
        if let Some(job) = after.or(before).filter(|job| !still_counts(after.map(Arc::as_ref), &job.metadata.uid)) {
            queue.add(Site::of_job(job));
        }
    });
    let (queue, owners) = (driver.queue().clone(), jobs.clone());
    pods.on_change(move |_, after| match after.and_then(|pod| Site::of_pod(pod)) {
        Some(Site::Job { key, uid }) if still_counts(owners.get(&key).as_deref(), &uid) => {}
        Some(site) => queue.add(site),
        None => {}
    });

    let client = driver.client().clone();
    let step = move |site: Site, _| {
        let mut left = match &site {
            Site::Job { key, uid } if still_counts(jobs.get(key).as_deref(), uid) => Vec::new(),
            Site::Job { uid, .. } => pods.owned_by(uid),
            Site::Orphan(key) => Vec::from_iter(pods.get(key)),
        };
        left.retain(|pod| Site::of_pod(pod).as_ref() == Some(&site));
        let client = client.clone();
        async move {
            // The cache of Jobs may be behind that of pods.
            if let (Site::Job { key, uid }, false) = (&site, left.is_empty())
                && still_counts(client.get::<Job>(key).await?.as_ref(), uid)
            {
                return Ok(Decision::default());
            }
            let lifts = Decision::new(left.iter().take(BURST).map(|pod| lift_unless_changed(pod)));
            Ok(lifts.wake_after((left.len() > BURST).then_some(Duration::ZERO)))
        }
    };
    driver.run_async(step).await;
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::object;

    #[test]
    fn a_finalizer_is_left_over_unless_a_job_may_still_count_its_pod() {
        let pod = |finalizer: &str, owners: Value| -> Pod {
            object(json!({"metadata": {"name": "p", "finalizers": [finalizer], "ownerReferences": owners}}))
        };
        let owner =
            |version| json!([{"apiVersion": version, "kind": "Job", "name": "j", "uid": "u", "controller": true}]);
        assert_eq!(Site::of_pod(&pod(NAME, json!([]))), Some(Site::Orphan(Key::cluster("p"))));
        assert!(matches!(Site::of_pod(&pod(NAME, owner("batch/v1"))), Some(Site::Job { uid, .. }) if uid == "u"));
        assert_eq!(Site::of_pod(&pod(NAME, owner("batch.example.com/v1"))), None);
        assert_eq!(Site::of_pod(&pod("example.com/other", json!([]))), None);

        for (uid, manager, failed, counts) in [
            ("u", None, "False", true),
            ("u", None, "True", false),
            ("u", Some("example.com/queue"), "True", true),
            ("successor", None, "False", false),
        ] {
            let status = json!({"conditions": [{"type": "Failed", "status": failed}]});
            let job = object(json!({"metadata": {"uid": uid}, "spec": {"managedBy": manager}, "status": status}));
            assert_eq!(still_counts(Some(&job), "u"), counts, "{job:?}");
        }
    }
}
