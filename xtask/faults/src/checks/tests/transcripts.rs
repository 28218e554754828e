//! Short histories, each with one thing wrong or one thing that only looks wrong.

use super::Promise::{Bookmarks, Durability, Linearizability, NoGap, NoRepeat, Order, Revisions};
use super::{broken, judge};
use crate::history::Change::{Added, Deleted, Modified};
use crate::history::{Answer, Change, Event, History, Key, Listing, Operation, Request, Step, Version, Watcher};
use crate::tally::Tally;

/// Each version's stamp is its revision.
fn at(revision: u64) -> Version {
    Version { revision, stamp: revision }
}

fn create(key: Key, stamp: u64) -> Request {
    Request::Create { key, stamp }
}

fn update(key: Key, base: u64, stamp: u64) -> Request {
    Request::Update { key, base: at(base), stamp }
}

fn delete(key: Key, base: u64) -> Request {
    Request::Delete { key, base: at(base) }
}

fn listing(revision: u64, items: &[(Key, u64)]) -> Listing {
    Listing { revision, items: items.iter().map(|(key, revision)| (*key, at(*revision))).collect() }
}

type Line = (Request, Answer);

fn ok(request: Request) -> Line {
    (request, request.stamp().map_or(Answer::Deleted, |stamp| Answer::Object(at(stamp))))
}

fn unknown(request: Request) -> Line {
    (request, Answer::Unknown("504".into()))
}

fn get(key: Key, found: Option<u64>) -> Line {
    (Request::Get { key }, found.map_or(Answer::Missing, |revision| Answer::Object(at(revision))))
}

fn list(revision: u64, items: &[(Key, u64)]) -> Line {
    (Request::List, Answer::Listed(listing(revision, items)))
}

/// One after another.
fn history(lines: impl IntoIterator<Item = Line>) -> History {
    let operation = |(began, (request, answer))| Operation { server: 0, began, ended: began + 5, request, answer };
    History { operations: (0..).step_by(10).zip(lines).map(operation).collect(), ..History::default() }
}

#[test]
fn an_unknown_write_may_land_at_once_much_later_or_never() {
    for (first, second, last) in [(2, 2, 2), (1, 2, 2), (1, 1, 2), (1, 1, 1)] {
        let reads = [get(0, Some(first)), get(0, Some(second)), list(last, &[(0, last)])];
        assert_eq!(broken(&history([ok(create(0, 1)), unknown(update(0, 1, 2))].into_iter().chain(reads))), []);
    }
    for (first, last) in [(None, list(2, &[])), (Some(1), list(2, &[])), (Some(1), list(1, &[(0, 1)]))] {
        let deletes = [ok(create(0, 1)), unknown(delete(0, 1)), get(0, first), unknown(delete(0, 1)), last];
        assert_eq!(broken(&history(deletes)), []);
    }
}

#[test]
fn an_unknown_write_cannot_come_and_go() {
    let reads = [get(0, Some(2)), get(0, Some(1)), list(2, &[(0, 2)])];
    let updated = history([ok(create(0, 1)), unknown(update(0, 1, 2))].into_iter().chain(reads));
    assert_eq!(broken(&updated), [Linearizability]);
    let deleted = history([ok(create(0, 1)), unknown(delete(0, 1)), get(0, None), list(2, &[(0, 1)])]);
    assert_eq!(broken(&deleted), [Linearizability]);
}

#[test]
fn an_unknown_write_cannot_land_before_it_is_sent() {
    let early = history([ok(create(0, 1)), get(0, None), unknown(delete(0, 1)), list(2, &[])]);
    assert_eq!(broken(&early), [Linearizability]);
}

#[test]
fn a_read_may_be_old_only_if_it_overlaps_the_write() {
    let mut history = history([ok(create(0, 1)), ok(update(0, 1, 2)), get(0, Some(1)), list(2, &[(0, 2)])]);
    assert_eq!(broken(&history), [Linearizability]);
    let said = judge(&history).unwrap()[0].describe(&history);
    assert!(said.lines().nth(1).unwrap().contains("Get { key: 0 }"), "{said}");
    history.operations[2].began = history.operations[1].ended - 1;
    assert_eq!(broken(&history), []);
}

