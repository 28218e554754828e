//! What has not converged, and why.

use std::collections::HashSet;

use serde_json::{Value, json};

use super::card::{Card, Reference, Standing};
use super::charts;
use super::findings::{Cause, Findings};
use crate::cluster::{KEPT_SECONDS, Known};

const MOST_OBJECTS: usize = 40;
/// For one object. Its own page has more.
const MOST_CAUSES: usize = 3;
const MOST_ARRIVALS: usize = 6;
const CHART_MINUTES: i64 = 5;

pub(super) fn of(known: &Known, findings: &Findings, second: i64) -> Value {
    let (mut stuck, moving): (Vec<_>, Vec<_>) = findings.by_object().partition(|it| it.iter().any(Cause::is_trouble));
    stuck.sort_by_key(|causes| causes.first().map(Cause::outlook));
    json!({
        "name": "overview",
        "stuck": section(known, findings, &stuck),
        "moving": section(known, findings, &moving),
        "unreadable": findings.unreadable,
        "error": findings.error,
        "objects": known.shelves().map(|shelf| shelf.items().len()).sum::<usize>(),
        "behind": charts::behind(known, "", CHART_MINUTES, second),
        "arrivals": arrivals(known, findings, second),
    })
}

fn section(known: &Known, findings: &Findings, objects: &[&[Cause]]) -> Value {
    let count = |objects: &[&[Cause]]| objects.iter().filter_map(|it| Some(it.first()?.chain.first()?.count)).sum();
    let (shown, left_out) = objects.split_at(objects.len().min(MOST_OBJECTS));
    let entries = shown.iter().map(|causes| {
        let head = causes.first().and_then(|cause| cause.chain.first()?.find(known));
        json!({"card": head.map(|item| Card::of(item, findings)), "causes": causes[..causes.len().min(MOST_CAUSES)]})
    });
    let (count, more): (usize, usize) = (count(objects), count(left_out));
    json!({"count": count, "entries": Vec::from_iter(entries), "more": more})
}

/// The latest objects to converge that still are, without their parts.
fn arrivals(known: &Known, findings: &Findings, second: i64) -> Vec<Value> {
    let each = known.shelves().flat_map(|shelf| {
        let arrivals = shelf.timeline.arrivals_since(second - KEPT_SECONDS);
        let present = arrivals.filter_map(|arrival| Some((shelf.get(&arrival.key)?, arrival)));
        let wholes = present.filter(|(item, _)| item.object.metadata().controller().is_none());
        let mut named = HashSet::new();
        let still =
            wholes.filter(move |(item, _)| named.insert(item.key) && !Standing::of(*item, findings).is_behind());
        still.take(MOST_ARRIVALS)
    });
    let mut latest = Vec::from_iter(each);
    latest.sort_by(|(_, one), (_, other)| other.at.total_cmp(&one.at));
    let shown = latest.into_iter().take(MOST_ARRIVALS);
    shown.map(|(item, it)| json!({"object": Reference::to(item), "at": it.at, "seconds": it.seconds})).collect()
}
