//! Tells the API server a pod's newest status, and completes its deletion. The worker never waits for either.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodStatus};
use setpoint_api::meta::v1::DeleteOptions;
use setpoint_reconcile::{Client, Error, Key, Resource, Write};

use super::conditions;
use super::member::Member;
use super::memory::BackOff;
use super::slot::{Shown, Slot, Stage, Wanted};

/// A pod that starts within this time costs one write.
const QUICK_START: Duration = Duration::from_millis(200);
const OUTAGE: BackOff = BackOff { first: Duration::from_millis(100), longest: Duration::from_secs(5) };

/// Never returns.
pub(super) async fn run(client: &Client, slot: &Slot) {
    let (mut wanted, mut shown) = (slot.wanted.subscribe(), slot.shown.subscribe());
    // The slot holds the senders, so no wait on them fails.
    let _ = shown.wait_for(|shown| shown.status.is_some()).await;
    let has_started = |shown: &Shown| shown.status.as_ref().is_some_and(|status| status.phase != "Pending");
    let _ = tokio::time::timeout(QUICK_START, shown.wait_for(has_started)).await;

    let mut reporter = Reporter { client, answered: None, accepted: None };
    let mut failures = 0;
    loop {
        let (Wanted { pod, is_gone, .. }, now_shown) =
            (wanted.borrow_and_update().clone(), shown.borrow_and_update().clone());
        let sent = if is_gone { Ok(()) } else { Box::pin(reporter.send(&pod, &now_shown)).await };
        match sent {
            Err(error) if !error.is_not_found() => {
                // One conflict is in the nature of things, and the newer pod has been read.
                if failures > 0 || !error.is_conflict() {
                    if failures == 3 {
                        tracing::warn!(pod = %Key::of(&*pod), %error, "cannot report on a pod");
                    }
                    tokio::time::sleep(OUTAGE.delay(failures)).await;
                }
                failures = failures.saturating_add(1);
            }
            _ => {
                failures = 0;
                tokio::select! {
                    _ = wanted.changed() => {}
                    _ = shown.changed() => {}
                }
            }
        }
    }
}

struct Reporter<'a> {
    client: &'a Client,
    /// The pod as the server last gave it, until the cache has caught up.
    answered: Option<Arc<Pod>>,
    /// The version that the last write left, and the status that it was for. A server may store less than it is sent.
    accepted: Option<(String, Arc<PodStatus>)>,
}

impl Reporter<'_> {
    async fn send(&mut self, cached: &Arc<Pod>, shown: &Shown) -> Result<(), Error> {
        let revision = |pod: &Pod| pod.metadata.resource_version.parse::<u64>().unwrap_or(0);
        self.answered.take_if(|answered| revision(answered) <= revision(cached));
        let pod = Arc::clone(self.answered.as_ref().unwrap_or(cached));
        if let Some(status) = &shown.status {
            self.write_status(&pod, status).await?;
        }
        // With no finalizer, a grace period of zero is a deletion that was cut off half way, and is repeated.
        let is_held = pod.metadata.deletion_grace_period_seconds == Some(0) && !pod.metadata.finalizers.is_empty();
        if shown.stage == Stage::Purged && pod.metadata.is_deleting() && !is_held {
            let at_once = DeleteOptions { grace_period_seconds: Some(0), ..DeleteOptions::default() };
            self.client.write(&Write::delete_with(Resource::of::<Pod>(), &pod.metadata, at_once)).await?;
        }
        Ok(())
    }

    async fn write_status(&mut self, pod: &Pod, own: &Arc<PodStatus>) -> Result<(), Error> {
        let is_accepted = |(version, sent): &(String, _)| *version == pod.metadata.resource_version && sent == own;
        if self.accepted.as_ref().is_some_and(is_accepted) {
            return Ok(());
        }
        let mut status = merge(&pod.status, own, Time::now());
        keep_final_ends(&mut status, pod);
        if status == pod.status {
            return Ok(());
        }
        match self.client.write(&Write::update_status(Pod { status, ..pod.clone() })).await {
            Ok(reply) => {
                let answered = reply.decode::<Pod>()?;
                self.accepted = Some((answered.metadata.resource_version.clone(), Arc::clone(own)));
                self.remember(answered);
                Ok(())
            }
            Err(conflict) if conflict.is_conflict() => match self.client.get::<Pod>(&Key::of(pod)).await? {
                Some(newer) if newer.metadata.uid == pod.metadata.uid => {
                    self.remember(newer);
                    Err(conflict)
                }
                // It is gone, as the cache will show.
                _ => Ok(()),
            },
            Err(error) => Err(error),
        }
    }

    fn remember(&mut self, mut pod: Pod) {
        pod.metadata.managed_fields = Vec::new();
        self.answered = Some(Arc::new(pod));
    }
}

/// The node's own status, with what others have put in the `stored` one.
fn merge(stored: &PodStatus, own: &PodStatus, now: Time) -> PodStatus {
    let mut merged = PodStatus {
        conditions: Vec::new(),
        qos_class: stored.qos_class.clone(),
        nominated_node_name: stored.nominated_node_name.clone(),
        resource_claim_statuses: stored.resource_claim_statuses.clone(),
        extended_resource_claim_status: stored.extended_resource_claim_status.clone(),
        ..own.clone()
    };
    if matches!(stored.phase.as_str(), "Succeeded" | "Failed") {
        (merged.phase, merged.reason, merged.message) =
            (stored.phase.clone(), stored.reason.clone(), stored.message.clone());
    }
    let own = own.conditions.iter().filter(|condition| conditions::is_own(condition));
    let is_theirs = |type_: &str| own.clone().all(|condition| condition.type_ != type_);
    merged
        .conditions
        .extend(stored.conditions.iter().filter(|it| !conditions::is_own(it) && is_theirs(&it.type_)).cloned());
    for mut condition in own.cloned() {
        match stored.condition(&condition.type_) {
            Some(old) if old.status == condition.status => condition.last_transition_time = old.last_transition_time,
            // A controller changed it while the node was out of touch.
            Some(old) if old.last_transition_time > condition.last_transition_time => {
                condition.last_transition_time = now
            }
            _ => {}
        }
        merged.conditions.push(condition);
    }
    // Order alone is not worth a write.
    let has_all = merged.conditions.iter().all(|condition| stored.conditions.contains(condition));
    if has_all && merged.conditions.len() == stored.conditions.len() {
        merged.conditions = stored.conditions.clone();
    }
    merged
}

/// The API server refuses a whole status that takes back an end which the restart policy makes final. So an init
/// container that runs again in a new sandbox shows its old end until it has a new one.
fn keep_final_ends(status: &mut PodStatus, stored: &Pod) {
    if stored.spec.restart_policy == "Always" {
        return;
    }
    for member in Member::all_of(stored) {
        let Some(old) = member.status_in(&stored.status) else { continue };
        if old.state.terminated.as_ref().is_some_and(|end| !member.restarts_after(end.exit_code, stored)) {
            let new = status.init_container_statuses.iter_mut().chain(&mut status.container_statuses);
            new.filter(|new| new.name == old.name && new.state.terminated.is_none())
                .for_each(|new| new.clone_from(old));
        }
    }
}
