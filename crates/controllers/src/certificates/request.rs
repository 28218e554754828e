//! What is taken from a PKCS #10 request: its subject, its key and its alternative names, and nothing else.

use rustls::pki_types::CertificateSigningRequestDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::certificates::v1::CertificateSigningRequestSpec;
use x509_parser::certification_request::X509CertificationRequest;
use x509_parser::extensions::{GeneralName, ParsedExtension};
use x509_parser::prelude::FromDer;
use x509_parser::x509::AttributeTypeAndValue;

pub(super) struct Request {
    /// As DER.
    pub(super) subject: Vec<u8>,
    /// The SubjectPublicKeyInfo, as DER.
    pub(super) key: Vec<u8>,
    /// The last one, which is the user's name.
    pub(super) common_name: String,
    pub(super) organizations: Vec<String>,
    pub(super) names: Vec<(NameKind, Vec<u8>)>,
}

/// Each with its tag in a GeneralName.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub(super) enum NameKind {
    Email = 0x81,
    Dns = 0x82,
    Uri = 0x86,
    Address = 0x87,
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub(super) enum Unreadable {
    #[error("spec.request is not a PKCS #10 request in PEM form")]
    Malformed,
    #[error("the request's signature is not by its own key, or is of an unsupported kind")]
    Signature,
    #[error("the subject's common name and organizations must be UTF-8 or ASCII strings")]
    Subject,
    #[error("a subjectAltName is malformed")]
    Name,
}

impl Request {
    pub(super) fn read(spec: &CertificateSigningRequestSpec) -> Result<Self, Unreadable> {
        let pem = spec.request.as_ref().map_or(&[][..], |pem| &pem.0);
        let der = CertificateSigningRequestDer::from_pem_slice(pem).or(Err(Unreadable::Malformed))?;
        let Ok(([], request)) = X509CertificationRequest::from_der(&der) else { return Err(Unreadable::Malformed) };
        request.verify_signature().or(Err(Unreadable::Signature))?;
        let names = request.requested_extensions().into_iter().flatten().find_map(|extension| match extension {
            ParsedExtension::SubjectAlternativeName(names) => Some(&names.general_names),
            _ => None,
        });
        let info = &request.certification_request_info;
        let text = |part: &AttributeTypeAndValue| part.as_str().map(String::from).or(Err(Unreadable::Subject));
        Ok(Self {
            subject: info.subject.as_raw().into(),
            key: info.subject_pki.raw.into(),
            common_name: info.subject.iter_common_name().last().map(text).transpose()?.unwrap_or_default(),
            organizations: info.subject.iter_organization().map(text).collect::<Result<_, _>>()?,
            names: names.into_iter().flatten().filter_map(read_name).collect::<Result<_, _>>()?,
        })
    }
}

/// `None` for a kind of name that no signer certifies.
fn read_name(name: &GeneralName) -> Option<Result<(NameKind, Vec<u8>), Unreadable>> {
    let (kind, bytes) = match *name {
        GeneralName::RFC822Name(text) => (NameKind::Email, text.as_bytes()),
        GeneralName::DNSName(text) => (NameKind::Dns, text.as_bytes()),
        GeneralName::URI(text) => (NameKind::Uri, text.as_bytes()),
        GeneralName::IPAddress(bytes) => (NameKind::Address, bytes),
        GeneralName::Invalid(..) => return Some(Err(Unreadable::Name)),
        _ => return None,
    };
    let is_valid = if kind == NameKind::Address { matches!(bytes.len(), 4 | 16) } else { bytes.is_ascii() };
    Some(if is_valid { Ok((kind, bytes.into())) } else { Err(Unreadable::Name) })
}
