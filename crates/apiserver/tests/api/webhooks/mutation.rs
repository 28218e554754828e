//! What becomes of a webhook's patch.

use super::*;

#[tokio::test]
async fn an_added_container_gets_its_defaults_and_its_token_before_it_is_validated() {
    let (hooks, api) = Hooks::around_every_write().await;
    hooks.respond("m", setting("/spec/containers/-", json!({"name": "proxy", "image": "proxy:1", "stray": 1})));
    let created = api.create("po", pod("a")).await;
    let (spec, proxy) = (&created["spec"], &created["spec"]["containers"][1]);
    assert_eq!((&proxy["imagePullPolicy"], &proxy["stray"]), (&json!("IfNotPresent"), &NONE));
    assert_eq!(proxy["volumeMounts"], spec["containers"][0]["volumeMounts"]);
    assert_eq!(spec["volumes"].as_array().unwrap().len(), 1);
    assert_eq!(&hooks.asked()[1].1["object"]["spec"], spec);
    assert!(!created["metadata"]["managedFields"].to_string().contains("proxy"));
}

#[tokio::test]
async fn a_webhook_is_asked_again_if_it_wants_and_the_object_has_changed_since() {
    let (hooks, api) = (Hooks::start().await, Api::start().await);
    let again = |name| hooks.hook(name, json!({"reinvocationPolicy": "IfNeeded"}));
    register(&api, MUTATING, [again("a"), again("b"), hooks.hook("c", json!({}))]).await;
    api.create(MUTATING, with(named("aaa"), json!({"webhooks": [hooks.hook("first", json!({}))]}))).await;
    let label = setting("/metadata/labels", json!({"a": "b"}));
    // The ServiceAccount plugin gives it a mount in the second round.
    let container = setting("/spec/containers/1", json!({"name": "proxy", "image": "proxy"}));
    for (name, response, expected) in [
        ("c", patching(json!([])), "first a b c"),
        ("c", setting("/metadata/name", json!("a")), "first a b c"),
        ("a", label.clone(), "first a b c"),
        ("b", label.clone(), "first a b c a"),
        ("c", label, "first a b c a b"),
        ("first", container, "first a b c a b"),
    ] {
        hooks.responses.lock().clear();
        hooks.respond(name, response);
        api.create("po?dryRun=All", pod("a")).await;
        assert_eq!(hooks.order(), expected, "{name}");
    }
}

#[tokio::test]
async fn no_patch_turns_a_write_to_another_object_or_gets_past_validation() {
    let (hooks, api) = Hooks::around_every_write().await;
    api.create("cm", named("old")).await;
    let deep = (0..90).fold(json!(1), |inner, _| json!([inner]));
    let deeper = json!([
        {"op": "add", "path": "/a", "value": deep},
        {"op": "copy", "from": "/a", "path": format!("/a{}", "/0".repeat(80))},
    ]);
    let mut doubling = vec![json!({"op": "add", "path": "/a", "value": ["a".repeat(1000)]})];
    doubling.extend(vec![json!({"op": "copy", "from": "/a", "path": "/a/-"}); 40]);
    for (response, creating, updating) in [
        (setting("/metadata/name", json!("other")), 201, 422),
        (setting("/metadata/name", json!("../a")), 422, 422),
        (setting("/metadata/namespace", json!("kube-system")), 400, 400),
        (setting("/metadata/namespace", json!("")), 201, 200),
        (setting("/metadata/uid", json!("other")), 201, 422),
        (setting("/metadata/resourceVersion", json!("1")), 201, 409),
        (setting("/metadata/deletionTimestamp", json!("2030-01-01T00:00:00Z")), 201, 422),
        (setting("/metadata", NONE), 422, 422),
        (setting("/kind", json!("Secret")), 500, 500),
        (setting("/apiVersion", json!("v2")), 500, 500),
        (setting("/data", json!(3)), 500, 500),
        (setting("/data", json!({"a b": ""})), 422, 422),
        (setting("/data", json!({"a": "a".repeat(2 << 20)})), 422, 422),
        (setting("", json!([])), 500, 500),
        (setting("", NONE), 500, 500),
        (setting("/no/such/path", json!(1)), 500, 500),
        (patching(deeper), 500, 500),
        (patching(doubling.into()), 500, 500),
        (patching(json!([{}])), 500, 500),
    ] {
        hooks.respond("m", response);
        for (code, line) in [(creating, "POST cm?dryRun=All"), (updating, "PUT cm/old?dryRun=All")] {
            let reply = api.expect(code, line, named(if line.starts_with("PUT") { "old" } else { "new" })).await;
            assert!(code != 500 || message(&reply).contains("m.example.com"), "{reply}");
            let metadata = &reply["metadata"];
            let is_sound = metadata["namespace"] == "default" && metadata["uid"] != "other";
            assert!(code > 299 || (is_sound && metadata["deletionTimestamp"].is_null()), "{reply}");
        }
    }
}

#[tokio::test]
async fn an_action_cannot_be_turned_to_another_pod_and_a_deletion_takes_no_patch() {
    let (hooks, api) = Hooks::around_every_write().await;
    for name in ["a", "b"] {
        api.create("po", pod(name)).await;
    }
    hooks.respond("m", setting("/metadata/name", json!("b")));
    let binding = with(named("a"), json!({"target": {"name": "node"}}));
    for line in ["POST po/a/binding", "POST ns/default/bindings"] {
        api.expect(422, line, binding.clone()).await;
    }
    api.expect(422, "POST po/a/eviction", named("a")).await;
    assert!(message(&api.expect(500, "DELETE po/a", NONE).await).contains("a deletion takes none"));

    hooks.respond("m", setting("/container", json!("other")));
    assert!(message(&api.expect(400, "POST po/a/exec", NONE).await).contains("container other"));
    assert_eq!(hooks.asked().last().unwrap().1["object"]["container"], "other");
}

#[tokio::test]
async fn a_patch_cannot_give_a_role_more_than_its_author_has() {
    let (hooks, api) = Hooks::around_every_write().await;
    let rules = |resource| json!([{"apiGroups": ["*"], "resources": [resource], "verbs": ["create"]}]);
    api.create("roles", with(named("maker"), json!({"rules": rules("roles")}))).await;
    let grant = json!({"roleRef": {"kind": "Role", "name": "maker"}, "subjects": [{"kind": "User", "name": "ann"}]});
    api.create("bindings", with(named("maker"), grant)).await;
    for (resource, code) in [("secrets", 403), ("roles", 201)] {
        hooks.respond("m", setting("/rules", rules(resource)));
        api.acting_as("ann", &[]).expect(code, "POST roles", named("mine")).await;
    }
}

#[tokio::test]
async fn managers_that_a_patch_spoils_are_put_back() {
    let (hooks, api) = Hooks::around_every_write().await;
    hooks.respond("m", setting("/metadata/managedFields", json!([{"manager": "odd"}])));
    let reply = api.send("POST cm?fieldManager=me", with(named("a"), json!({"data": {"a": ""}}))).await;
    assert_eq!(reply.json()["metadata"]["managedFields"][0]["manager"], "me");
    assert!(reply.headers["warning"].to_str().unwrap().contains("managedFields"));
}