#[test]
fn a_stale_read_is_found_anywhere_in_a_long_history() {
    for place in (190..210).chain([450]) {
        let mut lines = vec![ok(create(0, 1))];
        lines.extend((1..500).map(|base| ok(update(0, base, base + 1))));
        lines.push(list(500, &[(0, 500)]));
        lines.insert(place, get(0, Some(place as u64)));
        assert_eq!(broken(&history(lines.clone())), []);
        lines[place] = get(0, Some(place as u64 - 1));
        assert_eq!(broken(&history(lines)), [Linearizability]);
    }
}

#[test]
fn a_conflict_needs_a_reason() {
    for (request, is_fair) in
        [(update(0, 1, 9), true), (update(0, 2, 9), false), (create(0, 9), true), (create(1, 9), false)]
    {
        let lines = [ok(create(0, 1)), ok(update(0, 1, 2)), (request, Answer::Conflict), list(2, &[(0, 2)])];
        assert_eq!(broken(&history(lines)), Vec::from_iter((!is_fair).then_some(Linearizability)));
    }
}

#[test]
fn a_refused_write_must_not_land() {
    let refused = (create(0, 1), Answer::Refused("503".into()));
    assert_eq!(broken(&history([refused, list(1, &[(0, 1)])])), [Linearizability, Revisions]);
}

#[test]
fn a_lost_write_of_any_kind_is_found() {
    let cases = [
        vec![ok(create(0, 1)), list(5, &[])],
        vec![ok(create(0, 1)), ok(update(0, 1, 2)), list(5, &[(0, 1)])],
        vec![ok(create(0, 1)), ok(delete(0, 1)), list(5, &[(0, 1)])],
        vec![ok(create(0, 1)), ok(delete(0, 1)), ok(update(0, 1, 3)), list(5, &[(0, 3)])],
        vec![unknown(create(0, 1)), get(0, Some(1)), list(5, &[])],
    ];
    for lines in cases {
        assert!(broken(&history(lines.clone())).contains(&Durability), "{lines:?}");
    }
}

#[test]
fn revisions_rise_across_keys_and_have_one_meaning() {
    assert_eq!(broken(&history([ok(create(0, 2)), ok(create(1, 1)), list(2, &[(0, 2), (1, 1)])])), [Revisions]);
    assert_eq!(broken(&history([list(7, &[]), list(6, &[])])), [Revisions]);

    let twin = Version { revision: 1, stamp: 9 };
    let last = Answer::Listed(Listing { revision: 1, items: [(0, at(1)), (1, twin)].into() });
    let mut twins = history([ok(create(0, 1)), (create(1, 9), Answer::Object(twin)), (Request::List, last)]);
    twins.operations[1].began = 0;
    assert!(judge(&twins).unwrap()[0].describe(&twins).contains("two meanings"));
}

#[test]
fn a_list_is_of_one_instant() {
    for (items, is_whole) in [(&[(0, 3), (1, 2)][..], true), (&[(0, 1), (1, 2)], false), (&[(0, 3), (1, 4)], false)] {
        let writes = [create(0, 1), create(1, 2), update(0, 1, 3), update(1, 2, 4)].map(ok);
        let mut history = history(writes.into_iter().chain([list(3, items), list(4, &[(0, 3), (1, 4)])]));
        history.operations[4].began = 0;
        assert_eq!(broken(&history), Vec::from_iter((!is_whole).then_some(Revisions)));
    }
}

fn event(change: Change, key: Key, revision: u64, stamp: u64) -> Step {
    Step::Event(Event { change, key, version: Version { revision, stamp } })
}

/// The events of the writes in `watched`. Revision 6 went to some other resource.
fn events() -> [Step; 5] {
    [(Added, 0, 1, 1), (Added, 1, 2, 2), (Modified, 0, 3, 3), (Deleted, 1, 4, 2), (Added, 1, 5, 5)]
        .map(|(change, key, revision, stamp)| event(change, key, revision, stamp))
}

