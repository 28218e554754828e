//! Client certificates.
//!
//! The handshake only proves that the client holds its certificate's key. Whether the certificate is trusted is judged
//! afterwards, so that a client with a bad one gets a 401 that says why, and not a broken connection.

use std::sync::Arc;

use http::HeaderMap;
use http::header::AUTHORIZATION;
use rustls::client::danger::HandshakeSignatureValid;
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::{DigitallySignedStruct, DistinguishedName, Error, SignatureScheme};
use setpoint_api::Time;
use x509_parser::prelude::{FromDer, X509Certificate};

use super::User;
use crate::BoxError;
use crate::error::ApiError;

/// What a connection's client has shown.
pub(crate) enum Credentials {
    None,
    Trusted { user: User, expires: i64 },
    Refused(String),
}

impl Credentials {
    /// Judges the chain that a client sent, leaf first.
    pub(crate) fn of(chain: &[CertificateDer<'_>], trust: &dyn ClientCertVerifier) -> Self {
        let Some((leaf, intermediates)) = chain.split_first() else { return Self::None };
        Self::verify(leaf, intermediates, trust).unwrap_or_else(|cause| Self::Refused(cause.to_string()))
    }

    fn verify(
        leaf: &CertificateDer,
        rest: &[CertificateDer],
        trust: &dyn ClientCertVerifier,
    ) -> Result<Self, BoxError> {
        trust.verify_client_cert(leaf, rest, UnixTime::now())?;
        let (_, certificate) = X509Certificate::from_der(leaf)?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().map(|name| name.as_str()).transpose()?;
        let groups = subject.iter_organization().map(|group| group.as_str()).collect::<Result<Vec<_>, _>>()?;
        let user = User::new(name.filter(|name| !name.is_empty()).ok_or("it has no common name")?, groups);
        Ok(Self::Trusted { user, expires: certificate.validity().not_after.timestamp() })
    }

    /// Who sent a request. A connection can outlive its certificate, so the time is checked for each.
    pub(crate) fn user(&self, headers: &HeaderMap, allow_anonymous: bool, now: Time) -> Result<User, ApiError> {
        match self {
            Self::Trusted { user, expires } if now.unix() <= *expires => Ok(user.clone()),
            Self::Trusted { .. } => Err(ApiError::unauthorized("the client certificate has expired")),
            Self::Refused(why) => Err(ApiError::unauthorized(format_args!("the client certificate is refused: {why}"))),
            Self::None if headers.contains_key(AUTHORIZATION) => {
                Err(ApiError::unauthorized("this server takes client certificates, and no tokens or passwords"))
            }
            Self::None if allow_anonymous => Ok(User::anonymous()),
            Self::None => Err(ApiError::unauthorized("a client certificate is needed")),
        }
    }
}

/// Checks a handshake's signature as the inner verifier does, and leaves the chain to [`Credentials::of`].
#[derive(Debug)]
pub(crate) struct DeferredVerifier(pub(crate) Arc<dyn ClientCertVerifier>);

impl ClientCertVerifier for DeferredVerifier {
    fn client_auth_mandatory(&self) -> bool {
        false
    }

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        self.0.root_hint_subjects()
    }

    fn verify_client_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        Ok(ClientCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls12_signature(message, certificate, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.0.verify_tls13_signature(message, certificate, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_verify_schemes()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_stops_working_on_an_open_connection() {
        let credentials = Credentials::Trusted { user: User::new("ann", ["dev"]), expires: 100 };
        let at = |seconds| credentials.user(&HeaderMap::new(), true, Time::from_unix(seconds).unwrap());
        assert_eq!(at(100).unwrap().name(), "ann");
        assert_eq!(at(101).unwrap_err().code(), 401);
    }
}
