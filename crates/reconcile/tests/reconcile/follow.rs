use std::time::Duration;

use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Client, News, Query, Resource};
use tokio::sync::mpsc;
use tokio::time::Instant;

use crate::server::{Server, list_of, pod};

/// Each piece of news in a few words.
fn follow(client: &Client) -> mpsc::Receiver<String> {
    let (mut follower, (tell, told)) =
        (client.follow(Resource::of::<Pod>(), Query::default(), false), mpsc::channel(9));
    let name = |json: &[u8]| Some(serde_json::from_slice::<Value>(json).ok()?["metadata"]["name"].as_str()?.to_owned());
    tokio::spawn(async move {
        loop {
            let words = match follower.next(name).await {
                Ok(News::Listed(names)) => format!("listed {}", names.join(" ")),
                Ok(News::Stored(name)) => format!("stored {name}"),
                Ok(News::Deleted(key)) => format!("deleted {key}"),
                Err(error) => error.to_string(),
            };
            tell.send(words).await.unwrap();
        }
    });
    told
}

#[tokio::test(start_paused = true)]
async fn a_follower_goes_on_from_its_last_event_and_lists_again_when_that_is_forgotten() {
    let (mut server, client) = Server::start();
    let mut told = follow(&client);
    let watch = server.serve_pods(1, &[pod("a", 1)]).await;
    watch.event("ADDED", &pod("b", 2)).await;
    watch.event("DELETED", &pod("a", 3)).await;
    watch.event("BOOKMARK", &json!({"metadata": {"resourceVersion": "7"}})).await;
    drop(watch);
    server.expect_watch(7).await.stream(200).event("ERROR", &json!({"code": 410})).await;
    let _watch = server.serve_pods(9, &[pod("c", 9)]).await;
    for expected in ["listed a", "stored b", "deleted shop/a", "listed c"] {
        assert_eq!(told.recv().await.unwrap(), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn a_follower_learns_within_half_a_minute_that_it_may_no_longer_watch() {
    let (mut server, client) = Server::start();
    let mut told = follow(&client);
    let (_never_ended, began) = (server.serve_pods(1, &[pod("a", 1)]).await, Instant::now());
    server.expect_watch(1).await.refuse(403);
    assert!(began.elapsed() < Duration::from_secs(30));
    // The right to list is not enough.
    server.expect("GET /api/v1/pods").await.reply(&list_of(2, &[pod("b", 2)]));
    server.expect_watch(2).await.refuse(403);
    for expected in ["listed a", "refused with 403", "refused with 403"] {
        assert_eq!(told.recv().await.unwrap(), expected);
    }
}
