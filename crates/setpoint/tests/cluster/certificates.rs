//! From a certificate request to a working login.

use std::fs;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{CertificateParams, DnType, KeyPair};
use serde_json::{Value, json};

use crate::access::Authority;
use crate::api::Api;
use crate::process::{Home, eventually};

const REQUESTS: &str = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
const CLIENT: &str = "kubernetes.io/kube-apiserver-client";

/// Makes the request `name` for that user in `group`, and keeps its key in `issued.key`.
async fn ask(home: &Home, api: &Api, signer: &str, name: &str, group: &str) {
    let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
    params.distinguished_name.push(DnType::CommonName, name);
    params.distinguished_name.push(DnType::OrganizationName, group);
    home.write("issued.key", key.serialize_pem());
    let request = STANDARD.encode(params.serialize_request(&key).unwrap().pem().unwrap());
    let spec = json!({"signerName": signer, "usages": ["digital signature", "client auth"], "request": request});
    api.create(REQUESTS, json!({"metadata": {"name": name}, "spec": spec})).await;
}

async fn approve(api: &Api, name: &str) {
    let approval = json!({"status": {"conditions": [{"type": "Approved", "status": "True"}]}});
    api.merge(&format!("{REQUESTS}/{name}/approval"), approval).await;
}

/// Waits for the certificate, and gives a kubeconfig's user with it.
async fn collect(home: &Home, api: &Api, name: &str) -> Value {
    let issued =
        async || STANDARD.decode(api.get(&format!("{REQUESTS}/{name}")).await["status"]["certificate"].as_str()?).ok();
    home.write("issued.crt", eventually("the certificate", issued).await);
    json!({"client-certificate": "issued.crt", "client-key": "issued.key"})
}

async fn who(api: &Api) -> Value {
    api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", json!({})).await["status"]["userInfo"].take()
}

#[tokio::test]
async fn up_signs_with_its_own_authority_and_approves_a_node_once_it_has_the_right() {
    let home = Home::new();
    let (mut cluster, api) = home.up("--runtime=none").await;
    let (own, port) = (Authority(&home, "data/ca"), cluster.port().await);
    ask(&home, &api, CLIENT, "dana", "joiners").await;
    approve(&api, "dana").await;
    let dana = own.connect("dana", port, collect(&home, &api, "dana").await).await;
    assert_eq!(who(&dana).await["groups"], json!(["joiners", "system:authenticated"]));

    let grant = async |role: &str| {
        let (role, subject) =
            (json!({"kind": "ClusterRole", "name": role}), json!({"kind": "Group", "name": "joiners"}));
        let binding = json!({"metadata": {"generateName": "join-"}, "roleRef": role, "subjects": [subject]});
        api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    };
    grant("system:node-bootstrapper").await;
    grant("system:certificates.k8s.io:certificatesigningrequests:selfnodeclient").await;
    let kubelet = format!("{CLIENT}-kubelet");
    ask(&home, &dana, &kubelet, "system:node:a", "system:nodes").await;
    // A later request, from someone who has every right, gets through first.
    ask(&Home::new(), &api, &kubelet, "system:node:b", "system:nodes").await;
    collect(&home, &api, "system:node:b").await;
    assert_eq!(api.get(&format!("{REQUESTS}/system:node:a")).await["status"], json!({}));

    grant("system:certificates.k8s.io:certificatesigningrequests:nodeclient").await;
    let node = own.connect("node", port, collect(&home, &api, "system:node:a").await).await;
    assert_eq!(who(&node).await["username"], "system:node:a");
}

#[tokio::test]
async fn a_given_authority_signs_and_can_be_replaced_while_running() {
    let home = Home::new();
    for name in ["signing", "next"] {
        Authority(&home, name).create();
    }
    let flag = "--cluster-signing-kube-apiserver-client";
    let (_cluster, api) =
        home.up(&format!("--runtime=none {flag}-cert-file=signing.crt {flag}-key-file=signing.key")).await;
    // Half a replacement changes nothing.
    for (user, replaced, issuer) in [("ann", "crt", "CN=signing"), ("bob", "key", "CN=next")] {
        fs::copy(home.path(&format!("next.{replaced}")), home.path(&format!("signing.{replaced}"))).unwrap();
        ask(&home, &api, CLIENT, user, "shop").await;
        approve(&api, user).await;
        collect(&home, &api, user).await;
        let (_, pem) = x509_parser::pem::parse_x509_pem(&fs::read(home.path("issued.crt")).unwrap()).unwrap();
        assert_eq!(pem.parse_x509().unwrap().issuer().to_string(), issuer);
    }
}

#[tokio::test]
async fn signing_flags_that_cannot_work_are_refused_by_name() {
    let home = Home::new();
    for name in ["a", "b"] {
        Authority(&home, name).create();
    }
    for (flags, expected) in [
        ("cert-file=a.crt", "--cluster-signing-key-file"),
        ("cert-file=a.crt key-file=b.key", "as --cluster-signing-key-file: it is not the key of a.crt"),
        ("kubelet-client-cert-file=a.key kubelet-client-key-file=a.key", "client-cert-file: it holds no certificate"),
        ("cert-file=a.crt key-file=a.key kubelet-serving-key-file=a.key", "cannot be used with"),
    ] {
        let flags = String::from_iter(flags.split(' ').map(|flag| format!(" --cluster-signing-{flag}")));
        let message = home.spawn_up(&flags).refusal().await;
        assert!(message.contains(expected) && !home.path("data").exists(), "{message}");
    }
}

#[tokio::test]
async fn a_request_that_was_denied_long_ago_is_deleted() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    for name in ["pending", "refused"] {
        ask(&home, &api, CLIENT, name, "joiners").await;
    }
    let denial = json!({"type": "Denied", "status": "True", "lastUpdateTime": "2020-01-01T00:00:00Z"});
    api.merge(&format!("{REQUESTS}/refused/approval"), json!({"status": {"conditions": [denial]}})).await;
    api.wait_for_items(REQUESTS, 1).await;
    assert_eq!(api.column(REQUESTS, "/metadata/name").await, ["pending"]);
}
