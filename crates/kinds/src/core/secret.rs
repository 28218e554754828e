//! Secret. No message repeats any of its data.

use std::mem;

use rustls::crypto::ring::sign::any_supported_type;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::CertifiedKey;
use rustls::{Error, InconsistentKeys};
use serde_json::Value;
use setpoint_api::core::v1::Secret;
use setpoint_api::{ByteString, Map, Time, names};

use super::config_map::{MAX_BYTES, validate_frozen};
use crate::columns::{Column, age};
use crate::rules::{Rules, SelectableField};
use crate::{Context, Problems};

const ACCOUNT_ANNOTATION: &str = "kubernetes.io/service-account.name";

impl Rules for Secret {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Type", "What sort of secret it holds."),
        Column::text("Data", "How many keys it has."),
        Column::AGE,
    ];
    const FIELDS: &'static [SelectableField<Self>] = &[("type", |secret| (&secret.type_).into())];

    fn apply_defaults(&mut self) {
        let texts = mem::take(&mut self.string_data);
        self.data.extend(texts.into_iter().map(|(key, text)| (key, ByteString(text.into_bytes()))));
        if self.type_.is_empty() {
            self.type_ = "Opaque".into();
        }
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let data = problems.at("data");
        self.data.keys().for_each(|key| data.key(key).name(key, names::config_key));
        if self.data.values().map(|bytes| bytes.0.len()).sum::<usize>() > MAX_BYTES {
            data.too_long(MAX_BYTES);
        }
        validate_for_type(self, problems);
        if let Some(old) = old {
            problems.at("type").immutable(&self.type_, &old.type_);
            validate_frozen(self.immutable, old.immutable, &[("data", self.data != old.data)], problems);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (name, keys) = (self.metadata.name.as_str(), self.data.len());
        vec![name.into(), self.type_.as_str().into(), keys.into(), age(&self.metadata, now)]
    }
}

fn validate_for_type(secret: &Secret, problems: &Problems) {
    let data = problems.at("data");
    let value = |key: &str| secret.data.get(key).map(|bytes| bytes.0.as_slice());
    let require = |key| data.key(key).required(format_args!("a Secret of type {} needs it", secret.type_));
    let required = |key| {
        value(key).or_else(|| {
            require(key);
            None
        })
    };
    let json_object = |key| {
        if required(key).is_some_and(|json| serde_json::from_slice::<Option<Map<Value>>>(json).is_err()) {
            data.key(key).invalid(format_args!("(hidden)"), "must be a JSON object");
        }
    };
    match secret.type_.as_str() {
        "kubernetes.io/service-account-token" => {
            let account = secret.metadata.annotations.get(ACCOUNT_ANNOTATION).map_or("", String::as_str);
            problems.at("metadata.annotations").key(ACCOUNT_ANNOTATION).present(account);
        }
        "kubernetes.io/dockercfg" => json_object(".dockercfg"),
        "kubernetes.io/dockerconfigjson" => json_object(".dockerconfigjson"),
        "kubernetes.io/basic-auth" if value("username").or(value("password")).is_none() => {
            for key in ["username", "password"] {
                data.key(key).required("give a username, a password or both");
            }
        }
        "kubernetes.io/ssh-auth" if value("ssh-privatekey").is_none_or(<[u8]>::is_empty) => require("ssh-privatekey"),
        "kubernetes.io/tls" => {
            if let (Some(chain), Some(key)) = (required("tls.crt"), required("tls.key"))
                && let Err(why) = check_key_pair(chain, key)
            {
                data.warn(why);
            }
        }
        _ => {}
    }
}

/// Passes a key of a sort that we cannot load, such as P-521, since the Secret's readers may be able to.
fn check_key_pair(chain: &[u8], key: &[u8]) -> Result<(), &'static str> {
    let leaf = CertificateDer::from_pem_slice(chain).map_err(|_| "tls.crt holds no certificate in PEM form")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "tls.key holds no private key in PEM form")?;
    match any_supported_type(&key).and_then(|key| CertifiedKey::new(vec![leaf], key).keys_match()) {
        Err(Error::InconsistentKeys(InconsistentKeys::KeyMismatch)) => Err("tls.key is not the key of tls.crt"),
        _ => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::{create, update};

    fn typed(type_: &str, data: Value) -> Value {
        json!({"type": format!("kubernetes.io/{type_}"), "stringData": data})
    }

    #[test]
    fn string_data_overwrites_data_and_is_not_kept() {
        let stored = create::<Whole<Secret>>(json!({"data": {"k": "YQ=="}, "stringData": {"k": "b"}})).stored();
        assert_eq!((&*stored.type_, &*stored.data["k"].0, stored.string_data.len()), ("Opaque", &b"b"[..], 0));
    }

    #[test]
    fn each_type_has_its_keys() {
        for (sent, expected) in [
            (typed("basic-auth", json!({"password": ""})), ""),
            (typed("basic-auth", json!({})), "data[password] Required, data[username] Required"),
            (typed("ssh-auth", json!({"ssh-privatekey": ""})), "data[ssh-privatekey] Required"),
            (typed("tls", json!({"tls.crt": ""})), "data[tls.key] Required"),
            (typed("dockercfg", json!({".dockercfg": "{}"})), ""),
            (typed("dockerconfigjson", json!({})), "data[.dockerconfigjson] Required"),
            (
                typed("service-account-token", json!({})),
                &format!("metadata.annotations[{ACCOUNT_ANNOTATION}] Required"),
            ),
            (json!({"stringData": {"a/b": "x".repeat(MAX_BYTES + 1)}}), "data TooLong, data[a/b] Invalid"),
        ] {
            assert_eq!(create::<Whole<Secret>>(sent).problems(), expected);
        }
    }

    #[test]
    fn a_refusal_does_not_repeat_the_data() {
        let written = create::<Whole<Secret>>(typed("dockercfg", json!({".dockercfg": "\"swordfish\""})));
        assert_eq!(written.problems(), "data[.dockercfg] Invalid");
        assert!(!format!("{:?}", written.findings).contains("swordfish"));
    }

    #[test]
    fn the_type_never_changes_and_immutable_data_does_not() {
        let stored = create::<Whole<Secret>>(json!({"immutable": true})).stored();
        let change = json!({"type": "other", "stringData": {"k": "v"}});
        assert_eq!(update::<Whole<Secret>>(&stored, change).problems(), "data Forbidden, type Invalid");
    }

    #[test]
    fn a_certificate_without_its_key_gets_a_warning() {
        let [one, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["a".into()]).unwrap());
        for (key, warnings) in
            [(one.signing_key.serialize_pem(), 0), (other.signing_key.serialize_pem(), 1), (String::new(), 1)]
        {
            let written = create::<Whole<Secret>>(typed("tls", json!({"tls.crt": one.cert.pem(), "tls.key": key})));
            assert_eq!((written.problems(), written.findings.warnings.len()), (String::new(), warnings));
        }
    }
}
