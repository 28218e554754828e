//! What the program leaves on disk: encrypted Secrets, and the audit log.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::api::{CONFIG_MAPS, SECRETS};
use crate::process::Home;

/// "sesame".
const VALUE: &str = "c2VzYW1l";

#[tokio::test]
async fn secrets_are_encrypted_by_default_and_can_move_to_keys_of_ones_own() {
    let (home, path) = (Home::new(), format!("{SECRETS}/a"));
    let (mut process, api) = home.up("").await;
    api.create(SECRETS, json!({"metadata": {"name": "a"}, "data": {"k": VALUE}})).await;
    process.stop(Signal::KILL).await;
    for file in fs::read_dir(home.path("data")).unwrap() {
        assert!(!String::from_utf8_lossy(&fs::read(file.unwrap().path()).unwrap()).contains(VALUE));
    }

    let own = fs::read_to_string(home.path("data/encryption.yaml")).unwrap();
    let name = own.split("name: ").nth(1).unwrap().lines().next().unwrap();
    fs::remove_file(home.path("data/encryption.yaml")).unwrap();
    assert!(home.spawn_up("").refusal().await.contains(name));
    home.write("data/encryption.yaml", &own);

    home.write("keys.yaml", format!("\u{feff}{}", own.replace(name, "mine").replace('\n', "\r\n")));
    for _ in 0..2 {
        let (mut process, api) = home.up("--encryption-provider-config=keys.yaml").await;
        assert_eq!(api.patch(&path, json!({})).await["data"]["k"], VALUE);
        process.stop(Signal::TERM).await;
        let _ = fs::remove_file(home.path("data/encryption.yaml"));
    }
}

#[tokio::test]
async fn the_audit_log_is_rotated_and_complete_after_a_stop() {
    let home = Home::new();
    let rule = "{level: Request, verbs: [create], userGroups: ['system:masters'], namespaces: [default]}";
    home.write("policy.yaml", format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{rule}]"));
    let flags = "--audit-policy-file=policy.yaml --audit-log-path=logs/audit.log --audit-log-maxsize=1 \
                 --audit-log-mode=batch --audit-log-batch-max-size=99 --audit-log-batch-max-wait=1h";
    let (mut process, api) = home.up(flags).await;
    for name in ["a", "b"] {
        api.create(CONFIG_MAPS, json!({"metadata": {"name": name}, "data": {"k": "v".repeat(600_000)}})).await;
    }
    process.stop(Signal::TERM).await;
    let logs = fs::read_dir(home.path("logs")).unwrap().map(|file| fs::read_to_string(file.unwrap().path()).unwrap());
    let logs = Vec::from_iter(logs);
    let events = logs.iter().flat_map(|log| log.lines()).map(|line| serde_json::from_str::<Value>(line).unwrap());
    assert_eq!((logs.len(), events.filter(|event| event["verb"] == "create").count()), (2, 4));

    home.write("policy.yaml", "apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{level: Everything}]");
    assert!(home.spawn_up(flags).refusal().await.contains("--audit-policy-file: rules[0].level"));
}

#[tokio::test]
async fn what_an_audit_webhook_repeats_stays_out_of_the_servers_log() {
    let (home, hook) = (Home::new(), tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap());
    let cluster = json!({"server": format!("http://{}", hook.local_addr().unwrap())});
    let (clusters, contexts) =
        (json!([{"name": "a", "cluster": cluster}]), json!([{"name": "a", "context": {"cluster": "a"}}]));
    home.write("hook.json", json!({"clusters": clusters, "contexts": contexts, "current-context": "a"}).to_string());
    let rule = "{level: Request, verbs: [create], resources: [{resources: [secrets]}], omitStages: [RequestReceived]}";
    home.write("policy.yaml", format!("apiVersion: audit.k8s.io/v1\nkind: Policy\nrules: [{rule}]"));
    let flags = "--audit-policy-file=policy.yaml --audit-webhook-config-file=hook.json --audit-webhook-mode=blocking";
    let (mut process, api) = home.up(&format!("{flags} -v=10")).await;
    let refuse = async {
        let (mut call, _) = hook.accept().await.unwrap();
        call.read_u8().await.unwrap();
        call.write_all(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 8\r\n\r\nc2VzYW1l").await.unwrap();
        call
    };
    let secret = json!({"metadata": {"name": "a"}, "data": {"k": "c2VzYW1l"}});
    let _open = tokio::join!(api.create("/api/v1/namespaces/default/secrets", secret), refuse);
    process.stop(Signal::TERM).await;
    assert!(process.stderr().contains("it answered 400") && !process.stderr().contains("c2VzYW1l"));
}
