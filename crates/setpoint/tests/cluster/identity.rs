//! Identities that others vouch for. A second cluster stands in for the OpenID issuer and the token webhook.

use rustix::process::Signal;
use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::access::Authority;
use crate::api::Api;
use crate::process::Home;

const CONFIGURATION: &str = "apiVersion: apiserver.config.k8s.io/v1\nkind: AuthenticationConfiguration\n";
const ACCOUNTS: &str = "/api/v1/namespaces/default/serviceaccounts";
const ROBOT: &str = "system:serviceaccount:default:robot";

/// `null` if the credentials are refused.
async fn who(api: &Api) -> Value {
    let review = api.send(Method::POST, "/apis/authentication.k8s.io/v1/selfsubjectreviews", Some(&json!({}))).await;
    review
        .map(|review| review["status"]["userInfo"].clone())
        .inspect_err(|it| assert_eq!(it.code(), Some(401)))
        .unwrap_or_default()
}

#[tokio::test]
async fn one_cluster_accepts_anothers_tokens_by_flags_by_file_and_by_webhook() {
    let (there, here) = (Home::new(), Home::new());
    // The issuer's name holds its port, which a restart keeps.
    let mut first = there.spawn("apiserver --data-dir=data --secure-port=0");
    let url = format!("https://127.0.0.1:{}", first.port().await);
    first.stop(Signal::TERM).await;
    let (_issuer, api) = there.up(&format!("--runtime=none --service-account-issuer={url}")).await;
    let role = json!({"kind": "ClusterRole", "name": "system:service-account-issuer-discovery"});
    let subjects = json!([{"kind": "Group", "name": "system:unauthenticated"}]);
    let binding = json!({"metadata": {"name": "open"}, "roleRef": role, "subjects": subjects});
    api.create("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings", binding).await;
    api.create(ACCOUNTS, json!({"metadata": {"name": "robot"}})).await;
    let token = api.create(&format!("{ACCOUNTS}/robot/token"), json!({"spec": {"audiences": ["here"]}})).await;

    let ca = std::fs::read_to_string(there.path("data/ca.crt")).unwrap();
    let issuer = json!({"url": url, "audiences": ["here"], "certificateAuthority": ca});
    let username = json!({"expression": "claims['kubernetes.io'].serviceaccount.name"});
    let entry = json!({"issuer": issuer, "claimMappings": {"username": username}});
    here.write("issuers.yaml", format!("{CONFIGURATION}jwt: [{entry}]"));
    here.write("issuer.crt", ca);
    let admin = std::fs::read_to_string(there.path("data/kubeconfig")).unwrap();
    here.write("webhook", admin.replace(&url, &format!("{url}/apis/authentication.k8s.io/v1/tokenreviews")));

    let oidc = format!("--oidc-issuer-url={url} --oidc-client-id=here --oidc-ca-file=issuer.crt");
    let ecdsa = format!("{oidc} --oidc-signing-algs=ES256,ES384");
    let webhook = "--authentication-token-webhook-config-file=webhook --authentication-token-webhook-version=v1";
    for (flags, expected) in [
        (oidc, json!([null, null])),
        (format!("{ecdsa} --oidc-required-claim=sub=other"), json!([null, null])),
        (
            format!("{ecdsa} --oidc-groups-claim=aud --oidc-groups-prefix=a:"),
            json!([format!("{url}#{ROBOT}"), "a:here"]),
        ),
        ("--authentication-config=issuers.yaml".into(), json!(["robot", "system:authenticated"])),
        (
            format!("{webhook} --authentication-token-webhook-cache-ttl=0 --api-audiences=here"),
            json!([ROBOT, "system:serviceaccounts"]),
        ),
    ] {
        let mut server = here.spawn(&format!("apiserver --data-dir=data --secure-port=0 {flags}"));
        let (port, user) = (server.port().await, json!({"token": token["status"]["token"]}));
        let user = who(&Authority(&here, "data/ca").connect("robot", port, user).await).await;
        assert_eq!(json!([user["username"], user["groups"][0]]), expected, "{flags}");
    }
}

#[tokio::test]
async fn a_front_proxy_is_believed_if_its_name_is_allowed() {
    let home = Home::new();
    let mut proxy = Authority(&home, "front").create().issue("proxy", "none");
    // The one header that a kubeconfig can set stands in for X-Remote-User. The refusal shows who was believed.
    proxy["as"] = "ann".into();
    let flags = "--requestheader-client-ca-file=front.crt --requestheader-username-headers=Impersonate-User";
    for (names, code) in [("proxy", 403), ("", 403), ("other", 401)] {
        let mut server = home
            .spawn(&format!("apiserver --data-dir=data --secure-port=0 {flags} --requestheader-allowed-names={names}"));
        let api = Authority(&home, "data/ca").connect("proxied", server.port().await, proxy.clone()).await;
        let refusal = api.send(Method::GET, "/version", None).await.unwrap_err();
        assert_eq!(refusal.code(), Some(code), "{names}");
        assert_eq!(refusal.to_string().contains(r#"User "ann" cannot impersonate"#), code == 403, "{refusal}");
    }
}

#[tokio::test]
async fn a_mistake_is_named_before_anything_is_written() {
    let home = Home::new();
    home.write("open.yaml", format!("{CONFIGURATION}anonymous: {{enabled: true}}"));
    home.write("plain.yaml", format!("{CONFIGURATION}jwt: [{{issuer: {{url: 'http://127.0.0.1'}}}}]"));
    home.write("empty", "");
    Authority(&home, "front").create();
    let oidc = "--oidc-issuer-url=https://127.0.0.1 --oidc-client-id=k";
    for (flags, expected) in [
        ("--authentication-config=plain.yaml", "jwt[0].issuer.url"),
        ("--authentication-config=open.yaml --anonymous-auth=true", "--anonymous-auth"),
        (&format!("--authentication-config=open.yaml {oidc}"), "--authentication-config"),
        ("--oidc-groups-claim=teams", "--oidc-issuer-url"),
        ("--oidc-issuer-url=https://127.0.0.1", "--oidc-client-id"),
        ("--oidc-issuer-url=http://127.0.0.1 --oidc-client-id=k", "cannot use --oidc-issuer-url"),
        (&format!("{oidc} --service-account-issuer=https://127.0.0.1"), "cannot use --oidc-issuer-url"),
        (&format!("{oidc} --oidc-signing-algs=RS256,HS256"), "HS256"),
        (&format!("{oidc} --oidc-ca-file=empty"), "--oidc-ca-file"),
        (&format!("{oidc} --oidc-ca-file=front.key"), "--oidc-ca-file"),
        ("--authentication-token-webhook-config-file=empty", "--authentication-token-webhook-config-file"),
        ("--requestheader-client-ca-file=empty", "no PEM certificate"),
        ("--requestheader-client-ca-file=front.key", "private key"),
        ("--requestheader-group-headers=a:b", "--requestheader-group-headers"),
    ] {
        let message = home.spawn_up(flags).refusal().await;
        assert!(message.contains(expected), "{flags}: {message}");
        assert!(!home.path("data").exists(), "{flags}");
    }
}
