//! Endpoints, their slices and mirrors, and the ranges of nodes and Services.

use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, DEPLOYMENTS, deployment};
use crate::process::{Home, eventually};

const CORE: &str = "/api/v1/namespaces/default";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
const RANGES: &str = "/apis/networking.k8s.io/v1/servicecidrs";

fn slices_of(service: &str) -> String {
    format!("{SLICES}?labelSelector=kubernetes.io/service-name={service}")
}

fn each(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Waits until the Endpoints and the slices of `service` both list just `expected`.
async fn wait_until_listed(api: &Api, service: &str, mut expected: Vec<String>) {
    expected.sort();
    let is_expected = |found: Vec<&Value>| {
        let mut found = Vec::from_iter(found.into_iter().filter_map(Value::as_str));
        found.sort_unstable();
        found == expected
    };
    eventually(&format!("{service} to list {expected:?}"), async || {
        let endpoints = api.send(Method::GET, &format!("{CORE}/endpoints/{service}"), None).await.ok()?;
        let slices = api.get(&slices_of(service)).await;
        let in_slices = each(&slices["items"]).flat_map(|it| each(&it["endpoints"])).map(|it| &it["addresses"][0]);
        let in_endpoints = each(&endpoints["subsets"][0]["addresses"]).map(|it| &it["ip"]);
        (is_expected(in_slices.collect()) && is_expected(in_endpoints.collect())).then_some(())
    })
    .await;
}

#[tokio::test]
async fn a_service_lists_its_pods_whatever_is_done_to_the_lists() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated --max-endpoints-per-slice=2").await;
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    api.create(&format!("{CORE}/services"), json!({"metadata": {"name": "web"}, "spec": spec})).await;
    api.create(DEPLOYMENTS, deployment("web", 3)).await;
    api.wait_for_rollout("web").await;
    let pods = api.column(&format!("{CORE}/pods"), "/status/podIP").await;
    wait_until_listed(&api, "web", pods.clone()).await;
    let slices = api.column(&slices_of("web"), "/metadata/name").await;
    assert_eq!(slices.len(), 2);

    api.merge(&format!("{CORE}/endpoints/web"), json!({"subsets": null})).await;
    api.merge(&format!("{SLICES}/{}", slices[0]), json!({"endpoints": null})).await;
    api.send(Method::DELETE, &format!("{SLICES}/{}", slices[1]), None).await.unwrap();
    wait_until_listed(&api, "web", pods).await;

    api.send(Method::DELETE, &format!("{CORE}/services/web"), None).await.unwrap();
    api.wait_for_items(&slices_of("web"), 0).await;
    api.wait_for_items(&format!("{CORE}/endpoints?fieldSelector=metadata.name=web"), 0).await;
}

#[tokio::test]
async fn a_batch_period_holds_back_its_own_controller_until_the_service_changes() {
    let lists = [format!("{CORE}/endpoints?fieldSelector=metadata.name=web"), slices_of("web")];
    let first = ["/subsets/0/addresses/0/ip", "/endpoints/0/addresses/0"];
    for (flag, slow, quick) in [("endpoint", 0, 1), ("endpointslice", 1, 0)] {
        let home = Home::new();
        let (_cluster, api) = home.up(&format!("--runtime=simulated --{flag}-updates-batch-period=1h")).await;
        let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
        api.create(&format!("{CORE}/services"), json!({"metadata": {"name": "web"}, "spec": spec})).await;
        wait_until_listed(&api, "web", Vec::new()).await;
        api.wait_for_items(&slices_of("web"), 1).await;
        api.create(DEPLOYMENTS, deployment("web", 1)).await;
        api.wait_for_rollout("web").await;
        let pods = api.column(&format!("{CORE}/pods"), "/status/podIP").await;
        eventually("the other list", async || (api.column(&lists[quick], first[quick]).await == pods).then_some(()))
            .await;
        assert_eq!(api.column(&lists[slow], first[slow]).await, [""], "{flag}");
        api.merge(&format!("{CORE}/services/web"), json!({"metadata": {"labels": {"a": "b"}}})).await;
        wait_until_listed(&api, "web", pods).await;
    }
}

