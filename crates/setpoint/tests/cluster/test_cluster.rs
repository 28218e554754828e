//! `setpoint::TestCluster`. The operator in `examples` uses it as well.

use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{AsyncBufReadExt, StreamExt};
use serde_json::json;
use setpoint::TestCluster;
use setpoint_reconcile::Client;

use crate::api::{Api, CONFIG_MAPS, DEPLOYMENTS, PODS, deployment};

fn api(cluster: &TestCluster) -> Api {
    Api(Client::new(cluster.client(), "test"))
}

#[tokio::test]
async fn many_run_at_once_and_share_nothing() {
    join_all((1..=8).map(async |replicas| {
        let cluster = TestCluster::start().await.unwrap();
        let api = api(&cluster);
        api.create(DEPLOYMENTS, deployment("web", replicas)).await;
        api.wait_for_rollout("web").await;
        assert_eq!(api.column(PODS, "/status/phase").await, vec!["Running"; replicas as usize]);
    }))
    .await;
}

#[tokio::test]
async fn a_pod_is_admitted_at_once() {
    let cluster = TestCluster::start().await.unwrap();
    let pod = json!({"metadata": {"name": "one"}, "spec": {"containers": [{"name": "main", "image": "a"}]}});
    assert_eq!(api(&cluster).create(PODS, pod).await["spec"]["serviceAccountName"], "default");
}

#[tokio::test]
async fn dropping_it_ends_watches_and_fails_requests() {
    let cluster = TestCluster::start().await.unwrap();
    let (api, client) = (api(&cluster), cluster.client());
    let watch = format!("{CONFIG_MAPS}?watch=true&fieldSelector=metadata.name=seen");
    let watch = http::Request::get(watch).body(Vec::new()).unwrap();
    let mut events = std::pin::pin!(client.request_stream(watch).await.unwrap().lines());
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "seen"}})).await;
    assert!(events.next().await.unwrap().unwrap().contains(r#""name":"seen""#));

    drop(cluster);
    tokio::time::timeout(Duration::from_secs(180), events.count()).await.expect("the watch is still open");
    assert_eq!(api.status(CONFIG_MAPS).await, None);
}

#[test]
fn it_outlives_the_runtime_that_started_it() {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let cluster = runtime().block_on(TestCluster::start()).unwrap();
    runtime().block_on(api(&cluster).create(CONFIG_MAPS, json!({"metadata": {"name": "kept"}})));
    assert_eq!(runtime().block_on(api(&cluster).status(&format!("{CONFIG_MAPS}/kept"))), Some(200));
}
