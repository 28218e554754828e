//! Which servers' certificates a pull trusts.

use std::path::Path;
use std::{fs, io};

use rustls::client::danger::ServerCertVerifier;
use rustls::client::verify_server_name;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, Error};
use rustls_platform_verifier::Verifier;
use setpoint_tls::Judge;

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
    let web = Verifier::new_with_extra_roots(listed.clone(), setpoint_tls::crypto()).map_err(io::Error::other)?;
    setpoint_tls::client(setpoint_tls::judged_by(Trust { web, listed })).map_err(io::Error::other)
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

impl Judge for Trust {
    fn judge(
        &self,
        shown: &CertificateDer<'_>,
        issuers: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        now: UnixTime,
    ) -> Result<(), Error> {
        match self.web.verify_server_cert(shown, issuers, name, &[], now) {
            // Its dates are checked before either of these is found.
            Err(Error::InvalidCertificate(CertificateError::Other(_) | CertificateError::UnknownIssuer))
                if self.listed.contains(shown) =>
            {
                verify_server_name(&ParsedCertificate::try_from(shown)?, name)
            }
            verdict => verdict.map(drop),
        }
    }
}
