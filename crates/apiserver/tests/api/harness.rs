//! A server, and requests written as `"METHOD PATH"`.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Request};
use http_body_util::{BodyExt, Full};
use serde_json::{Value, json};
use setpoint_apiserver::{ApiServer, Body, Config, User};
use setpoint_store::{Codec, CodecError, Commit, Draft, Expect, Index, Outcome, Store};
use tempfile::TempDir;
use tower::ServiceExt;

pub(crate) const NONE: Value = Value::Null;

/// Short forms that a path may start with.
const PLACES: [(&str, &str); 8] = [
    ("cm", "/api/v1/namespaces/default/configmaps"),
    ("po", "/api/v1/namespaces/default/pods"),
    ("svc", "/api/v1/namespaces/default/services"),
    ("ns", "/api/v1/namespaces"),
    ("deploy", "/apis/apps/v1/namespaces/default/deployments"),
    ("leases", "/apis/coordination.k8s.io/v1/namespaces/default/leases"),
    ("roles", "/apis/rbac.authorization.k8s.io/v1/namespaces/default/roles"),
    ("bindings", "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings"),
];

#[derive(Clone)]
pub(crate) struct Api {
    pub(crate) server: ApiServer,
    user: User,
    headers: Vec<(&'static str, String)>,
}

pub(crate) struct Reply {
    pub(crate) code: u16,
    pub(crate) headers: HeaderMap,
    pub(crate) bytes: Bytes,
}

pub(crate) fn config() -> Config {
    Config::default()
}

impl Api {
    pub(crate) async fn start() -> Self {
        Self::on(Store::in_memory(), config()).await
    }

    pub(crate) async fn on(store: Store, config: Config) -> Self {
        let api = Self::of(ApiServer::start(store, config).await.unwrap());
        // Pods need it, and no controller runs here. A store that was used before has it.
        api.send("POST ns/default/serviceaccounts", named("default")).await;
        api
    }

    pub(crate) fn of(server: ApiServer) -> Self {
        Self { server, user: User::new("admin", ["system:masters"]), headers: Vec::new() }
    }

    pub(crate) fn acting_as(&self, name: &str, groups: &[&str]) -> Self {
        Self { user: User::new(name, groups.iter().copied()), ..self.clone() }
    }

    /// Acts as `ann`, who is given these rules everywhere.
    pub(crate) async fn granting(&self, rules: Value) -> Self {
        let (role, subject) = (json!({"kind": "ClusterRole", "name": "ann"}), json!({"kind": "User", "name": "ann"}));
        let binding = json!({"roleRef": role, "subjects": [subject]});
        for (resource, fields) in [("clusterroles", json!({"rules": rules})), ("clusterrolebindings", binding)] {
            self.create(&format!("/apis/rbac.authorization.k8s.io/v1/{resource}"), with(named("ann"), fields)).await;
        }
        self.acting_as("ann", &[])
    }

    pub(crate) fn with(&self, header: &'static str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((header, value.into()));
        api
    }

    /// The methods `MERGE`, `STRATEGIC`, `JSONPATCH` and `APPLY` are the four patches.
    async fn open(&self, line: &str, body: Vec<u8>) -> http::Response<Body> {
        let (method, path) = line.split_once(' ').unwrap();
        let (short, rest) = path.split_at(path.find(['/', '?']).unwrap_or(path.len()));
        let place = PLACES.iter().find(|(name, _)| *name == short).map_or("", |(_, place)| place);
        let request = Request::builder().uri(format!("{place}{rest}"));
        let mut request = match method {
            "MERGE" => request.method("PATCH").header("content-type", "application/merge-patch+json"),
            "STRATEGIC" => request.method("PATCH").header("content-type", "application/strategic-merge-patch+json"),
            "JSONPATCH" => request.method("PATCH").header("content-type", "application/json-patch+json"),
            "APPLY" => request.method("PATCH").header("content-type", "application/apply-patch+yaml"),
            _ => request.method(method),
        };
        for (name, value) in &self.headers {
            request = request.header(*name, value.as_bytes());
        }
        let request = request.body(Full::<Bytes>::from(body)).unwrap();
        self.server.service_for(self.user.clone()).oneshot(request).await.unwrap()
    }

    pub(crate) async fn send_bytes(&self, line: &str, body: impl Into<Vec<u8>>) -> Reply {
        let (head, body) = self.open(line, body.into()).await.into_parts();
        Reply { code: head.status.as_u16(), headers: head.headers, bytes: body.collect().await.unwrap().to_bytes() }
    }

