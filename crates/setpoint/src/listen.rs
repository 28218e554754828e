//! Where the API server listens, and where it tells clients to find it.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener};

use socket2::{Domain, Socket, Type};

/// Room for every node of a large cluster to reconnect at once. The kernel may allow less.
const BACKLOG: i32 = 4096;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ListenError {
    #[error(
        "port {} is in use on {}\n  \
         Stop the program that holds it, or pick another with --secure-port (0 finds a free one).",
        .0.port(), .0.ip()
    )]
    InUse(SocketAddr),
    #[error("cannot listen on {0}: this machine has no such address\n  Pick one of its own with --bind-address.")]
    NoSuchAddress(IpAddr),
    #[error(
        "cannot listen on {0}: {1}\n  Pick another port with --secure-port, or another address with --bind-address."
    )]
    Other(SocketAddr, io::Error),
}

/// Loopback, unless a flag says that other machines are to call.
pub(crate) fn bind_address(bind: Option<IpAddr>, advertise: Option<IpAddr>) -> IpAddr {
    match (bind, advertise) {
        (Some(address), _) => address,
        (None, Some(address)) if address.is_loopback() => address,
        (None, Some(_)) => Ipv4Addr::UNSPECIFIED.into(),
        (None, None) => Ipv4Addr::LOCALHOST.into(),
    }
}

/// The address at which this machine's own clients reach a server that listens on `bound`.
pub(crate) fn local_address(bound: IpAddr) -> IpAddr {
    if bound.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { bound }
}

/// The address that other machines are told, given those that this one has.
pub(crate) fn advertised_address(
    advertise: Option<IpAddr>,
    bound: IpAddr,
    host: impl FnOnce() -> Vec<IpAddr>,
) -> IpAddr {
    let found = || host().into_iter().filter(|address| !address.is_loopback()).min_by_key(IpAddr::is_ipv6);
    let given = advertise.into_iter().chain([bound]).find(|address| !address.is_unspecified());
    given.or_else(found).unwrap_or(local_address(bound))
}

/// Listens on `address`. For port 0, `preferred` is tried before the system picks one.
pub(crate) fn listen(address: SocketAddr, preferred: Option<u16>) -> Result<(TcpListener, u16), ListenError> {
    let preferred = preferred.filter(|_| address.port() == 0);
    let listener = preferred.and_then(|port| bind(address.ip(), port).ok());
    let listener = listener.map_or_else(|| bind(address.ip(), address.port()), Ok);
    listener.and_then(|listener| listener.local_addr().map(|bound| (listener, bound.port()))).map_err(|cause| {
        match cause.kind() {
            ErrorKind::AddrInUse => ListenError::InUse(address),
            ErrorKind::AddrNotAvailable => ListenError::NoSuchAddress(address.ip()),
            _ => ListenError::Other(address, cause),
        }
    })
}

pub(crate) fn bind(address: IpAddr, port: u16) -> io::Result<TcpListener> {
    // As for Go programs, either unspecified address means both families, where the machine has both.
    let both =
        || Socket::new(Domain::IPV6, Type::STREAM, None).and_then(|socket| socket.set_only_v6(false).map(|()| socket));
    let (socket, address) = match address.is_unspecified().then(both) {
        Some(Ok(socket)) => (socket, SocketAddr::new(Ipv6Addr::UNSPECIFIED.into(), port)),
        _ => {
            let address = SocketAddr::new(address, port);
            (Socket::new(Domain::for_address(address), Type::STREAM, None)?, address)
        }
    };
    // A restart must not wait for the last run's connections to time out.
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flags_decide_the_bound_and_advertised_addresses() {
        // --bind-address, --advertise-address, bound, advertised
        let cases = [
            ("", "", "127.0.0.1", "127.0.0.1"),
            ("", "192.0.2.10", "0.0.0.0", "192.0.2.10"),
            ("", "::1", "::1", "::1"),
            ("0.0.0.0", "", "0.0.0.0", "192.0.2.7"),
            ("::", "0.0.0.0", "::", "192.0.2.7"),
            ("192.0.2.8", "", "192.0.2.8", "192.0.2.8"),
            ("127.0.0.1", "192.0.2.10", "127.0.0.1", "192.0.2.10"),
        ];
        let host = || ["127.0.0.1", "2001:db8::7", "192.0.2.7"].map(|address| address.parse().unwrap()).to_vec();
        for (bind, advertise, bound, advertised) in cases {
            let address = bind_address(bind.parse().ok(), advertise.parse().ok());
            assert_eq!(address.to_string(), bound);
            assert_eq!(advertised_address(advertise.parse().ok(), address, host).to_string(), advertised);
        }
    }
}
