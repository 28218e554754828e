//! What a Module needs next, as a function of its status, its inputs, its Job and the time.

mod deletion;
mod tally;
#[cfg(test)]
mod tests;

use std::time::Duration;

use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{MicroTime, Time};

use super::job::{Run, Step};
use super::names::{Names, digest};
use super::progress::{Ended, Outcome, Progress};
use super::spec::Spec;
use super::status::{Edition, Finding, Plan, Reason, Record, Status};
use crate::condition::listed;
use crate::spec::{DriftPolicy, short};
use crate::task::Backoff;

const RETRY: Backoff = Backoff { first: Duration::from_secs(5), longest: Duration::from_secs(900) };
/// How long a Job's pod may take to start before that is a fault.
const TIME_TO_START: Duration = Duration::from_secs(300);
/// How long after its grace a deleted pod may stay.
const TIME_TO_STOP: Duration = Duration::from_secs(30);

pub(super) struct Situation<'a> {
    pub(super) names: &'a Names,
    pub(super) metadata: &'a ObjectMeta,
    pub(super) spec: &'a Spec,
    pub(super) has_account: bool,
    pub(super) namespace_is_deleted: bool,
    /// The latest inputs, and why there are no later ones. There is neither until Git has been asked.
    pub(super) edition: Option<&'a Edition>,
    pub(super) input_fault: Option<&'a Finding>,
    pub(super) progress: &'a Progress,
    /// A pod that has been deleted, and when its grace ends.
    pub(super) leaving: Option<(String, Time)>,
    pub(super) now: MicroTime,
}

/// The finalizer is added first, then the status is stored, and only then is the action taken.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Verdict {
    /// `None` leaves `Ready` as it is.
    pub(super) finding: Option<Finding>,
    pub(super) action: Option<Action>,
    pub(super) needs_finalizer: bool,
    pub(super) event: Option<Event>,
    pub(super) wake: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Action {
    /// Replaces the Job that has ended, if there is one.
    Start(Run),
    /// Deletes a Job in which tofu has not begun.
    Withdraw,
    /// Removes what a deleted Module would leave behind.
    Leave { is_destroyed: bool },
}

