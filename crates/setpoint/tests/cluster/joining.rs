//! `token`, and a node that joins with it. The node is simulated, so that anyone can run this on loopback.

use rustix::process::Signal;

use crate::process::{Home, Process, eventually};

/// The arguments that `token` prints.
async fn invitation(home: &Home, port: u16, flags: &str) -> String {
    let mut token = home.spawn(&format!("token --data-dir=data --server=https://127.0.0.1:{port} {flags}"));
    token.says("setpoint ").await + " --runtime=simulated"
}

async fn cluster(home: &Home, flags: &str) -> (Process, crate::api::Api, u16) {
    let (mut process, api) = home.up(&format!("--runtime=none {flags}")).await;
    let port = process.port().await;
    (process, api, port)
}

async fn is_ready(api: &crate::api::Api, name: &str) {
    eventually("a ready node", async || {
        let nodes = api.get("/api/v1/nodes").await;
        let node = nodes["items"].as_array()?.iter().find(|node| node["metadata"]["name"] == name)?;
        let mut conditions = node["status"]["conditions"].as_array()?.iter();
        conditions.any(|condition| condition["type"] == "Ready" && condition["status"] == "True").then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_node_joins_without_anonymous_access_and_renews_its_own_certificate() {
    let home = Home::new();
    let (_cluster, api, port) = cluster(&home, "--anonymous-auth=false --cluster-signing-duration=20s").await;
    let command = format!("{} --data-dir=edge --hostname-override=edge", invitation(&home, port, "").await);
    let mut node = home.spawn(&command);
    is_ready(&api, "edge").await;

    let first = std::fs::read(home.path("edge/node/kubeconfig")).unwrap();
    eventually("a new certificate", async || {
        (std::fs::read(home.path("edge/node/kubeconfig")).unwrap() != first).then_some(())
    })
    .await;
    let requests = api.get("/apis/certificates.k8s.io/v1/certificatesigningrequests").await;
    let mut senders = requests["items"].as_array().unwrap().iter().map(|request| &request["spec"]["username"]);
    assert!(senders.any(|sender| sender == "system:node:edge"), "{requests}");
    assert!(node.stop(Signal::TERM).await.success());
}

#[tokio::test]
async fn a_joined_node_needs_no_token_and_keeps_its_name() {
    let home = Home::new();
    let (_cluster, api, port) = cluster(&home, "").await;
    let command = invitation(&home, port, "").await;
    let mut node = home.spawn(&format!("{command} --data-dir=edge --hostname-override=edge"));
    is_ready(&api, "edge").await;
    let twin = home.spawn(&format!("{command} --data-dir=twin --hostname-override=edge"));
    assert!(twin.refusal().await.contains("a ready node named edge"));
    node.stop(Signal::KILL).await;

    assert_eq!(
        home.spawn("node --runtime=simulated --data-dir=edge").says("Setpoint's node ").await,
        "edge is running."
    );
    let renamed = home.spawn("node --runtime=simulated --data-dir=edge --hostname-override=other");
    assert!(renamed.refusal().await.contains("joined as edge"));
}

#[tokio::test]
async fn a_join_that_cannot_work_says_why_and_leaves_nothing() {
    let home = Home::new();
    let (_cluster, _api, port) = cluster(&home, "").await;
    let command = invitation(&home, port, "").await;
    let refusal = async |line: String| home.spawn(&format!("{line} --data-dir=edge")).refusal().await;
    assert!(refusal(format!("{command} --ca-hash=sha256:{}", "0".repeat(64))).await.contains("was sent nothing"));
    assert!(refusal(format!("{command} --token=abcdef.0123456789abcdef")).await.contains("refuses the token"));
    assert!(refusal("node --runtime=simulated".into()).await.contains("has joined no cluster"));

    let brief = invitation(&home, port, "--ttl=1s").await;
    // The token's end is a whole second, and counts as a part of its life.
    tokio::time::sleep(std::time::Duration::from_secs(3)).await;
    assert!(refusal(brief).await.contains("has expired"));
    assert!(!home.path("edge").exists());

    assert!(home.spawn("token --data-dir=data").refusal().await.contains("--advertise-address"));
    assert!(home.spawn("token --data-dir=none").refusal().await.contains("there is no cluster in none"));
}

#[tokio::test]
async fn a_certificate_that_expired_while_its_node_was_off_is_renewed_at_the_start_and_opens_nothing_else() {
    let home = Home::new();
    let (_cluster, api, port) = cluster(&home, "--cluster-signing-duration=12s").await;
    let mut node =
        home.spawn(&format!("{} --data-dir=edge --hostname-override=edge", invitation(&home, port, "").await));
    let lease = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases/edge";
    eventually("its Lease", async || (api.status(lease).await == Some(200)).then_some(())).await;
    node.stop(Signal::KILL).await;
    let (old, requests) = (
        crate::api::Api::connect(&home.path("edge/node/kubeconfig")).await,
        "/apis/certificates.k8s.io/v1/certificatesigningrequests?fieldSelector=metadata.name%3Dmine",
    );
    eventually("its end", async || (old.status("/api/v1/nodes/edge").await == Some(401)).then_some(())).await;
    assert_eq!(old.status(requests).await, Some(200));
    assert_eq!(old.status(requests.split('?').next().unwrap()).await, Some(401));

    let mut node = home.spawn("node --runtime=simulated --data-dir=edge");
    assert_eq!(node.says("Setpoint's node ").await, "edge is running.");
    eventually("the old one to be useless", async || (old.status(requests).await == Some(401)).then_some(())).await;
}
