use serde_json::{Value, json};

use crate::harness::*;

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";

fn definition(group: &str, kind: &str, description: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "description": description}});
    let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": schema}]);
    let spec =
        json!({"group": group, "scope": "Cluster", "names": {"plural": plural, "kind": kind}, "versions": versions});
    with(named(&format!("{plural}.{group}")), json!({"spec": spec}))
}

#[tokio::test]
async fn every_built_in_type_but_the_lists_is_explained() {
    let document = Api::start().await.get("/openapi/v2").await;
    let types = document["definitions"].as_object().unwrap();
    let bare = types.iter().filter(|(name, schema)| !name.ends_with("List") && schema["description"].is_null());
    // Kubernetes itself has a few without a description.
    assert!(bare.count() < types.len() / 20);
    let strategy = &types["io.k8s.api.apps.v1.DeploymentStrategy"]["properties"];
    assert!(strategy["type"]["description"].as_str().unwrap().contains("\"Recreate\""));
    assert!(strategy["rollingUpdate"]["description"].is_string());
}

#[tokio::test]
async fn a_change_to_a_definition_shows_at_once_and_moves_only_its_own_link() {
    let api = Api::start().await;
    for (group, kind) in [("a.example", "Pie"), ("a.example", "Tart"), ("b.example", "Bun")] {
        api.create(DEFINITIONS, definition(group, kind, "Old.")).await;
    }
    let (mut indexes, pies) = (Vec::new(), format!("{DEFINITIONS}/pies.a.example"));
    for description in ["Old.", "New."] {
        api.expect(200, &format!("MERGE {pies}"), definition("a.example", "Pie", description)).await;
        let index = api.get("/openapi/v3").await["paths"].take();
        let v3 = api.get(index["apis/a.example/v1"]["serverRelativeURL"].as_str().unwrap()).await;
        for schemas in [&v3["components"]["schemas"], &api.get("/openapi/v2").await["definitions"]] {
            assert_eq!(schemas["example.a.v1.Pie"]["description"], description);
            assert_eq!(schemas["example.a.v1.Tart"]["description"], "Old.");
            assert!(schemas["example.a.v1.Tart"]["properties"]["kind"]["description"].is_string());
        }
        indexes.push(index);
    }
    let moved = indexes[0].as_object().unwrap().iter().filter(|(path, link)| indexes[1][path] != **link);
    assert!(moved.map(|(path, _)| path).eq(["apis/a.example/v1"]));
    assert_eq!(api.send("GET /openapi/v3/apis/a.example/v2", NONE).await.code, 404);
}

#[tokio::test]
async fn protobuf_has_its_own_type_and_tag() {
    let api = Api::start().await;
    let tag = api.send("GET /openapi/v2", NONE).await.headers["etag"].clone();
    let api = api.with("if-none-match", tag.to_str().unwrap());
    assert_eq!(api.send("GET /openapi/v2", NONE).await.code, 304);
    let accept = "application/com.github.proto-openapi.spec.v2@v1.0+protobuf";
    let reply = api.with("accept", accept).send("GET /openapi/v2", NONE).await;
    assert_eq!((reply.code, reply.headers["content-type"].to_str().unwrap()), (200, &*accept.replace('@', ".")));
    assert_eq!(api.with("accept", "text/html").send("GET /openapi/v2", NONE).await.code, 406);
}
