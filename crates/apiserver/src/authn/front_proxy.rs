//! Believing a proxy that has identified the user itself, and says so in headers.

use std::path::Path;

use http::{HeaderMap, HeaderName};
use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, UnixTime};
use setpoint_api::Time;

use super::Trust;
use super::headers::{self, NotText};
use crate::config_file::ConfigFile;
use crate::error::ApiError;
use crate::{BoxError, ConfigError, User};

/// Which proxies may name a request's user, and in which headers. By default none may.
#[derive(Clone, Debug, Default)]
pub struct FrontProxy {
    /// The authorities that sign the proxies' client certificates, as PEM. Empty if there are none.
    pub authorities: String,
    /// The common names that a proxy may have. Empty for any.
    pub allowed_names: Vec<String>,
    /// The first of these that has a value names the user.
    pub username_headers: Vec<String>,
    /// The first of these that has a value gives the uid.
    pub uid_headers: Vec<String>,
    /// Each value of each is a group.
    pub group_headers: Vec<String>,
    /// A header whose name starts with one of these gives an extra value.
    pub extra_prefixes: Vec<String>,
}

impl FrontProxy {
    /// The same, with the authorities in the file that `--requestheader-client-ca-file` names.
    pub fn trusting(self, path: &Path) -> Result<Self, ConfigError> {
        let file = ConfigFile::new("--requestheader-client-ca-file", path);
        let authorities = String::from_utf8(file.read()?).map_err(|_| file.error("it is not PEM"))?;
        // The text is published in a ConfigMap.
        if authorities.contains("PRIVATE KEY-----") {
            return Err(file.error("it holds a private key, and must hold only certificates"));
        }
        let proxy = Self { authorities, ..self };
        match proxy.roots().map_err(|cause| file.error(cause))? {
            roots if roots.is_empty() => Err(file.error("it holds no PEM certificate")),
            _ => Ok(proxy),
        }
    }

    pub(crate) fn roots(&self) -> Result<Vec<CertificateDer<'static>>, BoxError> {
        let roots = CertificateDer::pem_slice_iter(self.authorities.as_bytes()).collect::<Result<Vec<_>, _>>()?;
        roots.iter().try_for_each(|root| RootCertStore::empty().add(root.clone()))?;
        Ok(roots)
    }

    /// Whether a proxy's word could be in this header. Such a header must not be passed on from a caller.
    pub(crate) fn reads(&self, header: &HeaderName) -> bool {
        let mut names = self.username_headers.iter().chain(&self.uid_headers).chain(&self.group_headers);
        names.any(|name| name.eq_ignore_ascii_case(header.as_str()))
            || self.extra_prefixes.iter().any(|prefix| headers::after(prefix, header.as_str()).is_some())
    }

    /// The user that the headers name, if they name one.
    fn user(&self, all: &HeaderMap) -> Result<Option<User>, NotText> {
        let first = |names: &[String]| {
            let mut values = names.iter().map(|name| headers::first(all, name));
            values.find(|value| !matches!(value, Ok(""))).transpose()
        };
        let Some(name) = first(&self.username_headers)? else { return Ok(None) };
        let mut groups = Vec::new();
        for header in &self.group_headers {
            groups.extend(headers::every(all, header)?.into_iter().filter(|group| !group.is_empty()));
        }
        let mut user = User::new(name, groups).with_uid(first(&self.uid_headers)?.unwrap_or_default());
        for prefix in &self.extra_prefixes {
            for (key, value) in headers::extra(all, prefix)? {
                user = user.with_extra(key, [value.into()]);
            }
        }
        Ok(Some(user))
    }
}

/// Proof that a connection's client is a front proxy.
#[derive(Clone, Copy)]
pub(crate) struct Proxy {
    expires: i64,
}

impl Proxy {
    /// Judges the chain that a client sent, leaf first. `trust` has the roots of `settings`.
    pub(crate) fn of(chain: &[CertificateDer<'_>], trust: &Trust, settings: &FrontProxy) -> Option<Self> {
        let (leaf, intermediates) = chain.split_first()?;
        let (certificate, expires) = trust.judge(leaf, intermediates, UnixTime::now()).ok()?;
        let name = certificate.subject().iter_common_name().last().and_then(|name| name.as_str().ok());
        let mut allowed = settings.allowed_names.iter();
        if !settings.allowed_names.is_empty() && !allowed.any(|allowed| name == Some(allowed)) {
            tracing::debug!(?name, "a front proxy's common name is not among --requestheader-allowed-names");
            return None;
        }
        Some(Self { expires })
    }

    /// The user that a request is on behalf of, if the proxy names one. A connection can outlive its certificate.
    pub(super) fn user(self, settings: &FrontProxy, headers: &HeaderMap, now: Time) -> Result<Option<User>, ApiError> {
        if now.unix() > self.expires {
            return Err(ApiError::unauthorized("the front proxy's certificate has expired"));
        }
        settings.user(headers).map_err(ApiError::unauthorized)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_stops_being_believed_on_an_open_connection() {
        let settings = FrontProxy { username_headers: vec!["X-User".into()], ..FrontProxy::default() };
        let headers = HeaderMap::from_iter([("x-user".parse().unwrap(), "ann".parse().unwrap())]);
        let at = |seconds| Proxy { expires: 100 }.user(&settings, &headers, Time::from_unix(seconds).unwrap());
        assert_eq!(at(100).unwrap().unwrap().name(), "ann");
        assert_eq!(at(101).unwrap_err().code(), 401);
    }
}
