//! As much of an API server as a node's pods need: one Node, pods, and Events.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream;
use http::{Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::Frame;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use setpoint_reconcile::{Client, RequestBody};
use tokio::sync::watch;

type Body = UnsyncBoxBody<Bytes, Infallible>;

#[derive(Clone, Default)]
pub(super) struct Server {
    inner: Arc<Mutex<Inner>>,
    /// Every change to a pod. A version is a length of this list.
    history: watch::Sender<Vec<Value>>,
}

#[derive(Default)]
pub(super) struct Inner {
    pub(super) pods: BTreeMap<String, Value>,
    /// The reasons, in order.
    pub(super) events: Vec<String>,
    /// Each status that the node wrote.
    pub(super) written: Vec<Value>,
    pub(super) refuses_writes: bool,
}

impl Server {
    pub(super) fn lock(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock()
    }

    pub(super) fn client(&self) -> Client {
        let server = self.clone();
        let service = tower::service_fn(move |request| server.clone().serve(request));
        Client::in_process(service, "test")
    }

    pub(super) fn store(&self, mut pod: Value) -> Value {
        pod["metadata"]["resourceVersion"] = (self.history.borrow().len() + 1).to_string().into();
        self.lock().pods.insert(pod["metadata"]["name"].as_str().unwrap().into(), pod.clone());
        self.history.send_modify(|history| history.push(json!({"type": "MODIFIED", "object": pod})));
        pod
    }

    pub(super) fn remove(&self, name: &str) {
        let Some(mut pod) = self.lock().pods.remove(name) else { return };
        pod["metadata"]["resourceVersion"] = (self.history.borrow().len() + 1).to_string().into();
        self.history.send_modify(|history| history.push(json!({"type": "DELETED", "object": pod})));
    }

    async fn serve(self, request: Request<RequestBody>) -> Result<Response<Body>, Infallible> {
        let (head, body) = request.into_parts();
        let body = serde_json::from_slice(&body.collect().await.unwrap().to_bytes()).unwrap_or_default();
        let (path, query) = (head.uri.path(), head.uri.query().unwrap_or_default());
        if query.contains("watch=true") {
            let version = query.split('&').find_map(|pair| pair.strip_prefix("resourceVersion=")).unwrap();
            let first = if path.ends_with("/pods") { version.parse().unwrap() } else { usize::MAX };
            let lines = stream::unfold((self, first), |(server, next)| async move {
                let line = server.history.subscribe().wait_for(|all| all.len() > next).await.unwrap()[next].to_string();
                Some((Ok(Frame::data(Bytes::from(line + "\n"))), (server, next + 1)))
            });
            return Ok(Response::new(StreamBody::new(lines).boxed_unsync()));
        }
        let (code, answer) = self.answer(head.method.as_str(), &Vec::from_iter(path.split('/').skip(3)), body);
        Ok(Response::builder().status(code).body(Full::from(answer.to_string()).boxed_unsync()).unwrap())
    }

    fn answer(&self, method: &str, path: &[&str], body: Value) -> (u16, Value) {
        let list =
            |items| json!({"metadata": {"resourceVersion": self.history.borrow().len().to_string()}, "items": items});
        let node = json!({
            "metadata": {"name": "node", "labels": {"disk": "fast"}},
            "spec": {"taints": [{"key": "reserved", "effect": "NoSchedule"}]},
            "status": {"allocatable": {"cpu": "2", "memory": "1Gi", "pods": "5"}},
        });
        let stored = path.get(3).and_then(|name| self.lock().pods.get(*name).cloned());
        if method != "GET" && self.lock().refuses_writes {
            return (503, json!({}));
        }
        match (method, path, stored) {
            ("GET", ["pods"], _) => (200, list(Vec::from_iter(self.lock().pods.values().cloned()))),
            ("GET", ["nodes"], _) => (200, list(vec![node])),
            ("GET", ["nodes", _], _) => (200, node),
            ("GET", [_] | ["namespaces", _, _], _) => (200, list(Vec::new())),
            ("POST", [.., "events"], _) => {
                self.lock().events.push(body["reason"].as_str().unwrap().into());
                (201, body)
            }
            ("PATCH", [.., "events", _], _) => (200, body),
            ("GET", _, Some(pod)) => (200, pod),
            ("PUT", [.., "status"], Some(mut pod)) => {
                if body["metadata"]["resourceVersion"] != pod["metadata"]["resourceVersion"] {
                    return (409, json!({}));
                }
                if revives(&pod, &body["status"]) {
                    return (422, json!({}));
                }
                pod["status"] = body["status"].clone();
                self.lock().written.push(body["status"].clone());
                (200, self.store(pod))
            }
            ("DELETE", [.., name], Some(pod)) if body["preconditions"]["uid"] == pod["metadata"]["uid"] => {
                self.remove(name);
                (200, pod)
            }
            _ => (404, json!({})),
        }
    }
}

/// Whether `status` takes back an end that the pod's restart policy makes final.
fn revives(pod: &Value, status: &Value) -> bool {
    let items = |list: &Value| list.as_array().cloned().unwrap_or_default();
    let is_final = |old: &Value| {
        let is_sidecar = |it: &Value| it["name"] == old["name"] && it["restartPolicy"] == "Always";
        let code = old["state"]["terminated"]["exitCode"].as_i64();
        let policy = &pod["spec"]["restartPolicy"];
        code.is_some_and(|code| policy == "Never" || (policy == "OnFailure" && code == 0))
            && !items(&pod["spec"]["initContainers"]).iter().any(is_sidecar)
    };
    ["initContainerStatuses", "containerStatuses"].into_iter().any(|list| {
        let mut pairs = items(&pod["status"][list]).into_iter().zip(items(&status[list]));
        pairs.any(|(old, new)| is_final(&old) && new["state"]["terminated"].is_null())
    })
}