#[derive(Debug, PartialEq)]
pub(super) enum Event {
    Normal(&'static str, String),
    Warning(&'static str, String),
}

pub(super) fn decide(status: &mut Status, situation: &Situation) -> Verdict {
    let event = situation.ended().and_then(|ended| tally::count(status, ended));
    if situation.metadata.is_deleting() {
        let verdict = deletion::decide(&mut status.record, situation);
        return Verdict { event: verdict.event.or(event), ..verdict };
    }
    let verdict = situation.hindrance().unwrap_or_else(|| keep_applied(status, situation));
    let run = match &verdict.action {
        Some(Action::Start(run)) => Some(run),
        _ => situation.progress.unfinished(),
    };
    // The Job goes with the Module, so that must stay until an apply has ended.
    let is_applying = run.is_some_and(|run| run.step == Step::Apply);
    Verdict { event, needs_finalizer: situation.spec.destroy_on_deletion || is_applying, ..verdict }
}

fn keep_applied(status: &mut Status, situation: &Situation) -> Verdict {
    let Some(edition) = situation.edition else {
        let first = status.conditions.is_empty().then(|| Finding(Reason::Progressing, "reading the source".into()));
        let action = situation.should_withdraw().then_some(Action::Withdraw);
        return Verdict { finding: situation.input_fault.cloned().or(first), action, ..Verdict::default() };
    };
    status.source_revision.clone_from(&edition.commit);
    status.plan.take_if(|plan| plan.id != plan_id(&edition.intent, &status.record));
    status.record.failure.take_if(|failure| failure.intent != edition.intent);
    let is_drift = status.record.applied == edition.intent;
    let spec = situation.spec;
    let needs_approval = spec.require_approval || (is_drift && spec.drift == DriftPolicy::Report);
    let may_apply = status.plan.as_ref().is_some_and(|plan| !needs_approval || plan.id == spec.approved_plan);
    let finding = match &status.plan {
        Some(plan) if !may_apply => held(plan, status, situation, edition),
        _ => standing(status, edition),
    };
    let mut verdict = situation.while_busy().unwrap_or_else(|| {
        let ended = situation.ended().filter(|it| !situation.has_outdated(&it.run));
        let is_settled = status.record.failure.is_none() && (is_drift || status.plan.is_some()) && !may_apply;
        let pause = match ended {
            Some(Ended { outcome: Outcome::Planned { .. }, .. }) if may_apply => Duration::ZERO,
            Some(Ended { outcome: Outcome::Planned { .. }, .. }) if status.plan.is_some() => spec.interval.0,
            _ if is_settled => spec.interval.0,
            _ => retry_pause(&status.record),
        };
        if let Some(wait) = ended.and_then(|ended| situation.until(ended.at, pause)) {
            return Verdict { wake: Some(wait), ..Verdict::default() };
        }
        if !may_apply {
            return situation.start(Step::Plan, edition, "");
        }
        let record = &mut status.record;
        record.kept = Some(edition.clone());
        if !is_drift {
            record.applied.clear();
        }
        situation.start(Step::Apply, edition, if needs_approval { &record.plan_text } else { "" })
    });
    verdict.finding = verdict.finding.or(situation.input_fault.cloned()).or(Some(finding));
    verdict
}

/// For a plan that is not applied without a word from the user.
fn held(plan: &Plan, status: &Status, situation: &Situation, edition: &Edition) -> Finding {
    let changes = match &plan.changes[..] {
        [] => plan.summary.clone(),
        changes => format!("{} ({})", plan.summary, listed(changes, changes.len())),
    };
    let (reason, subject) = match (status.record.applied == edition.intent, situation.spec.drift) {
        (true, DriftPolicy::Report) => (Reason::Drifted, "there is drift".into()),
        (true, DriftPolicy::Correct) => (Reason::WaitingForApproval, "there is drift".into()),
        (false, _) => (Reason::WaitingForApproval, format!("{} is planned", short(&edition.commit))),
    };
    let failure = status.record.failure.iter().map(|it| format!("; the last try failed: {}", it.message));
    let approve = format!("to apply that, set spec.approvedPlan to {}", plan.id);
    Finding(reason, format!("{subject}: {changes}; {approve}{}", String::from_iter(failure)))
}

/// It does not depend on whether a Job runs, so neither a routine plan nor another try changes it.
fn standing(status: &Status, edition: &Edition) -> Finding {
    let (commit, is_applied) = (short(&edition.commit), status.record.applied == edition.intent);
    match (&status.record.failure, &status.plan, is_applied) {
        (Some(failure), ..) => failure.finding(),
        (None, None, true) => Finding(Reason::Applied, format!("{commit} is applied")),
        (None, None, false) => Finding(Reason::Progressing, format!("planning {commit}")),
        (None, Some(plan), true) => Finding(Reason::Progressing, format!("correcting drift: {}", plan.summary)),
        (None, Some(plan), false) => Finding(Reason::Progressing, format!("applying {commit}: {}", plan.summary)),
    }
}

fn plan_id(intent: &str, record: &Record) -> String {
    digest([intent.as_bytes(), record.plan_text.as_bytes(), &record.applies.to_be_bytes()])
}

fn retry_pause(record: &Record) -> Duration {
    RETRY.pause(record.failure.as_ref().map_or(1, |failure| failure.in_a_row))
}

impl Situation<'_> {
    /// Not a Job that an earlier Module of this name has left.
    fn ended(&self) -> Option<&Ended> {
        match self.progress {
            Progress::Ended(ended) if ended.run.module == self.names.uid => Some(ended),
            _ => None,
        }
    }

    fn has_outdated(&self, run: &Run) -> bool {
        // A destroy is meant to use older inputs.
        let has_old_inputs = run.step != Step::Destroy && self.edition.is_some_and(|edition| *edition != run.edition);
        has_old_inputs || (&run.module, run.generation) != (&self.names.uid, self.metadata.generation)
    }

    fn should_withdraw(&self) -> bool {
        self.progress.withdrawable().is_some_and(|run| self.has_outdated(run))
    }

    /// What is left of `pause` since `start`, if anything.
    fn until(&self, start: Time, pause: Duration) -> Option<Duration> {
        Some(pause.saturating_sub(self.now.since(start))).filter(|rest| !rest.is_zero())
    }

    /// If no Job may start.
    fn hindrance(&self) -> Option<Verdict> {
        let (namespace, account) = (self.names.key.namespace(), &self.spec.service_account_name);
        let finding = match (self.spec.suspend, self.has_account) {
            (true, _) => Finding(Reason::Suspended, "it is suspended".into()),
            (_, false) => {
                Finding(Reason::ServiceAccountMissing, format!("there is no ServiceAccount {namespace}/{account}"))
            }
            _ => return None,
        };
        let action = (self.has_account && self.progress.withdrawable().is_some()).then_some(Action::Withdraw);
        Some(Verdict { finding: Some(finding), action, ..Verdict::default() })
    }

    /// If there is a Job or a pod that another must wait for.
    fn while_busy(&self) -> Option<Verdict> {
        let (job, mut verdict) = (self.names.job(), Verdict::default());
        match self.progress {
            Progress::Idle | Progress::Ended(_) => return None,
            Progress::Running(_) | Progress::Stopping => {
                if let Some((pod, end)) = &self.leaving {
                    // `end` may lie ahead, which `until` would take for no time passed.
                    verdict.wake =
                        Some(MicroTime::from(*end + TIME_TO_STOP).since(self.now)).filter(|it| !it.is_zero());
                    let stuck =
                        Finding(Reason::JobStuck, format!("no Job can start while the pod {pod} may still run"));
                    verdict.finding = verdict.wake.is_none().then_some(stuck);
                }
            }
            Progress::Foreign => {
                verdict.finding = Some(Finding(Reason::JobRefused, format!("the {job} is not this Module's")));
                verdict.wake = Some(self.spec.interval.0);
            }
            Progress::Unstarted { .. } if self.should_withdraw() => verdict.action = Some(Action::Withdraw),
            Progress::Unstarted { since, .. } => {
                verdict.wake = self.until(*since, TIME_TO_START);
                let stuck = Finding(Reason::JobNotStarted, format!("the pod of the {job} does not start"));
                verdict.finding = verdict.wake.is_none().then_some(stuck);
            }
        }
        Some(verdict)
    }

    fn start(&self, step: Step, edition: &Edition, approved: &str) -> Verdict {
        let (module, generation) = (self.names.uid.clone(), self.metadata.generation);
        let run = Run { step, module, generation, edition: edition.clone(), approved: approved.into() };
        Verdict { action: Some(Action::Start(run)), ..Verdict::default() }
    }
}
