//! The tokens that the server issues, and the order in which credentials count.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use http_body_util::BodyExt;
use rcgen::{DnType, KeyPair, PKCS_ECDSA_P256_SHA256};
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair};
use serde_json::{Value, json};
use setpoint_api::Time;
use setpoint_apiserver::{Authentication, TokenFile, TokenSigner};
use setpoint_store::Store;

use crate::harness::*;
use crate::https::{Authority, Listening};

const ISSUER: &str = "https://kubernetes.default.svc.cluster.local";
const ACCOUNTS: &str = "ns/default/serviceaccounts";
const SECRETS: &str = "ns/default/secrets";
const NODES: &str = "/api/v1/nodes";

async fn start(adjust: impl FnOnce(&mut Authentication)) -> Api {
    let mut config = config();
    adjust(&mut config.authentication);
    Api::on(Store::in_memory(), config).await
}

async fn issue(api: &Api, spec: Value) -> String {
    let issued = api.create(&format!("{ACCOUNTS}/default/token"), json!({"spec": spec})).await;
    issued["status"]["token"].as_str().unwrap().into()
}

fn bound_to(kind: &str, name: &str) -> Value {
    json!({"boundObjectRef": {"apiVersion": "v1", "kind": kind, "name": name}})
}

async fn review(api: &Api, token: &str, audiences: &[&str]) -> Value {
    let review = json!({"spec": {"token": token, "audiences": audiences}, "status": {"authenticated": true}});
    api.create("/apis/authentication.k8s.io/v1/tokenreviews", review).await["status"].take()
}

async fn is_good(api: &Api, token: &str) -> bool {
    review(api, token, &[]).await["authenticated"] == true
}

fn claims(token: &str) -> Value {
    serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(token.split('.').nth(1).unwrap()).unwrap()).unwrap()
}

fn lifetime(token: &str) -> i64 {
    claims(token)["exp"].as_i64().unwrap() - claims(token)["iat"].as_i64().unwrap()
}

fn sign(key: &KeyPair, claims: &Value) -> String {
    let random = SystemRandom::new();
    let key = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, key.serialized_der(), &random).unwrap();
    let signed =
        [&json!({"alg": "ES256"}), claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(key.sign(&random, signed.as_bytes()).unwrap()))
}

/// A token for the default account, in a new Secret.
async fn legacy_token(api: &Api, secret: &str) -> String {
    let account = setpoint_api::json::from_value(api.get(&format!("{ACCOUNTS}/default")).await).unwrap();
    let token = api.server.token_signer().legacy_token(&account, secret).unwrap();
    api.create(SECRETS, with(named(secret), json!({"stringData": {"token": token}}))).await;
    token
}

#[tokio::test]
async fn a_request_for_a_token_is_checked() {
    let api = Api::start().await;
    api.create(ACCOUNTS, named("other")).await;
    api.create("po", pod("web")).await;
    for (code, account, request) in [
        (404, "absent", json!({})),
        (422, "default", named("other")),
        (409, "default", json!({"metadata": {"uid": "former"}})),
        (422, "default", json!({"spec": {"expirationSeconds": 599}})),
        (422, "default", json!({"spec": {"expirationSeconds": i64::MAX}})),
        (404, "default", json!({"spec": bound_to("Pod", "absent")})),
        (400, "default", json!({"spec": bound_to("ConfigMap", "web")})),
        (400, "other", json!({"spec": bound_to("Pod", "web")})),
        (409, "default", json!({"spec": with(bound_to("Pod", "web"), json!({"boundObjectRef": {"uid": "former"}}))})),
    ] {
        api.expect(code, &format!("POST {ACCOUNTS}/{account}/token"), request).await;
    }
}

