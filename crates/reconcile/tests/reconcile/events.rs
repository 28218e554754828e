use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::json::from_value;
use setpoint_reconcile::{Note, Recorder};
use tokio::time::sleep;

use crate::server::{Server, pod};

const CREATE: &str = "POST /api/v1/namespaces/shop/events";

fn start() -> (Server, Recorder) {
    let (server, client) = Server::start();
    (server, Recorder::core(client, "tester", "host"))
}

fn note(about: &str, message: impl Into<String>) -> Note {
    Note::normal(&from_value::<Pod>(pod(about, 1)).unwrap(), "Tested", message)
}

/// Records `notes` all at once, and accepts and returns the bodies of the writes that follow.
async fn record(server: &mut Server, recorder: &Recorder, notes: impl IntoIterator<Item = Note>) -> Vec<Value> {
    notes.into_iter().for_each(|note| recorder.record(note));
    let calls = server.pending().await;
    let bodies = calls.iter().map(|call| call.body.clone()).collect();
    calls.into_iter().for_each(|call| call.reply(&json!({})));
    bodies
}

#[tokio::test(start_paused = true)]
async fn a_repeat_raises_the_count_and_brings_back_an_event_that_has_expired() {
    let (mut server, recorder) = start();
    let first = record(&mut server, &recorder, [note("a", "hello")]).await.remove(0);
    assert_eq!([&first["count"], &first["involvedObject"]["uid"]], [&json!(1), &json!("a")]);
    assert_eq!(first["source"], json!({"component": "tester", "host": "host"}));

    recorder.record(note("a", "hello"));
    let name = first["metadata"]["name"].as_str().unwrap();
    let repeat = server.expect(&format!("PATCH /api/v1/namespaces/shop/events/{name}")).await;
    assert_eq!(repeat.body["count"], 2);
    repeat.refuse(404);
    assert_eq!(server.expect(CREATE).await.body["count"], 2);
}

#[tokio::test(start_paused = true)]
async fn from_the_tenth_message_similar_notes_share_an_event_for_ten_minutes() {
    let (mut server, recorder) = start();
    let written = record(&mut server, &recorder, (1..=12).map(|number| note("a", format!("pod {number}")))).await;
    assert_eq!((written.len(), &written[8]["message"]), (10, &json!("pod 9")));
    assert_eq!(written[9]["message"], "(combined from similar events): pod 12");
    assert_eq!(written[9]["count"], 3);
    sleep(Duration::from_secs(601)).await;
    assert_eq!(record(&mut server, &recorder, [note("a", "pod 13")]).await[0]["message"], "pod 13");
}

#[tokio::test(start_paused = true)]
async fn a_noisy_object_is_held_back_alone_and_keeps_its_count() {
    let (mut server, recorder) = start();
    assert_eq!(record(&mut server, &recorder, vec![note("a", "again"); 30]).await[0]["count"], 25);
    let warning = Note { type_: "Warning", ..note("a", "warning") };
    let written = record(&mut server, &recorder, [note("a", "again"), note("b", "other"), warning]).await;
    assert_eq!(Vec::from_iter(written.iter().map(|event| &event["message"])), ["other", "warning"]);
    sleep(Duration::from_secs(300)).await;
    assert_eq!(record(&mut server, &recorder, [note("a", "again")]).await[0]["count"], 32);
}

#[tokio::test(start_paused = true)]
async fn only_failures_that_may_pass_are_retried_and_not_for_ever() {
    let (mut server, recorder) = start();
    for (code, attempts) in [(503, 5), (429, 5), (403, 1), (409, 1)] {
        recorder.record(note("a", code.to_string()));
        for _ in 0..attempts {
            server.expect(CREATE).await.refuse(code);
        }
        server.expect_silence(Duration::from_secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_events_group_gets_a_valid_name_a_bounded_note_and_a_series() {
    let (mut server, client) = Server::start();
    let recorder = Recorder::events(client, "tester", "one");
    let node: Node = from_value(json!({"metadata": {"name": "Not:A:Host"}})).unwrap();
    let long = Note::warning(&node, "Tested", "€".repeat(400)).action("Testing");
    let long = Note { related: Some(Box::new(long.regarding.clone())), ..long };
    let event = record(&mut server, &recorder, [long.clone()]).await.remove(0);
    assert_eq!(event["related"]["name"], "Not:A:Host");
    assert_eq!([&event["apiVersion"], &event["metadata"]["namespace"]], ["events.k8s.io/v1", "default"]);
    assert_eq!([&event["note"], &event["action"]], [&"€".repeat(341), "Testing"]);
    assert_eq!(setpoint_api::names::dns_subdomain(event["metadata"]["name"].as_str().unwrap()), Ok(()));
    assert_eq!(record(&mut server, &recorder, [long]).await[0]["series"]["count"], 2);
}

#[tokio::test(start_paused = true)]
async fn a_busy_server_gets_no_event_for_as_long_as_it_asks() {
    let (mut server, recorder) = start();
    recorder.record(note("a", "once"));
    server.expect(CREATE).await.stream(429).send(json!({"details": {"retryAfterSeconds": 5}}).to_string());
    server.expect_silence(Duration::from_millis(4990)).await;
    server.expect(CREATE).await;
}

#[tokio::test(start_paused = true)]
async fn events_are_written_a_few_at_a_time_until_some_would_soon_be_dropped() {
    for (waiting, in_flight) in [(2000, 32), (8000, 256)] {
        let (mut server, recorder) = start();
        let notes = (0..waiting).map(|number| note(&format!("pod-{number}"), "hello"));
        assert_eq!(record(&mut server, &recorder, notes).await.len(), in_flight);
    }
}
