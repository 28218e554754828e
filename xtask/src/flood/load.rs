//! What the flooder does. It never waits, whatever `Retry-After` says.

use std::collections::BTreeMap;
use std::time::Instant;

use bytes::Bytes;
use caller::{Caller, Connection, Protocol};
use http::{Method, Response, StatusCode};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde_json::json;
use tokio::task::JoinSet;

use crate::Result;

/// The flood reads and rewrites these.
const BUSY: &str = "/api/v1/namespaces/default/configmaps";
/// These do not change, so their watchers stay stalled to the end.
const QUIET: &str = "/api/v1/namespaces/default/podtemplates";
/// How many objects, of how many bytes.
const SMALL_OBJECTS: (usize, usize) = (1000, 4 << 10);
const LARGE_OBJECTS: (usize, usize) = (8, 512 << 10);
const STALLED: [(&str, usize); 2] = [(QUIET, 900), (BUSY, 100)];
/// How many connections, with how many requests at a time on each.
const FLOOD: [(Protocol, usize, usize); 2] = [(Protocol::Http2, 20, 50), (Protocol::Http1, 60, 1)];
const WEBSOCKET: &[(&str, &str)] = &[
    ("connection", "Upgrade"),
    ("upgrade", "websocket"),
    ("sec-websocket-key", "c2V0cG9pbnQgZmxvb2RlZA=="),
    ("sec-websocket-version", "13"),
];

#[derive(Default)]
pub(super) struct Answers {
    pub(super) served: u64,
    pub(super) refused: u64,
    pub(super) failed: u64,
    pub(super) last_failure: String,
}

pub(super) async fn seed(admin: &mut Connection) -> Result {
    for (prefix, (count, bytes)) in [("small", SMALL_OBJECTS), ("large", LARGE_OBJECTS)] {
        for number in 0..count {
            let object = json!({"metadata": {"name": format!("{prefix}-{number}")}, "data": {"a": "a".repeat(bytes)}});
            admin.expect(Method::POST, BUSY, &object).await?;
        }
    }
    for _ in 0..SMALL_OBJECTS.0 / 2 {
        let container = json!({"name": "app", "image": "app", "args": ["a".repeat(SMALL_OBJECTS.1)]});
        let object = json!({"metadata": {"generateName": "quiet-"}, "template": {"spec": {"containers": [container]}}});
        admin.expect(Method::POST, QUIET, &object).await?;
    }
    Ok(())
}

/// Opens watches that are never read. Of each four, one is over HTTP/1.1, one is a WebSocket, one has an HTTP/2
/// connection to itself, and one shares that with the others of its kind.
pub(super) async fn stall(flooder: &Caller) -> Result<Vec<(Connection, Response<Incoming>)>> {
    let (shared, mut stalled) = (flooder.connect(Protocol::Http2).await?, Vec::new());
    for (path, count) in STALLED {
        for number in 0..count {
            let (mut connection, headers) = match number % 4 {
                0 => (flooder.connect(Protocol::Http1).await?, &[][..]),
                1 => (flooder.connect(Protocol::Http1).await?, WEBSOCKET),
                2 => (flooder.connect(Protocol::Http2).await?, &[][..]),
                _ => (shared.share().ok_or("HTTP/2 has streams")?, &[][..]),
            };
            let reply = connection.send(Method::GET, &format!("{path}?watch=1"), headers, Bytes::new()).await?;
            if !matches!(reply.status(), StatusCode::OK | StatusCode::SWITCHING_PROTOCOLS) {
                return Err(format!("a watch was answered with {}", reply.status()).into());
            }
            stalled.push((connection, reply));
        }
    }
    Ok(stalled)
}

