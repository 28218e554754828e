use serde_json::json;

use crate::api::{CONFIG_MAPS, DEPLOYMENTS, deployment};
use crate::process::Home;

#[tokio::test]
async fn a_cluster_with_one_seat_for_each_level_still_converges() {
    let home = Home::new();
    let flags = "--max-requests-inflight=1 --max-mutating-requests-inflight=0 --http2-max-streams-per-connection=2";
    let (process, api) = home.up(&format!("--runtime=simulated {flags} --min-request-timeout=1")).await;
    api.create(DEPLOYMENTS, deployment("web", 3)).await;
    api.wait_for_rollout("web").await;
    // The watch ends by itself, with no events.
    assert_eq!(api.status("/api/v1/podtemplates?watch=1").await, Some(200));
    assert!(!process.stderr().contains("ignoring"));
}

#[tokio::test]
async fn priority_and_fairness_needs_seats_to_share() {
    let (home, flags) = (Home::new(), "--max-requests-inflight=0 --max-mutating-requests-inflight=0");
    assert!(home.spawn_up(flags).refusal().await.contains("--max-requests-inflight"));
    let (_process, api) = home.up(&format!("--runtime=none {flags} --enable-priority-and-fairness=false")).await;
    api.create(CONFIG_MAPS, json!({"metadata": {"name": "a"}})).await;
}
