use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};
use setpoint_api::Selector;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Cache, Caches, CancellationToken, Key, Query, Resource};
use tokio::time::Instant;

use crate::server::{Server, idle, list_of, pod};

/// What a handler has heard, as `before>after`.
#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn by(cache: &Cache<Pod>) -> Self {
        let heard = Self::default();
        let log = heard.clone();
        let show = |pod: &Arc<Pod>| format!("{}{}", pod.metadata.uid, pod.metadata.resource_version);
        cache.on_change(move |before, after| {
            log.0.lock().push([before, after].map(|pod| pod.map(show).unwrap_or_default()).join(">"));
        });
        heard
    }

    fn take(&self) -> String {
        std::mem::take(&mut *self.0.lock()).join(" ")
    }
}

fn start() -> (Server, Cache<Pod>, Heard) {
    let (server, client) = Server::start();
    let cache = Cache::start(client, Query::default(), CancellationToken::new());
    let heard = Heard::by(&cache);
    (server, cache, heard)
}

#[tokio::test(start_paused = true)]
async fn a_list_shows_only_once_its_last_page_is_in() {
    let (mut server, cache, heard) = start();
    let mut first = list_of(9, &[pod("a", 1)]);
    first["metadata"]["continue"] = "more".into();
    first["items"][0]["metadata"]["managedFields"] = json!([{"manager": "someone"}]);
    server.expect("GET /api/v1/pods").await.reply(&first);
    let second = server.expect("GET /api/v1/pods").await;
    assert_eq!((second.parameter("continue"), cache.is_synced(), cache.all().len()), ("more".into(), false, 0));
    second.reply(&list_of(9, &[pod("b", 2)]));
    cache.synced().await;
    assert_eq!([heard.take(), Heard::by(&cache).take()], [">a1 >b2", ">a1 >b2"]);
    assert_eq!(cache.get(&Key::new("shop", "a")).unwrap().metadata.managed_fields, []);
}

