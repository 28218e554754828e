//! Which release each cluster is to have. No I/O, and no clock.

use std::collections::BTreeSet;
use std::time::Duration;

use setpoint_api::MicroTime;

use super::check::Verdict;
use super::keeper::{Contact, Report, Swept};
use super::release::{MOST_SCOPES, Release, ReleaseId};
use super::status::{Failure, Place, Record};
use crate::condition::listed;
use crate::spec::Span;

/// How many failed releases are remembered.
const MOST_FAILURES: usize = 16;

/// What is known at one moment.
pub(super) struct Situation<'a> {
    /// The latest release, unless something keeps it from being applied.
    pub(super) head: Option<&'a Release>,
    pub(super) waves: &'a [WaveView],
    pub(super) patience: Option<Span>,
    pub(super) prunes: bool,
    pub(super) now: MicroTime,
}

/// A Sync without waves has one, with this cluster in it.
#[derive(Default)]
pub(super) struct WaveView {
    pub(super) name: String,
    pub(super) members: Vec<Member>,
    pub(super) has_check: bool,
    /// With the release that it is about.
    pub(super) verdict: Option<(ReleaseId, Verdict)>,
}

#[derive(Default)]
pub(super) struct Member {
    /// Empty for this cluster.
    pub(super) name: String,
    pub(super) report: Report,
}

/// What follows from a decision, beside the record.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Outcome {
    /// For each wave, the release that its check is to judge now.
    pub(super) checks: Vec<Option<ReleaseId>>,
    pub(super) failed: Vec<Failure>,
}

pub(super) fn decide(record: &mut Record, situation: &Situation) -> Outcome {
    let names = BTreeSet::from_iter(situation.members().map(|member| &member.name));
    record.places.retain(|name, _| names.contains(name));
    situation.members().for_each(|member| absorb(record, member));
    let mut outcome = Outcome::default();
    for wave in situation.waves {
        let check = judge(record, wave, situation, &mut outcome.failed);
        outcome.checks.push(check);
    }
    direct(record, situation);
    conclude(record, situation);
    outcome
}

impl Situation<'_> {
    fn members(&self) -> impl Iterator<Item = &Member> {
        self.waves.iter().flat_map(|wave| &wave.members)
    }
}

impl Member {
    fn is_known(&self) -> bool {
        self.report.contact == Contact::Made
    }

    fn is_healthy(&self) -> bool {
        self.is_known() && self.report.standing.as_ref().is_some_and(|standing| standing.is_healthy())
    }

    /// The outcome of its dry run of `release`, if it has had one.
    pub(super) fn vetted(&self, release: &ReleaseId) -> Option<&Result<(), String>> {
        self.report.vetted.as_ref().filter(|(id, _)| id == release).map(|(_, outcome)| outcome)
    }

    /// What is wrong in it, if that is known.
    pub(super) fn trouble(&self) -> Option<String> {
        let standing = self.report.standing.as_ref().filter(|standing| !standing.is_healthy())?;
        let lacks = standing.unhealthy.first.iter().map(|(address, lack)| format!("{address} {lack}"));
        let all = standing.errors.first.iter().cloned().chain(lacks);
        Some(listed(all, standing.errors.total + standing.unhealthy.total))
    }

    /// For the middle of a sentence. Empty for this cluster.
    pub(super) fn whereabouts(&self) -> String {
        if self.name.is_empty() { String::new() } else { format!(" in the cluster {}", self.name) }
    }
}

impl Record {
    /// What a cluster goes back to if its release fails. One that has passed does not fail any more.
    pub(super) fn fallback<'a>(&'a self, place: &'a Place) -> Option<&'a ReleaseId> {
        place.good.as_ref().or(self.good.as_ref()).filter(|good| place.current.as_ref().is_some_and(|it| it != *good))
    }

