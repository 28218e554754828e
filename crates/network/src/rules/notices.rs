//! Learns from the kernel that somebody else has changed the table, as `nft flush ruleset` does.

use std::io;
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::net::netlink::SocketAddrNetlink;
use rustix::net::{RecvFlags, SocketFlags, sockopt};
use tokio::io::unix::AsyncFd;

use super::netlink::{self, Message};
use super::table::NAME;

const NFTABLES_GROUP: u32 = 1 << 6;
/// Notices that are lost make us replace the table, so there is room for the large transactions of other software.
const ROOM: usize = 4 << 20;
const INET: u8 = 1;
/// Every kind of object names its table in this attribute.
const TABLE_NAME: u16 = 1;

pub(super) struct Notices(AsyncFd<OwnedFd>);

impl Notices {
    #[allow(unsafe_code, reason = "Tokio cannot tell that a descriptor is owned")]
    pub(super) fn open() -> io::Result<Self> {
        let socket = netlink::open(SocketFlags::NONBLOCK)?;
        // Root in a user namespace may not exceed the host's limit.
        sockopt::set_socket_recv_buffer_size_force(&socket, ROOM)
            .or_else(|_| sockopt::set_socket_recv_buffer_size(&socket, ROOM))?;
        rustix::net::bind(&socket, &SocketAddrNetlink::new(0, NFTABLES_GROUP))?;
        // SAFETY: the `OwnedFd` keeps its descriptor open and unchanged for as long as the `AsyncFd` holds it.
        Ok(Self(unsafe { AsyncFd::register(socket) }?))
    }

    /// Waits until the table has been changed. No transaction of ours may run meanwhile.
    pub(super) async fn tampering(&self) {
        while let Ok(mut ready) = self.0.readable().await {
            let tampered = self.drain(None);
            ready.clear_ready();
            if tampered {
                return;
            }
        }
        std::future::pending().await
    }

    /// Reads all notices, and says whether any but the process `ours` may have changed the table. A process's first
    /// netlink socket has its ID for an address.
    pub(super) fn drain(&self, ours: Option<u32>) -> bool {
        let mut buffer = vec![0; netlink::BUFFER];
        let (mut tampered, mut overflowed, mut last_was_ours) = (false, false, false);
        loop {
            match rustix::net::recv(self.0.get_ref(), &mut buffer[..], RecvFlags::empty()) {
                Ok((length, _)) => {
                    for message in netlink::messages(&buffer[..length]) {
                        last_was_ours = Some(message.sender) == ours;
                        tampered |= !last_was_ours && is_about_our_table(&message);
                    }
                }
                Err(Errno::NOBUFS) => overflowed = true,
                Err(Errno::INTR) => {}
                // What was lost is the rest of the last transaction that got through.
                Err(_) => return tampered || overflowed && !last_was_ours,
            }
        }
    }
}

fn is_about_our_table(message: &Message<'_>) -> bool {
    let table = netlink::attribute(message.attributes(), TABLE_NAME).and_then(|name| name.strip_suffix(&[0]));
    message.family() == Some(INET) && table == Some(NAME.as_bytes())
}