#[tokio::test]
async fn a_users_endpoints_are_mirrored_and_go_with_their_service() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --mirroring-endpointslice-updates-batch-period=1h").await;
    let subsets = json!([{"addresses": [{"ip": "192.0.2.7"}], "ports": [{"port": 5432}]}]);
    api.create(&format!("{CORE}/endpoints"), json!({"metadata": {"name": "db"}, "subsets": subsets})).await;
    let service = json!({"metadata": {"name": "db"}, "spec": {"ports": [{"port": 5432}]}});
    api.create(&format!("{CORE}/services"), service.clone()).await;
    wait_until_listed(&api, "db", vec!["192.0.2.7".into()]).await;

    // The batch period holds back a repair, and not a change to the source.
    api.send(Method::DELETE, &slices_of("db"), None).await.unwrap();
    for (resource, mut later) in [("endpoints", json!({"subsets": subsets})), ("services", service)] {
        later["metadata"]["name"] = json!("later");
        api.create(&format!("{CORE}/{resource}"), later).await;
    }
    api.wait_for_items(&slices_of("later"), 1).await;
    assert_eq!(api.column(&slices_of("db"), "/metadata/name").await, [""; 0]);
    api.merge(&format!("{CORE}/endpoints/db"), json!({"metadata": {"labels": {"a": "b"}}})).await;
    wait_until_listed(&api, "db", vec!["192.0.2.7".into()]).await;

    api.send(Method::DELETE, &format!("{CORE}/services/db"), None).await.unwrap();
    api.wait_for_items(&slices_of("db"), 0).await;
    api.wait_for_items(&format!("{CORE}/endpoints?fieldSelector=metadata.name=db"), 0).await;
}

#[tokio::test]
async fn a_nodes_range_holds_its_pods_outlives_a_restart_and_is_freed_with_it() {
    // Of the four parts, the Services have the first.
    let flags = "--runtime=simulated --allocate-node-cidrs --cluster-cidr=10.96.0.0/14 --node-cidr-mask-size=16";
    let range_of = async |api: &Api, node: &str| {
        let path = format!("/api/v1/nodes/{node}");
        eventually(&path, async || Some(api.get(&path).await["spec"]["podCIDR"].as_str()?.to_owned())).await
    };
    let home = Home::new();
    let (mut cluster, api) = home.up(flags).await;
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    api.wait_for_rollout("web").await;
    assert_eq!(range_of(&api, "simulated-1").await, "10.97.0.0/16");
    assert_eq!(api.column(&format!("{CORE}/pods"), "/status/podIP").await, ["10.97.0.2"]);
    cluster.stop(Signal::KILL).await;

    let (_cluster, api) = home.up(flags).await;
    for (name, expected) in [("a", "10.98.0.0/16"), ("b", "10.99.0.0/16")] {
        api.create("/api/v1/nodes", json!({"metadata": {"name": name}})).await;
        assert_eq!(range_of(&api, name).await, expected);
    }
    api.create("/api/v1/nodes", json!({"metadata": {"name": "c"}})).await;
    api.wait_for_items("/api/v1/events?fieldSelector=reason=CIDRNotAvailable", 1).await;
    api.send(Method::DELETE, "/api/v1/nodes/a", None).await.unwrap();
    assert_eq!(range_of(&api, "c").await, "10.98.0.0/16");
}

#[tokio::test]
async fn a_deleted_service_range_stays_while_a_service_is_in_it() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    let path = format!("{RANGES}/more");
    let is_ready = async |expected: &str| {
        let check = async || (api.get(&path).await["status"]["conditions"][0]["status"] == expected).then_some(());
        eventually(&format!("Ready={expected}"), check).await;
    };
    api.create(RANGES, json!({"metadata": {"name": "more"}, "spec": {"cidrs": ["10.200.0.0/24"]}})).await;
    is_ready("True").await;
    let spec = json!({"clusterIP": "10.200.0.5", "ports": [{"port": 80}]});
    api.create(&format!("{CORE}/services"), json!({"metadata": {"name": "web"}, "spec": spec})).await;
    api.send(Method::DELETE, &path, None).await.unwrap();
    is_ready("False").await;
    api.send(Method::DELETE, &format!("{CORE}/services/web"), None).await.unwrap();
    api.wait_for_items(RANGES, 1).await;
}
