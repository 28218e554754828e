//! The plugins that guard CertificateSigningRequests: who may approve one, who may sign, and what nobody may ask for.

use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::Object;
use setpoint_api::certificates::v1::CertificateSigningRequest;
use setpoint_kinds::rbac::Access;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::prelude::FromDer;

use super::{Plugin, Request};
use crate::authz::Question;
use crate::error::ApiError;
use crate::user::MASTERS;

const CLIENT_SIGNER: &str = "kubernetes.io/kube-apiserver-client";

pub(super) async fn validate(plugin: Plugin, request: &Request<'_>, new: &dyn Object) -> Result<(), ApiError> {
    let Some(CertificateSigningRequest { spec, status, .. }) = new.downcast_ref() else { return Ok(()) };
    let old = request.old.and_then(|old| old.downcast_ref::<CertificateSigningRequest>());
    let verb = match (plugin, request.place.subresource, old) {
        (Plugin::CertificateApproval, "approval", _) => "approve",
        (Plugin::CertificateSigning, "status", Some(old)) if old.status != *status => "sign",
        (Plugin::CertificateSubjectRestriction, "", None) if spec.signer_name == CLIENT_SIGNER => {
            let pem = spec.request.as_ref().map_or(&[][..], |pem| &pem.0);
            return check_groups(pem).map_err(|why| request.forbid(Some(new), why));
        }
        _ => return Ok(()),
    };
    if Box::pin(may(request, verb, &spec.signer_name)).await {
        return Ok(());
    }
    let why = format_args!("user not permitted to {verb} requests with signerName {:?}", spec.signer_name);
    Err(request.forbid(Some(new), why))
}

/// A right to `example.com/*` covers all of that domain's signers.
async fn may(request: &Request<'_>, verb: &str, signer: &str) -> bool {
    let whole_domain = format!("{}/*", signer.split_once('/').map_or(signer, |(domain, _)| domain));
    for name in [signer, &whole_domain] {
        let access =
            Access::Resource { verb, group: "certificates.k8s.io", resource: "signers", subresource: "", name };
        if Question::new(request.user, "", access).is_allowed(request.server).await {
            return true;
        }
    }
    false
}

#[derive(Debug, thiserror::Error)]
enum Unwelcome {
    #[error("use of {CLIENT_SIGNER} signer with {MASTERS} group is not allowed")]
    Masters,
    #[error("the groups that the request asks for cannot be read: its organizations must be UTF-8 or ASCII strings")]
    Unreadable,
}

/// Every block counts, and what cannot be read is refused, so that no signer can see a group that was missed here.
fn check_groups(pem: &[u8]) -> Result<(), Unwelcome> {
    let blocks = CertificateSigningRequestDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>();
    for der in blocks.ok().filter(|blocks| !blocks.is_empty()).ok_or(Unwelcome::Unreadable)? {
        let (_, request) = X509CertificationRequest::from_der(&der).or(Err(Unwelcome::Unreadable))?;
        for group in request.certification_request_info.subject.iter_organization() {
            if group.as_str().or(Err(Unwelcome::Unreadable))? == MASTERS {
                return Err(Unwelcome::Masters);
            }
        }
    }
    Ok(())
}
