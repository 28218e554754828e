//! Gets a node's certificate for a new key, through a CertificateSigningRequest.

use std::sync::Arc;
use std::time::Duration;

use rcgen::{CertificateParams, DistinguishedName, DnType};
use setpoint_api::ByteString;
use setpoint_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{Cache, CancellationToken, Client, Key, Query, Write};
use tokio::sync::Notify;

use super::JoinError;
use super::credentials::{Credentials, USER_PREFIX};
use super::pin::Trusted;
use crate::pki;

/// Long enough for an administrator to approve by hand, where the controllers do not.
const PATIENCE: Duration = Duration::from_mins(5);

pub(super) async fn certify(client: &Client, trusted: &Trusted, name: &str) -> Result<Credentials, JoinError> {
    let (request, key) = request_for(name).map_err(|cause| JoinError::Unusable(cause.to_string()))?;
    let created: CertificateSigningRequest = client.write(&Write::create(request)).await?.decode()?;
    let not_signed = |why: String| JoinError::NotSigned(created.metadata.name.clone(), why);
    let answer = tokio::time::timeout(PATIENCE, answer_to(client, &Key::of(&created))).await;
    let certificate =
        answer.unwrap_or_else(|_| Err(format!("nobody signed it within {PATIENCE:?}"))).map_err(not_signed)?;
    let credentials = Credentials::new(trusted.clone(), certificate, key).filter(|issued| issued.name == name);
    credentials.ok_or_else(|| not_signed("the certificate is not for this node".into()))
}

/// Also returns the key, as PEM.
fn request_for(name: &str) -> Result<(CertificateSigningRequest, String), rcgen::Error> {
    let (key, mut params) = (pki::new_key()?, CertificateParams::default());
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::OrganizationName, "system:nodes");
    params.distinguished_name.push(DnType::CommonName, format!("{USER_PREFIX}{name}"));
    let request = CertificateSigningRequest {
        metadata: ObjectMeta { generate_name: "node-".into(), ..ObjectMeta::default() },
        spec: CertificateSigningRequestSpec {
            request: ByteString(params.serialize_request(&key)?.pem()?.into_bytes()).into(),
            signer_name: "kubernetes.io/kube-apiserver-client-kubelet".into(),
            usages: vec!["digital signature".into(), "client auth".into()],
            ..CertificateSigningRequestSpec::default()
        },
        ..CertificateSigningRequest::default()
    };
    Ok((request, key.serialize_pem()))
}

/// The certificate, or why there will be none.
async fn answer_to(client: &Client, key: &Key) -> Result<String, String> {
    let (stop, changed) = (CancellationToken::new(), Arc::new(Notify::new()));
    let requests = Cache::<CertificateSigningRequest>::start(client.clone(), Query::named(key), stop.clone());
    let (_stop_at_the_end, notify) = (stop.drop_guard(), changed.clone());
    requests.on_change(move |_, _| notify.notify_one());
    requests.synced().await;
    loop {
        let request = requests.get(key).ok_or("it was deleted")?;
        let mut conditions = request.status.conditions.iter();
        if let Some(end) = conditions.find(|condition| matches!(condition.type_.as_str(), "Denied" | "Failed")) {
            return Err(format!("{} ({}) {}", end.type_, end.reason, end.message).trim_end().into());
        }
        if !request.status.certificate.0.is_empty() {
            return Ok(String::from_utf8_lossy(&request.status.certificate.0).into());
        }
        changed.notified().await;
    }
}
