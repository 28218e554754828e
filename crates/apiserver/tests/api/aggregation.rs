use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use setpoint_apiserver::{Config, Settings};
use setpoint_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::audit::{Log, stages};
use crate::harness::*;
use crate::https::Listening;
use crate::remote::{Answer, Called, Remote, answer};

const REGISTERED: &str = "/apis/apiregistration.k8s.io/v1/apiservices";
pub(crate) const ROOT: &str = "/apis/far.example/v1";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

/// A back end with one resource, and with plain discovery only.
async fn serve_things(called: Called) -> Answer {
    let thing = json!({"$ref": "#/definitions/example.far.v1.Thing"});
    let meta = "io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta";
    match called.path.strip_prefix(ROOT).unwrap_or(&called.path) {
        "" => answer(200, json!({"resources": [{"name": "things", "kind": "Thing", "verbs": ["list"]}]})),
        "/openapi/v3" => answer(200, json!({"paths": {"apis/far.example/v1": {"serverRelativeURL": "/x?hash=AB"}}})),
        "/openapi/v2" => {
            let own = json!({"properties": {"metadata": {"$ref": format!("#/definitions/{meta}")}}});
            let paths = json!({format!("{ROOT}/things"): {"get": {"responses": {"200": {"schema": thing}}}}});
            answer(200, json!({"paths": paths, "definitions": {"example.far.v1.Thing": own, meta: {}}}))
        }
        "/apis" => answer(404, NONE),
        "/namespaces/default/hang" => pending().await,
        "/things/a/echo" => {
            tokio::spawn(async move {
                let (mut from, mut to) = tokio::io::split(TokioIo::new(called.upgrade.await.unwrap()));
                tokio::io::copy(&mut from, &mut to).await
            });
            let switch = http::Response::builder().status(101).header("connection", "upgrade");
            switch.header("upgrade", &called.headers["upgrade"]).body(Default::default()).unwrap()
        }
        "/moved" => {
            let mut moved = answer(307, NONE);
            moved.headers_mut().insert("location", ROOT.parse().unwrap());
            moved
        }
        _ if ["watch=1", "follow=1"].contains(&&*called.query) => {
            let event = json!({"type": "ADDED", "object": named("a")});
            let first = Ok::<_, Infallible>(Frame::data(Bytes::from(format!("{event}\n"))));
            let body = StreamBody::new(stream::iter([first]).chain(stream::pending())).boxed_unsync();
            http::Response::builder().header("content-type", "application/json").body(body).unwrap()
        }
        _ => answer(202, json!({"path": called.path, "query": called.query, "body": called.body})),
    }
}

fn registration(remote: &Remote, version: &str) -> Value {
    let spec = json!({
        "group": "far.example", "version": version, "groupPriorityMinimum": 17_900, "versionPriority": 10,
        "service": {"namespace": "default", "name": "hook", "port": remote.port}, "caBundle": remote.ca_bundle(),
    });
    with(named(&format!("{version}.far.example")), json!({"spec": spec}))
}

async fn add_service(api: &Api) {
    api.create("svc", with(named("hook"), json!({"spec": {"type": "ExternalName", "externalName": "127.0.0.1"}})))
        .await;
}

/// Waits for the reason, and gives the message.
async fn until_reason(api: &Api, version: &str, reason: &str) -> String {
    let mut watch = api.watch(&format!("{REGISTERED}?watch=1&fieldSelector=metadata.name={version}.far.example")).await;
    loop {
        let condition = watch.event().await.unwrap()["object"]["status"]["conditions"][0].clone();
        if condition["reason"] == reason {
            assert_eq!(condition["status"] == "True", ["Passed", "Local"].contains(&reason));
            return condition["message"].as_str().unwrap().into();
        }
    }
}

pub(crate) async fn register(api: &Api, remote: &Remote) {
    add_service(api).await;
    api.create(REGISTERED, registration(remote, "v1")).await;
    until_reason(api, "v1", "Passed").await;
}

async fn start(mut config: Config) -> (Api, Remote) {
    let remote = Remote::start(serve_things).await;
    config.aggregation.show_certificate(&remote.file("client.crt"), &remote.file("client.key")).unwrap();
    let api = Api::on(Store::in_memory(), config).await;
    register(&api, &remote).await;
    (api, remote)
}

async fn change(api: &Api, spec: Value) {
    api.expect(200, &format!("MERGE {REGISTERED}/v1.far.example"), json!({"spec": spec})).await;
}

