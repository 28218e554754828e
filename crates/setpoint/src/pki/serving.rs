//! The certificate that the API server presents.
//!
//! It is checked when a client connects, not on a timer. So an idle cluster does nothing, the first client to use a
//! new address already gets a certificate for it, and neither a suspended laptop nor a corrected clock is missed.

use std::net::IpAddr;
use std::sync::Arc;
use std::{fmt, io};

use ipnet::IpNet;
use parking_lot::Mutex;
use rustls::pki_types::PrivatePkcs8KeyDer;
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use setpoint_api::{Time, names};

use super::authority::LIFETIME;
use super::{Authority, PkiError};

/// A client that asks for this name gets the cluster's own certificate, even beside `--tls-cert-file`.
pub(crate) const OWN_NAME: &str = "admin.setpoint.internal";
/// Clients limit the size of a handshake, and a host can have an address for every Service.
const MAX_HOST_ADDRESSES: usize = 256;

/// Lists the addresses that the certificate follows.
pub(crate) type HostAddresses = Box<dyn Fn() -> io::Result<Vec<IpAddr>> + Send + Sync>;

pub(crate) struct Serving {
    authority: Arc<Authority>,
    names: Vec<String>,
    /// Only for a server that listens on all addresses.
    host_addresses: Option<HostAddresses>,
    given: Option<Arc<CertifiedKey>>,
    current: Mutex<Current>,
}

struct Current {
    key: Arc<CertifiedKey>,
    addresses: Vec<IpAddr>,
    issued: Time,
    checked: Time,
}

impl Serving {
    pub(crate) fn new(
        authority: Arc<Authority>,
        names: Vec<String>,
        host_addresses: Option<HostAddresses>,
        given: Option<CertifiedKey>,
        now: Time,
    ) -> Result<Self, PkiError> {
        let addresses = host_addresses.as_ref().and_then(|list| list().ok()).unwrap_or_default();
        let current = Mutex::new(issue(&authority, &names, addresses, now)?);
        Ok(Self { authority, names, host_addresses, given: given.map(Arc::new), current })
    }

    /// The cluster's own certificate, issued anew if need be. However many clients call, it looks once in a second.
    pub(super) fn own(&self, now: Time) -> Arc<CertifiedKey> {
        let is_due = std::mem::replace(&mut self.current.lock().checked, now) != now;
        // The kernel may keep the caller waiting while it changes the network.
        let list = self.host_addresses.as_ref().filter(|_| is_due);
        let addresses = list.and_then(|list| tokio::task::block_in_place(list).ok());
        let mut current = self.current.lock();
        let addresses = addresses.filter(|addresses| *addresses != current.addresses);
        let is_fresh = (0..LIFETIME * 2 / 3).contains(&(now.unix() - current.issued.unix()));
        if addresses.is_some() || (is_due && !is_fresh) {
            match issue(&self.authority, &self.names, addresses.unwrap_or_else(|| current.addresses.clone()), now) {
                Ok(renewed) => *current = renewed,
                Err(error) => tracing::warn!(%error, "keeping the old serving certificate"),
            }
        }
        Arc::clone(&current.key)
    }
}

fn issue(authority: &Authority, names: &[String], addresses: Vec<IpAddr>, now: Time) -> Result<Current, PkiError> {
    let mut hosts: Vec<_> = names.iter().cloned().chain(addresses.iter().map(IpAddr::to_string)).collect();
    hosts.sort_unstable();
    hosts.dedup();
    tracing::info!(?hosts, "issuing the serving certificate");
    let issued = authority.server(hosts, now)?;
    let key = PrivatePkcs8KeyDer::from(issued.key.serialize_der());
    let signer = rustls::crypto::ring::sign::any_ecdsa_type(&key.into())?;
    // A machine that joins knows the authority only by a hash, and finds it here.
    let key = Arc::new(CertifiedKey::new(vec![issued.certificate.into(), authority.certificate.clone()], signer));
    Ok(Current { key, addresses, issued: now, checked: now })
}

impl ResolvesServerCert for Serving {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let given = self.given.clone().filter(|_| hello.server_name() != Some(OWN_NAME));
        Some(given.unwrap_or_else(|| self.own(Time::now())))
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Serving").field("names", &self.names).finish_non_exhaustive()
    }
}

/// The names by which this machine and the cluster's pods know the API server.
pub(crate) fn usual_names(service_ranges: &[IpNet]) -> Vec<String> {
    let local = ["localhost", "127.0.0.1", "::1", OWN_NAME];
    let service =
        ["kubernetes", "kubernetes.default", "kubernetes.default.svc", "kubernetes.default.svc.cluster.local"];
    let first = |range: &IpNet| range.hosts().find(|address| *address != range.network());
    let host = rustix::system::uname().nodename().to_string_lossy().to_ascii_lowercase();
    (local.into_iter().chain(service).map(String::from))
        .chain(service_ranges.iter().filter_map(first).map(|address| address.to_string()))
        .chain(names::dns_subdomain(&host).is_ok().then_some(host))
        .collect()
}

/// The addresses that the machine has now, in the order of its interfaces.
pub(crate) fn host_addresses() -> io::Result<Vec<IpAddr>> {
    Ok(if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).take(MAX_HOST_ADDRESSES).collect())
}