#[tokio::test]
async fn a_pods_token_says_where_it_runs_and_outlives_the_node() {
    let api = Api::start().await;
    let node = api.create(NODES, named("one")).await;
    let pod = api.create("po", with(pod("web"), json!({"spec": {"nodeName": "one"}}))).await;
    let token = issue(&api, bound_to("Pod", "web")).await;
    api.expect(200, &format!("DELETE {NODES}/one"), NONE).await;
    let user = json!({
        "username": "system:serviceaccount:default:default",
        "uid": api.get(&format!("{ACCOUNTS}/default")).await["metadata"]["uid"],
        "groups": ["system:serviceaccounts", "system:serviceaccounts:default", "system:authenticated"],
        "extra": {
            "authentication.kubernetes.io/credential-id": [format!("JTI={}", claims(&token)["jti"].as_str().unwrap())],
            "authentication.kubernetes.io/pod-name": ["web"],
            "authentication.kubernetes.io/pod-uid": [pod["metadata"]["uid"]],
            "authentication.kubernetes.io/node-name": ["one"],
            "authentication.kubernetes.io/node-uid": [node["metadata"]["uid"]],
        },
    });
    assert_eq!(review(&api, &token, &[]).await, json!({"authenticated": true, "user": user, "audiences": [ISSUER]}));
}

#[tokio::test]
async fn a_token_that_was_in_use_dies_with_its_object_and_no_namesake_revives_it() {
    let api = Api::start().await;
    api.create("po", pod("a")).await;
    api.create(SECRETS, named("a")).await;
    api.create(NODES, named("a")).await;
    for (spec, path, object) in [
        (bound_to("Pod", "a"), "po", pod("a")),
        (bound_to("Secret", "a"), SECRETS, named("a")),
        (bound_to("Node", "a"), NODES, named("a")),
        (json!({}), ACCOUNTS, named("default")),
    ] {
        let token = issue(&api, spec).await;
        assert!(is_good(&api, &token).await && is_good(&api, &token).await, "{path}");
        api.expect(200, &format!("DELETE {path}/{}", name(&object)), NONE).await;
        assert!(!is_good(&api, &token).await, "{path}");
        api.create(path, object).await;
        assert!(!is_good(&api, &token).await, "{path}");
    }
}

#[tokio::test]
async fn a_token_is_good_only_for_its_audiences() {
    let api = start(|settings| settings.audiences = vec!["api".into()]).await;
    let (usual, other) = (issue(&api, json!({})).await, issue(&api, json!({"audiences": ["vault", "mail"]})).await);
    assert_eq!(review(&api, &usual, &[]).await["audiences"], json!(["api"]));
    assert_eq!(review(&api, &other, &["bank", "vault"]).await["audiences"], json!(["vault"]));
    assert_eq!(review(&api, &usual, &[ISSUER]).await["authenticated"], NONE);
    assert!(!is_good(&api, &other).await);
}

#[tokio::test]
async fn a_lifetime_is_cut_to_the_limit_and_only_a_mounted_tokens_is_extended() {
    let mounted = with(bound_to("Pod", "web"), json!({"expirationSeconds": 3607}));
    for (extend, spec, expected) in [
        (true, json!({}), 3600),
        (true, json!({"expirationSeconds": 90_000}), 7200),
        (true, json!({"expirationSeconds": 3607}), 3607),
        (true, mounted.clone(), 365 * 24 * 3600),
        (true, with(mounted.clone(), json!({"audiences": [ISSUER, "vault"]})), 3607),
        (false, mounted, 3607),
    ] {
        let api = start(|settings| {
            settings.service_accounts.max_lifetime = Some(Duration::from_secs(7200));
            settings.service_accounts.extend_lifetime = extend;
        });
        let api = api.await;
        api.create("po", pod("web")).await;
        assert_eq!(lifetime(&issue(&api, spec.clone()).await), expected, "{spec}");
    }
}

#[tokio::test]
async fn only_a_known_issuers_current_claims_under_a_known_key_count() {
    let key = KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap();
    let api = start(|settings| {
        settings.service_accounts.signer = Some(TokenSigner::from_pem(key.serialize_pem().as_bytes()).unwrap());
        settings.service_accounts.issuers.push("former".into());
    });
    let api = api.await;
    let (usual, now) = (claims(&issue(&api, json!({})).await), Time::now().unix());
    for (change, expected) in [
        (json!({"iss": "former", "aud": "former"}), true),
        (json!({"iss": "stranger"}), false),
        (json!({"exp": now - 61}), false),
        (json!({"exp": i64::MIN}), false),
        (json!({"nbf": now + 3000}), false),
        (json!({"iat": now + 3000}), false),
        (json!({"kubernetes.io": null}), false),
    ] {
        assert_eq!(is_good(&api, &sign(&key, &with(usual.clone(), change.clone()))).await, expected, "{change}");
    }
    assert!(!is_good(&api, &sign(&KeyPair::generate_for(&PKCS_ECDSA_P256_SHA256).unwrap(), &usual)).await);
}

