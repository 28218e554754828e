//! Writers that keep setting one field back and forth. Only an object's history shows that.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::json;
use setpoint_api::{Object, Time};

use super::super::Cause;
use super::super::world::World;
use super::Verdict;
use super::status::changed_at;
use crate::history::{Change, Entry, Record, UNDO_MANAGER};

/// A fight is this many times that a writer has put its own value back after another's, within so many seconds.
const ROUNDS: usize = 3;
const WINDOW: u64 = 300;

pub(super) fn judge(world: &World, object: &dyn Object) -> Verdict {
    let (metadata, is_recent) = (object.metadata(), |time: Time| world.now.since(time).as_secs() <= WINDOW);
    // Each history is a request, so one is read only where there may have been enough changes.
    let is_busy = metadata.generation > ROUNDS as i64 || is_recent(changed_at(metadata));
    let is_a_part = ["Pod", "ReplicaSet", "EndpointSlice", "Endpoints", "Lease"].contains(&&*object.type_meta().kind);
    let history = (world.is_subject(object) || (is_busy && !is_a_part)).then(|| world.history(object))??;
    let record = Record::deserialize(json!(history.content)).ok()?;
    let this_life = record.entries.rsplit(|entry| entry.action == "created").next()?;
    let mut fields = BTreeMap::<_, Vec<_>>::new();
    for entry in this_life
        .iter()
        .filter(|it| it.time.parse().is_ok_and(is_recent) && it.withheld.is_none() && it.manager != UNDO_MANAGER)
    {
        let changes = entry.changes.iter().filter(|change| !change.is_echo());
        changes.for_each(|change| fields.entry(change.field()).or_default().push((entry, change)));
    }
    let findings = fields.into_iter().filter_map(|(field, writes)| {
        let (writers, since) = fight_in(&writes)?;
        Some(Cause::Fight { field, writers }.since(since))
    });
    Some(("it keeps being changed back".into(), findings.flatten().collect()))
}

/// Who takes part, and since when. `writes` are to one field, oldest first.
fn fight_in(writes: &[(&Entry, &Change)]) -> Option<(Vec<String>, Time)> {
    let (mut left_by, mut rounds) = (BTreeMap::new(), 0);
    for (position, (entry, change)) in writes.iter().enumerate() {
        let next = writes.get(position + 1);
        // Of a writer's changes in a row, the last counts. A long value is whole only as the next one's earlier value.
        if next.is_none_or(|(next, _)| next.author() != entry.author()) {
            let value = next.map_or(&change.after, |(_, next)| &next.before);
            rounds += usize::from(left_by.insert(entry.author(), value) == Some(value));
        }
    }
    (rounds >= ROUNDS).then(|| (left_by.into_keys().collect(), writes[0].0.time.parse().unwrap_or_default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fight_is_a_value_put_back_again_and_again() {
        // Each write is a letter for its author and a digit for its value.
        let cases = [
            ("a1 b2 a1 b2 a1", true),
            ("g1 h2 h3 g1 h4 g1 h2 h5 g1", true),
            ("a0 b1 c2 a0 b1 c2", true),
            ("a1 b2 a3 b4 a5 b6", false),
            ("a1 a2 a1 a2 a1 a2", false),
            ("a1 b2 a1", false),
        ];
        for (story, is_fight) in cases {
            let mut before = "";
            let entries = Vec::from_iter(story.split(' ').map(|write| {
                let (user, after) = write.split_at(1);
                let change = json!({"path": ["a"], "before": std::mem::replace(&mut before, after), "after": after});
                Entry::deserialize(json!({"user": user, "changes": [change]})).unwrap()
            }));
            assert_eq!(
                fight_in(&Vec::from_iter(entries.iter().map(|it| (it, &it.changes[0])))).is_some(),
                is_fight,
                "{story}"
            );
        }
    }
}
