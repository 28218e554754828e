//! Logs, commands and proxies, against a stand-in for a kubelet.

use http::Request;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use ring::digest::{SHA256, digest};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use serde_json::{Value, json};
use setpoint_apiserver::{Config, NODE_CALLER};
use setpoint_store::Store;
use setpoint_stream::server::{Purpose, Wanted, agree};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Api, NONE, config, named, pod, with};
use crate::https::Listening;
use crate::remote::{Answer, Called, Remote, answer};

const POD: &str = "/api/v1/namespaces/default/pods/web";

/// Its commands print their own query, and exit with 3.
async fn kubelet(called: Called) -> Answer {
    let text = |text: &'static str| Answer::new(Full::from(text).boxed_unsync());
    if called.path.starts_with("/containerLogs/") {
        return if called.query.contains("previous") { answer(400, json!("none before")) } else { text("a line\n") };
    }
    if called.query.contains("command=absent") {
        return answer(404, json!("no such pod"));
    }
    let (agreement, headers) = agree(Purpose::Command, &called.headers).unwrap();
    tokio::spawn(async move {
        let (socket, wanted) =
            (TokioIo::new(called.upgrade.await.unwrap()), Wanted { stdout: true, ..Wanted::default() });
        let served = agreement.serve_command(socket, wanted, |streams| async move {
            streams.stdout.unwrap().write_all(called.query.as_bytes()).await.unwrap();
            Ok(3)
        });
        served.await;
    });
    let mut switch = text("");
    (*switch.status_mut(), *switch.headers_mut()) = (http::StatusCode::SWITCHING_PROTOCOLS, headers);
    switch
}

async fn start(adjust: impl FnOnce(&mut Config, &Remote)) -> (Api, Remote) {
    let (remote, mut config) = (Remote::start(kubelet).await, config());
    config.nodes.show_certificate(&remote.file("client.crt"), &remote.file("client.key")).unwrap();
    adjust(&mut config, &remote);
    let api = Api::on(Store::in_memory(), config).await;
    let addresses = json!([{"type": "InternalIP", "address": "127.0.0.1"}]);
    let status = json!({"addresses": addresses, "daemonEndpoints": {"kubeletEndpoint": {"Port": remote.port}}});
    api.create("/api/v1/nodes", with(named("one"), json!({"status": status}))).await;
    api.create("po", with(pod("web"), json!({"spec": {"nodeName": "one"}}))).await;
    (api, remote)
}

async fn patch(api: &Api, path: &str, change: Value) {
    api.with("content-type", "application/merge-patch+json").expect(200, &format!("PATCH {path}"), change).await;
}

fn websocket(target: &str, protocols: &str) -> http::request::Builder {
    let request = Request::get(target).header("host", "localhost").header("connection", "Upgrade");
    let request = request.header("upgrade", "websocket").header("sec-websocket-version", "13");
    request.header("sec-websocket-key", "a2V5").header("sec-websocket-protocol", protocols)
}

/// The server's messages up to its close. All are short.
async fn messages(reply: http::Response<hyper::body::Incoming>) -> Vec<String> {
    let (mut socket, mut all) = (TokioIo::new(hyper::upgrade::on(reply).await.unwrap()), Vec::new());
    while socket.read_u8().await.unwrap() != 0x88 {
        let length = match socket.read_u8().await.unwrap() {
            126 => socket.read_u16().await.unwrap(),
            short => short.into(),
        };
        let mut message = vec![0; length.into()];
        socket.read_exact(&mut message).await.unwrap();
        all.push(String::from_utf8(message).unwrap());
    }
    all
}

#[tokio::test]
async fn a_log_is_fetched_under_the_servers_own_name_with_only_known_options() {
    let (api, remote) = start(|_, _| {}).await;
    let reply = api.with("cookie", "mine").send("GET po/web/log?follow=1&tailLines=2&other=x", NONE).await;
    assert_eq!(reply.text(), "a line\n");
    let called = remote.calls().remove(0);
    assert_eq!((&*called.path, &*called.query), ("/containerLogs/default/web/main", "follow=true&tailLines=2"));
    assert!(called.has_certificate && !called.headers.contains_key("cookie"));
    assert_eq!(api.expect(400, "GET po/web/log?previous=1", NONE).await["message"], "\"none before\"");

    let server = Listening::on(api.server).await;
    let reply = server.send("http/1.1", Some(server.admin()), websocket(&format!("{POD}/log"), "binary.k8s.io")).await;
    assert_eq!(messages(reply.unwrap()).await, ["", "a line\n"]);
}