#[tokio::test]
async fn a_legacy_token_is_good_while_its_secret_holds_it_and_its_use_is_recorded() {
    let api = Api::start().await;
    let (token, secret) = (legacy_token(&api, "key").await, format!("{SECRETS}/key"));
    assert!(is_good(&api, &token).await);
    let used = api.get(&secret).await;
    assert!(used["metadata"]["labels"]["kubernetes.io/legacy-token-last-used"].as_str().unwrap().starts_with("20"));
    assert_eq!(review(&api, &token, &["vault"]).await["authenticated"], NONE);
    let marked = |day: Value| json!({"metadata": {"labels": {"kubernetes.io/legacy-token-invalid-since": day}}});
    for (change, expected) in [
        (marked("2020-01-01".into()), false),
        (marked(NONE), true),
        (json!({"stringData": {"token": "another"}}), false),
        (json!({"data": {"token": BASE64_STANDARD.encode(&token)}, "metadata": {"finalizers": ["a.b/c"]}}), true),
    ] {
        api.expect(200, &format!("MERGE {secret}"), change.clone()).await;
        assert_eq!(is_good(&api, &token).await, expected, "{change}");
    }
    api.expect(200, &format!("DELETE {secret}"), NONE).await;
    assert!(!is_good(&api, &token).await);
}

#[tokio::test]
async fn a_legacy_token_outlives_its_account_only_without_lookup() {
    for lookup in [true, false] {
        let api = start(|settings| settings.service_accounts.lookup = lookup).await;
        let token = legacy_token(&api, "key").await;
        api.expect(200, &format!("DELETE {ACCOUNTS}/default"), NONE).await;
        api.create(ACCOUNTS, named("default")).await;
        assert_eq!(is_good(&api, &token).await, !lookup);
    }
}

#[tokio::test]
async fn the_holder_of_a_generated_token_is_warned() {
    let api = Api::start().await;
    api.expect(200, &format!("MERGE {ACCOUNTS}/default"), json!({"secrets": [{"name": "listed"}]})).await;
    let server = Listening::on(api.server.clone()).await;
    for (secret, is_warned) in [("listed", true), ("manual", false)] {
        let header = format!("Bearer {}", legacy_token(&api, secret).await);
        let request = http::Request::get("https://localhost/api").header("authorization", header);
        let reply = server.send("h2", None, request).await.unwrap();
        assert_eq!((reply.status().as_u16(), reply.headers().contains_key("warning")), (200, is_warned));
    }
}

#[tokio::test]
async fn the_day_on_which_tracking_began_is_kept_or_repaired() {
    let (api, map) = (Api::start().await, "kube-apiserver-legacy-service-account-token-tracking");
    let path = "ns/kube-system/configmaps";
    let mut watch = api.watch(&format!("{path}?watch=1&fieldSelector=metadata.name={map}")).await;
    for since in ["2020-02-03", "soon"] {
        api.expect(200, &format!("MERGE {path}/{map}"), json!({"data": {"since": since}})).await;
    }
    let modified = format!("MODIFIED {map}");
    let seen = watch.expect(&[&format!("ADDED {map}"), &modified, &modified, &modified]).await;
    let days = Vec::from_iter(seen.iter().map(|map| map["data"]["since"].as_str().unwrap()));
    assert!(days[1..3] == ["2020-02-03", "soon"] && days[3] >= days[0] && days[3].len() == 10, "{days:?}");
}

