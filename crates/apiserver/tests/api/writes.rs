use futures_util::future::join_all;
use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn the_server_owns_identity_and_refuses_a_second_object_of_one_name() {
    let api = Api::start().await;
    let sent = json!({"metadata": {"name": "a", "uid": "mine", "deletionTimestamp": "2020-01-01T00:00:00Z"}});
    let created = api.create("cm", sent).await;
    assert_eq!(created["metadata"]["uid"].as_str().unwrap().len(), 36);
    assert_eq!(created["metadata"]["deletionTimestamp"], NONE);
    assert_eq!(api.get("cm/a").await, created);
    assert_eq!(api.expect(409, "POST cm", named("a")).await["reason"], "AlreadyExists");

    let generated = api.create("cm", json!({"metadata": {"generateName": "job-"}})).await;
    assert!(name(&generated).starts_with("job-") && name(&generated).len() == 9);
}

#[tokio::test]
async fn an_update_must_mean_the_stored_object_and_version() {
    let api = Api::start().await;
    let first = api.create("cm", named("a")).await;
    let second = api.expect(200, "PUT cm/a", with(first.clone(), json!({"data": {"k": "v"}}))).await;
    assert!(version(&second) > version(&first));
    api.expect(409, "PUT cm/a", first.clone()).await;
    api.expect(409, "MERGE cm/a", json!({"metadata": {"resourceVersion": version(&first).to_string()}})).await;
    api.expect(409, "PUT cm/a", json!({"metadata": {"name": "a", "uid": "other"}})).await;
    api.expect(400, "PUT cm/a", named("b")).await;
    api.expect(400, "PUT cm/a", json!({"metadata": {"name": "a", "namespace": "kube-system"}})).await;
    api.expect(400, "PUT cm/a", with(named("a"), json!({"kind": "Secret"}))).await;
    api.expect(404, "PUT cm/b", named("b")).await;
    assert_eq!(api.get("cm/a").await, second);

    api.expect(201, "PUT leases/a", named("a")).await;
    assert_eq!(blamed(&api.expect(422, "PUT leases/a", named("a")).await), ["metadata.resourceVersion"]);
}

#[tokio::test]
async fn dry_runs_and_writes_that_change_nothing_take_no_revision() {
    let api = Api::start().await;
    let created = api.create("deploy", deployment("web")).await;
    assert_eq!(api.expect(200, "PUT deploy/web", deployment("web")).await, created);
    assert_eq!(api.expect(200, "MERGE deploy/web", json!({"spec": {"replicas": null}})).await, created);
    let tried = api.expect(200, "MERGE deploy/web?dryRun=All", json!({"spec": {"replicas": 5}})).await;
    assert_eq!((&tried["spec"]["replicas"], version(&tried)), (&json!(5), version(&created)));
    api.create("deploy?dryRun=All", deployment("other")).await;
    api.expect(409, "POST deploy?dryRun=All", deployment("web")).await;
    api.expect(200, "DELETE deploy/web?dryRun=All", json!({"propagationPolicy": "Background"})).await;
    api.expect(200, "DELETE deploy?dryRun=All", NONE).await;
    assert_eq!(version(&api.get("deploy").await), version(&created));
}

#[tokio::test]
async fn each_patch_type_applies_its_own_rules() {
    let api = Api::start().await;
    api.create("deploy", deployment("web")).await;
    let side = json!({"spec": {"template": {"spec": {"containers": [{"name": "side", "image": "side"}]}}}});
    let count = |object: serde_json::Value| object["spec"]["template"]["spec"]["containers"].as_array().unwrap().len();
    assert_eq!(count(api.expect(200, "STRATEGIC deploy/web", side.clone()).await), 2);
    assert_eq!(count(api.expect(200, "MERGE deploy/web", side).await), 1);
    let operations = json!([{"op": "replace", "path": "/spec/replicas", "value": 3}]);
    assert_eq!(api.expect(200, "JSONPATCH deploy/web", operations).await["metadata"]["generation"], 4);

    api.expect(422, "JSONPATCH deploy/web", json!([{"op": "test", "path": "/spec/replicas", "value": 9}])).await;
    api.expect(400, "JSONPATCH deploy/web", json!({})).await;
    assert_eq!(blamed(&api.expect(422, "MERGE deploy/web", json!({"spec": {"replicas": "x"}})).await), ["patch"]);
    api.with("content-type", "application/apply-patch+cbor").expect(415, "PATCH deploy/web", json!({})).await;
}

