//! Stopping one container: its `preStop` hook, its turn, the signal, and the kill.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use setpoint_reconcile::Note;
use tokio::sync::watch;
use tokio::time::{Instant, sleep_until};

use super::hook;
use super::memory::Failure;
use super::plan::Stop;
use super::steps::Job;

/// What a container gets between the signal and the kill, even if its grace period is used up.
const LEAST_GRACE: Duration = Duration::from_secs(2);

/// What may change while a container is being stopped. The sender is dropped once it has ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Terms {
    /// It only ever comes nearer.
    pub(super) deadline: Instant,
    pub(super) has_turn: bool,
}

impl Job {
    pub(super) async fn stop(&self, stop: &Stop, mut terms: watch::Receiver<Terms>) -> Result<(), Failure> {
        let Stop { member, id, why, .. } = stop;
        self.tell(member, Note::normal, "Killing", why.clone());
        let handler = member.spec.lifecycle.as_ref().and_then(|hooks| hooks.pre_stop.as_deref());
        if let Some(handler) = handler.filter(|_| terms.borrow().deadline > Instant::now()) {
            let target = self.target(member, id);
            tokio::select! {
                done = hook::run(handler, &target) => if let Err(why) = done {
                    self.tell(member, Note::warning, "FailedPreStopHook", format!("PreStopHook failed: {why}"));
                },
                () = until(&mut terms, |_| false) => {}
            }
        }
        until(&mut terms, |terms| terms.has_turn).await;

        let signal = |deadline: Instant| {
            let grace = deadline.saturating_duration_since(Instant::now()).max(LEAST_GRACE);
            self.shared.context.runtime.stop_container(id, grace)
        };
        let mut deadline = terms.borrow().deadline;
        let mut calls = FuturesUnordered::from_iter([signal(deadline)]);
        let mut outcome = Ok(());
        loop {
            tokio::select! {
                done = calls.next() => match done {
                    Some(done) => outcome = outcome.and(done),
                    None => break,
                },
                Some(sooner) = sooner_than(deadline, &mut terms) => {
                    deadline = sooner;
                    calls.push(signal(deadline));
                }
            }
        }
        outcome.map_err(|error| self.fail("FailedKillPod", format!("Cannot stop container {}: {error}", member.name())))
    }
}

/// Waits until `is_met`, the deadline, or the container's end.
async fn until(terms: &mut watch::Receiver<Terms>, is_met: impl Fn(Terms) -> bool) {
    loop {
        let now = *terms.borrow_and_update();
        if is_met(now) {
            return;
        }
        tokio::select! {
            () = sleep_until(now.deadline) => return,
            changed = terms.changed() => if changed.is_err() { return },
        }
    }
}

async fn sooner_than(deadline: Instant, terms: &mut watch::Receiver<Terms>) -> Option<Instant> {
    terms.wait_for(|terms| terms.deadline < deadline).await.ok().map(|terms| terms.deadline)
}