/// One watcher, which listed before the writes and gets `steps` after them.
fn watched(only: Option<Key>, steps: impl IntoIterator<Item = Step>) -> History {
    let writes = [create(0, 1), create(1, 2), update(0, 1, 3), delete(1, 2), create(1, 5)].map(ok);
    let mut history = history(writes.into_iter().chain([list(6, &[(0, 3), (1, 5)])]));
    let steps = [(0, Step::Listed(listing(0, &[])))].into_iter().chain((100..).zip(steps)).collect();
    history.watchers.push(Watcher { only, steps });
    history
}

#[test]
fn a_watch_may_resume_expire_and_leave_out_other_keys() {
    let [first, second, third, fourth, fifth] = events();
    let (moved, listed) = (Step::Opened { server: 1 }, Step::Listed(listing(4, &[(0, 3)])));
    let resumed = [first.clone(), second, Step::Bookmark(2), moved, third.clone(), fourth, fifth.clone()];
    assert_eq!(broken(&watched(None, resumed.into_iter().chain([Step::Bookmark(6)]))), []);
    assert_eq!(broken(&watched(None, [first.clone(), Step::Expired, listed, fifth])), []);
    assert_eq!(broken(&watched(Some(0), [first, third, Step::Bookmark(6)])), []);
}

#[test]
fn events_out_of_order_are_found() {
    let [first, second, ..] = events();
    assert_eq!(broken(&watched(None, [second, first])), [Order, NoGap]);
}

#[test]
fn a_gap_is_found_even_if_nobody_knows_the_missing_revision() {
    let [first, second, third, _, fifth] = events();
    assert_eq!(broken(&watched(None, [first.clone(), third.clone()])), [NoGap]);
    assert_eq!(broken(&watched(None, [first, second, third, fifth])), [NoGap]);
}

#[test]
fn an_event_of_the_wrong_type_or_key_is_found() {
    let [first, second, ..] = events();
    assert_eq!(broken(&watched(Some(0), [first.clone(), event(Added, 0, 3, 3)])), [NoGap]);
    assert_eq!(broken(&watched(Some(0), [first, second])), [NoGap]);
}

#[test]
fn a_deletion_that_nobody_asked_for_is_found() {
    let [first, _, third, ..] = events();
    assert_eq!(broken(&watched(Some(0), [first, third, event(Deleted, 0, 7, 3)])), [Revisions]);
}

#[test]
fn a_repeat_is_found_after_a_resumption_or_a_list() {
    let [first, ..] = events();
    for between in [Step::Opened { server: 1 }, Step::Listed(listing(1, &[(0, 1)]))] {
        assert_eq!(broken(&watched(None, [first.clone(), between, first.clone()])), [NoGap, NoRepeat]);
    }
}

#[test]
fn a_bookmark_may_neither_run_ahead_nor_go_back() {
    let [first, second, ..] = events();
    assert_eq!(broken(&watched(None, [first.clone(), Step::Bookmark(2)])), [Bookmarks]);
    assert_eq!(broken(&watched(None, [first.clone(), Step::Bookmark(2), second.clone()])), [Bookmarks]);
    assert_eq!(broken(&watched(None, [first, second, Step::Bookmark(1)])), [Bookmarks]);
}

#[test]
fn a_history_with_no_last_list_is_not_judged() {
    assert!(judge(&history([ok(create(0, 1))])).is_err());
}

#[test]
fn a_history_in_which_nothing_worked_breaks_no_promise_and_is_not_enough() {
    let idle = history((1..100).map(|stamp| unknown(create(0, stamp))).chain([list(0, &[])]));
    assert_eq!(broken(&idle), []);
    let error = Tally::of(&idle).suffices(2, 1).unwrap_err();
    assert_eq!(error.to_string(), "too little happened: 0 acknowledged writes, of 10 needed");
}
