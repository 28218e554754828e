use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use futures_util::future::join_all;
use http::Request;
use parking_lot::Mutex;
use ring::rand::SystemRandom;
use ring::signature::{ECDSA_P256_SHA256_FIXED_SIGNING as ES256, EcdsaKeyPair, KeyPair};
use serde_json::{Value, json};
use setpoint_apiserver::{Config, OidcFlags};
use setpoint_store::Store;

use crate::harness::*;
use crate::https::Listening;
use crate::remote::{Remote, answer};

const DISCOVERY: &str = "/.well-known/openid-configuration";

struct Key(&'static str, EcdsaKeyPair);

impl Key {
    fn new(id: &'static str) -> Self {
        let der = EcdsaKeyPair::generate_pkcs8(&ES256, &SystemRandom::new()).unwrap();
        Self(id, EcdsaKeyPair::from_pkcs8(&ES256, der.as_ref(), &SystemRandom::new()).unwrap())
    }

    fn public(&self) -> Value {
        let (x, y) = self.1.public_key().as_ref()[1..].split_at(32);
        let [x, y] = [x, y].map(|coordinate| URL_SAFE_NO_PAD.encode(coordinate));
        json!({"kty": "EC", "crv": "P-256", "kid": self.0, "x": x, "y": y})
    }

    fn token(&self, issuer: &str, more: Value) -> String {
        let claims = with(json!({"iss": issuer, "aud": "k", "sub": "ann", "exp": 1_i64 << 40}), more);
        let signed = unsigned(json!({"alg": "ES256", "kid": self.0}), claims);
        format!("{signed}.{}", URL_SAFE_NO_PAD.encode(self.1.sign(&SystemRandom::new(), signed.as_bytes()).unwrap()))
    }
}

fn unsigned(header: Value, claims: Value) -> String {
    [header, claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

struct Issuer {
    remote: Remote,
    url: String,
    /// `None` while it is down.
    published: Arc<Mutex<Option<Value>>>,
}

impl Issuer {
    async fn start(key: &Key) -> Self {
        let published = Arc::new(Mutex::new(Some(key.public())));
        let shared = published.clone();
        let remote = Remote::start(move |called| {
            let url = format!("https://{}", called.headers["host"].to_str().unwrap());
            std::future::ready(match (called.path.as_str(), shared.lock().clone()) {
                (_, None) => answer(503, NONE),
                ("/keys", Some(key)) => answer(200, json!({"keys": [key]})),
                (DISCOVERY, _) => answer(200, json!({"issuer": url, "jwks_uri": format!("{url}/keys")})),
                _ => answer(200, json!({"issuer": "https://far.invalid", "jwks_uri": format!("{url}/keys")})),
            })
        });
        let remote = remote.await;
        Self { url: remote.url(""), remote, published }
    }

    fn flags(&self) -> OidcFlags {
        OidcFlags {
            issuer_url: self.url.clone(),
            client_id: "k".into(),
            ca_file: Some(self.remote.file("ca.crt")),
            username_claim: "sub".into(),
            username_prefix: "-".into(),
            groups_claim: String::new(),
            groups_prefix: String::new(),
            required_claims: [].into(),
            signing_algs: vec!["ES256".into()],
        }
    }

    fn entry(&self, prefix: &str) -> Value {
        let issuer = json!({"url": self.url, "audiences": ["k"], "certificateAuthority": self.remote.ca_pem});
        json!({"issuer": issuer, "claimMappings": {"username": {"claim": "sub", "prefix": prefix}}})
    }

    fn write(&self, fields: Value) {
        let head = json!({"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AuthenticationConfiguration"});
        std::fs::write(self.remote.file("config"), with(head, fields).to_string()).unwrap();
    }

    fn config(&self, fields: Value) -> Config {
        self.write(fields);
        let authentication = config().authentication.with_config_file(&self.remote.file("config"), false).unwrap();
        Config { authentication, ..config() }
    }

    fn fetches(&self) -> usize {
        self.remote.calls().iter().filter(|called| called.path == DISCOVERY).count()
    }
}

async fn start(flags: OidcFlags) -> Api {
    let authentication = config().authentication.with_oidc_flags(flags).unwrap();
    Api::on(Store::in_memory(), Config { authentication, ..config() }).await
}

/// The user's name, or why there is none.
pub(crate) async fn holder(api: &Api, token: &str) -> Result<String, String> {
    let review = api.create("/apis/authentication.k8s.io/v1/tokenreviews", json!({"spec": {"token": token}})).await;
    let text = |field| review["status"].pointer(field).and_then(Value::as_str).map(String::from);
    text("/user/username").ok_or_else(|| text("/error").unwrap())
}

/// Moves the clock, while no call is under way.
pub(crate) async fn skip(seconds: u64) {
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(seconds)).await;
    tokio::time::resume();
}

#[tokio::test]
async fn only_a_fitting_token_with_the_issuers_signature_passes() {
    let key = Key::new("1");
    let issuer = Issuer::start(&key).await;
    let flags = OidcFlags {
        username_prefix: String::new(),
        required_claims: [("sub".into(), "ann".into())].into(),
        ..issuer.flags()
    };
    let (api, url) = (start(flags).await, &issuer.url);
    let with_algorithm = |name| format!("{}.", unsigned(json!({"alg": name}), json!({"iss": url, "aud": "k"})));
    for (token, why) in [
        (with_algorithm("none"), "algorithm"),
        (with_algorithm("HS256"), "algorithm"),
        (with_algorithm("RS256"), "algorithm"),
        (key.token(&format!("{url}/"), json!({})), "invalid bearer token"),
    ] {
        assert!(holder(&api, &token).await.unwrap_err().contains(why));
    }
    assert_eq!(issuer.fetches(), 0);
    assert_eq!(holder(&api, &key.token(url, json!({}))).await, Ok(format!("{url}#ann")));
    for (more, why) in [(json!({"exp": 1}), "expired"), (json!({"aud": "j"}), "audience"), (json!({"sub": "b"}), "sub")]
    {
        assert!(holder(&api, &key.token(url, more)).await.unwrap_err().contains(why));
    }
    assert_eq!(issuer.fetches(), 1);
    assert!(holder(&api, &Key::new("1").token(url, json!({}))).await.unwrap_err().contains("signature"));
}

#[tokio::test]
async fn a_new_key_works_at_once_and_unknown_ones_share_a_fetch() {
    let [old, new, unknown] = ["1", "2", "3"].map(Key::new);
    let issuer = Issuer::start(&old).await;
    let api = start(issuer.flags()).await;
    let [old_token, new_token, guess] = [&old, &new, &unknown].map(|key| key.token(&issuer.url, json!({})));
    holder(&api, &old_token).await.unwrap();
    *issuer.published.lock() = Some(new.public());
    holder(&api, &new_token).await.unwrap();
    let refusals = join_all([&guess, &old_token].repeat(20).into_iter().map(|token| holder(&api, token))).await;
    assert!(refusals.iter().all(|refusal| refusal.as_ref().unwrap_err().contains("unknown key")));
    // Those who come after a fetch has started need another.
    assert!((3..10).contains(&issuer.fetches()), "{}", issuer.fetches());
}

#[tokio::test]
async fn a_withdrawn_key_stops_working_without_any_other_token() {
    let key = Key::new("1");
    let issuer = Issuer::start(&key).await;
    let (api, token) = (start(issuer.flags()).await, key.token(&issuer.url, json!({})));
    holder(&api, &token).await.unwrap();
    *issuer.published.lock() = Some(Key::new("2").public());
    skip(300).await;
    let refused = async {
        while holder(&api, &token).await.is_ok() {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), refused).await.unwrap();
}

#[tokio::test]
async fn an_outage_locks_out_only_those_whose_key_is_not_known() {
    let key = Key::new("1");
    let issuer = Issuer::start(&key).await;
    let published = issuer.published.lock().take();
    let (api, token) = (start(issuer.flags()).await, key.token(&issuer.url, json!({})));
    assert!(holder(&api, &token).await.unwrap_err().contains("cannot be fetched"));
    *issuer.published.lock() = published;
    skip(1).await;
    holder(&api, &token).await.unwrap();
    *issuer.published.lock() = None;
    skip(3600).await;
    holder(&api, &Key::new("2").token(&issuer.url, json!({}))).await.unwrap_err();
    holder(&api, &token).await.unwrap();
}

#[tokio::test]
async fn each_issuer_has_its_own_keys_and_must_be_the_one_that_discovery_names() {
    let (key, other_key) = (Key::new("1"), Key::new("1"));
    let (issuer, other) = (Issuer::start(&key).await, Issuer::start(&other_key).await);
    let moved =
        |url, path| with(other.entry("b:"), json!({"issuer": {"url": url, "discoveryURL": other.remote.url(path)}}));
    let entries = [issuer.entry("a:"), moved("https://far.invalid", "/far"), moved("https://near.invalid", "/near")];
    let api = Api::on(Store::in_memory(), issuer.config(json!({"jwt": entries}))).await;
    for (key, url, expected) in [
        (&key, issuer.url.as_str(), Some("a:ann")),
        (&other_key, "https://far.invalid", Some("b:ann")),
        (&key, "https://far.invalid", None),
        (&other_key, "https://near.invalid", None),
    ] {
        assert_eq!(holder(&api, &key.token(url, json!({}))).await.ok().as_deref(), expected, "{url}");
    }
}

#[tokio::test]
async fn a_sound_change_to_the_file_counts_and_keeps_the_keys() {
    let key = Key::new("1");
    let issuer = Issuer::start(&key).await;
    let (api, token) = (Api::on(Store::in_memory(), issuer.config(json!({}))).await, key.token(&issuer.url, json!({})));
    for (fields, expected) in [
        (json!({"jwt": [issuer.entry("a:")]}), Some("a:ann")),
        (json!({"jwt": [issuer.entry("b:")], "misspelt": 1}), Some("a:ann")),
        (json!({"jwt": [issuer.entry("b:")], "anonymous": {"enabled": false}}), Some("a:ann")),
        (json!({"jwt": [issuer.entry("b:")], "apiVersion": "apiserver.config.k8s.io/v1beta1"}), Some("b:ann")),
        (json!({"jwt": []}), None),
    ] {
        issuer.write(fields);
        skip(1).await;
        assert_eq!(holder(&api, &token).await.ok().as_deref(), expected);
    }
    assert_eq!(issuer.fetches(), 1);
}

#[tokio::test]
async fn the_file_says_where_strangers_may_go() {
    let issuer = Issuer::start(&Key::new("1")).await;
    for (anonymous, codes) in [
        (json!({"enabled": true, "conditions": [{"path": "/livez"}]}), [200, 401, 401]),
        (json!({"enabled": true}), [200, 403, 200]),
        (json!({}), [401, 401, 401]),
    ] {
        let server = Listening::start(issuer.config(json!({"anonymous": anonymous}))).await;
        for (path, code) in ["/livez?verbose", "/livez/ping", "/version"].into_iter().zip(codes) {
            let reply = server.send("h2", None, Request::get(format!("https://localhost{path}"))).await.unwrap();
            assert_eq!(reply.status(), code, "{anonymous} {path}");
        }
    }
}