/// What one of the flood's clients asks for, again and again.
#[derive(Clone, Copy)]
enum Job {
    Get,
    SmallWrite,
    LargeWrite,
    List(&'static [(&'static str, &'static str)]),
}

const JOBS: [(&str, Job); 11] = [
    ("gets", Job::Get),
    ("gets", Job::Get),
    ("gets", Job::Get),
    ("gets", Job::Get),
    ("gets", Job::Get),
    ("small writes", Job::SmallWrite),
    ("large writes", Job::LargeWrite),
    ("large writes", Job::LargeWrite),
    ("large lists", Job::List(&[])),
    ("large lists", Job::List(&[("accept", "application/vnd.kubernetes.protobuf")])),
    ("large lists", Job::List(&[("accept-encoding", "gzip")])),
];

pub(super) async fn flood(flooder: &Caller, end: Instant) -> BTreeMap<&'static str, Answers> {
    let (mut clients, mut all) = (JoinSet::new(), BTreeMap::<_, Answers>::new());
    // Each write differs from the one before. The bodies are made once, so that the client stays cheap.
    let body = |number: usize| {
        let (name, text) = (format!("large-{}", number % LARGE_OBJECTS.0), ["b", "c", "d"][number % 3]);
        Bytes::from(json!({"metadata": {"name": name}, "data": {"a": text.repeat(LARGE_OBJECTS.1)}}).to_string())
    };
    let large = Vec::from_iter((0..3 * LARGE_OBJECTS.0).map(body));
    for (protocol, connections, streams) in FLOOD {
        for _ in 0..connections {
            let first = flooder.connect(protocol).await.ok();
            let shares = Vec::from_iter((1..streams).map(|_| first.as_ref().and_then(Connection::share)));
            for connection in shares.into_iter().chain([first]) {
                let ((what, job), caller) = (JOBS[clients.len() % JOBS.len()], flooder.clone());
                let client = Client { caller, protocol, connection, large: large.clone(), turn: clients.len() };
                clients.spawn(async move { (what, client.repeat(job, end).await) });
            }
        }
    }
    for (what, answers) in clients.join_all().await {
        let sum = all.entry(what).or_default();
        sum.served += answers.served;
        sum.refused += answers.refused;
        sum.failed += answers.failed;
        sum.last_failure = std::mem::take(&mut sum.last_failure).max(answers.last_failure);
    }
    all
}

struct Client {
    caller: Caller,
    protocol: Protocol,
    connection: Option<Connection>,
    large: Vec<Bytes>,
    turn: usize,
}

impl Client {
    async fn repeat(mut self, job: Job, end: Instant) -> Answers {
        let mut answers = Answers::default();
        let endless = async {
            loop {
                self.turn += 1;
                match self.ask(job).await.map_err(|error| error.to_string()) {
                    Ok(StatusCode::OK) => answers.served += 1,
                    Ok(StatusCode::TOO_MANY_REQUESTS) => answers.refused += 1,
                    failure => {
                        answers.failed += 1;
                        answers.last_failure = failure.map_or_else(|error| error, |status| status.to_string());
                    }
                }
            }
        };
        let _ = tokio::time::timeout_at(end.into(), endless).await;
        answers
    }

    async fn ask(&mut self, job: Job) -> Result<StatusCode> {
        let mut connection = match self.connection.take() {
            Some(connection) => connection,
            None => self.caller.connect(self.protocol).await?,
        };
        let small = format!("{BUSY}/small-{}", self.turn % SMALL_OBJECTS.0);
        let (method, path, headers, body) = match job {
            Job::Get => (Method::GET, small, &[][..], Bytes::new()),
            Job::List(headers) => (Method::GET, BUSY.into(), headers, Bytes::new()),
            Job::SmallWrite => {
                let patch = json!({"data": {"b": fastrand::u64(..).to_string()}}).to_string();
                (Method::PATCH, small, &[("content-type", "application/merge-patch+json")][..], patch.into())
            }
            Job::LargeWrite => {
                let which = self.turn % self.large.len();
                (Method::PUT, format!("{BUSY}/large-{}", which % LARGE_OBJECTS.0), &[][..], self.large[which].clone())
            }
        };
        let (head, mut body) = connection.send(method, &path, headers, body).await?.into_parts();
        // A connection that a reply was cut off on may still be good.
        self.connection = connection.share();
        while body.frame().await.transpose()?.is_some() {}
        self.connection = Some(connection);
        Ok(head.status)
    }
}