/// Each version of the group in aggregated discovery, with its freshness and its first resource.
async fn versions(api: &Api) -> Vec<String> {
    let groups = api.with("accept", AGGREGATED).get("/apis").await;
    let group = groups["items"].as_array().unwrap().iter().find(|group| name(group) == "far.example");
    let versions = group.into_iter().flat_map(|group| group["versions"].as_array().unwrap());
    let line = |it: &Value| format!("{} {} {}", it["version"], it["freshness"], it["resources"][0]["resource"]);
    versions.map(|it| line(it).replace('"', "")).collect()
}

#[tokio::test]
async fn a_back_end_is_told_who_was_authorized_and_nothing_that_the_caller_claims() {
    let (api, remote) = start(config()).await;
    api.acting_as("ann", &[]).expect(403, &format!("GET {ROOT}/things"), NONE).await;
    assert!(remote.calls().iter().all(|called| !called.path.contains("things")));

    let claims = [
        ("impersonate-user", "ann"),
        ("impersonate-uid", "7"),
        ("impersonate-group", "system:masters"),
        ("impersonate-extra-a%2fb", "c"),
        ("x-remote-group", "forged"),
        ("x-remote-extra-scope", "forged"),
        ("authorization", "Bearer forged"),
    ];
    let caller = claims.into_iter().fold(api, |api, (header, value)| api.with(header, value));
    let reply = caller.send(&format!("POST {ROOT}/things/a%2Fb%3F?x=%20"), json!({"n": 1})).await;
    let echo = json!({"path": format!("{ROOT}/things/a/b%3F"), "query": "x=+", "body": {"n": 1}});
    assert_eq!((reply.code, reply.json()), (202, echo));

    let called = remote.calls().into_iter().find(|called| called.method == "POST").unwrap();
    let about_user = called.headers.iter().filter(|(name, _)| {
        ["x-remote-", "impersonate-", "authorization"].iter().any(|start| name.as_str().starts_with(start))
    });
    let mut told = Vec::from_iter(about_user.map(|(name, value)| format!("{name}: {}", value.to_str().unwrap())));
    told.sort();
    let expected = ["extra-a%2fb: c", "group: system:authenticated", "group: system:masters", "uid: 7", "user: ann"];
    assert_eq!(told, expected.map(|line| format!("x-remote-{line}")));
    assert!(called.has_certificate && called.headers["audit-id"] == reply.headers["audit-id"]);
}

#[tokio::test]
async fn the_selector_that_was_authorized_cannot_get_lost_on_the_way() {
    let (api, _remote) = start(config()).await;
    let rule =
        json!({"apiGroups": ["far.example"], "resources": ["things"], "verbs": ["list"], "resourceNames": ["a"]});
    let ann = api.granting(json!([rule])).await;
    // As they stand, Go would drop these selectors and list everything.
    for (value, encoded) in [(";", "%3B"), ("%zz", "%25zz")] {
        let echo = ann.expect(202, &format!("GET {ROOT}/things?fieldSelector=metadata.name=a,b!={value}"), NONE).await;
        assert_eq!(echo["query"], format!("fieldSelector=metadata.name%3Da%2Cb%21%3D{encoded}"));
    }
}

#[tokio::test]
async fn a_watch_streams_and_a_detour_is_refused() {
    let (api, _remote) = start(config()).await;
    api.watch(&format!("{ROOT}/things?watch=1")).await.expect(&["ADDED a"]).await;
    assert_eq!(api.send(&format!("GET {ROOT}/moved"), NONE).await.code, 502);
    api.expect(400, &format!("GET {ROOT}/namespaces/mine/things/%2e%2e/../yours/things"), NONE).await;
}

#[tokio::test]
async fn an_upgraded_connection_carries_bytes_both_ways_unless_a_foreign_page_asks() {
    let (api, _remote) = start(config()).await;
    let server = Listening::on(api.server).await;
    let offer = async |protocol, origin| {
        let request = http::Request::get(format!("{ROOT}/things/a/echo")).header("host", "localhost");
        let request = request.header("connection", "Upgrade").header("upgrade", protocol).header("origin", origin);
        server.send("http/1.1", Some(server.admin()), request).await.unwrap()
    };
    for protocol in ["SPDY/3.1", "websocket"] {
        let reply = offer(protocol, "https://localhost").await;
        assert_eq!(reply.headers()["upgrade"], protocol);
        let mut socket = TokioIo::new(hyper::upgrade::on(reply).await.unwrap());
        socket.write_u32(0xC0FFEE).await.unwrap();
        assert_eq!(socket.read_u32().await.unwrap(), 0xC0FFEE);
    }
    assert_eq!(offer("websocket", "https://elsewhere.example").await.status(), 403);
}

