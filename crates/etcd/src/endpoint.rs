//! Where a member listens for clients.

use std::fmt;
use std::str::FromStr;

use http::Uri;
use rustls::pki_types::ServerName;

const USUAL_PORT: u16 = 2379;

/// Such as `https://192.0.2.10:2379`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Endpoint {
    /// Without brackets.
    pub(crate) host: ServerName<'static>,
    pub(crate) port: u16,
    is_tls: bool,
}

/// The text is no [`Endpoint`].
#[derive(Debug, thiserror::Error)]
#[error("expected an address such as https://192.0.2.10:2379 or http://127.0.0.1:2379")]
pub struct EndpointError;

impl Endpoint {
    /// Whether it is `https`.
    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// Whether on another machine it would mean that machine.
    pub fn is_loopback(&self) -> bool {
        let host = self.host.to_str();
        host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback())
    }
}

impl FromStr for Endpoint {
    type Err = EndpointError;

    fn from_str(text: &str) -> Result<Self, EndpointError> {
        let parse = || {
            let url: Uri = text.trim().parse().ok().filter(|url: &Uri| url.path() == "/" && url.query().is_none())?;
            let is_tls = url.scheme_str().filter(|scheme| ["http", "https"].contains(scheme))? == "https";
            let port = match url.authority()?.as_str().strip_prefix(url.host()?)? {
                "" => USUAL_PORT,
                rest => rest.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?,
            };
            let host = ServerName::try_from(url.host()?.trim_matches(['[', ']'])).ok()?.to_owned();
            Some(Self { host, port, is_tls })
        };
        parse().ok_or(EndpointError)
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host) = (if self.is_tls { "https" } else { "http" }, self.host.to_str());
        let [open, close] = if host.contains(':') { ["[", "]"] } else { ["", ""] };
        write!(formatter, "{scheme}://{open}{host}{close}:{}", self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_reads_back_as_it_is_shown_and_anything_more_is_refused() {
        for (text, shown) in [
            ("http://127.0.0.1:1", "http://127.0.0.1:1"),
            (" https://etcd.example/ ", "https://etcd.example:2379"),
            ("https://[2001:db8::1]:2379", "https://[2001:db8::1]:2379"),
        ] {
            let endpoint: Endpoint = text.parse().unwrap();
            assert_eq!((&*endpoint.to_string(), shown.parse().ok()), (shown, Some(endpoint)));
        }
        for text in
            ["", "a:2379", "unix://a", "http://a:0", "http://a:99999", "http://u:p@a", "http://a/b", "http://a?b"]
        {
            assert!(text.parse::<Endpoint>().is_err(), "{text}");
        }
    }
}
