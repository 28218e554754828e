//! Starts a role with a port, and calls ports that are not the API server's.

use std::net::TcpListener;

use serde_json::{Value, json};
use setpoint_reconcile::{Connection, Method};

use crate::api::Api;
use crate::process::{Home, Process, eventually};

/// `line` is as for [`Home::spawn`]. Gives the port too.
pub(crate) async fn spawn_with_port(home: &Home, line: &str) -> (Process, u16) {
    loop {
        // For these roles 0 means no port, and another test may take the one that was found.
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let mut role = home.spawn(&format!("{line} --secure-port={port}"));
        let listens = |role: &Process| role.stdout().contains(&format!("https://127.0.0.1:{port}."));
        eventually("the port", async || (listens(&role) || role.has_exited()).then_some(())).await;
        if listens(&role) {
            return (role, port);
        }
        assert!(role.stderr().contains("is in use"), "{line}");
    }
}

/// `cluster` and `user` are as in a kubeconfig.
pub(crate) async fn connect(cluster: Value, user: Value) -> Api {
    let file = json!({
        "current-context": "test",
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    });
    Api(Connection::from_parsed(serde_json::from_value(file).unwrap(), None).await.unwrap().client("test"))
}

/// Takes any certificate from the server.
pub(crate) async fn connect_to_port(port: u16, user: Value) -> Api {
    connect(json!({"server": format!("https://127.0.0.1:{port}"), "insecure-skip-tls-verify": true}), user).await
}

pub(crate) async fn text(api: &Api, path: &str) -> String {
    String::from_utf8(api.0.send(Method::GET, path, None).await.unwrap().bytes().to_vec()).unwrap()
}

/// For a ServiceAccount in `kube-system`.
pub(crate) async fn token(api: &Api, account: &str) -> String {
    let path = format!("/api/v1/namespaces/kube-system/serviceaccounts/{account}/token");
    api.create(&path, json!({"spec": {}})).await["status"]["token"].as_str().unwrap().into()
}
