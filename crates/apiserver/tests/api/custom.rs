use futures_util::future::join_all;
use serde_json::{Value, json};
use setpoint_store::Store;

use crate::harness::*;

pub(crate) const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
pub(crate) const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/widgets.example.com";

/// The path of the widgets in a version, followed by `rest`.
pub(crate) fn widgets(version: &str, rest: &str) -> String {
    format!("/apis/example.com/{version}/namespaces/default/widgets{rest}")
}

pub(crate) fn version_of(name: &str, storage: bool, fields: Value) -> Value {
    let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": fields}}});
    json!({"name": name, "served": true, "storage": storage, "schema": {"openAPIV3Schema": schema}})
}

pub(crate) fn definition(plural: &str, kind: &str, versions: Value) -> Value {
    let names = json!({"plural": plural, "kind": kind});
    let spec = json!({"group": "example.com", "scope": "Namespaced", "names": names, "versions": versions});
    with(named(&format!("{plural}.example.com")), json!({"spec": spec}))
}

pub(crate) fn widget(version: &str, name: &str, spec: Value) -> Value {
    with(named(name), json!({"apiVersion": format!("example.com/{version}"), "kind": "Widget", "spec": spec}))
}

fn sized(size: Value) -> Value {
    json!([version_of("v1", true, json!({"size": with(json!({"type": "integer"}), size)}))])
}

async fn with_widgets(store: Store) -> Api {
    let api = Api::on(store, config()).await;
    api.create(DEFINITIONS, definition("widgets", "Widget", sized(json!({})))).await;
    api
}

async fn redefine(api: &Api, versions: Value) {
    api.expect(200, &format!("MERGE {DEFINITION}"), json!({"spec": {"versions": versions}})).await;
}

#[tokio::test]
async fn a_kind_is_served_to_the_very_next_request_and_after_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let api = with_widgets(store.clone()).await;
    let created = api.create(&widgets("v1", ""), widget("v1", "a", json!({"size": 1}))).await;
    assert_eq!(api.get("/apis/example.com/v1").await["resources"][0]["singularName"], "widget");
    store.close().await;

    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    let list = api.get(&widgets("v1", "")).await;
    assert_eq!((&list["kind"], &list["items"]), (&json!("WidgetList"), &json!([created])));
}

#[tokio::test]
async fn custom_objects_have_no_protobuf_form_and_no_strategic_merge() {
    let (api, protobuf) = (with_widgets(Store::in_memory()).await, "application/vnd.kubernetes.protobuf");
    api.create(&widgets("v1", ""), widget("v1", "a", json!({}))).await;
    api.expect(400, &format!("POST {}", widgets("v1", "")), named("b")).await;
    api.expect(415, &format!("STRATEGIC {}", widgets("v1", "/a")), json!({})).await;
    api.with("content-type", protobuf).expect(415, &format!("POST {}", widgets("v1", "")), named("b")).await;
    assert_eq!(api.with("accept", protobuf).send(&format!("GET {}", widgets("v1", "/a")), NONE).await.code, 406);
    api.with("accept", &format!("{protobuf},application/json")).get(&widgets("v1", "/a")).await;
}

#[tokio::test]
async fn of_definitions_that_race_for_a_kind_one_wins_and_another_inherits() {
    let api = Api::start().await;
    let plurals = ["as", "bs", "cs"];
    join_all(plurals.map(|plural| api.create(DEFINITIONS, definition(plural, "Widget", sized(json!({})))))).await;
    let mut winners = Vec::new();
    for _ in plurals {
        let served = api.get("/apis/example.com/v1").await["resources"].as_array().unwrap().clone();
        let [winner] = &served[..] else { panic!("{served:?}") };
        let plural = winner["name"].as_str().unwrap();
        let mut watch = api.watch(&format!("{DEFINITIONS}?watch=1")).await;
        api.expect(200, &format!("DELETE {DEFINITIONS}/{plural}.example.com"), NONE).await;
        while watch.event().await.unwrap()["type"] != "DELETED" {}
        winners.push(plural.to_owned());
    }
    winners.sort();
    assert_eq!(winners, plurals);
}