    /// For keepers that have stopped, perhaps in the middle of applying their next release.
    pub(super) fn admit_begun(&mut self) {
        let begun = Vec::from_iter(self.places.values().filter_map(|place| place.next.clone()));
        begun.iter().for_each(|release| self.admit(release));
    }

    /// Notes that objects of `release` may exist.
    fn admit(&mut self, release: &ReleaseId) {
        let scopes = self.recipes.get(release).into_iter().flat_map(|recipe| &recipe.scopes);
        if self.scopes.len() > 2 * MOST_SCOPES {
            // They pile up only while nothing is pruned.
            self.scopes.clear();
        }
        self.scopes.extend(scopes.cloned());
    }
}

impl Place {
    /// When its release fails, unless it has passed.
    pub(super) fn deadline(&self, patience: Option<Span>) -> Option<MicroTime> {
        Some(MicroTime::from_unix_micros(self.tried_since?)? + patience?.0)
    }

    pub(super) fn has_passed(&self, release: &ReleaseId) -> bool {
        [&self.current, &self.good].iter().all(|it| it.as_ref() == Some(release))
    }
}

/// What a keeper says that its cluster has, counts.
fn absorb(record: &mut Record, member: &Member) {
    let place = record.places.entry(member.name.clone()).or_default();
    let Some(current) = &member.report.current else { return };
    let id = &current.release.id;
    place.is_complete = current.is_complete;
    place.next.take_if(|next| next == id);
    if place.current.replace(id.clone()).as_ref() != Some(id) {
        place.tried_since = None;
        record.recipes.insert(id.clone(), current.release.recipe.clone());
        record.admit(id);
    }
}

/// Passes or fails what the wave has on trial. Returns the release for its check.
fn judge(record: &mut Record, wave: &WaveView, situation: &Situation, failed: &mut Vec<Failure>) -> Option<ReleaseId> {
    let places = Vec::from_iter(wave.members.iter().map(|it| record.places.get(&it.name).cloned().unwrap_or_default()));
    let on_trial =
        |place: &Place| place.current.clone().filter(|it| !place.has_passed(it) && record.failure_of(it).is_none());
    let trials = Vec::from_iter(places.iter().map(on_trial));
    let has = |release: &ReleaseId| places.iter().all(|place| place.current.as_ref() == Some(release));
    let shared = trials.iter().flatten().next().filter(|release| has(release));
    let healthy = shared.filter(|_| wave.members.iter().all(Member::is_healthy)).cloned();
    let verdict = wave.verdict.as_ref().filter(|(id, _)| Some(id) == healthy.as_ref()).map(|(_, verdict)| verdict);
    let passes = healthy.is_some() && (!wave.has_check || verdict == Some(&Verdict::Held));
    // Time that is spent waiting for something other than the commit does not count against it.
    let is_blind = (healthy.is_none() && (shared.is_none() || !wave.members.iter().all(Member::is_known)))
        || matches!(verdict, Some(Verdict::Unknown(_)));

    for ((member, mut place), trial) in wave.members.iter().zip(places).zip(trials) {
        let is_paused = matches!(member.report.contact, Contact::Lost(_)) || (is_blind && member.is_healthy());
        let runs = trial.is_some() && !passes && !is_paused;
        place.tried_since = runs.then(|| place.tried_since.unwrap_or(situation.now.unix_micros()));
        if passes {
            place.good.clone_from(&healthy);
        }
        let deadline = place.deadline(situation.patience).filter(|it| *it <= situation.now && member.is_known());
        if let Some(((release, deadline), patience)) = trial.zip(deadline).zip(situation.patience)
            && record.fallback(&place).is_some()
            && record.failure_of(&release).is_none()
        {
            let trouble = member.trouble().filter(|_| member.report.looked == Some(deadline));
            let cause = match (trouble, verdict) {
                (Some(trouble), _) => {
                    Some(format!("was not healthy{} after {patience}: {trouble}", member.whereabouts()))
                }
                (None, Some(Verdict::Broken(words))) => {
                    Some(format!("failed in the wave {}: after {patience}, {words}", wave.name))
                }
                _ => None,
            };
            failed.extend(cause.map(|cause| fail(record, Failure { release, cause })));
        }
        record.places.insert(member.name.clone(), place);
    }
    healthy.filter(|release| wave.has_check && !passes && record.failure_of(release).is_none())
}

