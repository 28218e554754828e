//! Certificates from CertificateSigningRequests.
//!
//! The [`approver`] approves the client certificates of nodes, and people approve the rest. The [`signer`] reads an
//! approved [`request`], holds it against the [`rules`] of the signer that it names, and writes a [`certificate`].
//! The [`cleaner`] deletes old requests.

pub(crate) mod approver;
mod certificate;
pub(crate) mod cleaner;
mod der;
mod request;
mod rules;
pub(crate) mod signer;
#[cfg(test)]
mod tests;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::sign::CertifiedKey;
use setpoint_api::Time;
use setpoint_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestCondition};

const ACCOUNT: &str = "certificate-controller";

/// The authorities behind Kubernetes' signers. Requests for a signer that has none are left to others.
#[derive(Clone, Debug)]
pub struct Signing {
    /// For `kubernetes.io/kube-apiserver-client`.
    pub client: Option<Issuer>,
    /// For `kubernetes.io/kube-apiserver-client-kubelet`.
    pub kubelet_client: Option<Issuer>,
    /// For `kubernetes.io/kubelet-serving`.
    pub kubelet_serving: Option<Issuer>,
    /// For `kubernetes.io/legacy-unknown`, which only requests from before Kubernetes 1.22 can name.
    pub legacy_unknown: Option<Issuer>,
    /// The longest that a certificate lasts (`--cluster-signing-duration`).
    pub duration: Duration,
}

impl Default for Signing {
    fn default() -> Self {
        let duration = Duration::from_hours(365 * 24);
        Self { client: None, kubelet_client: None, kubelet_serving: None, legacy_unknown: None, duration }
    }
}

impl Signing {
    /// Gives `issuer` to each signer that has none.
    pub fn fall_back_on(&mut self, issuer: &Issuer) {
        for place in [&mut self.client, &mut self.kubelet_client, &mut self.kubelet_serving, &mut self.legacy_unknown] {
            place.get_or_insert_with(|| issuer.clone());
        }
    }
}

/// A certificate authority.
#[derive(Clone)]
pub struct Issuer(Arc<dyn Fn() -> Arc<CertifiedKey> + Send + Sync>);

impl Issuer {
    /// `current` gives the authority's certificate and key. It is asked for each signature, so they can change.
    pub fn new(current: impl Fn() -> Arc<CertifiedKey> + Send + Sync + 'static) -> Self {
        Self(Arc::new(current))
    }
}

impl fmt::Debug for Issuer {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("Issuer")
    }
}

fn has_condition(csr: &CertificateSigningRequest, type_: &str) -> bool {
    csr.status.conditions.iter().any(|condition| condition.type_ == type_)
}

fn with_condition(
    csr: &CertificateSigningRequest,
    [type_, reason, message]: [&str; 3],
    now: Time,
) -> CertificateSigningRequest {
    let mut changed = csr.clone();
    changed.status.conditions.push(CertificateSigningRequestCondition {
        type_: type_.into(),
        status: "True".into(),
        reason: reason.into(),
        message: message.into(),
        last_update_time: now,
        last_transition_time: now,
    });
    changed
}
