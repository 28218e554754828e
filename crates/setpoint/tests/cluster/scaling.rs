//! Autoscalers, and disruption budgets under the eviction API.

use futures_util::future::join_all;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, DEPLOYMENTS, PODS, REPLICA_SETS, WIDGETS, deployment, widget, widget_definition};
use crate::process::{Home, eventually};

const BUDGETS: &str = "/apis/policy/v1/namespaces/default/poddisruptionbudgets";
const AUTOSCALERS: &str = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers";
const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

async fn until(api: &Api, path: &str, field: &str, wanted: impl Into<Value>) {
    let wanted = wanted.into();
    let holds = async || (api.get(path).await.pointer(field) == Some(&wanted)).then_some(());
    eventually(&format!("{field} of {path} to be {wanted}"), holds).await;
}

/// Creates an object of a kind that has only just been defined.
async fn create_new(api: &Api, path: &str, object: Value) -> Value {
    eventually(path, async || api.send(Method::POST, path, Some(&object)).await.ok()).await
}

fn scale_paths() -> Value {
    let scale = json!({
        "specReplicasPath": ".spec.replicas",
        "statusReplicasPath": ".status.replicas",
        "labelSelectorPath": ".spec.selector",
    });
    json!({"scale": scale})
}

async fn add_budget(api: &Api, mut spec: Value) -> String {
    spec["selector"] = json!({"matchLabels": {"app": "web"}});
    api.create(BUDGETS, json!({"metadata": {"name": "web"}, "spec": spec})).await;
    format!("{BUDGETS}/web")
}

async fn evict(api: &Api, pod: &str) -> Option<i32> {
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}});
    let reply = api.send(Method::POST, &format!("{PODS}/{pod}/eviction"), Some(&eviction)).await;
    reply.map_or_else(|error| error.code(), |_| Some(201))
}

async fn set_ready(api: &Api, pod: &str, status: &str) {
    let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": status}]});
    api.patch(&format!("{PODS}/{pod}/status"), json!({"status": status})).await;
}

#[tokio::test]
async fn racing_evictions_spend_a_budget_once_and_it_follows_a_custom_owner() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    let mut definition = widget_definition();
    api.create(DEFINITIONS, definition.clone()).await;
    let uid = create_new(&api, WIDGETS, widget(json!({"replicas": 6}))).await["metadata"]["uid"].take();
    let owner =
        json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "one", "uid": uid, "controller": true});
    let names = Vec::from_iter((0..6).map(|number| format!("web-{number}")));
    for name in &names {
        let metadata = json!({"name": name, "labels": {"app": "web"}, "ownerReferences": [owner]});
        api.create(PODS, json!({"metadata": metadata, "spec": {"containers": [{"name": "main", "image": "app"}]}}))
            .await;
        set_ready(&api, name, "True").await;
    }
    let budget = add_budget(&api, json!({"maxUnavailable": 2})).await;
    until(&api, &budget, "/status/conditions/0/reason", "SyncFailed").await;
    definition["spec"]["versions"][0]["subresources"] = scale_paths();
    api.merge(&format!("{DEFINITIONS}/widgets.example.com"), definition).await;
    until(&api, &budget, "/status/disruptionsAllowed", 2).await;

    let mut codes = join_all(names.iter().map(|name| evict(&api, name))).await;
    codes.sort();
    assert_eq!(codes, [201, 201, 429, 429, 429, 429].map(Some));
    until(&api, &budget, "/status/currentHealthy", 4).await;

    let left = api.column(PODS, "/metadata/name").await;
    set_ready(&api, &left[0], "False").await;
    until(&api, &budget, "/status/currentHealthy", 3).await;
    assert_eq!(evict(&api, &left[0]).await, Some(429));
    api.merge(&budget, json!({"spec": {"unhealthyPodEvictionPolicy": "AlwaysAllow"}})).await;
    until(&api, &budget, "/status/observedGeneration", 2).await;
    assert_eq!([evict(&api, &left[0]).await, evict(&api, &left[1]).await], [Some(201), Some(429)]);

    // With no size, its `scale` cannot be read.
    api.merge(&format!("{WIDGETS}/one"), json!({"spec": {"replicas": null}})).await;
    until(&api, &budget, "/status/conditions/0/reason", "SyncFailed").await;
    api.merge(&format!("{WIDGETS}/one"), json!({"spec": {"replicas": 4}})).await;
    until(&api, &budget, "/status/disruptionsAllowed", 1).await;
}

