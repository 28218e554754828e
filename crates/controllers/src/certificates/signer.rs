//! Gives each approved request its certificate, or says why it gets none.

use std::error::Error;
use std::time::Duration;

use setpoint_api::certificates::v1::{CertificateSigningRequest, CertificateSigningRequestSpec};
use setpoint_api::{ByteString, Time};
use setpoint_reconcile::{Decision, Write};

use super::request::Request;
use super::rules::Signer;
use super::{ACCOUNT, Issuer, Signing, certificate, has_condition, with_condition};
use crate::Context;

/// The shortest lifetime that a request can ask for.
const SHORTEST: Duration = Duration::from_mins(10);
/// How long a request waits for a faulty authority to be replaced, before the next try.
const RETRY: Duration = Duration::from_mins(1);

pub(crate) async fn run(context: Context) {
    let (requests, driver) = (context.caches.of::<CertificateSigningRequest>(), context.driver(ACCOUNT));
    requests.wake(driver.queue());
    let signing = context.config.signing;
    driver
        .run(move |key, turn| requests.get(key).map(|it| decide(&it, &signing, turn.now.into())).unwrap_or_default())
        .await;
}

pub(super) fn decide(csr: &CertificateSigningRequest, signing: &Signing, now: Time) -> Decision {
    let is_settled =
        !csr.status.certificate.0.is_empty() || has_condition(csr, "Denied") || has_condition(csr, "Failed");
    let signer = Signer::named(&csr.spec.signer_name).filter(|_| has_condition(csr, "Approved") && !is_settled);
    let Some((signer, Some(Issuer(authority)))) = signer.map(|signer| (signer, issuer_of(signer, signing))) else {
        return Decision::default();
    };
    let request = match accept(signer, &csr.spec) {
        Ok(request) => request,
        Err(why) => {
            let failed = with_condition(csr, ["Failed", "SignerValidationFailure", &why.to_string()], now);
            return Decision::new([Write::update_status(failed)]);
        }
    };
    let asked = csr.spec.expiration_seconds.map(|seconds| Duration::from_secs(seconds.try_into().unwrap_or(0)));
    let lifetime = asked.map_or(signing.duration, |asked| asked.max(SHORTEST).min(signing.duration));
    match certificate::issue(&authority(), &request, &csr.spec.usages, lifetime, now) {
        Ok(pem) => {
            let mut issued = csr.clone();
            issued.status.certificate = ByteString(pem.into());
            Decision::new([Write::update_status(issued)])
        }
        Err(cause) => {
            tracing::warn!("cannot sign the certificate request {:?}: {cause}", csr.metadata.name);
            Decision::default().wake_after(RETRY)
        }
    }
}

fn issuer_of(signer: Signer, signing: &Signing) -> &Option<Issuer> {
    match signer {
        Signer::Client => &signing.client,
        Signer::KubeletClient => &signing.kubelet_client,
        Signer::KubeletServing => &signing.kubelet_serving,
        Signer::LegacyUnknown => &signing.legacy_unknown,
    }
}

/// The request in `spec`, if `signer` would certify it.
pub(super) fn accept(signer: Signer, spec: &CertificateSigningRequestSpec) -> Result<Request, Box<dyn Error>> {
    let request = Request::read(spec)?;
    signer.check(&request, &spec.usages)?;
    Ok(request)
}
