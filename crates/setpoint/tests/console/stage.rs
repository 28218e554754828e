//! A cluster, consoles on it, and the objects that several tests use.

use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::api::{Api, WIDGETS, deployment, widget_definition};
use crate::process::{Home, Process, eventually};

pub(crate) const BINDINGS: &str = "/apis/rbac.authorization.k8s.io/v1/namespaces/default/rolebindings";

pub(crate) struct Stage {
    pub(crate) server: Process,
    pub(crate) api: Api,
    pub(crate) home: Home,
}

impl Stage {
    pub(crate) async fn new(flags: &str) -> Self {
        Self::at(Home::new(), flags).await
    }

    pub(crate) async fn at(home: Home, flags: &str) -> Self {
        let (server, api) = home.up(flags).await;
        let account = "/api/v1/namespaces/default/serviceaccounts/default";
        eventually(account, async || (api.status(account).await == Some(200)).then_some(())).await;
        Self { server, api, home }
    }

    pub(crate) async fn console(&self, flags: &str) -> Console {
        Console::of(self.home.spawn(&format!("console --kubeconfig=data/kubeconfig {flags}"))).await
    }

    /// Lets `user` read the workloads in the namespace `default`, by a binding of the same name.
    pub(crate) async fn admit(&self, user: &str) {
        let rule = json!({
            "apiGroups": ["", "apps"],
            "resources": ["pods", "replicasets", "deployments"],
            "verbs": ["get", "list", "watch"],
        });
        let (metadata, roles) = (json!({"name": user}), BINDINGS.replace("rolebindings", "roles"));
        self.api.create(&roles, json!({"metadata": metadata, "rules": [rule]})).await;
        let (role, subject) = (json!({"kind": "Role", "name": user}), json!({"kind": "User", "name": user}));
        self.api.create(BINDINGS, json!({"metadata": metadata, "roleRef": role, "subjects": [subject]})).await;
    }

    pub(crate) async fn define_widgets(&self) {
        self.api.create("/apis/apiextensions.k8s.io/v1/customresourcedefinitions", widget_definition()).await;
        eventually("widgets", async || (self.api.status(WIDGETS).await == Some(200)).then_some(())).await;
    }

    pub(crate) async fn create_widget(&self, metadata: Value) -> Value {
        self.api.create(WIDGETS, json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": metadata})).await
    }

    pub(crate) async fn report(&self, widget: &str, ready: &str, reason: &str, message: &str) {
        let condition = json!({"type": "Ready", "status": ready, "reason": reason, "message": message});
        self.api.merge(&format!("{WIDGETS}/{widget}/status"), json!({"status": {"conditions": [condition]}})).await;
    }
}

pub(crate) struct Console {
    pub(crate) process: Process,
    /// The host and the port.
    pub(crate) address: String,
    session: Option<String>,
}

pub(crate) struct Reply {
    pub(crate) code: u16,
    /// In lower case.
    pub(crate) head: String,
    pub(crate) body: String,
}

impl Console {
    pub(crate) async fn of(mut process: Process) -> Self {
        let address = process.says("  http://").await.split('/').next().unwrap().into();
        Self { process, address, session: None }
    }

    /// The link that it prints after `used` have been.
    pub(crate) async fn link(&self, used: usize) -> String {
        let printed = async || Some(self.process.stdout().split_whitespace().filter(is_link).nth(used)?.to_owned());
        eventually("a link", printed).await
    }

    pub(crate) async fn token(&self, used: usize) -> String {
        self.link(used).await.split_once("#token=").unwrap().1.into()
    }

    /// `line` is the method and the path. Each of `headers` is whole, and `Host` is added if none is.
    pub(crate) async fn send(&self, line: &str, headers: &[&str]) -> Reply {
        let host = format!("Host: {}", self.address);
        let host = Some(&*host).filter(|_| !headers.iter().any(|header| header.starts_with("Host:")));
        let headers = String::from_iter(headers.iter().copied().chain(host).map(|header| format!("{header}\r\n")));
        let (mut stream, mut text) = (TcpStream::connect(&self.address).await.unwrap(), Vec::new());
        stream.write_all(format!("{line} HTTP/1.1\r\n{headers}Connection: close\r\n\r\n").as_bytes()).await.unwrap();
        // A request that was not read to its end is answered, and then reset.
        let _ = stream.read_to_end(&mut text).await;
        let text = String::from_utf8(text).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { code: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    /// The header of a session, which is begun on first use.
    pub(crate) async fn authorization(&mut self) -> String {
        if self.session.is_none() {
            let reply = self.send("POST /api/session", &[&bearer(&self.token(0).await)]).await;
            self.session = Some(reply.body.parse::<Value>().unwrap()["session"].as_str().unwrap().into());
        }
        bearer(self.session.as_ref().unwrap())
    }

    /// Follows a view as the page does, until it is loaded and `holds`. Gives its content.
    pub(crate) async fn shows(&mut self, view: &str, holds: impl Fn(&Value) -> bool) -> Value {
        let (authorization, mut seen) = (self.authorization().await, String::new());
        eventually(view, async || {
            let joint = if view.contains('?') { '&' } else { '?' };
            let reply = self.send(&format!("GET /api/{view}{joint}seen={seen}"), &[&authorization]).await;
            assert!([200, 204].contains(&reply.code), "{}", reply.body);
            let mut answer: Value = reply.body.parse().ok()?;
            println!("{view}: {:.3000}", reply.body);
            seen = answer["tag"].as_str().unwrap().into();
            Some(answer["content"].take()).filter(|content| content["status"]["isLoading"] == false && holds(content))
        })
        .await
    }
}

fn is_link(word: &&str) -> bool {
    word.starts_with("http://")
}

pub(crate) fn bearer(secret: &str) -> String {
    format!("Authorization: Bearer {secret}")
}

pub(crate) fn owned_by(owner: &Value) -> Value {
    let [api_version, kind, metadata] = ["apiVersion", "kind", "metadata"].map(|field| &owner[field]);
    json!([{"apiVersion": api_version, "kind": kind, "name": metadata["name"], "uid": metadata["uid"], "controller": true}])
}

/// Its pods wait for a claim that does not exist.
pub(crate) fn stuck_deployment(name: &str, replicas: u32) -> Value {
    let mut stuck = deployment(name, replicas);
    stuck["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "a", "persistentVolumeClaim": {"claimName": "orders"}}]);
    stuck
}