#[tokio::test]
async fn a_bootstrap_token_needs_the_flag_and_its_secret() {
    for is_on in [true, false] {
        let (api, secrets) = (start(|settings| settings.bootstrap_tokens = is_on).await, "ns/kube-system/secrets");
        let data =
            json!({"token-id": "abcdef", "token-secret": "0".repeat(16), "usage-bootstrap-authentication": "true"});
        let content = json!({"type": "bootstrap.kubernetes.io/token", "stringData": data});
        api.create(secrets, with(named("bootstrap-token-abcdef"), content)).await;
        let token = "abcdef.0000000000000000";
        assert_eq!(review(&api, token, &[]).await["user"]["username"] == "system:bootstrap:abcdef", is_on);
        assert_eq!(review(&api, token, &["vault"]).await["authenticated"], NONE);
        api.expect(200, &format!("DELETE {secrets}/bootstrap-token-abcdef"), NONE).await;
        assert!(!is_good(&api, token).await);
    }
}

#[tokio::test]
async fn the_keys_are_published_if_the_issuer_is_an_https_url() {
    let api = Api::start().await;
    let about = api.get("/.well-known/openid-configuration").await;
    assert_eq!([&about["issuer"], &about["jwks_uri"]], [ISSUER, "https://127.0.0.1:6443/openid/v1/jwks"]);
    let token = issue(&api, json!({})).await;
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap()).unwrap();
    let key = api.acting_as("any", &["system:serviceaccounts"]).get("/openid/v1/jwks").await["keys"][0].take();
    assert_eq!(serde_json::from_slice::<Value>(&header).unwrap(), json!({"alg": "ES256", "kid": key["kid"]}));
    api.acting_as("ann", &[]).expect(403, "GET /openid/v1/jwks", NONE).await;
    for issuer in ["name", "http://shop.example", "https://shop.example?a"] {
        let api = start(|settings| settings.service_accounts.issuers = vec![issuer.into()]).await;
        assert_eq!(api.send("GET /openid/v1/jwks", NONE).await.code, 404, "{issuer}");
    }
}

#[tokio::test]
async fn the_first_good_credential_decides_and_a_bad_one_is_never_anonymous() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "\u{feff}abc,bob,2\r\n").unwrap();
    let api = start(|settings| settings.token_file = TokenFile::read(file.path()).unwrap()).await;
    let server = Listening::on(api.server).await;
    let (good, forged) = (server.admin(), Authority::new().issue("admin", "system:masters"));
    for (certificate, header, subprotocol, expected) in [
        (Some(&good), "Bearer abc", "", "admin"),
        (Some(&good), "Bearer guess", "", "admin"),
        (Some(&forged), "Bearer abc", "", "bob"),
        (Some(&forged), "", "", "Unauthorized"),
        (None, "Bearer guess", "", "Unauthorized"),
        (None, "", "YWJj", "bob"),
        (None, "Bearer guess", "YWJj", "bob"),
        (None, "", "YWJk", "Unauthorized"),
        (None, "", "", "system:anonymous"),
    ] {
        // The reply is the caller's identity, or a refusal that names it.
        let request = http::Request::post("https://localhost/apis/authentication.k8s.io/v1/selfsubjectreviews")
            .header("authorization", header)
            .header("connection", "upgrade")
            .header("upgrade", "websocket")
            .header("sec-websocket-protocol", format!("base64url.bearer.authorization.k8s.io.{subprotocol}, other"));
        let reply = server.send_with("http/1.1", certificate.cloned(), request, "{}").await.unwrap();
        let text = reply.into_body().collect().await.unwrap().to_bytes();
        assert!(String::from_utf8_lossy(&text).contains(expected), "{header} {subprotocol}: {text:?}");
    }
}

#[tokio::test]
async fn a_certificate_can_carry_a_uid() {
    let server = Listening::start(config()).await;
    let certificate = server.authority.issue_with("ann", "dev", |params| {
        params.distinguished_name.push(DnType::CustomDnType(vec![1, 3, 6, 1, 4, 1, 57683, 2]), "7");
    });
    let request = http::Request::post("https://localhost/apis/authentication.k8s.io/v1/selfsubjectreviews");
    let reply = server.send_with("h2", Some(certificate), request, "{}").await.unwrap();
    let who: Value = serde_json::from_slice(&reply.into_body().collect().await.unwrap().to_bytes()).unwrap();
    assert_eq!(who["status"]["userInfo"]["uid"], "7");
}
