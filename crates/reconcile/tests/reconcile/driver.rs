use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::json;
use setpoint_api::core::v1::{Pod, PodStatus};
use setpoint_api::json::from_value;
use setpoint_reconcile::{Caches, CancellationToken, Decision, Driver, Failure, Key, Note, Queue, Verb, Write};
use tokio::time::sleep;

use crate::server::{Server, Stream, idle, list_of, pod};

const CREATE: &str = "POST /api/v1/namespaces/shop/pods";
const UPDATE: &str = "PUT /api/v1/namespaces/shop/pods/a";
const STATUS: &str = "PUT /api/v1/namespaces/shop/pods/a/status";
const DELETE: &str = "DELETE /api/v1/namespaces/shop/pods/a";

/// A driver over a cache that holds the pod `a` at version 1.
struct Rig {
    server: Server,
    watch: Stream,
    queue: Queue,
    /// The failure that each turn was told of.
    turns: Arc<Mutex<Vec<Option<Failure>>>>,
}

impl Rig {
    /// The first turn decides what `first` says about that pod, and later ones nothing.
    async fn start(first: impl Fn(&Pod) -> Decision + Send + Sync + 'static) -> Self {
        let (mut server, client) = Server::start();
        let caches = Caches::new(client.clone(), CancellationToken::new());
        let pods = caches.of::<Pod>();
        let watch = server.serve_pods(1, &[pod("a", 1)]).await;
        let driver = Driver::new("tester", client, &caches);
        let rig = Self { server, watch, queue: driver.queue().clone(), turns: Arc::default() };
        let turns = Arc::clone(&rig.turns);
        tokio::spawn(driver.run(move |key, turn| {
            turns.lock().push(turn.failure.clone());
            let is_first = turns.lock().len() == 1;
            if is_first { first(&pods.get(key).unwrap()) } else { Decision::default() }
        }));
        rig.wake();
        rig
    }

    fn wake(&self) {
        self.queue.add(Key::new("shop", "a"));
    }

    async fn turns_after(&self, milliseconds: u64) -> usize {
        sleep(Duration::from_millis(milliseconds)).await;
        self.turns.lock().len()
    }
}

fn create() -> Write {
    let metadata = json!({"namespace": "shop", "generateName": "web-", "labels": {"app": "web"}});
    Write::create::<Pod>(from_value(json!({ "metadata": metadata })).unwrap())
}

fn running() -> PodStatus {
    PodStatus { phase: "Running".into(), ..PodStatus::default() }
}