#[tokio::test]
async fn a_new_default_shows_in_old_objects_and_ends_watches_but_a_description_does_not() {
    let api = with_widgets(Store::in_memory()).await;
    let mut watch = api.watch(&widgets("v1", "?watch=1")).await;
    redefine(&api, sized(json!({"description": "How big."}))).await;
    api.create(&widgets("v1", ""), widget("v1", "a", json!({}))).await;
    watch.expect(&["ADDED a"]).await;

    redefine(&api, sized(json!({"default": 7}))).await;
    assert_eq!(watch.event().await, None);
    assert_eq!(api.get(&widgets("v1", "/a")).await["spec"]["size"], 7);
    assert_eq!(api.get(&widgets("v1", "")).await["items"][0]["spec"]["size"], 7);
    assert_eq!(api.watch(&widgets("v1", "?watch=1")).await.expect(&["ADDED a"]).await[0]["spec"]["size"], 7);
}

#[tokio::test]
async fn selectable_fields_filter_pages_and_watches() {
    let api = with_widgets(Store::in_memory()).await;
    for (name, size) in [("a", 1), ("b", 2), ("c", 2), ("d", 1), ("e", 1)] {
        api.create(&widgets("v1", ""), widget("v1", name, json!({"size": size}))).await;
    }
    let path = |more: &str| widgets("v1", &format!("?fieldSelector=spec.size=1&{more}"));
    api.expect(400, &format!("GET {}", path("")), NONE).await;
    let selectable = json!({"selectableFields": [{"jsonPath": ".spec.size"}]});
    redefine(&api, json!([with(sized(json!({}))[0].clone(), selectable)])).await;

    let first = api.get(&path("limit=2")).await;
    assert_eq!(names(&first), ["a", "d"]);
    let token = first["metadata"]["continue"].as_str().unwrap();
    assert_eq!(names(&api.get(&path(&format!("continue={token}"))).await), ["e"]);
    let mut watch = api.watch(&path(&format!("watch=1&resourceVersion={}", version(&first)))).await;
    for (name, size) in [("/c", 3), ("/b", 1), ("/a", 2)] {
        api.expect(200, &format!("MERGE {}", widgets("v1", name)), json!({"spec": {"size": size}})).await;
    }
    watch.expect(&["ADDED b", "DELETED a"]).await;
}

#[tokio::test]
async fn a_deleted_definition_takes_nothing_new_and_goes_after_its_objects_even_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path()).unwrap();
    let api = with_widgets(store.clone()).await;
    let held = with(widget("v1", "a", json!({})), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    let created = api.create(&widgets("v1", ""), held).await;
    let mut watch = api.watch(&widgets("v1", &format!("?watch=1&resourceVersion={}", version(&created)))).await;
    api.expect(200, &format!("DELETE {DEFINITION}"), NONE).await;
    api.expect(403, &format!("POST {}", widgets("v1", "")), widget("v1", "b", json!({}))).await;
    watch.expect(&["MODIFIED a"]).await;
    store.close().await;

    let api = Api::on(Store::open(folder.path()).unwrap(), config()).await;
    let (mut definitions, mut objects) =
        (api.watch(&format!("{DEFINITIONS}?watch=1")).await, api.watch(&widgets("v1", "?watch=1")).await);
    api.expect(200, &format!("MERGE {}", widgets("v1", "/a")), json!({"metadata": {"finalizers": null}})).await;
    objects.expect(&["ADDED a", "DELETED a"]).await;
    assert_eq!(objects.event().await, None);
    while definitions.event().await.unwrap()["type"] != "DELETED" {}
    assert_eq!(api.send(&format!("GET {}", widgets("v1", "")), NONE).await.code, 404);

    api.create(DEFINITIONS, definition("widgets", "Widget", sized(json!({})))).await;
    assert!(names(&api.get(&widgets("v1", "")).await).is_empty());
}

