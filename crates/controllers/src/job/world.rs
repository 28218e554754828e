//! One Job and its pods, with as much of a server as its tests need.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::Pod;
use setpoint_api::json::to_value;
use setpoint_reconcile::{Action, Decision, Patch, Turn, Write};

use super::back_off::Streak;
use super::{decide, ending, finalizer, is_open};
use crate::fixtures::{at, object};
use crate::pods::is_live;
use crate::replica_set::fixtures::with;

pub(super) struct World {
    pub(super) job: Job,
    pub(super) pods: Vec<Pod>,
    pub(super) now: i64,
    pub(super) streak: Streak,
    /// The reasons of the Events so far.
    pub(super) events: Vec<&'static str>,
    pub(super) created: usize,
}

impl World {
    /// The Job `shop/work`, with `spec` in place of the defaults.
    pub(super) fn new(spec: Value) -> Self {
        let pod = json!({"restartPolicy": "Never", "containers": [{"name": "main"}]});
        let template = json!({"metadata": {"labels": {"job": "work"}}, "spec": pod});
        let job: Job = object(json!({
            "metadata": {"namespace": "shop", "name": "work", "uid": "work-uid"},
            "spec": {"completions": 1, "parallelism": 1, "backoffLimit": 6, "template": template},
        }));
        let job = with(&job, &json!({"spec": {"selector": {"matchLabels": {"job": "work"}}}}));
        let mut world =
            Self { job, pods: Vec::new(), now: 0, streak: Streak::default(), events: Vec::new(), created: 0 };
        world.change(spec);
        world
    }

    pub(super) fn change(&mut self, spec: Value) {
        self.job = with(&self.job, &json!({ "spec": spec }));
    }

    pub(super) fn decide(&mut self) -> Decision {
        let pods = Vec::from_iter(self.pods.iter().cloned().map(Arc::new));
        if is_open(&self.job) {
            decide(&self.job, &pods, &mut self.streak, &Turn::at(at(self.now)))
        } else {
            Decision::default()
        }
    }

    /// Takes turns until nothing is written, and returns in how many seconds the next one is wanted.
    pub(super) fn settle(&mut self) -> Option<u64> {
        for _ in 0..50 {
            let decision = self.decide();
            if decision.writes().count() == 0 {
                return decision.wake().map(|wake| wake.as_secs());
            }
            decision.writes().for_each(|write| self.apply(write));
        }
        panic!("it does not come to rest: {:?}", self.decide().summary());
    }

    pub(super) fn apply(&mut self, write: &Write) {
        self.events.extend(write.success_notes().map(|note| note.reason));
        let now = at(self.now);
        match &write.action {
            Action::Update(_) => {
                let job = write.object::<Job>().unwrap();
                assert!(job.status.failed >= self.job.status.failed && job.status.ready <= Some(job.status.active));
                if ending(job).is_some() {
                    assert!(self.pods.iter().all(|pod| pod.is_finished() && !finalizer::is_on(pod)));
                    assert_eq!(job.status.uncounted_terminated_pods, Some(Box::default()));
                }
                self.job = job.clone();
            }
            Action::Create(_) => {
                let mut pod = write.object::<Pod>().unwrap().clone();
                pod.metadata.name = format!("{}{}", pod.metadata.generate_name, self.created);
                (pod.metadata.uid, pod.metadata.creation_timestamp) = (pod.metadata.name.clone(), now);
                self.created += 1;
                self.pods.push(pod);
            }
            Action::Patch(Patch::Strategic(patch)) => {
                let is_added = patch["metadata"]["finalizers"].is_array();
                self.pod(write.key.name()).metadata.finalizers =
                    Vec::from_iter(is_added.then(|| finalizer::NAME.into()));
            }
            Action::Patch(Patch::Merge(patch) | Patch::Json(patch)) => {
                let pod = self.pod(write.key.name());
                *pod = with(pod, patch);
            }
            Action::Delete(_) => self.delete(write.key.name()),
        }
        self.sweep();
    }

    pub(super) fn pod(&mut self, name: &str) -> &mut Pod {
        self.pods.iter_mut().find(|pod| pod.metadata.name == name).unwrap()
    }

    pub(super) fn delete(&mut self, name: &str) {
        self.pod(name).metadata.deletion_timestamp = Some(at(self.now));
    }

    /// Ends a pod's container with `code`.
    pub(super) fn exit(&mut self, name: &str, code: i32) {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at(self.now).to_string()}});
        let phase = if code == 0 { "Succeeded" } else { "Failed" };
        let pod = self.pod(name);
        *pod = with(pod, &json!({"status": {"phase": phase, "containerStatuses": [{"name": "main", "state": state}]}}));
        self.sweep();
    }

    fn sweep(&mut self) {
        self.pods
            .retain(|pod| !(pod.metadata.is_deleting() && pod.is_finished() && pod.metadata.finalizers.is_empty()));
    }

    /// The names of the pods that have neither ended nor been deleted. A name ends in a serial number.
    pub(super) fn live(&self) -> Vec<String> {
        self.pods.iter().filter(|pod| is_live(pod)).map(|pod| pod.metadata.name.clone()).collect()
    }

    /// Active, terminating, succeeded and failed.
    pub(super) fn counts(&self) -> [i32; 4] {
        let status = &self.job.status;
        [status.active, status.terminating.unwrap(), status.succeeded, status.failed]
    }

    /// Each condition that holds, with its reason.
    pub(super) fn conditions(&self) -> String {
        let holding = self.job.status.conditions.iter().filter(|condition| condition.status == "True");
        Vec::from_iter(holding.map(|condition| format!("{}:{}", condition.type_, condition.reason))).join(" ")
    }

    pub(super) fn json(&mut self, pod: &str) -> Value {
        to_value(self.pod(pod))
    }
}
