//! Enters the end of a Job in the status.

use super::super::job::Step;
use super::super::progress::{Ended, Outcome};
use super::super::status::{Failure, Plan, Reason, Status};
use super::{Event, plan_id};
use crate::condition::{brief, listed};
use crate::spec::short;

const LONGEST_FAILURE: usize = 1200;

/// Each Job counts once. One that brings no news leaves no trace, so that a routine plan writes nothing.
pub(super) fn count(status: &mut Status, ended: &Ended) -> Option<Event> {
    if status.record.counted_job == ended.job {
        return None;
    }
    let before = status.clone();
    let event = enter(status, ended);
    if *status == before {
        return None;
    }
    status.record.counted_job.clone_from(&ended.job);
    event
}

fn enter(status: &mut Status, Ended { run, outcome, .. }: &Ended) -> Option<Event> {
    let (edition, commit) = (&run.edition, short(&run.edition.commit));
    let is_drift = status.record.applied == edition.intent;
    match (outcome, run.step) {
        (Outcome::Failed(cause), Step::Plan) => fail(status, Reason::PlanFailed, &edition.intent, cause),
        (Outcome::Failed(cause), Step::Apply) => fail(status, Reason::ApplyFailed, &edition.intent, cause),
        (Outcome::Failed(cause), Step::Destroy) => fail(status, Reason::DestroyFailed, &edition.intent, cause),
        (Outcome::Unknown, _) | (_, Step::Destroy) => None,
        (Outcome::Planned { text, summary, changes }, _) => {
            status.record.plan_text.clone_from(text);
            // That a plan works says nothing yet of its apply, whose pauses must go on growing.
            status.record.failure.take_if(|failure| failure.reason != Reason::ApplyFailed);
            let id = plan_id(&edition.intent, &status.record);
            status.plan = Some(Plan { id, summary: summary.clone(), changes: changes.clone() });
            let drift = format!("The plan has {summary}: {}", listed(changes, changes.len()));
            is_drift.then_some(Event::Warning("DriftFound", drift))
        }
        (Outcome::Settled { has_applied, outputs }, _) => {
            let record = &mut status.record;
            record.applies += u64::from(*has_applied);
            record.plan_text.clear();
            (record.applied, record.kept) = (edition.intent.clone(), Some(edition.clone()));
            (status.applied_revision, status.plan) = (edition.commit.clone(), None);
            let published = match outputs {
                Ok(published) => published,
                Err(cause) => return fail(status, Reason::OutputsFailed, &edition.intent, cause),
            };
            record.failure = None;
            (status.outputs, status.outputs_secret) = (published.plain.clone(), published.secret.clone());
            has_applied.then(|| match is_drift {
                true => Event::Normal("DriftCorrected", format!("Applied {commit} again")),
                false => Event::Normal("Applied", format!("Applied {commit}")),
            })
        }
    }
}

fn fail(status: &mut Status, reason: Reason, intent: &str, cause: &str) -> Option<Event> {
    let earlier = status.record.failure.as_ref().filter(|failure| failure.intent == intent);
    let in_a_row = earlier.map_or(1, |failure| failure.in_a_row.saturating_add(1));
    let message = brief(cause, LONGEST_FAILURE);
    status.record.failure = Some(Failure { reason, message: message.clone(), intent: intent.into(), in_a_row });
    status.plan = None;
    Some(Event::Warning("Failed", message))
}
