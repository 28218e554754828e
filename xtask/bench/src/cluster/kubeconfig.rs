//! Kubeconfigs: the one that `setpoint up` writes, and those that separate controllers read.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use caller::{Authority, Caller, Identity};
use serde_json::json;

use crate::Result;

pub(super) fn caller(text: &str, port: u16) -> Result<Caller> {
    let pem = |key: &str| -> Result<String> {
        let value = text.lines().find_map(|line| line.trim().strip_prefix(key)?.strip_prefix(": "));
        Ok(String::from_utf8(BASE64_STANDARD.decode(value.ok_or_else(|| format!("the kubeconfig has no {key}"))?)?)?)
    };
    let identity = Identity { certificate: pem("client-certificate-data")?, key: pem("client-key-data")? };
    Caller::new(&pem("certificate-authority-data")?, &identity, port)
}

pub(super) fn text(authority: &Authority, user: &str, port: u16) -> Result<String> {
    let Identity { certificate, key } = authority.issue(user, "control-plane")?;
    let [roots, certificate, key] = [authority.pem(), certificate, key].map(|pem| BASE64_STANDARD.encode(pem));
    let cluster = json!({"server": format!("https://localhost:{port}"), "certificate-authority-data": roots});
    let config = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "bench", "cluster": cluster}],
        "users": [{"name": "bench", "user": {"client-certificate-data": certificate, "client-key-data": key}}],
        "contexts": [{"name": "bench", "context": {"cluster": "bench", "user": "bench"}}],
        "current-context": "bench",
    });
    Ok(config.to_string())
}
