//! A server that hands each request to the test, which answers it or not.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use serde_json::{Value, json};
use setpoint_reconcile::{Client, RequestBody};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use tower::BoxError;

pub(crate) struct Server(mpsc::Receiver<Call>);

/// A request. Dropping it loses the connection.
pub(crate) struct Call {
    /// The method and path.
    pub(crate) line: String,
    query: String,
    pub(crate) headers: HeaderMap,
    pub(crate) body: Value,
    answer: oneshot::Sender<(u16, mpsc::Receiver<Bytes>)>,
}

/// The body of an answer. Dropping it ends the body.
pub(crate) struct Stream(mpsc::Sender<Bytes>);

impl Server {
    pub(crate) fn start() -> (Self, Client) {
        let (calls, server) = mpsc::channel(1024);
        let service = tower::service_fn(move |request: Request<RequestBody>| {
            let calls = calls.clone();
            async move {
                let ((head, body), (answer, answered)) = (request.into_parts(), oneshot::channel());
                let call = Call {
                    line: format!("{} {}", head.method, head.uri.path()),
                    query: head.uri.query().unwrap_or_default().into(),
                    headers: head.headers,
                    body: serde_json::from_slice(&body.collect().await?.to_bytes()).unwrap_or_default(),
                    answer,
                };
                calls.send(call).await.map_err(|_| "connection refused")?;
                let (code, mut chunks) = answered.await.map_err(|_| "connection reset")?;
                let frame = |chunk| Ok::<_, Infallible>(Frame::data(chunk));
                let frames =
                    futures_util::stream::poll_fn(move |cx| chunks.poll_recv(cx).map(|chunk| chunk.map(frame)));
                Ok::<_, BoxError>(Response::builder().status(code).body(StreamBody::new(frames))?)
            }
        });
        (Self(server), Client::in_process(service, "tester"))
    }

    /// The next request, which must have this method and path.
    pub(crate) async fn expect(&mut self, line: &str) -> Call {
        let call = timeout(Duration::from_secs(3600), self.0.recv()).await.expect(line).unwrap();
        assert_eq!(call.line, line, "{}", call.query);
        call
    }

    /// All that is asked without any time passing.
    pub(crate) async fn pending(&mut self) -> Vec<Call> {
        idle().await;
        std::iter::from_fn(|| self.0.try_recv().ok()).collect()
    }

    pub(crate) async fn expect_silence(&mut self, time: Duration) {
        if let Ok(Some(call)) = timeout(time, self.0.recv()).await {
            panic!("unexpected: {}", call.line);
        }
    }

    /// Answers a cache's list of pods with `items` at `version`, and then its watch.
    pub(crate) async fn serve_pods(&mut self, version: u64, items: &[Value]) -> Stream {
        let list = self.expect("GET /api/v1/pods").await;
        assert_eq!(list.parameter("watch"), "");
        list.reply(&list_of(version, items));
        self.expect_watch(version).await.stream(200)
    }

    pub(crate) async fn expect_watch(&mut self, version: u64) -> Call {
        let watch = self.expect("GET /api/v1/pods").await;
        assert_eq!(
            [watch.parameter("watch"), watch.parameter("resourceVersion")],
            ["true".into(), version.to_string()]
        );
        watch
    }
}

impl Call {
    /// Empty if it is absent.
    pub(crate) fn parameter(&self, name: &str) -> String {
        let found = form_urlencoded::parse(self.query.as_bytes()).find(|(key, _)| key == name);
        found.map(|(_, value)| value.into()).unwrap_or_default()
    }

    pub(crate) fn reply(self, body: &Value) {
        self.stream(200).send(body.to_string());
    }

    pub(crate) fn refuse(self, code: u16) {
        self.stream(code).send(json!({"kind": "Status", "message": format!("refused with {code}")}).to_string());
    }

    pub(crate) fn stream(self, code: u16) -> Stream {
        let (stream, chunks) = mpsc::channel(4096);
        assert!(self.answer.send((code, chunks)).is_ok(), "the client has given up on {}", self.line);
        Stream(stream)
    }
}

impl Stream {
    pub(crate) fn send(&self, chunk: impl Into<Bytes>) {
        self.0.try_send(chunk.into()).unwrap();
    }

    /// Sends a watch event, and lets the client deal with it.
    pub(crate) async fn event(&self, type_: &str, object: &Value) {
        self.send(format!("{{\"type\":\"{type_}\",\"object\":{object}}}\n"));
        idle().await;
    }
}

/// The paused clock moves only once no task has anything to do.
pub(crate) async fn idle() {
    sleep(Duration::from_millis(1)).await;
}

/// A pod in the namespace `shop`.
pub(crate) fn pod(name: &str, version: u64) -> Value {
    json!({"metadata": {"namespace": "shop", "name": name, "uid": name, "resourceVersion": version.to_string()}})
}

pub(crate) fn list_of(version: u64, items: &[Value]) -> Value {
    json!({"metadata": {"resourceVersion": version.to_string()}, "items": items})
}