#[tokio::test]
async fn a_definition_cannot_take_over_what_is_built_in() {
    let api = Api::start().await;
    let approved = json!({"api-approved.kubernetes.io": "unapproved"});
    let metadata = json!({"name": "leases.coordination.k8s.io", "annotations": approved});
    let twin = json!({"metadata": metadata, "spec": {"group": "coordination.k8s.io"}});
    api.create("leases", named("a")).await;
    api.create(DEFINITIONS, with(definition("leases", "Lease", sized(json!({}))), twin)).await;
    assert_eq!(api.get("/apis/coordination.k8s.io/v1").await["resources"].as_array().unwrap().len(), 1);
    let mut watch = api.watch(&format!("{DEFINITIONS}?watch=1")).await;
    api.expect(200, &format!("DELETE {DEFINITIONS}/leases.coordination.k8s.io"), NONE).await;
    while watch.event().await.unwrap()["type"] != "DELETED" {}
    api.get("leases/a").await;
}

#[tokio::test]
async fn the_deepest_object_that_is_stored_can_be_listed_in_every_form() {
    let api = Api::start().await;
    let free = json!({"free": {"x-kubernetes-preserve-unknown-fields": true}});
    api.create(DEFINITIONS, definition("widgets", "Widget", json!([version_of("v1", true, free)]))).await;
    let nested =
        |levels| widget("v1", "a", json!({"free": (2..levels).fold(json!(1), |inner, _| json!({"a": inner}))}));
    api.expect(400, &format!("POST {}", widgets("v1", "")), nested(101)).await;
    api.create(&widgets("v1", ""), nested(100)).await;
    for accept in ["application/yaml", "application/json;as=Table;g=meta.k8s.io;v=v1"] {
        let reply =
            api.with("accept", accept).send(&format!("GET {}", widgets("v1", "?includeObject=Object")), NONE).await;
        assert_eq!(reply.code, 200, "{}", reply.text());
    }
}

#[tokio::test]
async fn what_a_definition_of_the_other_scope_left_behind_holds_up_no_deletion() {
    let api = with_widgets(Store::in_memory()).await;
    let held = with(widget("v1", "a", json!({})), json!({"metadata": {"finalizers": ["example.com/hold"]}}));
    api.create(&widgets("v1", ""), held).await;
    api.expect(200, &format!("DELETE {DEFINITION}"), NONE).await;
    api.expect(200, &format!("MERGE {DEFINITION}"), json!({"metadata": {"finalizers": null}})).await;

    let again = with(definition("widgets", "Widget", sized(json!({}))), json!({"spec": {"scope": "Cluster"}}));
    api.create(DEFINITIONS, again).await;
    api.get("/apis/example.com/v1/widgets").await;
    let mut watch = api.watch(&format!("{DEFINITIONS}?watch=1")).await;
    api.expect(200, &format!("DELETE {DEFINITION}"), NONE).await;
    while watch.event().await.unwrap()["type"] != "DELETED" {}
}

#[tokio::test]
async fn a_custom_kind_can_be_selected_by_a_node_name_of_its_own() {
    let (api, plain) = (Api::start().await, version_of("v1", true, json!({"nodeName": {"type": "string"}})));
    let versions = json!([with(plain, json!({"selectableFields": [{"jsonPath": ".spec.nodeName"}]}))]);
    api.create(DEFINITIONS, definition("widgets", "Widget", versions)).await;
    let create = async |name, node| api.create(&widgets("v1", ""), widget("v1", name, json!({"nodeName": node}))).await;
    create("a", "one").await;
    create("b", "two").await;
    let path = widgets("v1", "?fieldSelector=spec.nodeName=one");
    assert_eq!(names(&api.get(&path).await), ["a"]);
    let mut watch = api.watch(&format!("{path}&watch=1")).await;
    create("c", "one").await;
    watch.expect(&["ADDED a", "ADDED c"]).await;
}
