//! A server that is known by its key alone, whatever its certificate says.

use ring::digest::{SHA256, digest};
use rustls::Error;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use setpoint_tls::Judge;

/// The hash of the key's SubjectPublicKeyInfo, as `sha256:HEX`.
#[derive(Debug)]
pub(super) struct Pinned(pub(super) String);

impl Judge for Pinned {
    fn judge(
        &self,
        shown: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: UnixTime,
    ) -> Result<(), Error> {
        let hash = digest(&SHA256, &ParsedCertificate::try_from(shown)?.subject_public_key_info());
        let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
        if self.0.strip_prefix("sha256:") != Some(&hex) {
            return Err(Error::General("its key is not the one that the Node's annotation names".into()));
        }
        Ok(())
    }
}