#[tokio::test(start_paused = true)]
async fn a_watch_resumes_from_the_last_whole_event_or_bookmark() {
    let (mut server, _, heard) = start();
    let watch = server.serve_pods(1, &[]).await;
    watch.event("ADDED", &pod("a", 2)).await;
    watch.event("MODIFIED", &pod("a", 3)).await;
    watch.event("DELETED", &pod("a", 4)).await;
    watch.send(r#"{"type":"ADDED","object":{"meta"#);
    drop(watch);
    let bookmark = json!({"metadata": {"resourceVersion": "8"}});
    server.expect_watch(4).await.stream(200).event("BOOKMARK", &bookmark).await;
    server.expect_watch(8).await;
    assert_eq!(heard.take(), ">a2 a2>a3 a3>");
}

#[tokio::test(start_paused = true)]
async fn after_410_a_second_list_announces_only_the_differences() {
    let (mut server, _, heard) = start();
    let watch = server.serve_pods(4, &[pod("same", 1), pod("changed", 2), pod("gone", 3), pod("reborn", 4)]).await;
    heard.take();
    watch.event("ERROR", &json!({"code": 410})).await;
    let mut reborn = pod("reborn", 7);
    reborn["metadata"]["uid"] = "heir".into();
    drop(server.serve_pods(9, &[pod("same", 1), pod("changed", 6), reborn, pod("new", 8)]).await);
    assert_eq!(heard.take(), "gone3> changed2>changed6 >new8 reborn4> >heir7");

    server.expect_watch(9).await.refuse(410);
    server.serve_pods(10, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn a_server_that_comes_back_without_its_history_is_listed_at_once() {
    let (mut server, _, _) = start();
    drop(server.serve_pods(1, &[]).await);
    for code in [503, 503, 503, 503, 503, 503, 410] {
        server.expect_watch(1).await.refuse(code);
    }
    let back = Instant::now();
    server.serve_pods(2, &[]).await;
    assert_eq!(back.elapsed().as_secs(), 0);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_event_leads_to_a_list() {
    let (mut server, _, _) = start();
    let lines =
        ["<html>\n", "{\"type\":\"RENAMED\",\"object\":{}}\n", "{\"type\":\"ADDED\",\"object\":{\"spec\":7}}\n"];
    for line in lines {
        server.serve_pods(1, &[]).await.send(line);
    }
    server.serve_pods(1, &[]).await;
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_object_keeps_its_last_version_and_holds_no_other_up() {
    let (mut server, cache, heard) = start();
    let poison = |name, version| json!({"metadata": pod(name, version)["metadata"], "spec": 7});
    let watch = server.serve_pods(2, &[pod("a", 1), poison("b", 2)]).await;
    watch.event("MODIFIED", &poison("a", 3)).await;
    cache.reached(3).await;
    watch.event("ERROR", &json!({"kind": "Status", "code": 410})).await;
    let _watch = server.serve_pods(4, &[poison("a", 3), pod("b", 4)]).await;
    assert_eq!(heard.take(), ">a1 >b4");
}

#[tokio::test(start_paused = true)]
async fn failures_in_a_row_are_retried_ever_more_slowly_and_without_a_list() {
    let (mut server, _, _) = start();
    drop(server.serve_pods(1, &[]).await);
    for failures in 0..12 {
        let (began, least) = (Instant::now(), (100 << failures).min(10_000));
        let watch = server.expect_watch(1).await;
        assert!(
            (least..=least * 3 / 2 + 1).contains(&began.elapsed().as_millis()),
            "{failures}: {:?}",
            began.elapsed()
        );
        match failures % 3 {
            0 => drop(watch),
            1 => watch.refuse(503),
            _ => drop(watch.stream(200)),
        }
    }
    server.expect_watch(1).await.stream(200).event("ADDED", &pod("a", 2)).await;
    assert_eq!(server.pending().await.len(), 1, "one good event ends the back-off");
}

#[tokio::test(start_paused = true)]
async fn a_watch_that_outlives_its_timeout_is_given_up() {
    let (mut server, _, _) = start();
    let _dead = server.serve_pods(1, &[]).await;
    server.expect_silence(Duration::from_secs(300)).await;
    server.expect_watch(1).await;
}

#[tokio::test(start_paused = true)]
async fn events_read_the_same_however_they_are_spelled_and_cut() {
    let text = [
        format!("{{\"type\":\"ADDED\",\"object\":{}}}\n\n", pod("é}\n", 2)),
        format!("{{ \"object\": {}, \"type\": \"ADDED\" }}\r\n", pod("b", 3)),
        format!("{{\"type\":\"DELETED\",\"object\":{},\"more\":{{}}}}\n", pod("b", 4)),
    ]
    .concat();
    for seed in 0..50 {
        let ((mut server, _, heard), mut rng) = (start(), fastrand::Rng::with_seed(seed));
        let (watch, mut rest) = (server.serve_pods(1, &[]).await, text.as_bytes());
        while !rest.is_empty() {
            let (chunk, later) = rest.split_at(rng.usize(..=(2 << (seed % 9))).min(rest.len()));
            watch.send(chunk.to_vec());
            rest = later;
        }
        idle().await;
        assert_eq!(heard.take(), ">é}\n2 >b3 b3>", "seed {seed}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_line_without_end_is_cut_off() {
    let (mut server, _, _) = start();
    let (watch, began) = (server.serve_pods(1, &[]).await, Instant::now());
    watch.send(vec![b' '; (64 << 20) + 1]);
    server.serve_pods(1, &[]).await;
    assert!(began.elapsed() < Duration::from_secs(1));
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_panics_stops_neither_the_cache_nor_other_handlers() {
    let (mut server, cache, _) = start();
    cache.on_change(|_, _| panic!("a faulty controller"));
    let heard = Heard::by(&cache);
    server.serve_pods(1, &[pod("a", 1)]).await.event("ADDED", &pod("b", 2)).await;
    assert_eq!(heard.take(), ">a1 >b2");
}

#[tokio::test(start_paused = true)]
async fn indexes_agree_with_a_scan_through_seeded_changes() {
    let ((mut server, cache, _), mut rng) = (start(), fastrand::Rng::with_seed(1));
    let (watch, mut stored) = (server.serve_pods(1, &[]).await, BTreeMap::<Key, Pod>::new());
    for version in 2..400 {
        let mut pick = || rng.choice(["a", "a-b", "a0"]).unwrap();
        let mut object: Value = pod(pick(), version);
        object["metadata"]["namespace"] = pick().into();
        object["metadata"]["labels"] = json!({pick(): pick(), pick(): pick()});
        object["metadata"]["ownerReferences"] = json!([{"uid": pick()}, {"uid": pick()}]);
        object["spec"] = json!({"nodeName": pick()});
        let typed: Pod = setpoint_api::json::from_value(object.clone()).unwrap();
        if rng.u8(..4) == 0 {
            stored.remove(&Key::of(&typed));
            watch.event("DELETED", &object).await;
        } else {
            stored.insert(Key::of(&typed), typed);
            watch.event("MODIFIED", &object).await;
        }
        let check = |found: Vec<Arc<Pod>>, holds: &dyn Fn(&Pod) -> bool| {
            let mut found = Vec::from_iter(found.iter().map(Arc::as_ref));
            found.sort_by_key(|pod| Key::of(*pod));
            assert_eq!(found, Vec::from_iter(stored.values().filter(|pod| holds(pod))), "at version {version}");
        };
        check(cache.in_namespace("a"), &|pod| pod.metadata.namespace == "a");
        check(cache.on_node("a"), &|pod| pod.spec.node_name == "a");
        check(cache.owned_by("a"), &|pod| pod.metadata.owner_references.iter().any(|owner| owner.uid == "a"));
        for selector in ["a=a", "a in (a,a0,a),a0!=a", "!a", "a=a0,a0=a", "a=none"] {
            let selector: Selector = selector.parse().unwrap();
            let selects = |pod: &Pod| pod.metadata.namespace == "a" && selector.matches(&pod.metadata.labels);
            check(cache.select("a", &selector), &selects);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn readers_of_one_resource_share_one_watch_until_shutdown() {
    let ((mut server, client), shutdown) = (Server::start(), CancellationToken::new());
    let caches = Caches::new(client, shutdown.clone());
    let (_, second, metadata) = (caches.of::<Pod>(), caches.of::<Pod>(), caches.metadata(&Resource::of::<Pod>()));
    let _watch = server.serve_pods(1, &[pod("a", 1)]).await;
    assert_eq!((second.all().len(), metadata.all().len()), (1, 1));
    shutdown.cancel();
    server.expect_silence(Duration::from_secs(3600)).await;
}

#[tokio::test(start_paused = true)]
async fn contact_outlasts_a_watch_but_not_an_outage() {
    let (mut server, cache, _) = start();
    let seconds_after = async |seconds| {
        tokio::time::sleep(Duration::from_secs(seconds)).await;
        cache.in_contact_for().as_secs()
    };
    let watch = server.serve_pods(1, &[]).await;
    assert_eq!(seconds_after(20).await, 20);
    drop(watch);
    let watch = server.expect_watch(1).await.stream(200);
    assert_eq!(seconds_after(20).await, 40);
    drop(watch);
    drop(server.expect_watch(1).await);
    assert_eq!(seconds_after(20).await, 0);
    let _watch = server.expect_watch(1).await.stream(200);
    assert_eq!(seconds_after(3).await, 3);
}

#[tokio::test(start_paused = true)]
async fn an_added_index_follows_changes_and_survives_a_fault_of_its_reader() {
    let (mut server, cache, _) = start();
    let by_version = cache.index(|pod| match pod.metadata.resource_version.as_str() {
        "5" => panic!("planted"),
        version => vec![version.into()],
    });
    let watch = server.serve_pods(1, &[pod("a", 1), pod("b", 1)]).await;
    cache.synced().await;
    assert_eq!(by_version.get("1").len(), 2);
    watch.event("MODIFIED", &pod("a", 2)).await;
    watch.event("DELETED", &pod("b", 3)).await;
    watch.event("ADDED", &pod("c", 5)).await;
    cache.reached(5).await;
    assert_eq!(["1", "2", "5"].map(|term| by_version.get(term).len()), [0, 1, 0]);
    assert_eq!(cache.all().len(), 2);
}

#[tokio::test(start_paused = true)]
async fn selectors_are_found_by_what_they_match_within_their_namespace() {
    let (mut server, cache, _) = start();
    let selectors = cache.selectors(|pod| pod.metadata.annotations.get("selects")?.parse().ok());
    let selecting = |name, selector: &str| {
        let mut pod = pod(name, 1);
        pod["metadata"]["annotations"] = json!({"selects": selector});
        pod
    };
    let all = [("a", "app=web"), ("b", "app in (db,web),tier=front"), ("c", "app"), ("d", ""), ("e", "app=web,!tier")];
    let _watch = server.serve_pods(1, &all.map(|(name, selector)| selecting(name, selector))).await;
    cache.synced().await;
    let found = |namespace| {
        let mut target = setpoint_api::meta::v1::ObjectMeta::named(namespace, "x");
        target.labels = [("app", "web"), ("tier", "front")].map(|(key, value)| (key.into(), value.into())).into();
        let mut names: Vec<_> = selectors.matching(&target).iter().map(|pod| pod.metadata.name.clone()).collect();
        names.sort();
        names.concat()
    };
    assert_eq!([found("shop"), found("other")], ["abcd", ""]);
}

#[tokio::test(start_paused = true)]
async fn a_stopped_cache_is_freed_even_if_its_handler_holds_it() {
    let ((mut server, client), stop) = (Server::start(), CancellationToken::new());
    let cache = Cache::<Pod>::start(client, Query::default(), stop.clone());
    let _watch = server.serve_pods(1, &[pod("a", 1)]).await;
    let object = Arc::downgrade(&cache.all()[0]);
    cache.clone().on_change(move |_, _| drop(cache.all()));
    stop.cancel();
    idle().await;
    assert!(object.upgrade().is_none());
}

#[tokio::test(start_paused = true)]
async fn caches_that_share_memory_still_hold_only_what_each_is_shown() {
    let ((mut first_server, first, _), (mut second_server, second, _)) = (start(), start());
    second.share_memory_with(&first);
    let mut watches = Vec::new();
    for (server, names) in [(&mut first_server, &["a", "b"][..]), (&mut second_server, &["a"])] {
        let watch = server.serve_pods(1, &[]).await;
        for name in names {
            let metadata = format!(r#"{{"name":"{name}","namespace":"shop","uid":"{name}","resourceVersion":"2"}}"#);
            watch.send(format!("{{\"type\":\"ADDED\",\"object\":{{\"metadata\":{metadata}}}}}\n"));
        }
        watches.push(watch);
    }
    idle().await;
    assert_eq!((first.all().len(), second.all().len()), (2, 1));
    assert!(Arc::ptr_eq(&first.all()[0], &second.all()[0]));

    // Even a weak reference would keep a deleted object's page.
    let held = first.all().remove(1);
    assert_eq!(Arc::weak_count(&held), 1);
    watches[0].event("DELETED", &pod("b", 3)).await;
    assert_eq!((Arc::strong_count(&held), Arc::weak_count(&held)), (1, 0));
}