#[tokio::test]
async fn a_node_is_known_by_its_key_or_else_by_the_given_authority() {
    let stranger = Remote::start(kubelet).await;
    let (api, remote) = start(|config, _| config.nodes.trust(&stranger.file("ca.crt")).unwrap()).await;
    assert!(api.send("GET po/web/log", NONE).await.text().contains("invalid peer certificate"));
    for (owner, expected) in [(&stranger, "its key is not the one"), (&remote, "a line")] {
        let certificate = CertificateDer::from_pem_slice(owner.ca_pem.as_bytes()).unwrap();
        let hash = digest(&SHA256, x509_parser::parse_x509_certificate(&certificate).unwrap().1.public_key().raw);
        let pin = format!("sha256:{}", String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}"))));
        patch(&api, "/api/v1/nodes/one", json!({"metadata": {"annotations": {"setpoint.dev/serving-key": pin}}})).await;
        assert!(api.send("GET po/web/log", NONE).await.text().contains(expected), "{expected}");
    }
    assert_eq!(remote.calls().len(), 1);

    let (api, _remote) = start(|config, remote| config.nodes.trust(&remote.file("ca.crt")).unwrap()).await;
    assert_eq!(api.send("GET po/web/log", NONE).await.text(), "a line\n");
}

#[tokio::test]
async fn a_command_over_a_websocket_goes_on_as_spdy() {
    let (api, remote) = start(|_, _| {}).await;
    assert_eq!(
        api.expect(400, "POST po/web/exec?command=ls&stdout=1", NONE).await["message"],
        "Upgrade request required"
    );
    let server = Listening::on(api.server).await;
    let send = async |request| server.send("http/1.1", Some(server.admin()), request).await.unwrap();
    let target = format!("{POD}/exec?command=a%26b&command=&stdout=true");
    for protocol in ["v5.channel.k8s.io", "v4.channel.k8s.io"] {
        let reply =
            send(websocket(&target, &format!("base64url.bearer.authorization.k8s.io.c2VjcmV0, {protocol}"))).await;
        assert_eq!(reply.headers()["sec-websocket-protocol"], protocol);
        let arrived = messages(reply).await;
        assert_eq!(arrived[..2], ["\x01", "\x01command=a%26b&command=&output=1"]);
        assert!(arrived[2].starts_with('\x03') && arrived[2].contains(r#""message":"3""#), "{arrived:?}");
        let called = remote.calls().pop().unwrap();
        assert_eq!(called.headers["upgrade"], "SPDY/3.1");
        assert!(!format!("{:?}", called.headers).contains("c2VjcmV0"));

        assert_eq!(send(websocket(&format!("{POD}/exec?command=absent&stdout=1"), protocol)).await.status(), 404);
        assert_eq!(
            send(websocket(&target, protocol).header("origin", "https://elsewhere.example")).await.status(),
            403
        );
    }
}

#[tokio::test]
async fn no_proxy_leads_to_the_servers_own_host() {
    let (api, remote) = start(|_, _| {}).await;
    patch(&api, "po/web/status", json!({"status": {"podIP": "127.0.0.1"}})).await;
    for path in [format!("po/https:web:{}/proxy/", remote.port), "/api/v1/nodes/one/proxy/pods".into()] {
        assert!(api.expect(400, &format!("GET {path}"), NONE).await.to_string().contains("address not allowed"));
    }
    assert!(remote.calls().is_empty());
}

#[tokio::test]
async fn an_upgrade_through_a_nodes_proxy_takes_the_right_to_create() {
    let (api, _remote) = start(|_, _| {}).await;
    api.granting(json!([{"apiGroups": [""], "resources": ["nodes/proxy"], "verbs": ["get"]}])).await;
    let server = Listening::on(api.server).await;
    let request = websocket("/api/v1/nodes/one/proxy/exec/default/web/main", "v4.channel.k8s.io");
    assert_eq!(
        server.send("http/1.1", Some(server.authority.issue("ann", "none")), request).await.unwrap().status(),
        403
    );
}

#[tokio::test]
async fn the_servers_own_caller_may_use_the_ports_of_nodes_and_no_more() {
    let (api, _remote) = start(|_, _| {}).await;
    for (user, resource, subresource, expected) in [
        (NODE_CALLER, "nodes", "proxy", true),
        (NODE_CALLER, "nodes", "stats", true),
        (NODE_CALLER, "nodes", "status", false),
        (NODE_CALLER, "nodes", "", false),
        (NODE_CALLER, "pods", "proxy", false),
        (NODE_CALLER, "secrets", "", false),
        ("ann", "nodes", "proxy", false),
    ] {
        let right = json!({"verb": "create", "resource": resource, "subresource": subresource});
        let review = json!({"spec": {"user": user, "resourceAttributes": right}});
        let answer = api.expect(201, "POST /apis/authorization.k8s.io/v1/subjectaccessreviews", review).await;
        assert_eq!(answer["status"]["allowed"], expected, "{user} {resource}/{subresource}");
    }
}
