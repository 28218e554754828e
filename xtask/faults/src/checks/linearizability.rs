//! Each operation on a key takes effect at one instant between its request and its answer.
//!
//! Porcupine searches for such instants, key by key. A list counts as a read of each key; `revisions` ties the keys
//! together.

use std::collections::BTreeSet;
use std::time::Duration;

use porcupine_rs::{CheckResult, Model};

use super::Violation;
use super::facts::Facts;
use crate::history::{Answer, Key, Operation, Request, Revision, Time, Version};

/// The search needs memory by the square of a history's length, so it gets pieces of about this many operations.
const PIECE: usize = 200;
/// For one piece, which takes milliseconds.
const PATIENCE: Duration = Duration::from_secs(60);

/// What an answer says of its key.
#[derive(Clone, Copy, Debug)]
enum Claim {
    Is(Option<Version>),
    Exists,
    IsNotAt(Revision),
    Became { from: Option<Version>, to: Option<Version> },
}

impl Claim {
    /// The state that follows, if the claim alone tells it.
    fn result(self) -> Option<Option<Version>> {
        match self {
            Self::Is(state) | Self::Became { to: state, .. } => Some(state),
            Self::Exists | Self::IsNotAt(_) => None,
        }
    }
}

#[derive(Clone)]
struct Register;

impl Model for Register {
    type State = Option<Version>;
    type Op = Claim;
    /// The operation's place in the history.
    type Metadata = usize;

    fn init() -> Self::State {
        None
    }

    fn step(state: &Self::State, claim: &Claim) -> (bool, Self::State) {
        let holds = match *claim {
            Claim::Is(from) | Claim::Became { from, .. } => *state == from,
            Claim::Exists => state.is_some(),
            Claim::IsNotAt(revision) => state.is_none_or(|version| version.revision != revision),
        };
        (holds, claim.result().unwrap_or(*state))
    }
}

type Entry = porcupine_rs::Operation<Register>;

pub(super) fn check(facts: &Facts) -> Vec<Violation> {
    let operations = &facts.history.operations;
    let asked = operations.iter().filter_map(|operation| operation.request.key());
    let keys = BTreeSet::from_iter(asked.chain(facts.sightings.iter().map(|sighting| sighting.key)));
    let check_key = |key| {
        let mut entries = Vec::from_iter(operations.iter().enumerate().filter_map(|(place, operation)| {
            let (op, return_time) = claim(facts, key, operation)?;
            Some(Entry { client_id: None, call_time: operation.began, return_time, op, metadata: Some(place) })
        }));
        entries.sort_by_key(|entry| entry.call_time);
        pieces(entries).iter().find_map(|piece| search(operations, key, piece))
    };
    keys.into_iter().filter_map(check_key).collect()
}

/// What `operation` says of `key`, and by when that was so.
fn claim(facts: &Facts, key: Key, operation: &Operation) -> Option<(Claim, Time)> {
    let Operation { request, answer, ended, .. } = operation;
    if request.key().is_some_and(|other| other != key) {
        return None;
    }
    let from = request.base();
    let claim = match answer {
        Answer::Listed(listing) => Claim::Is(listing.items.get(&key).copied()),
        Answer::Object(version) if request.is_write() => Claim::Became { from, to: Some(*version) },
        Answer::Object(version) => Claim::Is(Some(*version)),
        Answer::Deleted => Claim::Became { from, to: None },
        Answer::Missing => Claim::Is(None),
        Answer::Conflict => from.map_or(Claim::Exists, |base| Claim::IsNotAt(base.revision)),
        Answer::Refused(_) => return None,
        Answer::Unknown(_) => return settle(facts, operation),
    };
    Some((claim, *ended))
}

/// An unknown write that took effect did so before that was first seen, however long after its client gave up.
fn settle(facts: &Facts, operation: &Operation) -> Option<(Claim, Time)> {
    let (to, seen) = match operation.request {
        Request::Create { stamp, .. } | Request::Update { stamp, .. } => {
            let seen = facts.stored.get(&stamp)?;
            (Some(seen.version), Some(seen))
        }
        Request::Delete { key, base } => {
            // Of several that could have, the earliest can stand for any.
            let is_earliest = std::ptr::eq(*facts.unknown_deletes.get(&base.stamp)?, operation);
            if !is_earliest || facts.remains(base.stamp) || facts.successors.contains_key(&base.stamp) {
                return None;
            }
            (None, facts.between(base.revision, Revision::MAX, Some(key)).next())
        }
        Request::Get { .. } | Request::List => return None,
    };
    let by = seen.map_or(Time::MAX, |seen| seen.at.max(operation.began + 1));
    Some((Claim::Became { from: operation.request.base(), to }, by))
}

/// Cuts at operations that overlap no other and tell the state, where every order passes through the same point.
fn pieces(entries: Vec<Entry>) -> Vec<Vec<Entry>> {
    let (mut pieces, mut piece, mut busy_until) = (Vec::new(), Vec::new(), Time::MIN);
    let mut entries = entries.into_iter().peekable();
    while let Some(entry) = entries.next() {
        let is_alone =
            busy_until < entry.call_time && entries.peek().is_some_and(|next| entry.return_time < next.call_time);
        busy_until = busy_until.max(entry.return_time);
        piece.push(entry.clone());
        if let Some(to) = entry.op.result().filter(|_| is_alone && piece.len() >= PIECE) {
            let start = Entry { op: Claim::Became { from: None, to }, ..entry };
            pieces.push(std::mem::replace(&mut piece, vec![start]));
        }
    }
    pieces.push(piece);
    pieces
}

fn search(operations: &[Operation], key: Key, piece: &[Entry]) -> Option<Violation> {
    let at = piece.first()?.call_time;
    match porcupine_rs::check_operations_timeout(piece, PATIENCE) {
        CheckResult::Ok => None,
        CheckResult::Unknown => Some(Violation { at, message: format!("the search on key {key} found no verdict") }),
        CheckResult::Illegal => Some(explain(operations, key, piece)),
    }
}

/// Names the first operation that the longest legal order leaves out, and the last ones in that order.
fn explain(operations: &[Operation], key: Key, piece: &[Entry]) -> Violation {
    let (_, found) = porcupine_rs::check_operations_info_timeout(piece, PATIENCE);
    let longest = found.partial_linearizations.into_iter().flatten().max_by_key(Vec::len).unwrap_or_default();
    let piece = found.partition_ops.first().map_or(piece, Vec::as_slice);
    let left_out = piece.iter().enumerate().filter(|(place, _)| !longest.contains(place)).map(|(_, entry)| entry);
    let stuck = left_out.min_by_key(|entry| entry.return_time).unwrap_or(&piece[0]);
    let line = |entry: &Entry| entry.metadata.map(|place| format!("\n    {}", operations[place])).unwrap_or_default();
    let before: String = longest[longest.len().saturating_sub(4)..].iter().map(|place| line(&piece[*place])).collect();
    let message = format!("no order on key {key} has a place for{}\n  The longest ends with{before}", line(stuck));
    Violation { at: stuck.call_time, message }
}
