//! One object in a line.

use serde::Serialize;
use setpoint_convergence::State;

use super::findings::Findings;
use super::note::Note;
use crate::cluster::Item;

/// The worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum Standing {
    Failed,
    Failing,
    /// Its own status names no problem, but `why` has found one.
    Stuck,
    Unseen,
    Progressing,
    Deleting,
    Converged,
    /// It has no status to judge by.
    Plain,
}

impl Standing {
    /// By its own status alone.
    pub(super) fn own(item: Item) -> Self {
        match item.episode().map(|episode| episode.state) {
            Some(State::Failed) => Self::Failed,
            Some(State::Failing) => Self::Failing,
            Some(State::Unseen) => Self::Unseen,
            Some(State::Progressing) => Self::Progressing,
            _ if item.object.metadata().is_deleting() => Self::Deleting,
            _ if item.reading.is_some_and(|reading| reading.has_status) => Self::Converged,
            _ => Self::Plain,
        }
    }

    pub(super) fn of(item: Item, findings: &Findings) -> Self {
        let own = Self::own(item);
        // A finding names only the first of the pods that fare alike, which would then stand out for no reason.
        let is_one_of_many = item.shelf.name == "pods" && item.object.metadata().controller().is_some();
        if !is_one_of_many && findings.trouble_of(item).is_some() { own.min(Self::Stuck) } else { own }
    }

    pub(super) fn is_behind(self) -> bool {
        self < Self::Converged
    }
}

/// Enough for a link.
#[derive(Serialize)]
pub(super) struct Reference<'a> {
    resource: &'a str,
    kind: &'a str,
    namespace: &'a str,
    name: &'a str,
}

impl<'a> Reference<'a> {
    pub(super) fn to(Item { shelf, key, .. }: Item<'a>) -> Self {
        Self { resource: &shelf.name, kind: &shelf.followed.kind, namespace: key.namespace(), name: key.name() }
    }
}

#[derive(Serialize)]
pub(super) struct Card<'a> {
    #[serde(flatten)]
    reference: Reference<'a>,
    state: Standing,
    #[serde(flatten)]
    note: Note,
    /// When it fell behind.
    since: Option<i64>,
    trouble: Option<&'a str>,
}

impl<'a> Card<'a> {
    pub(super) fn of(item: Item<'a>, findings: &'a Findings) -> Self {
        Self {
            reference: Reference::to(item),
            state: Standing::of(item, findings),
            note: Note::of(item.object),
            since: item.episode().map(|episode| episode.since as i64),
            trouble: findings.trouble_of(item),
        }
    }
}
