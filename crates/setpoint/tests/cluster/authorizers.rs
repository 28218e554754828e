//! The flags that choose the authorizers.

use serde_json::json;

use crate::access::Authority;
use crate::api::CONFIG_MAPS;
use crate::process::Home;

const CHAIN: &str = "{apiVersion: apiserver.config.k8s.io/v1, kind: AuthorizationConfiguration, \
    authorizers: [{type: RBAC, name: rbac}]}";

#[tokio::test]
async fn the_flags_decide_what_a_node_and_a_stranger_may_read() {
    for (flags, expected) in [
        ("", [200, 403, 403]),
        ("--authorization-config=chain", [403, 403, 403]),
        ("--authorization-mode=AlwaysAllow", [200, 200, 401]),
    ] {
        let home = Home::new();
        home.write("chain", CHAIN);
        let (mut cluster, _) = home.up(&format!("--runtime=none {flags}")).await;
        let (authority, port) = (Authority(&home, "data/ca"), cluster.port().await);
        let node = authority.connect("node", port, authority.issue("system:node:one", "system:nodes")).await;
        let stranger = authority.connect("stranger", port, json!({})).await;
        let codes =
            [node.status("/api/v1/services").await, node.status(CONFIG_MAPS).await, stranger.status(CONFIG_MAPS).await];
        assert_eq!(codes, expected.map(Some), "{flags}");
    }
}

#[tokio::test]
async fn a_chain_that_cannot_work_is_refused_before_the_data_folder_is_made() {
    let home = Home::new();
    home.write("chain", CHAIN.replace("RBAC", "ABAC"));
    for (flags, expected) in [
        ("--authorization-config=chain", "authorizers[0].type: ABAC"),
        ("--authorization-mode=Node,Webhook", "--authorization-webhook-config-file"),
    ] {
        let message = home.spawn_up(flags).refusal().await;
        assert!(message.contains(expected), "{message}");
    }
    assert!(!home.path("data").exists());
}
