//! The scheduler on simulated nodes: its rules about other pods, and its writes for a preemption.

use serde_json::json;

use crate::api::{DEPLOYMENTS, PODS, deployment};
use crate::process::{Home, eventually};

#[tokio::test]
async fn replicas_keep_apart_and_one_makes_way_for_an_urgent_pod() {
    let home = Home::new();
    let (cluster, api) = home.up("--runtime=simulated --nodes=2").await;
    let mut web = deployment("web", 2);
    let apart = json!([{"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "kubernetes.io/hostname"}]);
    let affinity = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": apart}});
    web["spec"]["template"]["spec"]["affinity"] = affinity.clone();
    api.create(DEPLOYMENTS, web).await;
    api.wait_for_rollout("web").await;

    let containers = json!([{"name": "main", "image": "app"}]);
    let spec = json!({"priorityClassName": "system-cluster-critical", "affinity": affinity, "containers": containers});
    api.create(PODS, json!({"metadata": {"name": "urgent"}, "spec": spec})).await;
    // The victim's replacement is kept off one node by its sibling, and off the other by the urgent pod.
    let told = format!("{PODS}?fieldSelector=spec.nodeName=");
    eventually("the replacement's verdict", async || {
        let messages = api.column(&told, "/status/conditions/0/message").await;
        matches!(&messages[..], [only] if only.contains("1 node(s) didn't satisfy existing pods")).then_some(())
    })
    .await;
    assert!(api.get(&format!("{PODS}/urgent")).await["spec"]["nodeName"].is_string());
    api.wait_for_items("/api/v1/namespaces/default/events?fieldSelector=reason=Preempted", 1).await;
    assert_eq!(cluster.stderr(), "");
}
