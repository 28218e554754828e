//! Which servers' certificates a pull trusts.

use std::path::Path;
use std::sync::Arc;
use std::{fs, io};

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, Error, SignatureScheme};
use rustls_platform_verifier::Verifier;

/// Trusts the `*.crt` files in `folder`, beside the system's authorities. This blocks.
pub(super) fn settings(folder: Option<&Path>) -> io::Result<ClientConfig> {
    let mut listed = Vec::new();
    for file in folder.map(fs::read_dir).transpose()?.into_iter().flatten() {
        let path = file?.path();
        if path.extension().is_some_and(|extension| extension == "crt") {
            let found = certificates(&path);
            listed.extend(found.map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?);
        }
    }
    #[allow(deprecated, reason = "it is the only provider in the build")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let web = Verifier::new_with_extra_roots(listed.clone(), provider.clone()).map_err(io::Error::other)?;
    let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder = builder.map_err(io::Error::other)?.dangerous();
    Ok(builder.with_custom_certificate_verifier(Arc::new(Trust { web, listed })).with_no_client_auth())
}

fn certificates(path: &Path) -> io::Result<Vec<CertificateDer<'static>>> {
    let text = fs::read(path)?;
    let text = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text);
    let found = CertificateDer::pem_slice_iter(text).collect::<Result<Vec<_>, _>>().map_err(io::Error::other)?;
    if found.is_empty() { Err(io::Error::other("it holds no certificate in PEM form")) } else { Ok(found) }
}

/// The web's rules, but a server may also show a listed certificate itself. Those rules refuse one that is marked as an
/// authority's, which is what `openssl req -x509` makes.
#[derive(Debug)]
struct Trust {
    web: Verifier,
    listed: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Trust {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.web.verify_server_cert(shown, issuers, name, ocsp, now) {
            // Its dates are checked before either of these is found.
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.listed.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)?;
                Ok(ServerCertVerified::assertion())
            }
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls12_signature(message, shown, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        shown: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.web.verify_tls13_signature(message, shown, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.web.supported_verify_schemes()
    }
}
