//! Startup, readiness and liveness probes.

mod grpc;
mod http;
mod schedule;
mod target;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use setpoint_api::core::v1::{ContainerStatus, Probe};
use setpoint_reconcile::Note;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep_until};

use self::schedule::{Kind, Look, Tally};
use self::target::Finding;
pub(super) use self::target::Target;
use super::member::Member;
use super::steps::Job;
use super::view::Run;

/// What the probes make of a running container.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Health {
    pub(super) has_started: bool,
    pub(super) is_ready: bool,
    /// Why it must be stopped, if so.
    pub(super) fault: Option<Fault>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Startup,
    Liveness,
    Hook,
}

/// Probes one run of a container, until it is dropped.
pub(super) struct Prober {
    health: Arc<Mutex<Health>>,
    /// `None` if there are no probes.
    task: Option<AbortHandle>,
}

impl Prober {
    /// `known` is what was last said of this run, which holds until a probe says otherwise.
    pub(super) fn start(
        job: &Job,
        member: &Arc<Member>,
        run: &Run,
        known: Option<&ContainerStatus>,
        changed: &Arc<Notify>,
    ) -> Self {
        let spec = &member.spec;
        let health = Arc::new(Mutex::new(Health {
            has_started: spec.startup_probe.is_none() || known.is_some_and(|status| status.started == Some(true)),
            is_ready: spec.readiness_probe.is_none() || known.is_some_and(|status| status.ready),
            fault: None,
        }));
        let has_probes =
            spec.startup_probe.is_some() || spec.readiness_probe.is_some() || spec.liveness_probe.is_some();
        let task = has_probes.then(|| {
            let watch = Watch {
                job: job.clone(),
                target: job.target(member, &run.id),
                started: run.started,
                health: Arc::clone(&health),
                changed: Arc::clone(changed),
            };
            tokio::spawn(async move { watch.run().await }).abort_handle()
        });
        Self { health, task }
    }

    pub(super) fn health(&self) -> Health {
        *self.health.lock()
    }
}

impl Drop for Prober {
    fn drop(&mut self) {
        self.task.iter().for_each(AbortHandle::abort);
    }
}

struct Watch {
    job: Job,
    target: Target,
    started: MicroTime,
    health: Arc<Mutex<Health>>,
    changed: Arc<Notify>,
}

impl Watch {
    async fn run(&self) {
        let (spec, pod_ends) = (&self.target.member.spec, &self.job.abandon);
        let Health { has_started, is_ready, .. } = *self.health.lock();
        if let Some(probe) = spec.startup_probe.as_deref().filter(|_| !has_started) {
            let startup = self.follow(Kind::Startup, probe, None, |passed| {
                self.update(|health| {
                    (health.has_started, health.fault) = (passed, (!passed).then_some(Fault::Startup))
                });
            });
            if pod_ends.run_until_cancelled(startup).await != Some(true) {
                return;
            }
        }
        let readiness = spec.readiness_probe.as_deref().map(|probe| {
            self.follow(Kind::Readiness, probe, Some(is_ready), |passed| self.update(|health| health.is_ready = passed))
        });
        let liveness = spec.liveness_probe.as_deref().map(|probe| {
            let condemn = |_| self.update(|health| health.fault = Some(Fault::Liveness));
            pod_ends.run_until_cancelled(self.follow(Kind::Liveness, probe, Some(true), condemn))
        });
        tokio::join!(OptionFuture::from(readiness), OptionFuture::from(liveness));
    }

    fn update(&self, change: impl FnOnce(&mut Health)) {
        change(&mut self.health.lock());
        self.changed.notify_one();
    }

    /// Tells `turned` of each change from `verdict`. Only readiness goes on after the first, which the others return.
    async fn follow(&self, kind: Kind, probe: &Probe, verdict: Option<bool>, turned: impl Fn(bool)) -> bool {
        let age = MicroTime::now().since(self.started);
        let (mut tally, mut due) = (Tally::new(probe, verdict), Instant::now());
        let mut first_looks = schedule::first_looks(kind, probe, age, verdict == Some(true)).into_iter();
        loop {
            let Look { after, counts } = first_looks.next().unwrap_or(Look::regular(probe));
            // A slow probe is not followed by a burst.
            due = (due + after).max(Instant::now());
            if !counts && tally.verdict() == Some(true) {
                continue;
            }
            sleep_until(due).await;
            let finding = Box::pin(self.target.probe(probe)).await;
            let (passed, reason, words) = match finding {
                Finding::Passed => (Some(true), "", String::new()),
                Finding::Doubtful(why) => (Some(true), "ProbeWarning", format!("warning: {why}")),
                Finding::Failed(why) => (Some(false), "Unhealthy", format!("failed: {why}")),
                Finding::Unknown(why) => (None, "Unhealthy", format!("could not be run: {why}")),
            };
            if counts && !reason.is_empty() {
                self.job.tell(&self.target.member, Note::warning, reason, format!("{kind:?} probe {words}"));
            }
            if let Some(verdict) = passed.filter(|passed| *passed || counts).and_then(|passed| tally.add(passed)) {
                turned(verdict);
                if kind != Kind::Readiness {
                    return verdict;
                }
            }
        }
    }
}
