//! Says how a Sync stands. No I/O.

use super::check::Verdict;
use super::dependencies::Obstacle;
use super::keeper::{Contact, Standing, Swept};
use super::poller::Stock;
use super::release::ReleaseId;
use super::rollout::{Member, WaveView};
use super::spec::Spec;
use super::status::{ClusterStatus, Drift, MOST_LISTED, Place, Record, Status};
use crate::address::Address;
use crate::condition::{Truth, brief, listed};

/// The reasons of `Ready`. Of several, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    Suspended,
    InvalidSpec,
    ServiceAccountMissing,
    SourceFailed,
    InvalidCommit,
    RolledBack,
    WaitingForDependency,
    DryRunFailed,
    ApplyFailed,
    ClusterUnreachable,
    NoClusters,
    Drifted,
    Unhealthy,
    PruneFailed,
    CheckUnanswered,
    Progressing,
    /// For a cluster whose wave has not begun.
    WaitingForWave,
    Synced,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Finding(pub(super) Reason, pub(super) String);

impl Reason {
    pub(super) fn truth(self) -> Truth {
        match self {
            Self::Synced => Truth::True,
            Self::Suspended | Self::ClusterUnreachable | Self::CheckUnanswered => Truth::Unknown,
            _ => Truth::False,
        }
    }
}

/// What keeps the latest commit from being applied anywhere.
pub(super) fn hindrance(spec: &Spec, stock: &Stock, obstacle: Option<&Obstacle>) -> Option<Finding> {
    let Some(head) = &stock.head else { return Some(Finding(Reason::Progressing, "it is fetching from Git".into())) };
    let is_empty = stock.release(head).is_some_and(|release| release.objects.is_empty()) && !spec.allow_empty;
    let fault = stock.fault(head).map(|fault| fault.message.as_str());
    let fault = fault.or(is_empty.then_some("it has no objects; set allowEmpty if it is meant to be empty"));
    let invalid =
        fault.map(|fault| Finding(Reason::InvalidCommit, format!("{head} changed and pruned nothing: {fault}")));
    invalid.or_else(|| {
        let reason =
            if matches!(obstacle?, Obstacle::Circle(_)) { Reason::InvalidSpec } else { Reason::WaitingForDependency };
        Some(Finding(reason, obstacle?.to_string()))
    })
}

/// Fills in all of `status` that follows from its record, and gives what `Ready` is to say.
pub(super) fn summarize(
    status: &mut Status,
    spec: &Spec,
    stock: &Stock,
    hindrance: Option<Finding>,
    waves: &[WaveView],
) -> Finding {
    let record = &status.record;
    let failure = stock.head.as_ref().and_then(|head| record.failure_of(head));
    let head = stock.head.as_ref().filter(|_| failure.is_none() && hindrance.is_none());
    let mut findings = Vec::from_iter(stock.outage.clone().map(|cause| Finding(Reason::SourceFailed, cause)));
    findings.extend(hindrance);
    findings.extend(failure.map(|failure| {
        let is_left = |place: &Place| {
            place
                .current
                .as_ref()
                .is_some_and(|it| !place.is_complete || (*it == failure.release && place.next.is_some()))
        };
        let tense = if record.places.values().any(is_left) { "is being" } else { "was" };
        Finding(Reason::RolledBack, format!("{} {tense} rolled back, as it {}", failure.release, failure.cause))
    }));
    let (mut clusters, mut drift, mut blindness) = (Vec::new(), Vec::new(), None);
    for wave in waves {
        if wave.members.is_empty() {
            findings.push(Finding(Reason::NoClusters, format!("the wave {} selects no Cluster", wave.name)));
        }
        for member in &wave.members {
            let place = record.places.get(&member.name).cloned().unwrap_or_default();
            let Finding(reason, words) = of_member(member, &place, wave, head, (spec, record, stock));
            let standing = member.report.standing.as_ref();
            blindness = blindness.or(standing.and_then(|standing| standing.blindness.as_ref()));
            let its_drift = standing.iter().flat_map(|standing| &standing.drift.first);
            drift.extend(its_drift.map(|it| Drift { cluster: member.name.clone(), ..it.clone() }));
            if member.name.is_empty() {
                findings.push(Finding(reason, words));
                continue;
            }
            clusters.push(ClusterStatus {
                name: member.name.clone(),
                wave: wave.name.clone(),
                revision: place.current.iter().map(ReleaseId::commit).collect(),
                ready: reason.truth(),
                message: if reason == Reason::Synced { String::new() } else { brief(&words, 400) },
            });
            findings
                .push(Finding(reason, format!("in the cluster {} of the wave {}, {words}", member.name, wave.name)));
        }
    }
    drift.truncate(MOST_LISTED);
    findings.sort_by_key(|finding| finding.0);
    let mut findings = findings.into_iter().filter(|finding| finding.0 != Reason::Synced);
    let finding = match findings.next() {
        // What is wrong with the latest commit must not hide what is wrong with a cluster.
        Some(Finding(reason, words)) if reason <= Reason::WaitingForDependency => {
            match findings
                .find(|it| (Reason::DryRunFailed..=Reason::PruneFailed).contains(&it.0) && it.0 != Reason::Unhealthy)
            {
                Some(Finding(_, more)) => Finding(reason, format!("{}. Also, {more}", brief(&words, 700))),
                None => Finding(reason, words),
            }
        }
        Some(finding) => finding,
        None => {
            let head = String::from_iter(head.map(ToString::to_string));
            let place = if clusters.is_empty() { "" } else { " in every cluster" };
            let caveat = blindness.map(|words| format!("; {words}")).unwrap_or_default();
            Finding(Reason::Synced, format!("{head} is applied and healthy{place}{caveat}"))
        }
    };
    let here = waves.iter().flat_map(|wave| &wave.members).filter(|member| member.name.is_empty());
    let awaited = here.flat_map(|it| &it.report.standing).flat_map(Standing::awaited);
    let awaited = awaited.filter(|_| matches!(finding.0, Reason::Progressing | Reason::Unhealthy));
    (status.clusters, status.drift) = (clusters, drift);
    status.waiting_for = awaited.take(MOST_LISTED).map(Address::reference).collect();
    note_revisions(status, stock, waves);
    finding
}

