//! A standby takes over the work of a leader that stops.

use rustix::process::Signal;
use serde_json::json;
use setpoint_reconcile::Method;

use crate::hub::{Hub, IMAGE, SHOP, WEB, map, map_path, web};
use crate::platform::{ONE, app};
use crate::process::Process;

const OWN_KINDS: [&str; 2] = ["sync-controller", "blueprint-controller"];

/// Returns once it seeks the Lease, which is too long to run out during the test.
async fn candidate(hub: &Hub) -> Process {
    let mut command = hub.home.command(env!("CARGO_BIN_EXE_setpoint"));
    command.args(["controllers", "--kubeconfig=data/kubeconfig", "--leader-elect-lease-duration=1h"]);
    command.args(["--use-service-account-credentials=true", "--controllers", &OWN_KINDS.join(",")]);
    let mut process = Process::spawn(command.env("PATH", std::env::var_os("PATH").unwrap()));
    process.says("kube-system/kube-controller-manager, as ").await;
    process
}

#[tokio::test]
async fn a_standby_finishes_a_rollout_and_keeps_the_instances() {
    let (mut hub, card) = (Hub::start("edit").await, map_path("one-card"));
    hub.cluster.kill().await;
    hub.cluster.start_again_with(&format!("*,-{}", OWN_KINDS.join(",-"))).await;
    let mut leader = candidate(&hub).await;
    leader.says("controllers are running").await;
    let _standby = candidate(&hub).await;

    hub.offer(app()).await;
    hub.order(json!({})).await;
    hub.says(ONE, "Converged", &[]).await;
    let uid = hub.api.get(&card).await["metadata"]["uid"].take();
    let good = hub.commit([("web", web("web:1"))]);
    hub.sync("shop", json!({"rollbackAfter": "1h"})).await;
    hub.reaches(&good).await;
    let bad = hub.commit([("web", web("sick")), ("extra", map("extra", ""))]);
    hub.until(SHOP, "/status/appliedRevision", &*bad).await;

    assert!(leader.stop(Signal::TERM).await.success());
    hub.api.merge(&card, json!({"data": {"theme": "dark"}})).await;
    hub.api.merge(SHOP, json!({"spec": {"rollbackAfter": "1s"}})).await;
    assert_eq!(hub.says(SHOP, "RolledBack", &["was rolled"]).await["failedRevision"], bad);
    hub.until(WEB, IMAGE, "web:1").await;
    hub.until_gone(&map_path("extra")).await;
    assert_eq!(hub.until(&card, "/data/theme", "light").await["metadata"]["uid"], uid);
    hub.api.send(Method::DELETE, ONE, None).await.unwrap();
    hub.until_gone(ONE).await;
    assert_eq!(hub.api.status(&card).await, Some(404));
}
