//! The kinds on a cluster that does not have them from the start.

use gitserver::Repository;
use serde_json::json;
use setpoint_reconcile::Method;

use crate::api::Api;
use crate::hub::{Cluster, Hub, OWN, map};
use crate::process::{Home, Process, eventually};

const SYNCS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/syncs.setpoint.dev";

#[tokio::test]
async fn running_controllers_take_the_kinds_up_each_time_they_are_installed() {
    let home = Home::new();
    let mut process = home.spawn("apiserver --data-dir=data --secure-port=0");
    let kubeconfig = process.kubeconfig().await;
    let (api, flag) = (Api::connect(&kubeconfig).await, format!("--kubeconfig={}", kubeconfig.display()));
    let mut command = home.command(env!("CARGO_BIN_EXE_setpoint"));
    command.args(["controllers", &flag, "--use-service-account-credentials=true"]);
    let mut controllers = Process::spawn(command.env("PATH", std::env::var_os("PATH").unwrap()));
    controllers.says("controllers are running").await;
    let repository = Repository::new();
    let hub = Hub { cluster: Cluster { api, kubeconfig, process, home }, served: repository.serve_git(), repository };
    hub.account("deployer", "edit").await;
    for theme in ["light", "dark"] {
        hub.until_gone(SYNCS).await;
        assert!(hub.home.run(&format!("install {flag}")).await.contains("syncs.setpoint.dev created"));
        eventually("the kind", async || (hub.api.status(&format!("{OWN}/syncs")).await == Some(200)).then_some(()))
            .await;
        let commit = hub.commit([("flags", map("flags", theme))]);
        hub.sync("shop", json!({})).await;
        hub.reaches(&commit).await;
        assert!(hub.home.run(&format!("install {flag}")).await.contains("syncs.setpoint.dev unchanged"));
        hub.api.send(Method::DELETE, SYNCS, None).await.unwrap();
    }
}

#[tokio::test]
async fn a_start_upgrades_an_earlier_edition_and_leaves_a_later_one() {
    let mut cluster = Cluster::start().await;
    for (edition, is_left) in [("0", false), ("999", true)] {
        let patch = json!({"metadata": {"annotations": {"setpoint.dev/edition": edition}}, "spec": {"names": {"categories": ["x"]}}});
        cluster.api.merge(SYNCS, patch).await;
        cluster.kill().await;
        cluster.start_again().await;
        cluster.until(SYNCS, "/spec/names/categories/0", if is_left { "x" } else { "setpoint" }).await;
    }
}
