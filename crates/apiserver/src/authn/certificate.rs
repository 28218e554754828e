//! From what a client has shown to who it is.

use std::time::Duration;

use ring::digest::{SHA256, digest};
use rustls::pki_types::{CertificateDer, UnixTime};
use setpoint_api::Time;
use x509_parser::asn1_rs::{Oid, oid};

use super::Trust;
use crate::error::ApiError;
use crate::user::CREDENTIAL_ID;
use crate::{BoxError, User};

/// Kubernetes' own attribute for a user's uid.
const UID: Oid = oid!(1.3.6.1.4.1.57683.2);

/// What a connection's client has shown.
pub(crate) enum Credentials {
    None,
    Trusted {
        user: User,
        expires: i64,
    },
    /// It was trusted until this second, when it expired by itself.
    Lapsed {
        user: User,
        since: i64,
    },
    Refused(String),
}

impl Credentials {
    /// Judges the chain that a client sent, leaf first.
    pub(crate) fn of(chain: &[CertificateDer<'_>], trust: &Trust) -> Self {
        let Some((leaf, intermediates)) = chain.split_first() else { return Self::None };
        Self::verify(leaf, intermediates, trust, UnixTime::now()).unwrap_or_else(|cause| {
            Self::lapsed(leaf, intermediates, trust).unwrap_or_else(|| Self::Refused(cause.to_string()))
        })
    }

    fn lapsed(leaf: &CertificateDer, rest: &[CertificateDer], trust: &Trust) -> Option<Self> {
        let since = x509_parser::parse_x509_certificate(leaf).ok()?.1.validity().not_after.timestamp();
        let then = UnixTime::since_unix_epoch(Duration::from_secs(since.try_into().ok()?));
        match Self::verify(leaf, rest, trust, Some(then).filter(|then| *then < UnixTime::now())?) {
            Ok(Self::Trusted { user, .. }) => Some(Self::Lapsed { user, since }),
            _ => None,
        }
    }

    fn verify(leaf: &CertificateDer, rest: &[CertificateDer], trust: &Trust, at: UnixTime) -> Result<Self, BoxError> {
        let (certificate, expires) = trust.judge(leaf, rest, at)?;
        let subject = certificate.subject();
        let name = subject.iter_common_name().last().map(|name| name.as_str()).transpose()?;
        let groups = subject.iter_organization().map(|group| group.as_str()).collect::<Result<Vec<_>, _>>()?;
        let user = User::new(name.filter(|name| !name.is_empty()).ok_or("it has no common name")?, groups);
        let uids = subject.iter_by_oid(&UID).map(|uid| uid.as_str()).collect::<Result<Vec<_>, _>>()?;
        let user = match uids[..] {
            [] => user,
            [uid] if !uid.is_empty() => user.with_uid(uid),
            _ => return Err("its subject may have one uid, which must not be empty".into()),
        };
        let hex = String::from_iter(digest(&SHA256, leaf).as_ref().iter().map(|byte| format!("{byte:02x}")));
        let user = user.with_extra(CREDENTIAL_ID, [format!("X509SHA256={hex}")]);
        Ok(Self::Trusted { user, expires })
    }

    /// Who sent a request. A connection can outlive its certificate, so the time is checked for each.
    pub(crate) fn user(&self, now: Time) -> Result<Option<User>, ApiError> {
        match self {
            Self::Trusted { user, expires } if now.unix() <= *expires => Ok(Some(user.clone())),
            Self::Trusted { .. } | Self::Lapsed { .. } => {
                Err(ApiError::unauthorized("the client certificate, or its authority, has expired"))
            }
            Self::Refused(why) => Err(ApiError::unauthorized(format_args!("the client certificate is refused: {why}"))),
            Self::None => Ok(None),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_certificate_stops_working_on_an_open_connection() {
        let credentials = Credentials::Trusted { user: User::new("ann", ["dev"]), expires: 100 };
        let at = |seconds| credentials.user(Time::from_unix(seconds).unwrap());
        assert_eq!(at(100).unwrap().unwrap().name(), "ann");
        assert_eq!(at(101).unwrap_err().code(), 401);
    }
}
