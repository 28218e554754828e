use std::time::Duration;

use serde_json::{Value, json};
use setpoint_apiserver::{Config, Settings};
use setpoint_store::Store;

use crate::harness::*;

const FLOW: &str = "/apis/flowcontrol.apiserver.k8s.io/v1";
const NETWORKING: &str = "/apis/networking.k8s.io/v1";
const REGISTERED: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const SLICES: &str = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";

/// Watches one object until it has `expected` at `pointer`.
async fn until(api: &Api, collection: &str, name: &str, pointer: &str, expected: Value) {
    let mut watch = api.watch(&format!("{collection}?watch=1&fieldSelector=metadata.name={name}")).await;
    let seen = async { while watch.event().await.unwrap()["object"].pointer(pointer) != Some(&expected) {} };
    assert!(tokio::time::timeout(Duration::from_secs(60), seen).await.is_ok(), "{name}{pointer} is not {expected}");
}

fn at(advertised: &str, range: &str) -> Config {
    let settings = Settings { service_ranges: vec![range.parse().unwrap()], ..Settings::default() };
    Config { advertised: advertised.parse().unwrap(), settings, ..config() }
}

#[tokio::test]
async fn the_servers_own_service_follows_its_configuration() {
    let folder = tempfile::tempdir().unwrap();
    for (advertised, range, cluster_ip, endpoint) in [
        ("192.0.2.1:6443", "10.96.0.0/16", "10.96.0.1", json!("192.0.2.1")),
        ("127.0.0.1:7443", "10.96.0.0/16", "10.96.0.1", NONE),
        ("[2001:db8::1]:8443", "fd00::/112", "fd00::1", json!("2001:db8::1")),
    ] {
        let store = Store::open(folder.path()).unwrap();
        let api = Api::on(store.clone(), at(advertised, range)).await;
        let spec = &api.get("svc/kubernetes").await["spec"];
        assert_eq!(spec["clusterIP"], cluster_ip);
        assert!(advertised.ends_with(&spec["ports"][0]["targetPort"].to_string()));
        assert_eq!(api.get("ns/default/endpoints/kubernetes").await["subsets"][0]["addresses"][0]["ip"], endpoint);
        assert_eq!(api.get(&format!("{SLICES}/kubernetes")).await["endpoints"][0]["addresses"][0], endpoint);
        assert_eq!(names(&api.get(&format!("{NETWORKING}/ipaddresses")).await), [cluster_ip]);
        let cidr = api.get(&format!("{NETWORKING}/servicecidrs/kubernetes")).await;
        assert_eq!(
            (&cidr["spec"]["cidrs"], &cidr["status"]["conditions"][0]["status"]),
            (&json!([range]), &json!("True"))
        );
        let guarded = json!({"metadata": {"finalizers": ["networking.k8s.io/service-cidr-finalizer"]}});
        api.expect(200, &format!("MERGE {NETWORKING}/servicecidrs/kubernetes"), guarded).await;
        store.close().await;
    }
}

#[tokio::test]
async fn what_is_deleted_comes_back() {
    let api = Api::start().await;
    for (collection, name) in [
        (&*format!("{NETWORKING}/ipaddresses"), "10.96.0.1"),
        ("svc", "kubernetes"),
        ("ns/default/endpoints", "kubernetes"),
        (SLICES, "kubernetes"),
        (&format!("{NETWORKING}/servicecidrs"), "kubernetes"),
        (&format!("{FLOW}/flowschemas"), "probes"),
        (&format!("{FLOW}/prioritylevelconfigurations"), "exempt"),
    ] {
        api.expect(200, &format!("DELETE {collection}/{name}"), NONE).await;
        until(&api, collection, name, "/metadata/name", name.into()).await;
    }
    api.expect(403, "DELETE /apis/scheduling.k8s.io/v1/priorityclasses/system-node-critical", NONE).await;
}

