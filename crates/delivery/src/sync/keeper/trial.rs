//! The dry runs of a candidate. They go on beside the keeping of the current release, so drift never waits for them.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::time::Instant;

use super::super::release::{Release, ReleaseId};
use super::foundations;
use super::link::{Link, Lost, Setback};
use super::vet::Plan;
use crate::task::{Backoff, sleep_until};

const AFTER_DRY_RUN: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };
/// Each try makes and removes namespaces and definitions.
const AFTER_FOUNDATIONS: Backoff = Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(600) };
/// For how long a dry run stands for the cluster.
const PLAN_LIFETIME: Duration = Duration::from_secs(5);

pub(super) struct Trial {
    pub(super) release: Arc<Release>,
    /// The Sync's.
    generation: i64,
    failures: u32,
    outcome: Option<Result<(), String>>,
    step: Step,
}

enum Step {
    Vetting(BoxFuture<'static, Result<Plan, Setback>>),
    /// With the plan, until that is too old.
    Passed(Option<(Plan, Instant)>),
    Laying(BoxFuture<'static, Result<(), Setback>>),
    /// Until the next try.
    Refused(Instant),
    Cleared,
}

impl Trial {
    pub(super) fn begin(link: &Link, release: &Arc<Release>, generation: i64) -> Self {
        Self { release: Arc::clone(release), generation, failures: 0, outcome: None, step: vet(link, release) }
    }

    pub(super) fn is_of(&self, release: &Arc<Release>, generation: i64) -> bool {
        self.release == *release && self.generation == generation
    }

    /// Whether it has changed the cluster, and so must be taken to its end.
    pub(super) fn is_laying(&self) -> bool {
        matches!(self.step, Step::Laying(_))
    }

    /// Whether the release has passed its whole dry run, and what its objects need is in place.
    pub(super) fn is_cleared(&self) -> bool {
        matches!(self.step, Step::Cleared)
    }

    pub(super) fn verdict(&self) -> Option<(ReleaseId, Result<(), String>)> {
        Some((self.release.id.clone(), self.outcome.clone()?))
    }

    /// The release is to be applied, if it passes.
    pub(super) fn go_on(&mut self, link: &Link) {
        let Step::Passed(plan) = &mut self.step else { return };
        self.step = match plan.take() {
            None => vet(link, &self.release),
            Some((plan, _)) => {
                let (link, release) = (link.clone(), Arc::clone(&self.release));
                Step::Laying(async move { foundations::lay(&link, &release, &plan).await }.boxed())
            }
        };
    }

    /// Returns once it has taken a step. Safe to cancel.
    pub(super) async fn advance(&mut self, link: &Link) -> Result<(), Lost> {
        let (setback, backoff) = match &mut self.step {
            Step::Vetting(work) => match work.await {
                Ok(plan) => {
                    (self.outcome, self.step) =
                        (Some(Ok(())), Step::Passed(Some((plan, Instant::now() + PLAN_LIFETIME))));
                    return Ok(());
                }
                Err(setback) => (setback, AFTER_DRY_RUN),
            },
            Step::Laying(work) => match work.await {
                Ok(()) => {
                    self.step = Step::Cleared;
                    return Ok(());
                }
                Err(setback) => (setback, AFTER_FOUNDATIONS),
            },
            Step::Passed(plan) => {
                sleep_until(plan.as_ref().map(|(_, expiry)| *expiry)).await;
                *plan = None;
                return Ok(());
            }
            Step::Refused(retry) => {
                sleep_until(Some(*retry)).await;
                self.step = vet(link, &self.release);
                return Ok(());
            }
            Step::Cleared => return Ok(()),
        };
        self.failures = self.failures.saturating_add(1);
        self.step = Step::Refused(backoff.due(self.failures));
        self.outcome = Some(Err(setback.into_refusal()?));
        Ok(())
    }
}

fn vet(link: &Link, release: &Arc<Release>) -> Step {
    let (link, release) = (link.clone(), Arc::clone(release));
    Step::Vetting(async move { Plan::vet(&link, &release).await }.boxed())
}