#[tokio::test(start_paused = true)]
async fn a_key_waits_until_the_cache_shows_its_writes() {
    let mut rig = Rig::start(|_| Decision::new([create()])).await;
    rig.server.expect(CREATE).await.reply(&pod("web-1", 5));
    rig.wake();
    rig.watch.event("ADDED", &pod("other", 4)).await;
    assert_eq!(rig.turns_after(10_000).await, 1);
    rig.watch.event("ADDED", &pod("web-1", 5)).await;
    assert_eq!(rig.turns_after(1).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_cache_holds_a_key_back_for_a_minute() {
    let mut rig = Rig::start(|_| Decision::new([create()])).await;
    rig.server.expect(CREATE).await.reply(&pod("web-1", 5));
    rig.wake();
    assert_eq!([rig.turns_after(59_000).await, rig.turns_after(2000).await], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_deletion_that_names_no_revision_waits_until_the_object_is_gone() {
    for code in [200, 404] {
        let mut rig = Rig::start(|pod| Decision::new([Write::delete(pod)])).await;
        let call = rig.server.expect(DELETE).await;
        assert_eq!(call.body["preconditions"], json!({"uid": "a"}));
        call.stream(code).send(r#"{"kind":"Status","metadata":{}}"#);
        rig.wake();
        rig.watch.event("MODIFIED", &pod("a", 2)).await;
        assert_eq!(rig.turns_after(10_000).await, 1);
        rig.watch.event("DELETED", &pod("a", 3)).await;
        idle().await;
        assert_eq!(*rig.turns.lock(), [None, None]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_conflict_is_retried_once_the_newer_object_is_in_or_after_a_second() {
    for is_sent in [true, false] {
        let mut rig = Rig::start(|pod| Decision::new([Write::update(pod.clone())])).await;
        rig.server.expect(UPDATE).await.refuse(409);
        assert_eq!(rig.turns_after(500).await, 1);
        if is_sent {
            rig.watch.event("MODIFIED", &pod("a", 2)).await;
        }
        rig.turns_after(if is_sent { 10 } else { 510 }).await;
        assert_eq!(*rig.turns.lock(), [None, None]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_answer_is_lost_is_looked_for_before_the_next_turn() {
    let mut rig = Rig::start(|_| Decision::new([create()])).await;
    drop(rig.server.expect(CREATE).await);
    drop(rig.server.expect("GET /api/v1/namespaces/shop/pods").await);
    rig.server.expect("GET /api/v1/namespaces/shop/pods").await.refuse(403);
    let search = rig.server.expect("GET /api/v1/namespaces/shop/pods").await;
    assert_eq!(search.parameter("labelSelector"), "app=web");
    search.reply(&list_of(9, &[pod("web-1", 5)]));
    assert_eq!(rig.turns_after(10_000).await, 1);
    rig.watch.event("ADDED", &pod("web-1", 5)).await;
    assert_eq!(rig.turns_after(10).await, 2);
}

#[tokio::test(start_paused = true)]
async fn so_is_any_other_write_whose_answer_is_lost() {
    for (write, line) in [(Write::create::<Pod> as fn(Pod) -> Write, CREATE), (Write::update, UPDATE)] {
        let mut rig = Rig::start(move |pod| Decision::new([write(pod.clone())])).await;
        rig.server.expect(line).await.refuse(504);
        let search = rig.server.expect("GET /api/v1/namespaces/shop/pods").await;
        assert_eq!(search.parameter("fieldSelector"), "metadata.name=a");
        search.reply(&list_of(9, &[pod("a", 5)]));
        assert_eq!(rig.turns_after(10_000).await, 1);
        rig.watch.event("MODIFIED", &pod("a", 5)).await;
        assert_eq!(rig.turns_after(10).await, 2);
    }
}

#[tokio::test(start_paused = true)]
async fn creates_start_slowly_and_stop_at_the_first_batch_that_fails() {
    let mut rig = Rig::start(|_| Decision::new(vec![create(); 100])).await;
    for size in [1, 4] {
        let batch = rig.server.pending().await;
        assert_eq!(batch.len(), size);
        batch.into_iter().for_each(|call| call.reply(&pod("web", 1)));
    }
    let batch = rig.server.pending().await;
    assert_eq!(batch.len(), 16);
    batch.into_iter().for_each(|call| call.refuse(403));
    rig.server.expect_silence(Duration::from_secs(10)).await;
    let failure = Failure { verb: Verb::Create, message: "refused with 403".into() };
    assert_eq!(*rig.turns.lock(), [None, Some(failure)]);
}

#[tokio::test(start_paused = true)]
async fn a_failure_skips_later_stages_but_not_the_status_and_is_told_in_an_event() {
    let mut rig = Rig::start(|pod| {
        let delete = Write::delete(pod).on_failure(Note::warning(pod, "Stuck", "Cannot delete: "));
        Decision::new([delete]).then([create()]).status(pod, running())
    })
    .await;
    rig.server.expect(DELETE).await.refuse(403);
    let mut calls = rig.server.pending().await;
    calls.sort_by(|one, other| one.line.cmp(&other.line));
    assert_eq!(Vec::from_iter(calls.iter().map(|call| &call.line)), ["POST /api/v1/namespaces/shop/events", STATUS]);
    assert_eq!(calls[0].body["message"], "Cannot delete: refused with 403");
    assert_eq!(calls[1].body["status"], json!({"phase": "Running"}));
}

#[tokio::test(start_paused = true)]
async fn a_create_in_a_terminating_namespace_is_dropped_without_a_word() {
    let mut rig = Rig::start(|pod| Decision::new(vec![create().on_failure(Note::warning(pod, "Failed", "")); 3])).await;
    let refusal = json!({"message": "going", "details": {"causes": [{"reason": "NamespaceTerminating"}]}});
    rig.server.expect(CREATE).await.stream(403).send(refusal.to_string());
    rig.server.expect_silence(Duration::from_secs(10)).await;
    assert_eq!(rig.turns_after(0).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_terminating_namespace_has_a_status_of_its_own() {
    for (code, cause, calls) in [(403, "NamespaceTerminating", &[STATUS][..]), (403, "Other", &[]), (201, "", &[])] {
        let mut rig = Rig::start(|pod| Decision::new([create()]).status_if_terminating(pod, running())).await;
        let answer = json!({"metadata": {}, "message": "no", "details": {"causes": [{"reason": cause}]}});
        rig.server.expect(CREATE).await.stream(code).send(answer.to_string());
        assert_eq!(Vec::from_iter(rig.server.pending().await.iter().map(|call| &call.line)), calls, "{cause}");
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_written_for_an_owner_that_is_gone_replaced_or_leaving() {
    let leaving = json!({"metadata": {"uid": "a", "deletionTimestamp": "2030-01-01T00:00:00Z"}});
    for (code, fresh, writes) in
        [(404, json!({}), 0), (200, pod("heir", 2), 0), (200, leaving, 0), (200, pod("a", 2), 1)]
    {
        let mut rig = Rig::start(|pod| Decision::new([create()]).if_still_live(pod)).await;
        rig.server.expect("GET /api/v1/namespaces/shop/pods/a").await.stream(code).send(fresh.to_string());
        assert_eq!(rig.server.pending().await.len(), writes, "{fresh}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_decision_that_changes_nothing_writes_nothing_and_is_woken_on_time() {
    let mut rig = Rig::start(|pod| {
        let decision = Decision::default().status(pod, pod.status.clone());
        decision.wake_after(Duration::from_secs(9)).wake_after(Duration::from_secs(3)).wake_after(None)
    })
    .await;
    assert_eq!([rig.turns_after(2990).await, rig.turns_after(20).await, rig.turns_after(60_000).await], [1, 2, 2]);
    assert_eq!(rig.server.pending().await.len(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_panic_costs_its_key_a_back_off() {
    let rig = Rig::start(|_| panic!("a poisoned object")).await;
    assert_eq!([rig.turns_after(4).await, rig.turns_after(2).await], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_is_left_alone_for_as_long_as_it_asks() {
    let mut rig = Rig::start(|pod| Decision::new([Write::delete(pod)])).await;
    rig.server.expect(DELETE).await.stream(429).send(json!({"details": {"retryAfterSeconds": 2}}).to_string());
    assert_eq!([rig.turns_after(1990).await, rig.turns_after(1100).await], [1, 2]);
}

#[tokio::test(start_paused = true)]
async fn drivers_of_one_crew_decide_nothing_while_it_is_busy() {
    let ((mut server, client), crew) = (Server::start(), Arc::new(tokio::sync::Semaphore::new(2)));
    let (caches, turns) = (Caches::new(client.clone(), CancellationToken::new()), Arc::new(Mutex::new(0)));
    for _ in 0..3 {
        let (driver, turns) = (Driver::new("tester", client.clone(), &caches).with_crew(crew.clone()), turns.clone());
        driver.queue().add(Key::new("shop", "a"));
        tokio::spawn(driver.run(move |_, _| {
            *turns.lock() += 1;
            Decision::new([create()])
        }));
    }
    let calls = server.pending().await;
    assert_eq!((calls.len(), *turns.lock()), (2, 2));
    calls.into_iter().for_each(|call| call.reply(&pod("web", 1)));
    assert_eq!((server.pending().await.len(), *turns.lock()), (1, 3));
}