#[tokio::test]
async fn a_flow_schema_says_whether_its_level_exists_and_a_default_one_can_be_taken_over() {
    let (api, schemas) = (Api::start().await, format!("{FLOW}/flowschemas"));
    let level = json!({"spec": {"priorityLevelConfiguration": {"name": "mine"}}});
    let own = json!({"metadata": {"annotations": {"apf.kubernetes.io/autoupdate-spec": "false"}}});
    api.expect(200, &format!("MERGE {schemas}/probes"), with(level.clone(), own)).await;
    api.expect(200, &format!("MERGE {schemas}/system-nodes"), level).await;
    until(&api, &schemas, "system-nodes", "/spec/priorityLevelConfiguration/name", "system".into()).await;
    until(&api, &schemas, "probes", "/status/conditions/0/reason", "NotFound".into()).await;
    let spec = json!({"type": "Limited", "limited": {"limitResponse": {"type": "Reject"}}});
    api.create(&format!("{FLOW}/prioritylevelconfigurations"), with(named("mine"), json!({"spec": spec}))).await;
    until(&api, &schemas, "probes", "/status/conditions/0/reason", "Found".into()).await;
}

#[tokio::test]
async fn api_services_follow_definitions() {
    let (api, definitions) = (Api::start().await, "/apis/apiextensions.k8s.io/v1/customresourcedefinitions");
    let mut watch = api.watch(&format!("{REGISTERED}?watch=1&fieldSelector=metadata.name=v1.shop.example")).await;
    let versions =
        json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"type": "object"}}}]);
    let spec = json!({"group": "shop.example", "scope": "Cluster", "names": {"plural": "carts", "kind": "Cart"}, "versions": versions});
    api.create(definitions, with(named("carts.shop.example"), json!({"spec": spec}))).await;
    watch.expect(&["ADDED v1.shop.example"]).await;
    api.expect(200, &format!("DELETE {definitions}/carts.shop.example"), NONE).await;
    watch.expect(&["DELETED v1.shop.example"]).await;
}

#[tokio::test]
async fn an_added_range_takes_over_when_the_servers_own_is_full_until_it_is_deleted() {
    let api = Api::on(Store::in_memory(), at("192.0.2.1:6443", "10.96.0.0/29")).await;
    let service = |name: &str, ip: &str| with(named(name), json!({"spec": {"clusterIP": ip, "ports": [{"port": 80}]}}));
    for name in ["a", "b", "c", "d", "e"] {
        api.create("svc", service(name, "")).await;
    }
    api.expect(500, "POST svc", service("f", "")).await;
    api.expect(422, "POST svc", service("g", "10.97.0.9")).await;
    let more = json!({"metadata": {"finalizers": ["a.example/b"]}, "spec": {"cidrs": ["fd00::/112", "10.97.0.0/24"]}});
    api.create(&format!("{NETWORKING}/servicecidrs"), with(named("more"), more)).await;
    assert!(api.create("svc", service("f", "")).await["spec"]["clusterIP"].as_str().unwrap().starts_with("10.97.0."));
    api.create("svc", service("g", "10.97.0.9")).await;
    api.expect(200, &format!("DELETE {NETWORKING}/servicecidrs/more"), NONE).await;
    api.expect(500, "POST svc", service("h", "")).await;
}

#[tokio::test]
async fn an_address_that_a_user_has_recorded_is_taken() {
    let api = Api::start().await;
    let parent = json!({"spec": {"parentRef": {"group": "shop.example", "resource": "carts", "name": "a"}}});
    api.create(&format!("{NETWORKING}/ipaddresses"), with(named("10.96.0.77"), parent)).await;
    let service = with(named("a"), json!({"spec": {"clusterIP": "10.96.0.77", "ports": [{"port": 80}]}}));
    api.expect(422, "POST svc", service.clone()).await;
    api.expect(200, &format!("DELETE {NETWORKING}/ipaddresses/10.96.0.77"), NONE).await;
    api.create("svc", service).await;
}
