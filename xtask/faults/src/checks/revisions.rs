//! One rising revision orders the writes to all keys, on all servers, and a list is the state at its revision.

use std::collections::{BTreeMap, BTreeSet};

use super::Violation;
use super::facts::{Facts, Sighting};
use crate::history::{Answer, Key, Listing, Operation, Revision, Step, Time};

pub(super) fn check(facts: &Facts) -> Vec<Violation> {
    let mut violations = Vec::new();
    for sighting in &facts.sightings {
        violations.extend(origin(facts, sighting).map(|message| Violation { at: sighting.at, message }));
    }
    let mut by_key = BTreeMap::<Key, BTreeMap<Revision, &Sighting>>::new();
    for (revision, change) in &facts.changes {
        by_key.entry(change.key).or_default().insert(*revision, change);
    }
    let highest = highest_shown(facts);
    for operation in &facts.history.operations {
        let earlier = &highest[..highest.partition_point(|(at, _)| *at < operation.began)];
        let mut problem = goes_back(facts, operation, earlier.last().map_or(0, |(_, revision)| *revision));
        if let Answer::Listed(listing) = &operation.answer {
            problem = problem.or_else(|| torn(facts, &by_key, listing));
        }
        let violation = |problem| Violation { at: operation.began, message: format!("{problem}\n    {operation}") };
        violations.extend(problem.map(violation));
    }
    violations
}

/// What is shown must come from a write that can have made it, and be all that its revision means.
fn origin(facts: &Facts, sighting: &Sighting) -> Option<String> {
    let Sighting { at, key, version, is_deletion } = *sighting;
    let first = facts.changes.get(&version.revision)?;
    if (first.key, first.version, first.is_deletion) != (key, version, is_deletion) {
        return Some(format!("one revision has two meanings: {:?} and {version:?}", first.version));
    }
    if is_deletion {
        let certain = facts.successors.get(&version.stamp).into_iter().flatten();
        let mut deletes = certain.chain(facts.unknown_deletes.get(&version.stamp));
        let was_asked = deletes.any(|operation| operation.request.stamp().is_none() && operation.began <= at);
        return (!was_asked).then(|| format!("a watch showed the deletion {version:?}, which no delete can have made"));
    }
    let first = facts.stored.get(&version.stamp)?.version;
    if first != version {
        return Some(format!("one write took effect twice: {first:?} and {version:?}"));
    }
    let Some(writer) = facts.writers.get(&version.stamp) else { return Some(format!("nobody wrote {version:?}")) };
    let is_possible = matches!(writer.answer, Answer::Object(_) | Answer::Unknown(_))
        && writer.request.key() == Some(key)
        && writer.began <= at;
    (!is_possible).then(|| format!("key {key} was shown with {version:?}, which cannot come from\n    {writer}"))
}

/// Each time at which some client learned of a higher revision than any had before.
fn highest_shown(facts: &Facts) -> Vec<(Time, Revision)> {
    let mut shown = Vec::from_iter(facts.sightings.iter().map(|sighting| (sighting.at, sighting.version.revision)));
    for Operation { ended, answer, .. } in &facts.history.operations {
        if let Answer::Listed(listing) = answer {
            shown.push((*ended, listing.revision));
        }
    }
    for (at, step) in facts.history.watchers.iter().flat_map(|watcher| &watcher.steps) {
        if let Step::Bookmark(revision) = step {
            shown.push((*at, *revision));
        }
    }
    shown.sort_unstable();
    shown.dedup_by(|(_, later), (_, earlier)| later <= earlier);
    shown
}

/// `known` had been shown before the operation began.
fn goes_back(facts: &Facts, operation: &Operation, known: Revision) -> Option<String> {
    let (revision, least) = match &operation.answer {
        Answer::Listed(listing) => (listing.revision, known),
        _ => (facts.stored.get(&operation.request.stamp()?)?.version.revision, known + 1),
    };
    (revision < least).then(|| format!("revision {known} had been shown before, and yet {revision} was given to"))
}

fn torn(facts: &Facts, by_key: &BTreeMap<Key, BTreeMap<Revision, &Sighting>>, listing: &Listing) -> Option<String> {
    BTreeSet::from_iter(by_key.keys().chain(listing.items.keys())).into_iter().find_map(|key| {
        let latest = by_key.get(key).and_then(|changes| changes.range(..=listing.revision).next_back());
        let expected = latest.filter(|(_, change)| !change.is_deletion).map(|(_, change)| change.version);
        let agrees = match (listing.items.get(key), expected) {
            // Only a watch tells a deletion's revision, and perhaps none saw this one.
            (None, Some(version)) => {
                let next = facts.between(version.revision, Revision::MAX, Some(*key)).next();
                let was_replaced_later = next.is_some_and(|next| {
                    let base = facts.writers.get(&next.version.stamp).and_then(|writer| writer.request.base());
                    if next.is_deletion { next.version.stamp == version.stamp } else { base == Some(version) }
                });
                !was_replaced_later
            }
            (listed, expected) => listed.copied() == expected,
        };
        (!agrees).then(|| format!("at its revision, key {key} held {expected:?}, unlike in"))
    })
}
