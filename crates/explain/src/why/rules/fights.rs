//! Writers that keep setting one field back and forth. Only an object's history shows that.

use std::collections::{BTreeMap, BTreeSet};

use serde::Deserialize;
use serde_json::json;
use setpoint_api::{Object, Time};

use super::super::Cause;
use super::super::world::World;
use super::Verdict;
use super::status::changed_at;
use crate::history::{Change, Entry, Record};

/// A fight is this many times that one writer has taken back what another did, within so many seconds.
const ROUNDS: usize = 3;
const WINDOW: u64 = 300;

pub(super) fn judge(world: &World, object: &dyn Object) -> Verdict {
    let (metadata, is_recent) = (object.metadata(), |time: Time| world.now.since(time).as_secs() <= WINDOW);
    // Each history is a request, so one is read only where there may have been enough changes.
    let was_edited = changed_at(metadata) > metadata.creation_timestamp && is_recent(changed_at(metadata));
    let is_busy = metadata.generation > ROUNDS as i64 || (metadata.generation == 0 && was_edited);
    let is_a_part = ["Pod", "ReplicaSet", "EndpointSlice", "Endpoints", "Lease"].contains(&&*object.type_meta().kind);
    let history = (world.is_subject(object) || (is_busy && !is_a_part)).then(|| world.history(object))??;
    let record = Record::deserialize(json!(history.content)).ok()?;
    let mut fields = BTreeMap::<_, Vec<(&Entry, &Change)>>::new();
    for entry in record.entries.iter().filter(|entry| entry.time.parse().is_ok_and(is_recent)) {
        let changes = entry.changes.iter().filter(|change| !change.is_echo());
        changes.for_each(|change| fields.entry(change.field()).or_default().push((entry, change)));
    }
    let findings = fields.into_iter().flat_map(|(field, writes)| {
        let is_taken_back = |pair: &&[(&Entry, &Change)]| {
            let [(first, done), (second, undone)] = pair else { return false };
            // A long value is not kept as a new one.
            first.author() != second.author() && (undone.after == done.before || undone.after == Some(json!("…")))
        };
        let rounds = Vec::from_iter(writes.windows(2).filter(is_taken_back));
        let Some(first) = rounds.first().filter(|_| rounds.len() >= ROUNDS) else { return Vec::new() };
        let writers = BTreeSet::from_iter(rounds.iter().flat_map(|pair| pair.iter().map(|(entry, _)| entry.author())));
        Cause::Fight { field, writers: writers.into_iter().collect() }
            .since(first[0].0.time.parse().unwrap_or_default())
    });
    Some(("it keeps being changed back".into(), findings.collect()))
}
