//! What a Module needs once it has been deleted.

use super::super::job::Step;
use super::super::progress::Outcome;
use super::super::status::{Finding, Reason, Record};
use super::{Action, Event, Situation, Verdict, retry_pause};

const ESCAPE: &str = "to leave the infrastructure, set spec.destroyOnDeletion to false";
/// While a Module has one of these, the garbage collector would delete or disown a new Job.
const COLLECTOR: [&str; 2] = ["foregroundDeletion", "orphan"];

pub(super) fn decide(record: &mut Record, situation: &Situation) -> Verdict {
    let last_destroy = situation.ended().filter(|ended| ended.run.step == Step::Destroy);
    let is_destroyed = last_destroy.is_some_and(|it| matches!(it.outcome, Outcome::Settled { .. }));
    let is_wanted = situation.spec.destroy_on_deletion && record.kept.is_some() && !is_destroyed;
    let verdict = match situation.progress.unfinished() {
        _ if is_wanted => destroy(record, situation),
        Some(run) if run.step != Step::Plan && situation.progress.withdrawable().is_none() => {
            let finding = Finding(Reason::Progressing, "it is deleted once tofu has ended".into());
            Verdict { finding: Some(finding), ..Verdict::default() }
        }
        _ => {
            let event = is_destroyed.then(|| Event::Normal("Destroyed", "Destroyed the infrastructure".into()));
            return Verdict { action: Some(Action::Leave { is_destroyed }), event, ..Verdict::default() };
        }
    };
    Verdict { needs_finalizer: true, ..verdict }
}

fn destroy(record: &mut Record, situation: &Situation) -> Verdict {
    let mut verdict = match situation.hindrance() {
        _ if situation.namespace_is_deleted => {
            let message = "nothing can be destroyed, since the namespace is being deleted, and the state with it";
            Verdict { finding: Some(Finding(Reason::NamespaceDeleted, message.into())), ..Verdict::default() }
        }
        Some(hindrance) => hindrance,
        None => situation.while_busy().unwrap_or_else(|| try_next(record, situation)),
    };
    let failure = record.failure.as_ref().filter(|it| it.reason == Reason::DestroyFailed).map(|it| it.finding());
    verdict.finding = Some(match verdict.finding.or(situation.input_fault.cloned()).or(failure) {
        Some(Finding(reason, message)) => Finding(reason, format!("{message}; {ESCAPE}")),
        None => Finding(Reason::WaitingForDestroy, "destroying the infrastructure".into()),
    });
    verdict
}

fn try_next(record: &mut Record, situation: &Situation) -> Verdict {
    let metadata = situation.metadata;
    if metadata.finalizers.iter().any(|name| COLLECTOR.contains(&name.as_str())) {
        return Verdict::default();
    }
    let last = situation.ended().filter(|it| it.run.step == Step::Destroy && !situation.has_outdated(&it.run));
    if let Some(wait) = last.and_then(|last| situation.until(last.at, retry_pause(record))) {
        return Verdict { wake: Some(wait), ..Verdict::default() };
    }
    record.destroying_since.get_or_insert(metadata.generation);
    let edition = if record.destroy_is_amended(metadata.generation) { situation.edition } else { record.kept.as_ref() };
    edition.map(|edition| situation.start(Step::Destroy, edition, "")).unwrap_or_default()
}