#[tokio::test]
async fn the_audit_log_holds_back_no_stream_and_records_when_an_upgraded_connection_ends() {
    let log = Log::at("RequestResponse");
    let (api, _remote) = start(log.config()).await;
    for path in ["things?watch=1", "things/a/tail?follow=1"] {
        api.with("audit-id", path).watch(&format!("{ROOT}/{path}")).await.expect(&["ADDED a"]).await;
        assert_eq!(log.until(path, 1).await[0]["responseObject"], NONE);
    }
    let server = Listening::on(api.server).await;
    let request = http::Request::get(format!("{ROOT}/things/a/echo")).header("host", "localhost");
    let request = request.header("connection", "Upgrade").header("upgrade", "SPDY/3.1").header("audit-id", "mine");
    let reply = server.send("http/1.1", Some(server.admin()), request).await.unwrap();
    let mut socket = TokioIo::new(hyper::upgrade::on(reply).await.unwrap());
    socket.write_u32(1).await.unwrap();
    assert_eq!(socket.read_u32().await.unwrap(), 1);
    assert_eq!(stages(&log.until("mine", 1).await), ["ResponseStarted"]);
    drop(socket);
    assert_eq!(stages(&log.until("mine", 2).await), ["ResponseStarted", "ResponseComplete"]);
}

#[tokio::test]
async fn discovery_goes_by_priority_and_marks_what_does_not_answer() {
    let (api, remote) = start(config()).await;
    let missing = json!({"spec": {"service": {"name": "missing"}}});
    api.create(REGISTERED, with(registration(&remote, "v2beta1"), missing.clone())).await;
    let preferred = with(missing, json!({"spec": {"versionPriority": 11, "groupPriorityMinimum": 1}}));
    api.create(REGISTERED, with(registration(&remote, "v1alpha1"), preferred)).await;
    assert_eq!(versions(&api).await, ["v1alpha1 Stale null", "v1 Current things", "v2beta1 Stale null"]);
    let groups = api.get("/apis").await;
    assert_eq!([0, 1, 2].map(|at| &groups["groups"][at]["name"]), ["apiregistration.k8s.io", "far.example", "apps"]);
    assert_eq!(api.get("/apis/far.example").await["preferredVersion"]["version"], "v1alpha1");
    assert_eq!(api.send("GET /apis/far.example/v2beta1", NONE).await.code, 503);

    change(&api, json!({"service": null, "caBundle": null})).await;
    until_reason(&api, "v1", "Local").await;
    assert_eq!(versions(&api).await, ["v1alpha1 Stale null", "v2beta1 Stale null"]);
    assert_eq!(api.send(&format!("GET {ROOT}"), NONE).await.code, 404);
}