fn note_revisions(status: &mut Status, stock: &Stock, waves: &[WaveView]) {
    let record = &status.record;
    if let Some(head) = &stock.head {
        status.source_revision = head.commit().into();
        if record.failure_of(head).is_some() {
            status.failed_revision = head.commit().into();
        } else if record.good.as_ref() == Some(head) {
            status.failed_revision.clear();
        }
    }
    let first = record.places.values().next().and_then(|place| place.current.as_ref());
    let is_everywhere = |release: &&ReleaseId| {
        waves.iter().all(|wave| !wave.members.is_empty())
            && record.places.values().all(|place| place.is_complete && place.current.as_ref() == Some(release))
    };
    if let Some(release) = first.filter(is_everywhere) {
        status.applied_revision = release.commit().into();
    }
}

fn of_member(
    member: &Member,
    place: &Place,
    wave: &WaveView,
    head: Option<&ReleaseId>,
    (spec, record, stock): (&Spec, &Record, &Stock),
) -> Finding {
    let progress = |words: &str| Finding(Reason::Progressing, words.into());
    if let Contact::Lost(cause) = &member.report.contact {
        return Finding(Reason::ClusterUnreachable, cause.clone());
    }
    if let Some((head, Err(faults))) = head.and_then(|head| Some((head, member.vetted(head)?))) {
        return Finding(Reason::DryRunFailed, format!("{head} was not applied, as it fails its dry run: {faults}"));
    }
    if let Some(next) = &place.next {
        return match stock.fault(next) {
            Some(fault) => Finding(Reason::SourceFailed, format!("cannot go to {next}: {}", fault.message)),
            None => progress(&format!("{next} is being applied")),
        };
    }
    let awaited = head.filter(|head| place.current.as_ref() != Some(head)).map(|head| match member.vetted(head) {
        Some(_) => Finding(Reason::WaitingForWave, format!("{head} waits for other clusters")),
        None => progress(&format!("{head} is having its dry run")),
    });
    let Some((current, standing)) = place.current.as_ref().zip(member.report.standing.as_ref()) else {
        return awaited.unwrap_or_else(|| progress("it is being compared with Git"));
    };
    let has_passed = place.has_passed(current);
    if standing.errors.total > 0 {
        let faults = listed(&standing.errors.first, standing.errors.total);
        let what = if place.is_complete { "cannot be kept" } else { "is only partly" };
        return Finding(Reason::ApplyFailed, format!("{current} {what} applied: {faults}"));
    }
    if standing.drift.total > 0 {
        return Finding(Reason::Drifted, listed(&standing.drift.first, standing.drift.total));
    }
    if let Some(awaited) = awaited {
        return awaited;
    }
    if let Some(trouble) = member.trouble() {
        let is_overdue = place.deadline(spec.patience()).is_some_and(|it| member.report.looked == Some(it));
        return match () {
            () if has_passed => Finding(Reason::Unhealthy, trouble),
            () if is_overdue && record.fallback(place).is_none() => {
                Finding(Reason::Unhealthy, format!("{trouble}; there is no earlier commit to go back to"))
            }
            () => progress(&trouble),
        };
    }
    match (&wave.verdict, &standing.swept) {
        (Some((_, Verdict::Broken(words))), _) if !has_passed => progress(words),
        (Some((_, Verdict::Unknown(words))), _) if !has_passed => Finding(Reason::CheckUnanswered, words.clone()),
        (Some(_), _) if !has_passed => progress("the check has yet to hold"),
        _ if !has_passed => Finding(Reason::WaitingForWave, format!("{current} is healthy, and waits for its wave")),
        (_, Some(Swept::Failed(faults))) => Finding(Reason::PruneFailed, format!("cannot prune: {faults}")),
        (_, Some(Swept::Awaits(address))) => progress(&format!("the rest is pruned once {address} has gone")),
        (_, None) if spec.prune => progress("what has left Git is being pruned"),
        _ => Finding(Reason::Synced, String::new()),
    }
}
