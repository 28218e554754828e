//! Hears from the kernel when a link or a route that we rely on has changed.

use std::io;
use std::net::IpAddr;

use netlink_sys::{AsyncSocket, AsyncSocketExt, SocketAddr, TokioSocket};

use super::netlink::{index_of, is_our_route, messages, read_route};

pub(super) struct Notices(TokioSocket);

impl Notices {
    pub(super) fn open() -> io::Result<Self> {
        let addresses = libc::RTMGRP_IPV4_IFADDR | libc::RTMGRP_IPV6_IFADDR;
        let groups = libc::RTMGRP_LINK | addresses | libc::RTMGRP_IPV4_ROUTE | libc::RTMGRP_IPV6_ROUTE;
        let mut socket = TokioSocket::new(netlink_sys::protocols::NETLINK_ROUTE)?;
        socket.socket_mut().bind(&SocketAddr::new(0, groups as u32))?;
        Ok(Self(socket))
    }

    /// Waits for a change to a `watched` link or to a range's route, or for one of ours to go. A new pod is none.
    pub(super) async fn next(&self, watched: &[u32]) {
        // An error says that notices were lost, and any of them may have mattered.
        while let Ok((datagram, _)) = self.0.recv_from_full().await {
            if messages(&datagram).any(|(kind, body)| matters(kind, body, watched)) {
                return;
            }
        }
    }

    /// Forgets what has come so far, just before a look at everything.
    pub(super) fn discard(&self) {
        while self.0.socket_ref().recv_from_full().is_ok() {}
    }
}

fn matters(kind: u16, body: &[u8], watched: &[u32]) -> bool {
    match kind {
        libc::RTM_DELROUTE if is_our_route(body) => true,
        libc::RTM_NEWROUTE | libc::RTM_DELROUTE => read_route(body).is_some_and(|route| {
            let is_link_local = matches!(route.to.addr(), IpAddr::V6(to) if to.is_unicast_link_local());
            route.to.prefix_len() < route.to.max_prefix_len() && !is_link_local
        }),
        _ => index_of(body).is_some_and(|link| watched.contains(&link)),
    }
}
