use std::time::Duration;

use futures_util::future::{join_all, select_all};
use serde_json::{Value, json};
use setpoint_apiserver::TokenWebhook;
use setpoint_store::Store;

use crate::harness::*;
use crate::oidc::{holder, skip};
use crate::remote::{Remote, answer};

const OWN: &str = "own";

async fn asking(remote: &Remote) -> Api {
    let mut config = config();
    config.authentication.audiences = vec![OWN.into()];
    config.authentication.webhook =
        TokenWebhook::read(&remote.kubeconfig("/"), "v1", Duration::from_secs(3600)).unwrap();
    Api::on(Store::in_memory(), config).await
}

fn ann() -> Value {
    json!({"username": "ann", "uid": "7", "groups": ["a"], "extra": {"b": ["c"]}})
}

async fn webhook() -> Remote {
    Remote::start(async |called| match called.body["spec"]["token"].as_str().unwrap() {
        "good" => answer(200, json!({"status": {"authenticated": true, "user": ann()}})),
        "scoped" => answer(200, json!({"status": {"authenticated": true, "user": ann(), "audiences": ["x", "y"]}})),
        "nameless" => answer(200, json!({"status": {"authenticated": true}})),
        "locked" => answer(200, json!({"status": {"error": "locked is on hold"}})),
        "garbled" => answer(200, json!({"status": {"authenticated": "true", "user": ann()}})),
        "denied" => answer(403, json!({"status": {"authenticated": true, "user": ann()}})),
        "failing" => answer(500, NONE),
        _ => answer(200, json!({"status": {"user": ann()}})),
    })
    .await
}

#[tokio::test]
async fn a_token_is_good_for_the_audiences_that_the_webhook_names_or_else_for_the_server() {
    let remote = webhook().await;
    let api = asking(&remote).await;
    for (token, asked, granted) in [
        ("good", json!([]), json!([OWN])),
        ("good", json!(["x"]), NONE),
        ("good", json!(["x", OWN]), json!([OWN])),
        ("scoped", json!([]), NONE),
        ("scoped", json!(["y", "z"]), json!(["y"])),
    ] {
        let spec = json!({"spec": {"token": token, "audiences": asked}});
        let status = api.create("/apis/authentication.k8s.io/v1/tokenreviews", spec).await["status"].take();
        assert_eq!(status["audiences"], granted, "{token} {asked}");
        let user = with(ann(), json!({"groups": ["a", "system:authenticated"]}));
        assert_eq!(status["user"], if granted.is_null() { json!({}) } else { user });
    }
    let sent = &remote.calls()[0].body;
    assert_eq!([&sent["apiVersion"], &sent["kind"]], ["authentication.k8s.io/v1", "TokenReview"]);
    assert_eq!(sent["spec"], json!({"token": "good", "audiences": [OWN]}));
}

#[tokio::test]
async fn callers_share_a_call_and_its_answer_until_that_is_old() {
    let remote = webhook().await;
    let api = asking(&remote).await;
    for (seconds, calls) in [(0, 2), (1800, 2), (1800, 4)] {
        skip(seconds).await;
        let holders = join_all(["good", "bad"].repeat(10).into_iter().map(|token| holder(&api, token))).await;
        assert_eq!(Vec::from_iter(holders.iter().map(Result::is_ok)), [true, false].repeat(10));
        assert_eq!(remote.calls().len(), calls);
    }
}

#[tokio::test]
async fn a_failure_refuses_and_is_not_remembered() {
    let remote = webhook().await;
    let api = asking(&remote).await;
    for (token, why, calls) in [
        ("nameless", "named no user", 1),
        ("locked", "(the token) is on hold", 1),
        ("locked", "(the token) is on hold", 1),
        ("garbled", "no usable answer", 1),
        ("denied", "no usable answer", 1),
        ("failing", "no usable answer", 3),
        (&"long".repeat(20_000), "64 KiB", 0),
    ] {
        let before = remote.calls().len();
        assert!(holder(&api, token).await.unwrap_err().contains(why), "{why}");
        assert_eq!(remote.calls().len() - before, calls, "{why}");
    }
}

#[tokio::test]
async fn a_crowd_of_guesses_is_turned_away_and_a_known_token_is_not() {
    let remote = Remote::start(async |called| match called.body["spec"]["token"] == "good" {
        true => answer(200, json!({"status": {"authenticated": true, "user": ann()}})),
        false => std::future::pending().await,
    })
    .await;
    let (api, guesses) = (asking(&remote).await, Vec::from_iter((0..513).map(|number| format!("guess-{number}"))));
    holder(&api, "good").await.unwrap();
    skip(3600).await;
    let guesses = guesses.into_iter().map(|guess| (api.clone(), guess));
    let (first, ..) =
        select_all(guesses.map(|(api, guess)| tokio::spawn(async move { holder(&api, &guess).await }))).await;
    assert!(first.unwrap().unwrap_err().contains("too many"));
    holder(&api, "good").await.unwrap();
    assert!(remote.calls().len() <= 2 + 32);
}
