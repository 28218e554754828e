//! A server that is known by its key alone, whatever its certificate says.

use rustls::Error;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use setpoint_tls::{Judge, Pin};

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
        if self.0 != Pin::of_key(&ParsedCertificate::try_from(shown)?.subject_public_key_info()).to_string() {
            return Err(Error::General("its key is not the one that the Node's annotation names".into()));
        }
        Ok(())
    }
}