    pub(crate) async fn send(&self, line: &str, body: Value) -> Reply {
        self.send_bytes(line, if body.is_null() { String::new() } else { body.to_string() }).await
    }

    /// Checks the status, and gives the reply's JSON.
    pub(crate) async fn expect(&self, code: u16, line: &str, body: Value) -> Value {
        let reply = self.send(line, body).await;
        assert_eq!(reply.code, code, "{line}: {}", reply.text());
        reply.json()
    }

    pub(crate) async fn get(&self, path: &str) -> Value {
        self.expect(200, &format!("GET {path}"), NONE).await
    }

    pub(crate) async fn create(&self, path: &str, object: Value) -> Value {
        self.expect(201, &format!("POST {path}"), object).await
    }

    pub(crate) async fn watch(&self, path: &str) -> Watch {
        let response = self.open(&format!("GET {path}"), Vec::new()).await;
        assert_eq!(response.status(), 200);
        Watch { body: response.into_body(), unread: Vec::new() }
    }
}

impl Reply {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes).into()
    }

    pub(crate) fn json(&self) -> Value {
        serde_json::from_slice(&self.bytes).unwrap_or_else(|_| panic!("not JSON: {}", self.text()))
    }
}

pub(crate) struct Watch {
    body: Body,
    unread: Vec<u8>,
}

impl Watch {
    /// `None` once the watch has ended.
    pub(crate) async fn chunk(&mut self) -> Option<Bytes> {
        Some(self.body.frame().await?.unwrap().into_data().unwrap())
    }

    pub(crate) async fn event(&mut self) -> Option<Value> {
        loop {
            if let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
                return Some(serde_json::from_slice(&Vec::from_iter(self.unread.drain(..=end))).unwrap());
            }
            let chunk = self.chunk().await?;
            self.unread.extend(chunk);
        }
    }

    /// Checks the next events, each written as `"TYPE name"`, and gives their objects.
    pub(crate) async fn expect(&mut self, expected: &[&str]) -> Vec<Value> {
        let mut objects = Vec::new();
        for line in expected {
            let event = self.event().await.unwrap();
            assert_eq!(format!("{} {}", event["type"].as_str().unwrap(), name(&event["object"])).trim(), *line);
            objects.push(event["object"].clone());
        }
        objects
    }
}

/// Puts objects straight into a new store, each under its prefix.
pub(crate) async fn store_unchecked(folder: &TempDir, objects: impl IntoIterator<Item = (&str, Value)>) {
    struct Unread;
    impl Codec for Unread {
        fn decode(&self, _: &str, _: Bytes) -> Result<Draft, CodecError> {
            Err("the store is new".into())
        }
    }
    let (store, mut commit) = (Store::open(folder.path()).unwrap(), Commit::new());
    for (prefix, object) in objects {
        let draft = Draft { version_at: 0, json: object.to_string().into(), index: Index::default(), stamp: 0 };
        let collection = store.collection(prefix, Arc::new(Unread)).unwrap();
        let namespace = object["metadata"]["namespace"].as_str().unwrap();
        commit = commit.put(&collection, namespace, name(&object), Expect::Absent, draft, None);
    }
    assert!(matches!(store.commit(commit).await, Outcome::Committed { .. }));
    store.close().await;
}

pub(crate) fn named(name: &str) -> Value {
    json!({"metadata": {"name": name}})
}

/// `base`, with `more` merged into it.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    setpoint_schema::patch::merge(&mut base, more.to_string().as_bytes()).unwrap();
    base
}

pub(crate) fn pod(name: &str) -> Value {
    with(named(name), json!({"spec": {"containers": [{"name": "main", "image": "app"}]}}))
}

pub(crate) fn deployment(name: &str) -> Value {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": pod(name)["spec"]});
    with(named(name), json!({"spec": {"selector": {"matchLabels": {"app": name}}, "template": template}}))
}

pub(crate) fn name(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

pub(crate) fn names(list: &Value) -> Vec<&str> {
    list["items"].as_array().unwrap().iter().map(name).collect()
}

pub(crate) fn version(object: &Value) -> u64 {
    object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

/// The fields that a refusal blames.
pub(crate) fn blamed(status: &Value) -> Vec<&str> {
    status["details"]["causes"].as_array().unwrap().iter().map(|cause| cause["field"].as_str().unwrap()).collect()
}
