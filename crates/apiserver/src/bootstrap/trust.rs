//! The ConfigMap that tells aggregated APIs and other components whose certificates and headers to believe.
//!
//! What it holds already stays, since several servers with different settings may share it. Only a certificate that
//! has expired is taken out.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::Time;
use setpoint_api::core::v1::ConfigMap;
use setpoint_api::meta::v1::ObjectMeta;

use super::ensure::{Failed, ensure_all};
use crate::Config;
use crate::server::Shared;

pub(super) const HOME: &str = "kube-system";
pub(super) const NAME: &str = "extension-apiserver-authentication";
/// A certificate stays this many seconds past its end, for machines whose clocks are behind.
const GRACE: i64 = 300;

pub(super) async fn keep(server: &Arc<Shared>) -> Result<(), Failed> {
    let top_up = |held: &mut ConfigMap, _: &ConfigMap| add(&server.config, held, Time::now());
    let mut wanted = ConfigMap { metadata: ObjectMeta::named(HOME, NAME), ..ConfigMap::default() };
    add(&server.config, &mut wanted, Time::now());
    ensure_all(server, Some(wanted).filter(|wanted| !wanted.data.is_empty()), top_up).await
}

fn add(config: &Config, map: &mut ConfigMap, now: Time) {
    let (proxy, data) = (&config.front_proxy, &mut map.data);
    for (key, own) in [
        ("client-ca-file", &config.aggregation.client_authorities),
        ("requestheader-client-ca-file", &proxy.authorities),
    ] {
        let all = certificates([data.remove(key).unwrap_or_default().as_str(), own], now);
        data.extend((!all.is_empty()).then(|| (key.into(), all)));
    }
    if proxy.authorities.is_empty() {
        return;
    }
    for (key, own) in [
        ("requestheader-allowed-names", &proxy.allowed_names),
        ("requestheader-username-headers", &proxy.username_headers),
        ("requestheader-uid-headers", &proxy.uid_headers),
        ("requestheader-group-headers", &proxy.group_headers),
        ("requestheader-extra-headers-prefix", &proxy.extra_prefixes),
    ] {
        let held: Vec<String> = data.get(key).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default();
        let all = distinct(held.iter().chain(own).map(String::as_str));
        if !all.is_empty() || key != "requestheader-uid-headers" {
            data.insert(key.into(), serde_json::Value::from(all).to_string());
        }
    }
}

/// Written anew, so that nothing but certificates is published.
fn certificates(bundles: [&str; 2], now: Time) -> String {
    let is_current = |der: &CertificateDer| {
        let parsed = x509_parser::parse_x509_certificate(der);
        parsed.is_ok_and(|(_, it)| it.validity().not_after.timestamp() >= now.unix() - GRACE)
    };
    let all = bundles.into_iter().flat_map(|pem| CertificateDer::pem_slice_iter(pem.as_bytes()).flatten());
    distinct(all.filter(is_current)).iter().map(pem).collect()
}

fn pem(certificate: &CertificateDer) -> String {
    let lines = String::from_iter(certificate.chunks(48).map(|bytes| STANDARD.encode(bytes) + "\n"));
    format!("-----BEGIN CERTIFICATE-----\n{lines}-----END CERTIFICATE-----\n")
}

/// In the order of their first appearance.
fn distinct<T: AsRef<[u8]>>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = std::collections::HashSet::new();
    items.filter(|item| seen.insert(item.as_ref().to_vec())).collect()
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, KeyPair, date_time_ymd};

    use super::*;

    #[test]
    fn certificates_add_up_without_repeats_keys_or_those_that_have_expired() {
        let key = KeyPair::generate().unwrap();
        let [expired, held, own] = [1990, 4000, 4001].map(|year| {
            let mut params = CertificateParams::default();
            params.not_after = date_time_ymd(year, 1, 1);
            params.self_signed(&key).unwrap().pem()
        });
        let bundles = [expired + &held + &own, key.serialize_pem() + &own.replace('\n', "\r\n")];
        assert_eq!(certificates([&bundles[0], &bundles[1]], Time::now()), held + &own);
    }
}
