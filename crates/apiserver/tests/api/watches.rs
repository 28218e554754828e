use serde_json::json;
use setpoint_store::{Options, Store};

use crate::harness::*;

#[tokio::test]
async fn a_watch_starts_with_what_exists_or_resumes_from_a_version() {
    let api = Api::start().await;
    let first = api.create("cm", named("a")).await;
    api.create("cm", named("b")).await;
    api.expect(200, "DELETE cm/a", NONE).await;
    let mut fresh = api.watch("cm?watch=1").await;
    let mut resumed = api.watch(&format!("cm?watch=1&resourceVersion={}", version(&first))).await;
    let mut single = api.watch("/api/v1/watch/namespaces/default/configmaps/c").await;
    api.create("ns/kube-system/configmaps", named("elsewhere")).await;
    api.create("cm", named("c")).await;
    fresh.expect(&["ADDED b", "ADDED c"]).await;
    single.expect(&["ADDED c"]).await;
    let seen = resumed.expect(&["ADDED b", "DELETED a", "ADDED c"]).await;
    assert!(seen.iter().map(version).is_sorted_by(|earlier, later| earlier < later));
}

#[tokio::test]
async fn objects_move_in_and_out_of_a_selector() {
    let api = Api::start().await;
    api.create("cm", named("a")).await;
    let mut watch = api.watch("cm?watch=1&labelSelector=k=in").await;
    for (label, data) in [("in", "1"), ("in", "2"), ("out", "3"), ("out", "4"), ("in", "5")] {
        api.expect(200, "MERGE cm/a", json!({"metadata": {"labels": {"k": label}}, "data": {"n": data}})).await;
    }
    let seen = watch.expect(&["ADDED a", "MODIFIED a", "DELETED a", "ADDED a"]).await;
    assert_eq!(Vec::from_iter(seen.iter().map(|object| &object["data"]["n"])), ["1", "2", "2", "5"]);
}

#[tokio::test]
async fn bookmarks_mark_the_initial_events_and_then_the_passing_of_revisions() {
    let api = Api::start().await;
    let created = api.create("cm", named("a")).await;
    let options = "sendInitialEvents=true&resourceVersionMatch=NotOlderThan&allowWatchBookmarks=true&timeoutSeconds=90";
    let mut watch = api.watch(&format!("cm?watch=1&{options}")).await;
    let end = watch.expect(&["ADDED a", "BOOKMARK"]).await.remove(1);
    assert_eq!(end["metadata"]["annotations"], json!({"k8s.io/initial-events-end": "true"}));
    assert_eq!(version(&end), version(&created));

    let unrelated = api.create("po", pod("a")).await;
    tokio::time::pause();
    let bookmarks = watch.expect(&["BOOKMARK", "BOOKMARK"]).await;
    assert_eq!(Vec::from_iter(bookmarks.iter().map(version)), [version(&unrelated); 2]);
    assert_eq!(watch.event().await, None);
}

#[tokio::test]
async fn a_watch_that_is_too_far_behind_ends_with_410() {
    let api = Api::on(Store::in_memory_with(Options { history_bytes: 1 }), config()).await;
    let first = api.create("cm", named("a")).await;
    let path = format!("cm?watch=1&resourceVersion={}", version(&first));
    let unread = api.watch(&path).await;
    for name in ["b", "c", "d"] {
        api.create("cm", named(name)).await;
    }
    for mut watch in [unread, api.watch(&path).await] {
        assert_eq!(watch.expect(&["ERROR"]).await[0]["code"], 410);
        assert_eq!(watch.event().await, None);
    }
}

#[tokio::test]
async fn a_table_describes_its_columns_once() {
    let api = Api::start().await;
    api.create("cm", named("a")).await;
    api.create("cm", named("b")).await;
    let mut watch = api.with("accept", "application/json;as=Table;g=meta.k8s.io;v=v1").watch("cm?watch=1").await;
    let tables = watch.expect(&["ADDED", "ADDED"]).await;
    assert_eq!(tables[0]["columnDefinitions"][0]["name"], "Name");
    assert_eq!((&tables[1]["columnDefinitions"], &tables[1]["rows"][0]["cells"][0]), (&NONE, &json!("b")));
}

#[tokio::test]
async fn a_watch_from_the_future_vouches_for_no_revision() {
    let api = Api::start().await;
    tokio::time::pause();
    let path = "cm?watch=1&resourceVersion=999999&allowWatchBookmarks=true&timeoutSeconds=90";
    assert_eq!(api.watch(path).await.event().await, None);
    let mut listing = api.watch(&format!("{path}&sendInitialEvents=true&resourceVersionMatch=NotOlderThan")).await;
    assert_eq!(listing.expect(&["ERROR"]).await[0]["code"], 504);
}

#[tokio::test]
async fn one_of_a_crowd_gets_a_first_change_at_once_and_then_lets_changes_gather() {
    // Without a thread for the store, the paused clock moves only when every task waits for it.
    let api = Api::on(Store::inline(|_, _| {}), config()).await;
    for (path, others, pause) in [("cm", 3, 0), ("ns/kube-public/configmaps", 400, 25)] {
        let watch = format!("{path}?watch=1&resourceVersion={}", version(&api.get(path).await));
        let _others = futures_util::future::join_all((0..others).map(|_| api.watch(&watch))).await;
        let mut watch = api.watch(&watch).await;
        tokio::time::pause();
        let start = tokio::time::Instant::now();
        api.create(path, named("a")).await;
        watch.expect(&["ADDED a"]).await;
        assert!(start.elapsed().is_zero());
        api.create(path, named("b")).await;
        watch.expect(&["ADDED b"]).await;
        assert!((pause..=pause + 1).contains(&start.elapsed().as_millis()), "{:?}", start.elapsed());
        tokio::time::resume();
    }
}
