use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use setpoint_store::Store;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::{Api, config};
use crate::https::Listening;

const WATCH: &str = "/api/v1/namespaces?watch=1";

async fn offer(server: &Listening, path: &str, headers: &[(&str, &str)]) -> http::Response<hyper::body::Incoming> {
    let usual = [
        ("host", "localhost"),
        ("connection", "keep-alive, Upgrade"),
        ("upgrade", "WebSocket"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
        ("sec-websocket-version", "13"),
    ];
    let request =
        headers.iter().chain(&usual).fold(http::Request::get(path), |it, (name, value)| it.header(*name, *value));
    server.send("http/1.1", Some(server.admin()), request).await.unwrap()
}

struct Socket(TokioIo<Upgraded>);

impl Socket {
    async fn open(server: &Listening, path: &str, headers: &[(&str, &str)]) -> Self {
        let reply = offer(server, path, headers).await;
        assert_eq!(reply.headers()["sec-websocket-accept"], "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=");
        Self(TokioIo::new(hyper::upgrade::on(reply).await.unwrap()))
    }

    /// A frame's first byte, and its payload.
    async fn frame(&mut self) -> (u8, Vec<u8>) {
        let [first, length] = self.0.read_u16().await.unwrap().to_be_bytes();
        let length = if length == 126 { self.0.read_u16().await.unwrap() } else { length.into() };
        let mut payload = vec![0; length.into()];
        self.0.read_exact(&mut payload).await.unwrap();
        (first, payload)
    }
}

fn close(code: u16) -> (u8, Vec<u8>) {
    (0x88, code.to_be_bytes().into())
}

#[tokio::test]
async fn each_event_is_a_message_of_its_own() {
    let server = Listening::start(config()).await;
    let namespaces = Api::on(Store::in_memory(), config()).await.get("ns").await;
    let mut text = Socket::open(&server, WATCH, &[]).await;
    let mut binary = Socket::open(&server, WATCH, &[("accept", "application/vnd.kubernetes.protobuf")]).await;
    for namespace in namespaces["items"].as_array().unwrap() {
        let (first, event) = text.frame().await;
        let event: Value = serde_json::from_slice(&event).unwrap();
        assert_eq!((first, &event["object"]["metadata"]["name"]), (0x81, &namespace["metadata"]["name"]));
        let (first, event) = binary.frame().await;
        assert_eq!((first, &event[..7]), (0x82, &b"\x0a\x05ADDED"[..]));
    }
}

#[tokio::test]
async fn pings_are_answered_and_each_ending_has_its_code() {
    let server = Listening::start(config()).await;
    for (sent, expected) in [
        (&b"\x81\x81\0\0\0\0x\x89\x82\x01\x01\x01\x01ih"[..], (0x8a, b"hi".into())),
        (b"\x88\x80\0\0\0\0", close(1000)),
        (b"\x81\x00", close(1002)),
        (b"\x82\xff", close(1009)),
    ] {
        let mut socket = Socket::open(&server, "/api/v1/pods?watch=1", &[]).await;
        socket.0.write_all(sent).await.unwrap();
        assert_eq!(socket.frame().await, expected);
    }
    let mut socket = Socket::open(&server, "/api/v1/pods?watch=1", &[]).await;
    server.shutdown.cancel();
    assert_eq!(socket.frame().await, close(1001));
}

#[tokio::test]
async fn only_a_sound_offer_from_no_other_site_is_taken_up() {
    let server = Listening::start(config()).await;
    for (path, header, code) in [
        (WATCH, ("origin", "https://localhost"), 101),
        (WATCH, ("origin", "https://elsewhere.example"), 403),
        (WATCH, ("sec-websocket-version", "8"), 400),
        ("/api/v1/namespaces", ("origin", "https://localhost"), 200),
        ("/api/v1/gadgets?watch=1", ("origin", "https://localhost"), 404),
    ] {
        assert_eq!(offer(&server, path, &[header]).await.status(), code, "{path} {header:?}");
    }
}
