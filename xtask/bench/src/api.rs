//! Calls over HTTP/2, each of which checks its reply.

use std::cell::Cell;
use std::time::Duration;

use bytes::Bytes;
use caller::{Caller, Connection, Protocol};
use http::{Method, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::Result;
use crate::load::within;
use crate::watch::Watch;
use crate::wire::{Encoding, Item, List, Listed, excerpt};

pub(crate) const ALL_PODS: &str = "/api/v1/pods";
pub(crate) const BOUND_PODS: &str = "/api/v1/pods?fieldSelector=spec.nodeName!%3D";
pub(crate) const PODS: &str = "/api/v1/namespaces/default/pods";
pub(crate) const NAMESPACES: &str = "/api/v1/namespaces";
pub(crate) const NODES: &str = "/api/v1/nodes";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";
/// Longer than the servers' own limit for a request.
const PATIENCE: Duration = Duration::from_secs(180);
/// As client-go has.
const STREAM_WINDOW: u32 = 4 << 20;

pub(crate) fn deployments(namespace: &str) -> String {
    format!("/apis/apps/v1/namespaces/{namespace}/deployments")
}

pub(crate) fn pods_on(node: &str) -> String {
    format!("{ALL_PODS}?fieldSelector=spec.nodeName%3D{node}")
}

/// Some connections, which take turns.
pub(crate) struct Api {
    connections: Vec<Connection>,
    turn: Cell<usize>,
    pub(crate) encoding: Encoding,
}

impl Api {
    pub(crate) async fn connect(caller: &Caller, count: usize, encoding: Encoding) -> Result<Self> {
        let (caller, mut connections) = (caller.clone().with_stream_window(STREAM_WINDOW), Vec::new());
        for _ in 0..count {
            connections.push(within(PATIENCE, "a connection", caller.connect(Protocol::Http2)).await?);
        }
        Ok(Self { connections, turn: Cell::new(0), encoding })
    }

    fn connection(&self) -> Result<Connection> {
        let turn = self.turn.replace(self.turn.get() + 1);
        let connection = turn.checked_rem(self.connections.len()).and_then(|which| self.connections[which].share());
        Ok(connection.ok_or("there is no HTTP/2 connection")?)
    }

    /// Returns when the head of the reply is there, whatever its status.
    async fn send(
        &self,
        method: Method,
        path: &str,
        headers: &[(&str, &str)],
        body: Bytes,
    ) -> Result<Response<Incoming>> {
        let reply = within(PATIENCE, "a reply", self.connection()?.send(method.clone(), path, headers, body)).await;
        reply.map_err(|cause| format!("{method} {path}: {cause}").into())
    }

    /// The same, but only a success will do.
    async fn open(&self, method: Method, path: &str, headers: &[(&str, &str)], body: Bytes) -> Result<Incoming> {
        let (head, body) = self.send(method.clone(), path, headers, body).await?.into_parts();
        if head.status.is_success() {
            return Ok(body);
        }
        Err(format!("{method} {path}: {}: {}", head.status, excerpt(&read(body).await?)).into())
    }

    async fn open_read(&self, path: &str) -> Result<Incoming> {
        self.open(Method::GET, path, &[("accept", self.encoding.media_type())], Bytes::new()).await
    }

    /// The status of a get, for what may not be there yet.
    pub(crate) async fn status(&self, path: &str) -> Result<u16> {
        let (head, body) = self.send(Method::GET, path, &[], Bytes::new()).await?.into_parts();
        read(body).await?;
        Ok(head.status.as_u16())
    }

    pub(crate) async fn fetch(&self, path: &str, accept: &str) -> Result<Bytes> {
        read(self.open(Method::GET, path, &[("accept", accept)], Bytes::new()).await?).await
    }

    /// A full parse, for what is not measured.
    pub(crate) async fn parse<T: DeserializeOwned>(&self, path: &str) -> Result<T> {
        let body = self.fetch(path, Encoding::Json.media_type()).await?;
        serde_json::from_slice(&body).map_err(|cause| format!("GET {path}: {cause}").into())
    }

    /// A create whose reply is left to the caller to check.
    pub(crate) async fn post(&self, path: &str, object: &Value) -> Result<Value> {
        let headers = [("content-type", Encoding::Json.media_type())];
        Ok(serde_json::from_slice(
            &read(self.open(Method::POST, path, &headers, object.to_string().into()).await?).await?,
        )?)
    }

    /// Gets the object at `path`, which must have `text` in it. Gives the size of the reply.
    pub(crate) async fn get(&self, path: &str, text: &str) -> Result<usize> {
        let body = read(self.open_read(path).await?).await?;
        Item::of(self.encoding, &body)?.verify(name_in(path), text)?;
        Ok(body.len())
    }

    /// Any write, whose reply must be the object `name` with `text` in it. Gives its version.
    pub(crate) async fn write(
        &self,
        method: Method,
        path: &str,
        (content_type, body): (&str, Bytes),
        (name, text): (&str, &str),
    ) -> Result<u64> {
        let headers = [("accept", self.encoding.media_type()), ("content-type", content_type)];
        let reply = read(self.open(method, path, &headers, body).await?).await?;
        Item::of(self.encoding, &reply)?.verify(name, text)
    }

    pub(crate) async fn create(&self, path: &str, object: &Value) -> Result<u64> {
        let name = object["metadata"]["name"].as_str().ok_or("an object needs a name")?;
        self.write(Method::POST, path, (Encoding::Json.media_type(), object.to_string().into()), (name, "")).await
    }

    /// Changes an annotation to a value that is made from `number`. Gives the new version.
    pub(crate) async fn mark(&self, path: &str, number: usize) -> Result<u64> {
        let mark = mark(number);
        let patch = json!({"metadata": {"annotations": {"mark": mark}}}).to_string();
        self.write(Method::PATCH, path, (MERGE_PATCH, patch.into()), (name_in(path), &mark)).await
    }

    /// For pods and namespaces, whose deletion is answered with the object.
    pub(crate) async fn delete(&self, path: &str) -> Result {
        self.write(Method::DELETE, path, (Encoding::Json.media_type(), Bytes::new()), (name_in(path), "")).await?;
        Ok(())
    }

    pub(crate) async fn list(&self, path: &str, mut visit: impl FnMut(Item) -> Result) -> Result<Listed> {
        let (mut body, mut list) = (self.open_read(path).await?, List::new(self.encoding));
        let whole = async {
            while let Some(frame) = body.frame().await {
                list.push(frame?.data_ref().map_or(&[], |chunk| chunk), &mut visit)?;
            }
            list.finish(&mut visit)
        };
        within(PATIENCE, "its end", whole).await.map_err(|cause| format!("GET {path}: {cause}").into())
    }

    /// The changes after `version`.
    pub(crate) async fn watch(&self, path: &str, version: u64) -> Result<Watch> {
        let joint = if path.contains('?') { '&' } else { '?' };
        let body = self.open_read(&format!("{path}{joint}watch=1&resourceVersion={version}")).await?;
        Ok(Watch::new(body, self.encoding))
    }
}

/// A text that no other number's contains.
pub(crate) fn mark(number: usize) -> String {
    format!("mark-{number}.")
}

fn name_in(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

async fn read(body: Incoming) -> Result<Bytes> {
    within(PATIENCE, "the end of a reply", async { Ok(body.collect().await?.to_bytes()) }).await
}