#[tokio::test]
async fn an_autoscaler_does_not_reach_outside_its_namespace() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none --horizontal-pod-autoscaler-sync-period=50ms").await;
    let (mut definition, widgets) = (widget_definition(), "/apis/example.com/v1/widgets");
    definition["spec"]["scope"] = json!("Cluster");
    definition["spec"]["versions"][0]["subresources"] = scale_paths();
    api.create(DEFINITIONS, definition).await;
    create_new(&api, widgets, widget(json!({"replicas": 5}))).await;
    let target = json!({"apiVersion": "example.com/v1", "kind": "Widget", "name": "one"});
    let spec = json!({"scaleTargetRef": target, "maxReplicas": 1});
    api.create(AUTOSCALERS, json!({"metadata": {"name": "one"}, "spec": spec})).await;
    let message = "cannot read the target's scale: widgets.example.com are not in namespaces";
    until(&api, &format!("{AUTOSCALERS}/one"), "/status/conditions/0/message", message).await;
    assert_eq!(api.get(&format!("{widgets}/one")).await["spec"]["replicas"], 5);
}

#[tokio::test]
async fn a_budget_expects_what_the_deployment_wants_and_not_what_its_sets_have() {
    let home = Home::new();
    // Without its controller, no set or pod follows the Deployment's change of size.
    let (_cluster, api) = home.up("--runtime=simulated --controllers=*,-deployment").await;
    let uid = api.create(DEPLOYMENTS, deployment("web", 4)).await["metadata"]["uid"].take();
    let mut set = deployment("web", 3);
    set["kind"] = json!("ReplicaSet");
    set["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "uid": uid, "controller": true}]);
    api.create(REPLICA_SETS, set).await;
    let budget = add_budget(&api, json!({"minAvailable": "50%"})).await;
    until(&api, &budget, "/status/disruptionsAllowed", 1).await;
    api.patch(&format!("{DEPLOYMENTS}/web"), json!({"spec": {"replicas": 6}})).await;
    until(&api, &budget, "/status/conditions/0/reason", "InsufficientPods").await;
    assert_eq!(api.get(&budget).await["status"]["expectedPods"], 6);
}

#[tokio::test]
async fn autoscalers_size_a_deployment_and_a_custom_kind_by_a_queue() {
    let home = Home::new();
    let flags = "--horizontal-pod-autoscaler-sync-period=50ms --horizontal-pod-autoscaler-downscale-stabilization=0";
    let (_cluster, api) = home.up(&format!("--runtime=none {flags}")).await;
    // A list of custom objects with a `value` reads like an adapter's answer.
    let (group, mut adapter, mut widgets) = ("external.metrics.k8s.io", widget_definition(), widget_definition());
    let approval = json!({"api-approved.kubernetes.io": "unapproved"});
    adapter["metadata"] = json!({"name": format!("queue.{group}"), "annotations": approval});
    adapter["spec"]["group"] = json!(group);
    adapter["spec"]["names"] = json!({"plural": "queue", "kind": "Length"});
    adapter["spec"]["versions"][0]["name"] = json!("v1beta1");
    widgets["spec"]["versions"][0]["subresources"] = scale_paths();
    tokio::join!(api.create(DEFINITIONS, adapter), api.create(DEFINITIONS, widgets));
    api.create(DEPLOYMENTS, deployment("web", 1)).await;
    create_new(&api, WIDGETS, widget(json!({"replicas": 1, "selector": "app=one"}))).await;

    let targets = [("apps/v1", "Deployment", "web", DEPLOYMENTS), ("example.com/v1", "Widget", "one", WIDGETS)];
    for (api_version, kind, name, _) in targets {
        let source = json!({"metric": {"name": "queue"}, "target": {"type": "AverageValue", "averageValue": "10"}});
        let spec = json!({
            "scaleTargetRef": {"apiVersion": api_version, "kind": kind, "name": name},
            "maxReplicas": 9,
            "metrics": [{"type": "External", "external": source}],
        });
        api.create(AUTOSCALERS, json!({"metadata": {"name": name}, "spec": spec})).await;
        until(&api, &format!("{AUTOSCALERS}/{name}"), "/status/conditions/1/reason", "FailedGetExternalMetric").await;
    }
    let queue = format!("/apis/{group}/v1beta1/namespaces/default/queue");
    let empty = json!({"apiVersion": format!("{group}/v1beta1"), "kind": "Length", "metadata": {"name": "all"}});
    create_new(&api, &queue, empty).await;
    for (length, size, limit) in [("500", 9, "TooManyReplicas"), ("25", 3, "DesiredWithinRange")] {
        api.merge(&format!("{queue}/all"), json!({"value": length})).await;
        for (_, _, name, collection) in targets {
            until(&api, &format!("{collection}/{name}"), "/spec/replicas", size).await;
            until(&api, &format!("{AUTOSCALERS}/{name}"), "/status/conditions/2/reason", limit).await;
        }
    }
}
