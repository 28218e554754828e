use serde_json::json;
use setpoint_store::Store;

use crate::harness::*;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[tokio::test]
async fn both_kinds_of_discovery_name_the_same_resources_and_each_can_be_listed() {
    let api = Api::start().await;
    let mut listed = 0;
    for root in ["/api", "/apis"] {
        for group in api.with("accept", AGGREGATED).get(root).await["items"].as_array().unwrap() {
            let version = &group["versions"][0];
            let path = format!("{root}/{}/{}", name(group), version["version"].as_str().unwrap()).replace("//", "/");
            let plain = api.get(&path).await;
            let whole =
                plain["resources"].as_array().unwrap().iter().filter(|it| !it["name"].to_string().contains('/'));
            let aggregated = version["resources"].as_array().unwrap();
            assert!(whole.map(|it| &it["name"]).eq(aggregated.iter().map(|it| &it["resource"])), "{path}");
            for resource in aggregated.iter().filter(|it| it["verbs"].as_array().unwrap().contains(&json!("list"))) {
                let list = api.get(&format!("{path}/{}", resource["resource"].as_str().unwrap())).await;
                assert_eq!(list["kind"], format!("{}List", resource["responseKind"]["kind"].as_str().unwrap()));
                listed += 1;
            }
        }
    }
    assert!(listed >= 16);
    assert_eq!(api.get("/apis/apps").await["preferredVersion"]["groupVersion"], "apps/v1");
}

#[tokio::test]
async fn each_link_in_the_openapi_index_leads_to_a_document_that_clients_can_cache() {
    let api = Api::start().await;
    let index = api.get("/openapi/v3").await;
    assert!(index["paths"]["apis/apps/v1"].is_object());
    for link in index["paths"].as_object().unwrap().values() {
        let line = format!("GET {}", link["serverRelativeURL"].as_str().unwrap());
        let reply = api.send(&line, NONE).await;
        assert_eq!(reply.json()["openapi"], "3.0.0");
        assert!(reply.headers["cache-control"].to_str().unwrap().contains("immutable"));
        assert_eq!(
            api.with("if-none-match", reply.headers["etag"].to_str().unwrap()).send(&line, NONE).await.code,
            304
        );
    }
}

#[tokio::test]
async fn unknown_addresses_and_methods_are_told_apart() {
    let api = Api::start().await;
    for (line, code) in [
        ("GET /api/v1/gadgets", 404),
        ("GET /api/v2", 404),
        ("GET /apis/example.com/v1/things", 404),
        ("GET /apis//", 200),
        ("GET ns/default/nodes", 404),
        ("GET /api/v1/pods/a", 404),
        ("GET cm/a/status", 404),
        ("GET /readyz/nothing", 404),
        ("GET cm/a%25b", 400),
        ("PUT cm", 405),
        ("POST cm/a", 405),
        ("POST /api/v1/pods", 405),
        ("DELETE ns", 405),
        ("DELETE po/a/status", 405),
        ("OPTIONS cm", 405),
        ("POST /version", 405),
    ] {
        assert_eq!(api.send(line, NONE).await.code, code, "{line}");
    }
}

#[tokio::test]
async fn readiness_follows_the_store() {
    let store = Store::in_memory();
    let api = Api::on(store.clone(), config()).await;
    assert_eq!(api.send("GET /readyz", NONE).await.text(), "ok");
    store.close().await;
    assert!(api.send("GET /readyz", NONE).await.text().contains("[-]store failed"));
    for (path, code) in
        [("/readyz", 500), ("/readyz/ping", 200), ("/readyz?exclude=store", 200), ("/livez", 200), ("cm", 503)]
    {
        assert_eq!(api.send(&format!("GET {path}"), NONE).await.code, code, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_timeout_parameter_cuts_a_wait_short_but_is_nothing_to_a_watch() {
    let api = Api::start().await;
    let status = api.expect(504, "GET cm?resourceVersion=999999&timeout=1s", NONE).await;
    assert!(status["message"].as_str().unwrap().contains("more than 1s"), "{status}");
    api.expect(400, "GET cm?timeout=soon", NONE).await;
    api.watch("ns?watch=1&timeout=soon").await.expect(&["ADDED default"]).await;
}