fn fail(record: &mut Record, failure: Failure) -> Failure {
    record.failures.push(failure.clone());
    record.failures.drain(..record.failures.len().saturating_sub(MOST_FAILURES));
    failure
}

/// Says where each cluster goes next.
fn direct(record: &mut Record, situation: &Situation) {
    let head = situation.head.filter(|head| record.failure_of(&head.id).is_none());
    // No cluster takes a commit until all that can be reached have given it a dry run.
    let agrees =
        |member: &Member, id| matches!(member.report.contact, Contact::Lost(_)) || member.vetted(id) == Some(&Ok(()));
    let mut is_open =
        head.is_some_and(|head| record.has_begun(&head.id) || situation.members().all(|it| agrees(it, &head.id)));
    if let Some(head) = head {
        record.recipes.entry(head.id.clone()).or_insert_with(|| head.recipe.clone());
    }
    for wave in situation.waves {
        for member in &wave.members {
            let Some(place) = record.places.get(&member.name) else { continue };
            let is_sound =
                |id: &&ReleaseId| record.failure_of(id).is_none() && !matches!(member.vetted(id), Some(Err(_)));
            let begun = place.next.as_ref().filter(|next| head.is_none_or(|head| head.id == **next));
            let forward = head.map(|head| &head.id).filter(|id| is_open && member.vetted(id).is_some());
            let back = match &place.current {
                Some(current) => record.failure_of(current).and(record.fallback(place)),
                // A new cluster gets what the others have, while the latest commit is on its way.
                None => {
                    record.good.as_ref().filter(|good| situation.head.is_none_or(|head| head.id != **good) && !is_open)
                }
            };
            let next = forward.filter(is_sound).or(begun.filter(is_sound)).or(back);
            let next = next.filter(|next| place.current.as_ref() != Some(next)).cloned();
            record.places.entry(member.name.clone()).or_default().next = next;
        }
        let has_passed =
            |it: &Member| record.places.get(&it.name).zip(head).is_some_and(|(it, head)| it.has_passed(&head.id));
        is_open &= !wave.members.is_empty() && wave.members.iter().all(has_passed);
    }
}

/// Notes what holds for all clusters, and forgets what none needs any more.
fn conclude(record: &mut Record, situation: &Situation) {
    let everywhere = record.places.values().next().and_then(|place| place.current.clone()).filter(|release| {
        situation.waves.iter().all(|wave| !wave.members.is_empty())
            && record.places.values().all(|place| place.has_passed(release) && place.next.is_none())
    });
    if let Some(release) = everywhere {
        let swept = situation.members().map(|it| match it.report.standing.as_ref()?.swept.as_ref()? {
            Swept::Done(left) => Some(left),
            Swept::Awaits(_) | Swept::Failed(_) => None,
        });
        if let Some(left) = swept.collect::<Option<Vec<_>>>().filter(|_| situation.prunes) {
            record.scopes = left.into_iter().flatten().cloned().collect();
            record.admit(&release);
        }
        record.good = Some(release);
    }
    let in_use = record.in_use();
    record.recipes.retain(|id, _| in_use.contains(id));
}

/// How long until a deadline falls that no keeper will speak up for.
pub(super) fn next_deadline(record: &Record, patience: Option<Span>, now: MicroTime) -> Option<Duration> {
    let deadlines = record.places.values().filter_map(|place| place.deadline(patience));
    deadlines.filter(|deadline| *deadline > now).map(|deadline| deadline.since(now)).min()
}

#[cfg(test)]
mod tests;
