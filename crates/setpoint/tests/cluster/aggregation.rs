//! One server behind another, as an aggregated API.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, CONFIG_MAPS, WIDGETS, widget, widget_definition};
use crate::process::{Home, eventually};

const NAMESPACES: &str = "/api/v1/namespaces";
const REGISTERED: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
const TRUST: &str = "/api/v1/namespaces/kube-system/configmaps/extension-apiserver-authentication";

fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

async fn until_holds(api: &Api, path: &str, condition: &str) {
    eventually(condition, async || {
        let found = api.get(path).await;
        let mut conditions = found["status"]["conditions"].as_array()?.iter();
        conditions.any(|it| it["type"] == condition && it["status"] == "True").then_some(())
    })
    .await;
}

async fn delete(api: &Api, path: &str) {
    api.send(Method::DELETE, path, None).await.unwrap();
}

async fn until_gone(api: &Api, path: &str) {
    eventually(path, async || (api.status(path).await == Some(404)).then_some(())).await;
}

/// Creates `dependent` as owned by a new ConfigMap, deletes that, and waits for the collector.
async fn collect(api: &Api, path: &str, mut dependent: Value) {
    let uid = api.create(CONFIG_MAPS, named("owner")).await["metadata"]["uid"].take();
    dependent["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": uid}]);
    api.create(path, dependent).await;
    delete(api, &format!("{CONFIG_MAPS}/owner")).await;
    until_gone(api, &format!("{path}/one")).await;
}

#[tokio::test]
async fn the_controllers_clean_up_in_a_live_back_end_and_wait_for_a_dead_one() {
    let home = Home::new();
    let (_front, api) = home.up("--runtime=none").await;
    home.write("trusted.crt", api.get(TRUST).await["data"]["requestheader-client-ca-file"].as_str().unwrap());
    let mut back = home.spawn(
        "apiserver --data-dir=far --secure-port=0 --tls-san=far.default.svc --requestheader-client-ca-file=trusted.crt \
         --requestheader-username-headers=X-Remote-User --requestheader-group-headers=X-Remote-Group",
    );
    let far = Api::connect(&back.kubeconfig().await).await;
    far.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widget_definition()).await;

    let spec = json!({"type": "ExternalName", "externalName": "127.0.0.1"});
    api.create("/api/v1/namespaces/default/services", json!({"metadata": {"name": "far"}, "spec": spec})).await;
    let spec = json!({
        "group": "example.com", "version": "v1", "groupPriorityMinimum": 1, "versionPriority": 1,
        "service": {"namespace": "default", "name": "far", "port": back.port().await},
        "caBundle": STANDARD.encode(fs::read(home.path("far/ca.crt")).unwrap()),
    });
    api.create(REGISTERED, json!({"metadata": {"name": "v1.example.com"}, "spec": spec})).await;
    until_holds(&api, &format!("{REGISTERED}/v1.example.com"), "Available").await;
    collect(&api, WIDGETS, widget(json!({}))).await;

    let (shop, in_shop) = (format!("{NAMESPACES}/shop"), WIDGETS.replace("default", "shop"));
    tokio::join!(api.create(NAMESPACES, named("shop")), far.create(NAMESPACES, named("shop")));
    api.create(&in_shop, widget(json!({}))).await;
    delete(&api, &shop).await;
    until_gone(&api, &shop).await;
    assert_eq!(far.status(&format!("{in_shop}/one")).await, Some(404));

    back.stop(Signal::KILL).await;
    assert_eq!(api.status(WIDGETS).await, Some(503));
    api.create(NAMESPACES, named("shop")).await;
    delete(&api, &shop).await;
    until_holds(&api, &shop, "NamespaceDeletionDiscoveryFailure").await;
    collect(&api, CONFIG_MAPS, named("one")).await;
    delete(&api, &format!("{REGISTERED}/v1.example.com")).await;
    until_gone(&api, &shop).await;
}

#[tokio::test]
async fn the_front_proxy_has_an_authority_of_its_own_that_lasts_and_can_be_lost() {
    let home = Home::new();
    let read = |name: &str| fs::read_to_string(home.path(&format!("data/{name}.crt"))).unwrap();
    let published = async || {
        let (mut server, api) = home.up("--runtime=none").await;
        let data = api.get(TRUST).await["data"].take();
        assert!(server.stop(Signal::TERM).await.success());
        assert_eq!(data["client-ca-file"], read("ca"));
        data["requestheader-client-ca-file"].as_str().unwrap().to_owned()
    };
    let first = published().await;
    assert!(first == read("front-proxy-ca") && first != read("ca"));
    assert_eq!(published().await, first);
    home.write("data/front-proxy-ca.key", "");
    assert_eq!(published().await, first + &read("front-proxy-ca"));

    let refusal = home.spawn_up("--proxy-client-cert-file=data/ca.crt --proxy-client-key-file=data/front-proxy-ca.key");
    assert!(refusal.refusal().await.contains("--proxy-client-key-file: the client key does not belong"));
}
