//! DaemonSets and ReplicationControllers.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, deployment, new_image};
use crate::process::{Home, eventually};

const PODS: &str = "/api/v1/namespaces/default/pods";
const SETS: &str = "/apis/apps/v1/namespaces/default/daemonsets";

/// Waits until these nodes, and no others, have one running pod each, with `image`.
async fn wait_for_daemons(api: &Api, nodes: &[&str], image: &str) {
    eventually(&format!("{image} on {nodes:?}"), async || {
        let list = api.get(PODS).await;
        let pods = list["items"].as_array()?;
        let runs = |pod: &Value| pod["spec"]["containers"][0]["image"] == image && pod["status"]["phase"] == "Running";
        let is_served = |node: &&str| pods.iter().any(|pod| pod["spec"]["nodeName"] == *node && runs(pod));
        (pods.len() == nodes.len() && nodes.iter().all(is_served)).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_daemon_set_rolls_out_surges_back_and_follows_a_taint() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated --nodes=2").await;
    let (set, nodes) = (format!("{SETS}/agent"), ["simulated-1", "simulated-2"]);
    let like = &deployment("agent", 0)["spec"];
    let spec = json!({"selector": like["selector"], "template": like["template"]});
    api.create(SETS, json!({"metadata": {"name": "agent"}, "spec": spec})).await;
    wait_for_daemons(&api, &nodes, "shop/web:1").await;
    api.merge(&set, new_image("shop/web:2")).await;
    wait_for_daemons(&api, &nodes, "shop/web:2").await;

    let mut undo = new_image("shop/web:1");
    undo["spec"]["updateStrategy"] = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
    api.merge(&set, undo).await;
    wait_for_daemons(&api, &nodes, "shop/web:1").await;
    let revisions = api.get("/apis/apps/v1/namespaces/default/controllerrevisions").await;
    let mut numbers = Vec::from_iter(revisions["items"].as_array().unwrap().iter().map(|it| it["revision"].as_i64()));
    numbers.sort_unstable();
    assert_eq!(numbers, [Some(2), Some(3)]);

    api.merge("/api/v1/nodes/simulated-2", json!({"spec": {"taints": [{"key": "gpu", "effect": "NoExecute"}]}})).await;
    wait_for_daemons(&api, &nodes[..1], "shop/web:1").await;
    let counts = ["desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable"];
    eventually("the status", async || {
        let status = &api.get(&set).await["status"];
        (counts.iter().all(|count| status[count] == 1) && status["numberMisscheduled"] == 0).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_replication_controller_backs_off_while_its_pods_are_rejected_and_then_recovers() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    // No agent runs there, so this test does the rejecting.
    api.create("/api/v1/nodes", json!({"metadata": {"name": "full"}})).await;
    let mut template = deployment("old", 0)["spec"]["template"].take();
    template["spec"]["nodeName"] = "full".into();
    let controllers = "/api/v1/namespaces/default/replicationcontrollers";
    api.create(controllers, json!({"metadata": {"name": "old"}, "spec": {"template": template}})).await;

    let reject_pods = async || {
        let waiting = format!("{PODS}?fieldSelector=status.phase%3DPending,spec.nodeName%3Dfull");
        for pod in api.column(&waiting, "/metadata/name").await {
            let rejected = json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}});
            api.merge(&format!("{PODS}/{pod}/status"), rejected).await;
        }
    };
    eventually("a back-off", async || {
        reject_pods().await;
        let reasons = api.column("/api/v1/namespaces/default/events", "/reason").await;
        reasons.contains(&"BackOff".into()).then_some(())
    })
    .await;

    let controller = format!("{controllers}/old");
    api.merge(&controller, json!({"spec": {"replicas": 2, "template": {"spec": {"nodeName": "simulated-1"}}}})).await;
    eventually("two available pods", async || {
        reject_pods().await;
        (api.get(&controller).await["status"]["availableReplicas"] == 2).then_some(())
    })
    .await;
    api.send(Method::DELETE, &format!("{controller}?propagationPolicy=Background"), None).await.unwrap();
    api.wait_for_items(PODS, 0).await;
}
