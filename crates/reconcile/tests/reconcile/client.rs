use serde_json::json;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Error, Key, Patch, Resource, Write};

use crate::server::Server;

#[test]
fn a_name_cannot_address_anything_but_its_object() {
    let path = |namespace, name| Resource::of::<Pod>().object_path(&Key::new(namespace, name)).ok();
    assert_eq!(path("shop", "a b?c#%é").unwrap(), "/api/v1/namespaces/shop/pods/a%20b%3Fc%23%25%C3%A9");
    for (namespace, name) in [("shop", ""), ("shop", ".."), ("shop", "a/status"), ("..", "a"), ("", "a")] {
        assert_eq!(path(namespace, name), None, "{namespace} {name}");
    }
    assert_eq!(Resource::of::<Node>().object_path(&Key::new("shop", "a")).unwrap(), "/api/v1/nodes/a");
}

#[tokio::test(start_paused = true)]
async fn each_patch_names_its_media_type() {
    let (mut server, client) = Server::start();
    let node: Node = setpoint_api::json::from_value(json!({"metadata": {"name": "a"}})).unwrap();
    for (patch, media_type) in [
        (Patch::Json(json!([])), "application/json-patch+json"),
        (Patch::Merge(json!({})), "application/merge-patch+json"),
        (Patch::Strategic(json!({})), "application/strategic-merge-patch+json"),
    ] {
        let write = Write::patch(&node, patch).subresource("status");
        let (_, call) =
            tokio::join!(client.write(&write), async { server.expect("PATCH /api/v1/nodes/a/status").await.headers });
        assert_eq!(call["content-type"], media_type);
    }
}

#[tokio::test(start_paused = true)]
async fn each_way_to_fail_names_its_cause() {
    let ((mut server, client), key) = (Server::start(), Key::cluster("a"));
    for (answer, told) in [
        (Some((403, r#"{"kind":"Status","message":"not yours"}"#)), "not yours"),
        (Some((502, "<b>down</b>\n")), r#"the API server answered 502 Bad Gateway: "<b>down</b>""#),
        (Some((200, "<html>")), "cannot read the API server's answer: "),
        (None, "cannot reach the API server: connection reset"),
    ] {
        let (outcome, ()) = tokio::join!(client.get::<Node>(&key), async {
            let call = server.expect("GET /api/v1/nodes/a").await;
            answer.into_iter().zip([call]).for_each(|((code, body), call)| call.stream(code).send(body));
        });
        let error = outcome.unwrap_err().to_string();
        assert!(error.starts_with(told), "{error}");
    }
    assert!(matches!(client.get::<Node>(&key).await, Err(Error::Timeout(_))));
}

#[tokio::test(start_paused = true)]
async fn discovery_prefers_the_first_version_of_each_resource_and_names_stale_groups() {
    let (mut server, client) = Server::start();
    let resource = |name: &str| json!({"resource": name, "responseKind": {"kind": name}, "scope": "Namespaced"});
    let versions = json!([
        {"version": "v2", "resources": [resource("cats"), {"resource": "only-subresources"}]},
        {"version": "v1", "resources": [resource("cats"), resource("dogs")], "freshness": "Stale"},
    ]);
    let (discovery, ()) = tokio::join!(client.discover(), async {
        server.expect("GET /api").await.reply(&json!({"kind": "APIGroupDiscoveryList"}));
        let groups = json!([{"metadata": {"name": "pets"}, "versions": versions}]);
        server.expect("GET /apis").await.reply(&json!({"kind": "APIGroupDiscoveryList", "items": groups}));
    });
    let discovery = discovery.unwrap();
    let found =
        discovery.resources.iter().map(|it| format!("{} {} {}", it.resource, it.resource.version, it.preferred));
    assert_eq!(Vec::from_iter(found), ["cats.pets v2 true", "cats.pets v1 false", "dogs.pets v1 true"]);
    assert_eq!(discovery.stale, ["pets/v1"]);
}
