//! Deletes a finished Job, and its pods, when its `ttlSecondsAfterFinished` are over.

use setpoint_api::batch::v1::Job;
use setpoint_api::meta::v1::{DeleteOptions, Preconditions};
use setpoint_api::{MicroTime, Time};
use setpoint_reconcile::{Decision, Key, Resource, Turn, Write};

use super::{LATENESS, ending};
use crate::Context;
use crate::wall_clock::Alarms;

pub(crate) async fn run(context: Context) {
    let jobs = context.caches.of::<Job>();
    let driver = context.driver("ttl-after-finished-controller");
    let queue = driver.queue().clone();
    jobs.on_change(move |before, after| {
        if let Some(job) = before.into_iter().chain(after).find(|job| expiry(job).is_some()) {
            queue.add(Key::of(job.as_ref()));
        }
    });
    jobs.synced().await;
    let alarms = Alarms::default();
    let ringing = alarms.clone().ring(driver.queue().clone(), LATENESS, MicroTime::now);
    let step = move |key: &Key, turn: &Turn| {
        alarms.set(key, turn, jobs.get(key).map(|job| decide(&job, turn)).unwrap_or_default())
    };
    tokio::join!(driver.run(step), ringing);
}

fn expiry(job: &Job) -> Option<Time> {
    let seconds = job.spec.ttl_seconds_after_finished.filter(|_| !job.metadata.is_deleting())?;
    let finished = Some(ending(job)?.last_transition_time).filter(|time| !time.is_unset())?;
    Some(finished.plus_seconds(seconds.into()))
}

fn decide(job: &Job, turn: &Turn) -> Decision {
    match expiry(job).map(|expiry| turn.until(expiry)) {
        Some(left) if left.is_zero() => Decision::new([delete_unless_changed(job, "Foreground")]),
        left => Decision::default().wake_after(left),
    }
}

/// Deletes a finished Job with its pods, unless it has since been given more time or another owner.
pub(crate) fn delete_unless_changed(job: &Job, propagation: &str) -> Write {
    let (uid, version) = (job.metadata.uid.clone(), job.metadata.resource_version.clone());
    let options = DeleteOptions {
        preconditions: Some(Box::new(Preconditions { uid: Some(uid), resource_version: Some(version) })),
        propagation_policy: Some(propagation.into()),
        ..DeleteOptions::default()
    };
    Write::delete_with(Resource::of::<Job>(), &job.metadata, options)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies, object};

    fn job(ttl: Option<i32>, condition: &str) -> Job {
        let condition = json!({"type": condition, "status": "True", "lastTransitionTime": at(0).to_string()});
        object(json!({
            "metadata": {"namespace": "shop", "name": "work", "uid": "u", "resourceVersion": "7"},
            "spec": {"ttlSecondsAfterFinished": ttl},
            "status": {"conditions": [condition]},
        }))
    }

    #[test]
    fn only_a_finished_job_with_a_ttl_expires() {
        for (ttl, condition, deletes, wake) in [
            (Some(10), "Complete", 1, None),
            (Some(0), "Failed", 1, None),
            (Some(25), "Complete", 0, Some(15)),
            (Some(0), "FailureTarget", 0, None),
            (None, "Complete", 0, None),
        ] {
            let decision = decide(&job(ttl, condition), &Turn::at(at(10)));
            let outcome = (decision.writes().count(), decision.wake().map(|wake| wake.as_secs()));
            assert_eq!(outcome, (deletes, wake), "{ttl:?} {condition}");
        }
    }

    #[test]
    fn the_deletion_rests_on_the_version_that_was_seen_and_is_sent_once() {
        let mut job = job(Some(0), "Complete");
        let options = json!({"preconditions": {"uid": "u", "resourceVersion": "7"}, "propagationPolicy": "Foreground"});
        assert_eq!(bodies(&decide(&job, &Turn::at(at(0)))), [options]);
        job.metadata.deletion_timestamp = Some(at(0));
        assert!(decide(&job, &Turn::at(at(0))).summary().is_empty());
    }
}