#[tokio::test]
async fn no_concurrent_patch_is_lost() {
    let api = Api::start().await;
    api.create("cm", named("a")).await;
    let patch = |number: u32| {
        let api = api.clone();
        tokio::spawn(async move { api.expect(200, "MERGE cm/a", json!({"data": {format!("k{number}"): ""}})).await })
    };
    join_all((0..50).map(patch)).await.into_iter().for_each(|outcome| drop(outcome.unwrap()));
    assert_eq!(api.get("cm/a").await["data"].as_object().unwrap().len(), 50);
}

#[tokio::test]
async fn unknown_fields_are_warned_about_refused_or_ignored() {
    let api = Api::start().await;
    let odd = |name| with(named(name), json!({"colour": "red"}));
    assert_eq!(api.send("POST cm", odd("a")).await.headers["warning"], r#"299 - "unknown field \"colour\"""#);
    assert!(!api.send("POST cm?fieldValidation=Ignore", odd("b")).await.headers.contains_key("warning"));
    api.expect(400, "POST cm?fieldValidation=Strict", odd("c")).await;
    api.expect(422, "MERGE cm/a?fieldValidation=Strict", odd("a")).await;
    assert_eq!(
        blamed(&api.expect(422, "POST cm?fieldValidation=x&dryRun=y", odd("c")).await),
        ["dryRun", "fieldValidation"]
    );
    assert_eq!(names(&api.get("cm").await), ["a", "b"]);
}

#[tokio::test]
async fn status_scale_and_binding_each_change_only_their_part() {
    let api = Api::start().await;
    api.create("deploy", deployment("web")).await;
    let both = json!({"spec": {"replicas": 7}, "status": {"replicas": 2}});
    let after = api.expect(200, "MERGE deploy/web/status", both).await;
    assert_eq!([&after["spec"]["replicas"], &after["status"]["replicas"], &after["metadata"]["generation"]], [1, 2, 1]);
    let scale = api.expect(200, "MERGE deploy/web/scale", json!({"spec": {"replicas": 3}})).await;
    assert_eq!((&scale["kind"], &scale["status"]["selector"]), (&json!("Scale"), &json!("app=web")));
    assert_eq!(api.get("deploy/web").await["spec"]["replicas"], 3);

    api.create("po", pod("a")).await;
    let to = |pod, node| with(named(pod), json!({"target": {"name": node}}));
    assert_eq!(api.create("po/a/binding", to("a", "one")).await["status"], "Success");
    api.expect(409, "POST po/a/binding", to("a", "two")).await;
    api.expect(404, "POST /api/v1/namespaces/default/bindings", to("b", "two")).await;
    assert_eq!(api.get("po/a").await["spec"]["nodeName"], "one");
}

#[tokio::test]
async fn a_body_or_an_object_past_its_limit_is_refused() {
    let api = Api::start().await;
    api.expect(413, "POST cm", with(named("a"), json!({"data": {"k": "x".repeat(3 << 20)}}))).await;
    assert_eq!(api.send_bytes("POST cm", "{\"a\":".repeat(100_000)).await.code, 400);

    // No field limits a container's arguments, so patches could grow the object without end.
    let path = "/spec/template/spec/containers/0/args";
    api.create("deploy", deployment("web")).await;
    api.expect(200, "JSONPATCH deploy/web", json!([{"op": "add", "path": path, "value": ["x"]}])).await;
    let grow = json!([{"op": "add", "path": format!("{path}/-"), "value": "x".repeat(2_900_000)}]);
    for code in [200, 200, 413] {
        api.expect(code, "JSONPATCH deploy/web", grow.clone()).await;
    }
}
