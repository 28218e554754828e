use std::time::Duration;

use http::Request;
use http_body_util::BodyExt;
use serde_json::json;
use setpoint_store::Store;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::{Api, NONE, config, named, names, with};
use crate::https::Listening;

const MAPS: &str = "https://localhost/api/v1/namespaces/default/configmaps";
/// What an HTTP/2 client opens with, and its empty settings.
const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";

/// Lets time pass at once. The clock then runs again, so that it does not skip ahead of the sockets.
async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::sleep(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

async fn is_closed(mut socket: impl AsyncRead + Unpin) -> bool {
    tokio::time::timeout(Duration::from_secs(20), socket.read_to_end(&mut Vec::new())).await.is_ok()
}

async fn with_maps(count: usize, bytes: usize) -> (Api, Listening) {
    let api = Api::on(Store::in_memory(), config()).await;
    for number in 0..count {
        api.create("cm", with(named(&format!("map-{number}")), json!({"data": {"a": "a".repeat(bytes)}}))).await;
    }
    let (role, group) =
        (json!({"kind": "ClusterRole", "name": "cluster-admin"}), json!({"kind": "Group", "name": "dev"}));
    api.create("bindings", with(named("dev"), json!({"roleRef": role, "subjects": [group]}))).await;
    let server = Listening::on(api.server.clone()).await;
    (api, server)
}

#[tokio::test]
async fn a_connection_that_brings_no_request_is_closed() {
    let server = Listening::start(config()).await;
    let silent = TcpStream::connect(server.address).await.unwrap();
    let mut sockets = Vec::new();
    for (protocol, sent) in
        [("h2", &b""[..]), ("h2", PREFACE), ("http/1.1", b""), ("http/1.1", b"GET / HTTP/1.1\r\nA: ")]
    {
        sockets.push(server.dial(protocol, None).await.unwrap());
        sockets.last_mut().unwrap().write_all(sent).await.unwrap();
    }
    skip(35).await;
    assert!(is_closed(silent).await);
    for socket in sockets {
        assert!(is_closed(socket).await);
    }
}

#[tokio::test]
async fn a_connection_stays_open_between_requests_and_not_for_ever() {
    let server = Listening::start(config()).await;
    let mut socket = server.dial("http/1.1", None).await.unwrap();
    for pause in [60, 60, 95] {
        socket.write_all(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n").await.unwrap();
        let mut reply = Vec::new();
        while !reply.ends_with(b"\r\n\r\nok") {
            reply.push(socket.read_u8().await.unwrap());
        }
        skip(pause).await;
    }
    assert!(is_closed(socket).await);
}

#[tokio::test]
async fn a_quiet_watch_is_not_an_idle_connection() {
    let (api, server) = with_maps(0, 0).await;
    let mut watch =
        server.send("http/1.1", Some(server.admin()), Request::get(format!("{MAPS}?watch=1"))).await.unwrap();
    skip(600).await;
    api.create("cm", named("late")).await;
    assert!(watch.frame().await.unwrap().is_ok());
}

#[tokio::test]
async fn objects_of_any_size_arrive_as_they_do_inside_the_process() {
    let (api, server) = with_maps(150, 500).await;
    for (name, bytes) in [("map-1-large", 300_000), ("map-5-large", 70_000)] {
        api.create("cm", with(named(name), json!({"data": {"a": "a".repeat(bytes)}}))).await;
    }
    assert_eq!(names(&api.get("cm").await).len(), 152);
    let events = api.send("GET cm?watch=1&timeoutSeconds=1", NONE).await.text();
    assert_eq!(events.lines().filter(|line| serde_json::from_str::<serde_json::Value>(line).is_ok()).count(), 152);
    for (protocol, accept) in [("h2", "application/json"), ("http/1.1", "application/vnd.kubernetes.protobuf")] {
        let expected = api.with("accept", accept).send("GET cm?watch=1&timeoutSeconds=1", NONE).await.bytes;
        let request = Request::get(format!("{MAPS}?watch=1&timeoutSeconds=1")).header("accept", accept);
        let reply = server.send(protocol, Some(server.admin()), request).await.unwrap();
        assert!(reply.into_body().collect().await.unwrap().to_bytes() == expected, "{protocol}");
    }
}

#[tokio::test]
async fn many_stalled_lists_hold_up_only_their_own_users_large_reads_and_only_for_a_while() {
    let (_api, server) = with_maps(24, 1_000_000).await;
    let get = async |user, rest: &str| {
        let request = Request::get(format!("{MAPS}{rest}"));
        server.send("h2", Some(server.authority.issue(user, "dev")), request).await.unwrap()
    };
    let mut stalled = Vec::new();
    // Four fill the room. The rest start only because those before them make way.
    for _ in 0..16 {
        stalled.push(get("ann", "").await);
        assert_eq!(stalled.last().unwrap().status(), 200);
    }
    for (user, rest, expected) in [("ann", "/map-0?timeout=2s", 429), ("ann", "/none", 404), ("bob", "/map-0", 200)] {
        assert_eq!(get(user, rest).await.status(), expected, "{user} {rest}");
    }
    skip(65).await;
    assert_eq!(get("ann", "/map-0").await.status(), 200);
    assert!(stalled.pop().unwrap().into_body().collect().await.is_err());
}

#[tokio::test]
async fn strangers_long_headers_take_turns_and_hold_up_no_short_ones() {
    let server = Listening::start(config()).await;
    let (long, mut endless) = ("a".repeat(60_000), Vec::new());
    for _ in 0..70 {
        let mut socket = server.dial("http/1.1", None).await.unwrap();
        socket.write_all(format!("GET / HTTP/1.1\r\nA: {long}").as_bytes()).await.unwrap();
        endless.push(socket);
    }
    let version = || Request::get("https://localhost/version");
    assert_eq!(server.send("http/1.1", None, version()).await.unwrap().status(), 200);
    drop(endless);
    assert_eq!(server.send("http/1.1", None, version().header("a", long)).await.unwrap().status(), 200);
}
