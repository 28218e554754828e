//! Tokens, their keys, and the Secrets that hold them.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use base64::prelude::{BASE64_STANDARD, Engine};
use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::access::Authority;
use crate::api::{Api, DEPLOYMENTS, PODS, deployment};
use crate::process::{Home, Process, eventually};

const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const SECRETS: &str = "/api/v1/namespaces/default/secrets";

async fn new_token(admin: &Api) -> Value {
    admin.create(ACCOUNTS, json!({"metadata": {"name": "bot"}})).await;
    admin.create(&format!("{ACCOUNTS}/bot/token"), json!({})).await["status"]["token"].take()
}

/// What discovery, which any known user may read, answers to the holder of `token`.
async fn status_with(home: &Home, server: &mut Process, token: impl Into<Value>) -> Option<i32> {
    let user = json!({"token": token.into()});
    Authority(home, "data/ca").connect("holder", server.port().await, user).await.status("/api").await
}

/// Makes the account `held` with a token Secret, and gives the token once it is there.
async fn filled_secret(home: &Home, admin: &Api) -> String {
    admin.create(ACCOUNTS, json!({"metadata": {"name": "held"}, "secrets": [{"name": "key"}]})).await;
    let metadata = json!({"name": "key", "annotations": {"kubernetes.io/service-account.name": "held"}});
    admin.create(SECRETS, json!({"metadata": metadata, "type": "kubernetes.io/service-account-token"})).await;
    let filled = async || admin.get(&format!("{SECRETS}/key")).await.get("data").cloned();
    let data = eventually("the token", filled).await;
    let field = |key: &str| String::from_utf8(BASE64_STANDARD.decode(data[key].as_str().unwrap()).unwrap()).unwrap();
    assert_eq!(field("ca.crt"), fs::read_to_string(home.path("data/ca.crt")).unwrap());
    field("token")
}

#[tokio::test]
async fn a_token_outlives_a_crash_and_a_new_key_only_while_the_old_is_named() {
    let home = Home::new();
    let (mut cluster, admin) = home.up("--runtime=none").await;
    let token = new_token(&admin).await;
    assert_eq!(fs::metadata(home.path("data/sa.key")).unwrap().permissions().mode() & 0o777, 0o600);
    for file in ["data/sa.key", "data/ca.key"] {
        let key = rcgen::KeyPair::from_pem(&fs::read_to_string(home.path(file)).unwrap()).unwrap();
        assert_eq!(key.algorithm(), &rcgen::PKCS_ECDSA_P256_SHA256, "{file}");
    }
    Authority(&home, "new").create();
    for (flags, expected) in [
        ("", 200),
        ("--service-account-signing-key-file=new.key", 401),
        ("--service-account-signing-key-file=new.key --service-account-key-file=data/sa.key", 200),
        ("--service-account-issuer=https://new.example", 401),
    ] {
        cluster.stop(Signal::KILL).await;
        cluster = home.spawn_up(&format!("--runtime=none {flags}"));
        assert_eq!(status_with(&home, &mut cluster, token.clone()).await, Some(expected), "{flags}");
    }
    cluster.stop(Signal::KILL).await;
    home.write("data/sa.key", "cut short");
    assert!(home.spawn_up("").refusal().await.contains("sa.key: it holds no unencrypted private key"));
}

#[tokio::test]
async fn up_fills_a_token_secret_and_deletes_it_with_its_account() {
    let home = Home::new();
    home.write("tokens.csv", "s3cret,ann,1\n");
    let (mut cluster, admin) = home.up("--runtime=none --token-auth-file=tokens.csv").await;
    assert_eq!(status_with(&home, &mut cluster, "s3cret").await, Some(200));
    let token = filled_secret(&home, &admin).await;
    assert_eq!(status_with(&home, &mut cluster, &*token).await, Some(200));
    admin.send(Method::DELETE, &format!("{ACCOUNTS}/held"), None).await.unwrap();
    assert_eq!(status_with(&home, &mut cluster, token).await, Some(401));
    admin.wait_for_items(SECRETS, 0).await;
}

#[tokio::test]
async fn separate_controllers_act_with_tokens_and_fill_secrets() {
    let home = Home::new();
    let mut server = home.spawn("apiserver --data-dir=data --secure-port=0");
    let (admin, own) = (Api::connect(&server.kubeconfig().await).await, Authority(&home, "data/ca"));
    // This user may create no ReplicaSet and no pod.
    own.connect("manager", server.port().await, own.issue("system:kube-controller-manager", "roles")).await;
    let _controllers = home.spawn(
        "controllers --kubeconfig=manager --use-service-account-credentials \
         --service-account-private-key-file=data/sa.key",
    );
    admin.create(DEPLOYMENTS, deployment("web", 2)).await;
    admin.wait_for_items(PODS, 2).await;

    let token = filled_secret(&home, &admin).await;
    assert_eq!(status_with(&home, &mut server, token).await, Some(200));
    admin.send(Method::DELETE, &format!("{SECRETS}/key"), None).await.unwrap();
    let is_unlisted = async || admin.get(&format!("{ACCOUNTS}/held")).await["secrets"].is_null().then_some(());
    eventually("the account to forget its Secret", is_unlisted).await;
}

#[tokio::test]
async fn a_bad_flag_is_named_before_the_folder_is_made() {
    let home = Home::new();
    Authority(&home, "ca").create();
    home.write("tokens.csv", "s3cret,ann\n");
    home.write("both.pem", [fs::read(home.path("ca.crt")).unwrap(), fs::read(home.path("ca.key")).unwrap()].concat());
    for (flag, value, why) in [
        ("--token-auth-file", "tokens.csv", "line 1 must have"),
        ("--service-account-key-file", "tokens.csv", "holds no"),
        ("--service-account-signing-key-file", "ca.crt", "private key"),
        ("--service-account-private-key-file", "absent", "No such file"),
        ("--root-ca-file", "both.pem", "holds a private key"),
        ("--service-account-max-token-expiration", "59m", "from 1h"),
        ("--service-account-jwks-uri", "http://keys.example", "https://"),
    ] {
        let mut process = home.spawn_up(&format!("{flag}={value}"));
        let (status, message) = (process.exit().await, process.stderr());
        assert!(!status.success() && message.contains(flag) && message.contains(why), "{message}");
        assert!(!message.contains("s3cret") && !home.path("data").exists());
    }
}
