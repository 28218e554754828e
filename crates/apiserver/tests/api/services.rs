use std::collections::BTreeSet;

use futures_util::future::join_all;
use serde_json::{Value, json};
use setpoint_apiserver::{Config, Settings};
use setpoint_store::Store;

use crate::harness::*;

fn service(name: &str, spec: Value) -> Value {
    with(named(name), json!({"spec": with(json!({"type": "NodePort", "ports": [{"port": 80}]}), spec)}))
}

fn fixed(name: &str) -> Value {
    service(name, json!({"clusterIP": "10.96.0.20", "ports": [{"port": 80, "nodePort": 30020}]}))
}

fn with_ports(node_ports: std::ops::RangeInclusive<u16>) -> Config {
    Config { settings: Settings { node_ports, ..Settings::default() }, ..config() }
}

#[tokio::test]
async fn claims_come_and_go_with_their_service() {
    let api = Api::start().await;
    api.create("svc?dryRun=All", fixed("a")).await;
    api.create("svc", fixed("a")).await;
    api.expect(422, "POST svc", fixed("b")).await;
    api.expect(200, "DELETE svc/a", NONE).await;
    api.create("svc", fixed("b")).await;
}

#[tokio::test]
async fn concurrent_services_share_nothing_and_use_the_whole_range() {
    let api = Api::on(Store::in_memory(), with_ports(30000..=30039)).await;
    let creations = (0..40).map(|number| api.create("svc", service(&format!("s{number}"), json!({}))));
    let created = join_all(creations).await;
    for field in ["/spec/clusterIP", "/spec/ports/0/nodePort"] {
        assert_eq!(BTreeSet::from_iter(created.iter().map(|it| it.pointer(field).unwrap().to_string())).len(), 40);
    }
    api.expect(500, "POST svc", service("more", json!({}))).await;
}

#[tokio::test]
async fn a_service_may_have_more_node_ports_than_a_commit_has_keys() {
    let ports = Vec::from_iter((1..=300).map(|port| json!({"name": format!("p{port}"), "port": port})));
    let created = Api::start().await.create("svc", service("media", json!({"ports": ports}))).await;
    assert!(created["spec"]["ports"][299]["nodePort"].is_number());
}

#[tokio::test]
async fn claims_outlast_restarts_and_a_change_of_range() {
    let folder = tempfile::tempdir().unwrap();
    for (round, range) in [30000..=32767, 31000..=32767, 29990..=30100].into_iter().enumerate() {
        let store = Store::open(folder.path()).unwrap();
        let api = Api::on(store.clone(), with_ports(range)).await;
        if round == 0 {
            api.create("svc", fixed("a")).await;
        }
        api.create("svc", service(&format!("s{round}"), json!({}))).await;
        api.expect(422, "POST svc", service("b", json!({"clusterIP": "10.96.0.20"}))).await;
        api.expect(422, "POST svc", service("b", json!({"ports": [{"port": 80, "nodePort": 30020}]}))).await;
        store.close().await;
    }
}

#[tokio::test]
async fn a_selector_with_a_slip_is_warned_about_to_those_who_may_see_the_pods() {
    let api = Api::start().await;
    api.create("po", with(pod("a"), json!({"metadata": {"labels": {"app": "checkout"}}}))).await;
    api.create("deploy", deployment("billing")).await;
    let warning = async |api: &Api, selector: &Value| {
        let service =
            json!({"metadata": {"generateName": "a-"}, "spec": {"selector": selector, "ports": [{"port": 80}]}});
        let reply = api.send("POST svc", service).await;
        assert_eq!(reply.code, 201, "{}", reply.text());
        reply.headers.get("warning").map(|text| text.to_str().unwrap().to_owned())
    };
    let (slip, planned) = (json!({"app": "chekout"}), &deployment("billing")["spec"]["template"]["metadata"]["labels"]);
    assert!(warning(&api, &slip).await.unwrap().contains("no pod has app=chekout; did you mean app=checkout?"));
    assert!(warning(&api, &json!({"App": planned["app"]})).await.is_some());
    for fine in [&json!({"app": "checkout"}), &json!({"app": "unrelated"}), planned] {
        assert_eq!(warning(&api, fine).await, None);
    }
    let blind = api.granting(json!([{"apiGroups": [""], "resources": ["services"], "verbs": ["create"]}])).await;
    assert_eq!(warning(&blind, &slip).await, None);
}
