//! An HTTP proxy on the way to registries.

use std::net::IpAddr;

use http::{HeaderValue, Uri};
use ipnet::IpNet;
use percent_encoding::percent_decode_str;
use setpoint_runtime::Error;

use super::auth::basic;
use super::{address_of, is_loopback};

/// Carries HTTPS connections, by `CONNECT`.
#[derive(Clone, Debug)]
pub struct Proxy {
    pub(super) address: Uri,
    pub(super) authorization: Option<HeaderValue>,
    exceptions: Vec<String>,
}

impl Proxy {
    /// The proxy that `HTTPS_PROXY` and `NO_PROXY` describe, in upper or lower case.
    pub fn from_environment() -> Result<Option<Self>, Error> {
        let read = |names: [&str; 2]| names.iter().flat_map(std::env::var).find(|value| !value.is_empty());
        let exceptions = read(["NO_PROXY", "no_proxy"]).unwrap_or_default();
        read(["HTTPS_PROXY", "https_proxy"]).map(|url| Self::new(&url, &exceptions)).transpose()
    }

    /// The proxy at `url`. `exceptions` lists domains, addresses and ranges that are reached directly.
    pub fn new(url: &str, exceptions: &str) -> Result<Self, Error> {
        // The URL may hold a password, so the message leaves it out.
        let refuse = || Error::Refused("HTTPS_PROXY must have the form http://[user:password@]host[:port]".into());
        let ("http", rest) = url.trim().split_once("://").unwrap_or(("http", url.trim())) else { return Err(refuse()) };
        let (user, host) = rest.rsplit_once('@').map_or((None, rest), |(user, host)| (Some(user), host));
        let authorization = user.and_then(|user| {
            let (name, password) = user.split_once(':').unwrap_or((user, ""));
            basic(&percent_decode_str(name).decode_utf8_lossy(), &percent_decode_str(password).decode_utf8_lossy())
        });
        let exceptions = exceptions.split(',').map(|entry| entry.trim().to_ascii_lowercase()).collect();
        Ok(Self { address: format!("http://{host}").parse().map_err(|_| refuse())?, authorization, exceptions })
    }

    pub(super) fn carries(&self, target: &Uri) -> bool {
        let host = target.host().unwrap_or_default().to_ascii_lowercase();
        let port = format!(":{}", target.port_u16().unwrap_or(443));
        !is_loopback(&host) && !self.exceptions.iter().any(|entry| covers(entry, &host, &port))
    }
}

fn covers(entry: &str, host: &str, port: &str) -> bool {
    let is_range = |address: IpAddr| entry.parse::<IpNet>().is_ok_and(|range| range.contains(&address));
    let name = entry.strip_suffix(port).filter(|_| address_of(entry).is_none()).unwrap_or(entry);
    let domain = name.trim_start_matches(['*', '.']);
    entry == "*"
        || match address_of(host) {
            Some(address) => is_range(address) || address_of(name) == Some(address),
            None => !domain.is_empty() && (host == name || host.ends_with(&format!(".{domain}"))),
        }
}
