//! Bootstrap tokens: the cleaner deletes those that have expired, and the signer signs `cluster-info` with the others,
//! so that a joining node can trust what it reads there.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use ring::hmac;
use setpoint_api::Time;
use setpoint_api::core::v1::{ConfigMap, Secret};
use setpoint_reconcile::{Cache, CancellationToken, Decision, Key, Query, Turn, Write};

use crate::Context;

const CLUSTER_INFO: (&str, &str) = ("kube-public", "cluster-info");
/// A token's id follows.
const SIGNATURE: &str = "jws-kubeconfig-";

fn tokens(context: &Context, stop: &CancellationToken) -> Cache<Secret> {
    let query = Query { namespace: "kube-system".into(), ..Query::field("type", "bootstrap.kubernetes.io/token") };
    Cache::start(context.caches.client().clone(), query, stop.clone())
}

pub(crate) async fn run_cleaner(context: Context) {
    let stop = CancellationToken::new();
    let (tokens, driver) = (tokens(&context, &stop), context.driver("token-cleaner"));
    let _stop = stop.drop_guard();
    tokens.wake(driver.queue());
    driver
        .run(move |key, turn| tokens.get(key).map(|it| super::expire(&*it, expiry(&it), turn)).unwrap_or_default())
        .await;
}

pub(crate) async fn run_signer(context: Context) {
    let ((namespace, name), stop) = (CLUSTER_INFO, CancellationToken::new());
    let query = Query { namespace: namespace.into(), ..Query::field("metadata.name", name) };
    let maps = Cache::<ConfigMap>::start(context.caches.client().clone(), query, stop.clone());
    let (tokens, driver) = (tokens(&context, &stop), context.driver("bootstrap-signer"));
    let _stop = stop.drop_guard();
    maps.wake(driver.queue());
    let queue = driver.queue().clone();
    tokens.on_change(move |_, _| queue.add(Key::new(namespace, name)));
    tokens.synced().await;
    driver.run(move |key, turn| maps.get(key).map(|info| sign(&info, &tokens.all(), turn)).unwrap_or_default()).await;
}

fn field<'a>(token: &'a Secret, key: &str) -> &'a [u8] {
    token.data.get(key).map_or(&[], |value| &value.0)
}

/// A token whose expiry cannot be read never authenticates, and so counts as long expired.
fn expiry(token: &Secret) -> Option<Time> {
    let text = Some(field(token, "expiration")).filter(|text| !text.is_empty())?;
    Some(String::from_utf8_lossy(text).parse().unwrap_or_default())
}

fn sign(info: &ConfigMap, tokens: &[Arc<Secret>], turn: &Turn) -> Decision {
    let Some(kubeconfig) = info.data.get("kubeconfig") else { return Decision::default() };
    let (mut signed, mut lives) = (info.clone(), Vec::new());
    signed.data.retain(|key, _| !key.starts_with(SIGNATURE));
    for token in tokens {
        let life = expiry(token).map(|end| turn.until(end));
        if let Some((id, secret)) = signing_key(token).filter(|_| life.is_none_or(|life| !life.is_zero())) {
            signed.data.insert(format!("{SIGNATURE}{id}"), detached_signature(kubeconfig, id, secret));
            lives.extend(life);
        }
    }
    Decision::new((signed != *info).then(|| Write::update(signed))).wake_after(lives.into_iter().min())
}

/// The id and the secret of a token that is meant for signing.
fn signing_key(token: &Secret) -> Option<(&str, &[u8])> {
    let (id, secret) = (token.metadata.name.strip_prefix("bootstrap-token-")?, field(token, "token-secret"));
    let is_sound = id.len() == 6
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric())
        && field(token, "token-id") == id.as_bytes()
        && !secret.is_empty();
    (is_sound && field(token, "usage-bootstrap-signing") == b"true").then_some((id, secret))
}

/// A JWS without its payload (RFC 7515, appendix F). kubeadm makes its own and compares the text.
fn detached_signature(content: &str, id: &str, secret: &[u8]) -> String {
    let header = URL_SAFE_NO_PAD.encode(format!(r#"{{"alg":"HS256","kid":"{id}"}}"#));
    let input = format!("{header}.{}", URL_SAFE_NO_PAD.encode(content));
    let tag = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), input.as_bytes());
    format!("{header}..{}", URL_SAFE_NO_PAD.encode(tag))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;
    use setpoint_api::ByteString;

    use super::*;
    use crate::fixtures::{at, bodies, object};

    fn token(key: &str, value: &str) -> Arc<Secret> {
        let mut token: Secret = object(json!({"metadata": {"name": "bootstrap-token-abcdef"}}));
        let usual = [("token-id", "abcdef"), ("token-secret", "0123456789abcdef"), ("usage-bootstrap-signing", "true")];
        token.data.extend(usual.into_iter().chain([(key, value)]).map(|it| (it.0.into(), ByteString(it.1.into()))));
        Arc::new(token)
    }

    #[test]
    fn a_token_is_deleted_when_it_expires_or_if_its_expiry_is_unreadable() {
        for (expiration, writes, wake) in
            [("", 0, None), (&at(9).to_string(), 0, Some(9)), (&at(0).to_string(), 1, None), ("soon", 1, None)]
        {
            let token = token("expiration", expiration);
            let decision = super::super::expire(&*token, expiry(&token), &Turn::at(at(0)));
            assert_eq!((decision.summary().len(), decision.wake()), (writes, wake.map(Duration::from_secs)));
        }
    }

    #[test]
    fn only_sound_and_living_tokens_sign() {
        let info = object(json!({"data": {"kubeconfig": "clusters: []", "jws-kubeconfig-gone00": "x"}}));
        let (turn, living) = (Turn::at(at(0)), [token("expiration", &at(9).to_string())]);
        let decision = sign(&info, &living, &turn);
        // As Kubernetes 1.34 signs it.
        let signature = "eyJhbGciOiJIUzI1NiIsImtpZCI6ImFiY2RlZiJ9..MeH_iDsiCRz6cFM8PtB6XwPm0y7iSVJIq2s7jQviAHY";
        let data = json!({"kubeconfig": "clusters: []", "jws-kubeconfig-abcdef": signature});
        assert_eq!((&bodies(&decision)[0]["data"], decision.wake()), (&data, Some(Duration::from_secs(9))));
        assert!(sign(&object(json!({"data": data})), &living, &turn).summary().is_empty());
        for (key, value) in [
            ("expiration", &*at(0).to_string()),
            ("token-id", "ghijkl"),
            ("token-secret", ""),
            ("usage-bootstrap-signing", "false"),
        ] {
            let data = &bodies(&sign(&info, &[token(key, value)], &turn))[0]["data"];
            assert_eq!(*data, json!({"kubeconfig": "clusters: []"}), "{key}");
        }
    }
}