#[tokio::test]
async fn a_back_ends_own_aggregated_discovery_comes_first_and_counts_only_for_its_version() {
    let version = |name| json!({"version": name, "freshness": "Current", "resources": [{"resource": "rich"}]});
    let groups = ["far.example", "apps"].map(|it| with(named(it), json!({"versions": [version("v1"), version("v2")]})));
    let remote = Remote::answering(move |_| json!({"items": groups})).await;
    let api = Api::start().await;
    register(&api, &remote).await;
    assert_eq!(versions(&api).await, ["v1 Current rich"]);
    assert_eq!(api.with("accept", AGGREGATED).get("/apis").await.to_string().matches(r#""rich""#).count(), 1);
}

#[tokio::test]
async fn its_openapi_documents_are_listed_passed_on_and_merged() {
    let (api, _remote) = start(config()).await;
    let url = api.get("/openapi/v3").await["paths"]["apis/far.example/v1"]["serverRelativeURL"].take();
    assert_eq!(url, format!("/openapi/v3{ROOT}?hash=AB"));
    let echo = api.expect(202, &format!("GET {}", url.as_str().unwrap()), NONE).await;
    assert_eq!(echo["path"], format!("/openapi/v3{ROOT}"));

    let whole = api.get("/openapi/v2").await;
    assert!(whole["paths"][format!("{ROOT}/things")].is_object());
    assert!(whole["definitions"]["example.far.v1.Thing"].is_object());
    assert!(whole["definitions"]["io.k8s.apimachinery.pkg.apis.meta.v1.ObjectMeta"]["properties"].is_object());
    api.expect(200, &format!("DELETE {REGISTERED}/v1.far.example"), NONE).await;
    assert!(!api.get("/openapi/v3").await.to_string().contains("far.example"));
}

#[tokio::test]
async fn availability_follows_the_service_its_endpoints_and_the_certificate() {
    let (remote, mut config) = (Remote::start(serve_things).await, config());
    config.aggregation.routes_to_endpoints = true;
    let api = Api::on(Store::in_memory(), config).await;
    api.create(REGISTERED, with(registration(&remote, "v1"), json!({"spec": {"service": {"port": 443}}}))).await;
    until_reason(&api, "v1", "ServiceNotFound").await;
    api.create("svc", with(named("hook"), json!({"spec": {"ports": [{"port": 80}]}}))).await;
    until_reason(&api, "v1", "ServicePortError").await;
    api.expect(200, "MERGE svc/hook", json!({"spec": {"ports": [{"name": "tls", "port": 443}]}})).await;
    until_reason(&api, "v1", "EndpointsNotFound").await;

    // Only as a name may an endpoint be on loopback.
    let endpoints = |ready| json!([{"addresses": ["127.0.0.1"], "conditions": {"ready": ready}}]);
    let slice = json!({
        "metadata": {"name": "a", "labels": {"kubernetes.io/service-name": "hook"}}, "addressType": "FQDN",
        "ports": [{"name": "other", "port": 1}, {"name": "tls", "port": remote.port}], "endpoints": endpoints(false),
    });
    let slices = "/apis/discovery.k8s.io/v1/namespaces/default/endpointslices";
    api.create(slices, slice).await;
    until_reason(&api, "v1", "MissingEndpoints").await;
    api.expect(200, &format!("MERGE {slices}/a"), json!({"endpoints": endpoints(true)})).await;
    until_reason(&api, "v1", "Passed").await;
    api.expect(202, &format!("GET {ROOT}/things"), NONE).await;

    change(&api, json!({"caBundle": Remote::start(serve_things).await.ca_bundle()})).await;
    assert!(until_reason(&api, "v1", "FailedDiscoveryCheck").await.contains("certificate"));
    change(&api, json!({"caBundle": null, "insecureSkipTLSVerify": true})).await;
    until_reason(&api, "v1", "Passed").await;
}

#[tokio::test]
async fn without_routing_to_endpoints_the_cluster_ip_is_called() {
    let remote = Remote::start(serve_things).await;
    // Wide enough that the server's own Service does not take the loopback address.
    let settings = Settings { service_ranges: vec!["126.0.0.0/7".parse().unwrap()], ..Settings::default() };
    let api = Api::on(Store::in_memory(), Config { settings, ..config() }).await;
    let spec = json!({"clusterIP": "127.0.0.1", "ports": [{"port": remote.port}]});
    api.create("svc", with(named("hook"), json!({"spec": spec}))).await;
    api.create(REGISTERED, registration(&remote, "v1")).await;
    until_reason(&api, "v1", "EndpointsNotFound").await;
    let unused = Remote::start(serve_things).await;
    let slice = json!({
        "metadata": {"name": "a", "labels": {"kubernetes.io/service-name": "hook"}}, "addressType": "FQDN",
        "ports": [{"port": unused.port}], "endpoints": [{"addresses": ["127.0.0.1"]}],
    });
    api.create("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices", slice).await;
    until_reason(&api, "v1", "Passed").await;
    api.expect(202, &format!("GET {ROOT}/things"), NONE).await;
    assert_eq!(remote.calls().pop().unwrap().headers["host"], format!("hook.default.svc:{}", remote.port));
}

#[tokio::test]
async fn a_back_end_is_taken_up_when_it_starts_to_answer_and_dropped_when_it_dies() {
    let is_up = Arc::new(AtomicBool::new(false));
    let shared = is_up.clone();
    let remote = Remote::start(move |called| {
        let is_up = shared.load(Ordering::Relaxed);
        async move { if is_up { serve_things(called).await } else { answer(500, NONE) } }
    });
    let (remote, api) = (remote.await, Api::start().await);
    add_service(&api).await;
    api.create(REGISTERED, registration(&remote, "v1")).await;
    assert!(until_reason(&api, "v1", "FailedDiscoveryCheck").await.contains("500"));
    is_up.store(true, Ordering::Relaxed);
    until_reason(&api, "v1", "Passed").await;

    drop(remote);
    tokio::task::yield_now().await;
    assert_eq!(api.send(&format!("GET {ROOT}/things"), NONE).await.code, 503);
    until_reason(&api, "v1", "FailedDiscoveryCheck").await;
    assert_eq!(versions(&api).await, ["v1 Stale null"]);
}

#[tokio::test]
async fn requests_that_hang_in_a_back_end_hold_no_seat() {
    let mut config = config();
    (config.overload.priority_and_fairness, config.overload.max_reads) = (false, 1);
    let (api, remote) = start(config).await;
    let rule = json!({"apiGroups": ["far.example"], "resources": ["*"], "verbs": ["*"]});
    api.create("roles", with(named("far"), json!({"rules": [rule]}))).await;
    let binding = json!({"roleRef": {"kind": "Role", "name": "far"}, "subjects": [{"kind": "User", "name": "ann"}]});
    api.create("bindings", with(named("far"), binding)).await;

    let ann = api.acting_as("ann", &[]);
    let hanging = ann.send("GET /apis/far.example/v1/namespaces/default/hang", NONE);
    let others = async {
        while !remote.calls().iter().any(|called| called.path.ends_with("/hang")) {
            tokio::task::yield_now().await;
        }
        assert_eq!(versions(&ann).await, ["v1 Current things"]);
    };
    tokio::select! {
        reply = hanging => panic!("{}", reply.text()),
        () = others => {}
    }
}

#[tokio::test]
async fn a_back_end_has_only_so_many_requests_under_way_and_each_that_ends_makes_room() {
    let mut config = config();
    config.aggregation.max_requests = 2;
    let (api, _remote) = start(config).await;
    let (watch, list) = (format!("{ROOT}/things?watch=1"), format!("GET {ROOT}/things"));
    let (first, _second) = (api.watch(&watch).await, api.watch(&watch).await);
    let refusal = api.send(&list, NONE).await;
    assert!(refusal.code == 429 && refusal.headers.contains_key("retry-after"), "{}", refusal.text());
    drop(first);
    for _ in 0..3 {
        api.expect(202, &list, NONE).await;
    }
}

#[tokio::test]
async fn a_built_in_version_cannot_be_given_away() {
    let (api, remote) = start(config()).await;
    let spec = registration(&remote, "v1")["spec"].take();
    let away = json!({"spec": {"service": spec["service"], "caBundle": spec["caBundle"]}});
    api.expect(200, &format!("MERGE {REGISTERED}/v1.apps"), away).await;
    assert_eq!(api.get("deploy").await["kind"], "DeploymentList");
}

#[tokio::test]
async fn whom_to_trust_is_published_put_back_and_added_to() {
    let (remote, store) = (Remote::start(serve_things).await, tempfile::tempdir().unwrap());
    let path = "/api/v1/namespaces/kube-system/configmaps";
    let start = async |allowed: &str| {
        let mut config = config();
        config.aggregation.client_authorities = std::fs::read_to_string(remote.file("client.crt")).unwrap();
        (config.front_proxy.authorities, config.front_proxy.allowed_names) =
            (remote.ca_pem.clone(), vec![allowed.into()]);
        let store = Store::open(store.path()).unwrap();
        (Api::on(store.clone(), config).await, store)
    };
    let (api, first) = start("old").await;
    let name = "extension-apiserver-authentication";
    let mut watch = api.watch(&format!("{path}?watch=1&fieldSelector=metadata.name={name}")).await;
    api.expect(200, &format!("DELETE {path}/{name}"), NONE).await;
    let events = ["ADDED", "DELETED", "ADDED"].map(|event| format!("{event} {name}"));
    watch.expect(&events.each_ref().map(String::as_str)).await;
    first.close().await;

    let data = start("new").await.0.get(&format!("{path}/{name}")).await["data"].take();
    let expected = json!({
        "client-ca-file": std::fs::read_to_string(remote.file("client.crt")).unwrap(),
        "requestheader-client-ca-file": remote.ca_pem,
        "requestheader-allowed-names": r#"["old","new"]"#,
        "requestheader-username-headers": "[]",
        "requestheader-group-headers": "[]",
        "requestheader-extra-headers-prefix": "[]",
    });
    assert_eq!(data, expected);
}
