//! Convergence over time, as the console has watched it.

use serde_json::{Value, json};

use crate::cluster::{BEHIND, Counts, Known, Shelf};

const POINTS: i64 = 150;
/// In seconds: the upper ends of a histogram's bars. A last bar has the rest.
const BOUNDS: [f64; 14] = [0.05, 0.1, 0.2, 0.5, 1.0, 2.0, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0];

/// The empty `resource` stands for all.
pub(super) fn of(known: &Known, resource: &str, minutes: i64, second: i64) -> Value {
    let mut shelves = Vec::from_iter(chosen(known, resource));
    shelves.sort_by_key(|shelf| &shelf.followed.kind);
    let times = shelves.into_iter().filter_map(|shelf| times(shelf, second - minutes * 60));
    let judged = known.shelves().filter(|shelf| shelf.name == resource || shelf.items().any(|it| it.reading.is_some()));
    json!({
        "name": "charts",
        "behind": behind(known, resource, minutes, second),
        "bounds": BOUNDS,
        "times": Vec::from_iter(times),
        "kinds": Vec::from_iter(judged.map(|shelf| json!({"resource": shelf.name, "kind": shelf.followed.kind}))),
    })
}

/// A point has the counts of its worst second, so that a short peak shows at any scale. It is null if nothing was seen.
pub(super) fn behind(known: &Known, resource: &str, minutes: i64, second: i64) -> Value {
    let step = (minutes * 60 / POINTS).max(1);
    let length = minutes * 60 / step * step;
    // Points keep their seconds from one update to the next.
    let first = (second / step + 1) * step - length;
    let (mut seconds, mut now) =
        (Vec::from_iter((first..=second).map(|at| (at, Counts::default()))), Counts::default());
    for shelf in chosen(known, resource) {
        seconds.iter_mut().zip(shelf.timeline.counts_from(first)).for_each(|((_, sum), counts)| add(sum, counts));
        add(&mut now, shelf.counts());
    }
    let points = seconds.chunks(step as usize).map(|chunk| {
        let seen = chunk.iter().filter(|(at, _)| !known.was_blind_at(*at)).map(|(_, counts)| counts);
        seen.max_by_key(|counts| counts.iter().sum::<u32>())
    });
    json!({
        "states": BEHIND.map(|state| state.as_str()),
        "first": first,
        "step": step,
        "points": Vec::from_iter(points),
        "now": now,
    })
}

fn chosen<'a>(known: &'a Known, resource: &'a str) -> impl Iterator<Item = &'a Shelf> {
    known.shelves().filter(move |shelf| resource.is_empty() || shelf.name == resource)
}

fn add(sum: &mut Counts, counts: Counts) {
    sum.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

/// `None` if nothing has converged since `first`.
fn times(shelf: &Shelf, first: i64) -> Option<Value> {
    let mut seconds = Vec::from_iter(shelf.timeline.arrivals_since(first).map(|arrival| arrival.seconds));
    seconds.sort_by(f64::total_cmp);
    let mut bars = [0_usize; BOUNDS.len() + 1];
    seconds.iter().for_each(|taken| bars[BOUNDS.partition_point(|bound| bound < taken)] += 1);
    let rank = |percent: usize| seconds.get((seconds.len() * percent).div_ceil(100).checked_sub(1)?);
    Some(json!({
        "resource": shelf.name,
        "kind": shelf.followed.kind,
        "count": seconds.len(),
        "median": rank(50)?,
        "p95": rank(95)?,
        "longest": rank(100)?,
        "bars": bars,
    }))
}
