//! Requests to the kernel about links, addresses and routes.
//!
//! Replies are read only for the few attributes that matter here, so one that a newer kernel adds or grows does no
//! harm.

use std::fs::File;
use std::io;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};

use ipnet::IpNet;
use netlink_packet_core::{
    Emitable, ErrorBuffer, NLM_F_ACK, NLM_F_CREATE, NLM_F_DUMP, NLM_F_EXCL, NLM_F_REQUEST, NLMSG_DONE, NLMSG_ERROR,
    NetlinkBuffer, NlasIterator,
};
use netlink_packet_route::AddressFamily;
use netlink_packet_route::address::{AddressAttribute, AddressHeaderFlags, AddressMessage, AddressScope};
use netlink_packet_route::link::{InfoData, InfoKind, InfoVeth, LinkAttribute, LinkFlags, LinkInfo, LinkMessage};
use netlink_packet_route::route::{RouteAttribute, RouteHeader, RouteMessage, RouteScope, RouteType};
use netlink_sys::Socket;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

/// Marks the routes that are ours: `ip route show proto 83`.
const PROTOCOL: u8 = 83;
/// The loopback's index, in every namespace.
pub(super) const LOOPBACK: u32 = 1;
const HEADER_BYTES: usize = 16;
const NEW: u16 = NLM_F_CREATE | NLM_F_EXCL;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Link {
    pub(super) index: u32,
    pub(super) name: String,
    pub(super) mtu: u32,
    pub(super) up: bool,
}

/// A route of the main table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Route {
    pub(super) to: IpNet,
    pub(super) way: Way,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Way {
    /// Straight out of the link with this index.
    Link(u32),
    Gateway(IpAddr),
    Unreachable,
}

/// A blocking connection to the kernel, for the network namespace that it was opened in.
pub(super) struct Netlink(Socket);

impl Netlink {
    pub(super) fn open() -> io::Result<Self> {
        let socket = Socket::new(netlink_sys::protocols::NETLINK_ROUTE)?;
        // This has the kernel filter dumps. One that is too old for it sends everything, and we filter again.
        socket.set_netlink_get_strict_chk(true).ok();
        Ok(Self(socket))
    }

    pub(super) fn open_in(namespace: &File) -> io::Result<Self> {
        // On a thread that ends here, so that no other work can be stranded in a pod's namespace.
        let open = || {
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))?;
            Self::open()
        };
        std::thread::scope(|scope| {
            let opened = std::thread::Builder::new().spawn_scoped(scope, open)?.join();
            opened.unwrap_or_else(|_| Err(io::Error::other("the thread panicked")))
        })
    }

    pub(super) fn link(&self, name: &str) -> io::Result<Link> {
        self.get_link(&named(name))
    }

    pub(super) fn link_at(&self, index: u32) -> io::Result<Link> {
        self.get_link(&indexed(index))
    }

    fn get_link(&self, request: &LinkMessage) -> io::Result<Link> {
        self.ask(libc::RTM_GETLINK, 0, request, read_link)?.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    pub(super) fn links(&self) -> io::Result<Vec<Link>> {
        self.ask(libc::RTM_GETLINK, NLM_F_DUMP, &LinkMessage::default(), read_link)
    }

    /// Makes a veth pair, down, with the end called `peer` in `namespace`.
    pub(super) fn add_veth(&self, name: &str, peer: &str, namespace: &File, mtu: u32) -> io::Result<()> {
        // The default is a pair of queues for each core, each with its own folder in /sys.
        let both = [LinkAttribute::Mtu(mtu), LinkAttribute::NumTxQueues(1), LinkAttribute::NumRxQueues(1)];
        let (mut link, mut peer) = (named(name), named(peer));
        peer.attributes.extend(both.clone());
        peer.attributes.push(LinkAttribute::NetNsFd(namespace.as_raw_fd()));
        let kind = vec![LinkInfo::Kind(InfoKind::Veth), LinkInfo::Data(InfoData::Veth(InfoVeth::Peer(peer)))];
        link.attributes.extend(both);
        // With an address that was given to it, udev does not swap it for another under the pod's feet.
        link.attributes.extend([LinkAttribute::Address(vec![0x02, 0x53, 0, 0, 0, 1]), LinkAttribute::LinkInfo(kind)]);
        self.tell(libc::RTM_NEWLINK, NEW, &link)
    }

    pub(super) fn add_bridge(&self, name: &str) -> io::Result<()> {
        let mut link = named(name);
        link.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::Kind(InfoKind::Bridge)]));
        self.tell(libc::RTM_NEWLINK, NEW, &link)
    }

    pub(super) fn set_up(&self, index: u32) -> io::Result<()> {
        let mut link = indexed(index);
        (link.header.flags, link.header.change_mask) = (LinkFlags::Up, LinkFlags::Up);
        self.tell(libc::RTM_SETLINK, 0, &link)
    }

    pub(super) fn delete_link(&self, name: &str) -> io::Result<()> {
        self.tell(libc::RTM_DELLINK, 0, &named(name))
    }

    /// Every address, with its link's index.
    pub(super) fn addresses(&self) -> io::Result<Vec<(u32, IpAddr)>> {
        self.ask(libc::RTM_GETADDR, NLM_F_DUMP, &AddressMessage::default(), |body| {
            let find = |kind| attribute(body.get(8..)?, kind).and_then(address);
            Some((index_of(body)?, find(libc::IFA_LOCAL).or_else(|| find(libc::IFA_ADDRESS))?))
        })
    }

    /// Adds an address that is usable at once, with no search for duplicates.
    pub(super) fn add_address(&self, link: u32, address: IpNet, scope: AddressScope) -> io::Result<()> {
        let mut message = AddressMessage::default();
        let header = &mut message.header;
        (header.family, header.prefix_len) = (family(address.addr()), address.prefix_len());
        (header.index, header.scope, header.flags) = (link, scope, AddressHeaderFlags::Nodad);
        message.attributes.push(AddressAttribute::Local(address.addr()));
        self.tell(libc::RTM_NEWADDR, NEW, &message)
    }

    /// The routes that have our mark.
    pub(super) fn routes(&self) -> io::Result<Vec<Route>> {
        let mut routes = Vec::new();
        for family in [AddressFamily::Inet, AddressFamily::Inet6] {
            let mut request = RouteMessage::default();
            (request.header.address_family, request.header.protocol) = (family, PROTOCOL.into());
            let ours = |body: &[u8]| {
                // A kernel without IPv6 answers for it with every other family.
                read_route(body).filter(|route| is_our_route(body) && self::family(route.to.addr()) == family)
            };
            routes.extend(self.ask(libc::RTM_GETROUTE, NLM_F_DUMP, &request, ours)?);
        }
        Ok(routes)
    }

    /// The index of the link by which a packet to `target` would leave.
    pub(super) fn link_towards(&self, target: IpAddr) -> io::Result<u32> {
        let mut request = RouteMessage::default();
        request.header.address_family = family(target);
        request.header.destination_prefix_length = IpNet::from(target).prefix_len();
        request.attributes.push(RouteAttribute::Destination(target.into()));
        let link = |body: &[u8]| attribute(body.get(12..)?, libc::RTA_OIF).and_then(number);
        self.ask(libc::RTM_GETROUTE, 0, &request, link)?.pop().ok_or_else(|| io::ErrorKind::InvalidData.into())
    }

    /// Fails if there is a route to the same place already, whoever made it.
    pub(super) fn add_route(&self, route: Route) -> io::Result<()> {
        self.tell(libc::RTM_NEWROUTE, NEW, &route_message(route))
    }

    /// Deletes it only if it has our mark.
    pub(super) fn delete_route(&self, route: Route) -> io::Result<()> {
        self.tell(libc::RTM_DELROUTE, 0, &route_message(route))
    }

    fn tell(&self, kind: u16, flags: u16, body: &dyn Emitable) -> io::Result<()> {
        self.ask(kind, flags, body, |_| None::<()>).map(drop)
    }

    /// Sends one request, and returns what `read` makes of each reply.
    fn ask<T>(
        &self,
        kind: u16,
        flags: u16,
        body: &dyn Emitable,
        read: impl Fn(&[u8]) -> Option<T>,
    ) -> io::Result<Vec<T>> {
        let length = HEADER_BYTES + body.buffer_len();
        let mut bytes = vec![0; length];
        let mut request = NetlinkBuffer::new(&mut bytes);
        request.set_length(length as u32);
        request.set_message_type(kind);
        request.set_flags(NLM_F_REQUEST | NLM_F_ACK | flags);
        body.emit(request.payload_mut());
        self.0.send(&bytes, 0)?;
        let mut found = Vec::new();
        loop {
            for (kind, body) in messages(&self.0.recv_from_full()?.0) {
                if kind != NLMSG_DONE && kind != NLMSG_ERROR {
                    found.extend(read(body));
                    continue;
                }
                let code = ErrorBuffer::new_checked(body).ok().and_then(|outcome| outcome.code());
                return code.map_or(Ok(found), |code| Err(io::Error::from_raw_os_error(code.get().saturating_abs())));
            }
        }
    }
}

/// The kind and body of each message in a datagram.
pub(super) fn messages(mut datagram: &[u8]) -> impl Iterator<Item = (u16, &[u8])> {
    std::iter::from_fn(move || {
        let message = NetlinkBuffer::new_checked(datagram).ok()?;
        let length = message.length() as usize;
        let body = datagram.get(HEADER_BYTES..length)?;
        datagram = datagram.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some((message.message_type(), body))
    })
}

/// The link that a message about a link or an address concerns.
pub(super) fn index_of(body: &[u8]) -> Option<u32> {
    number(body.get(4..8)?)
}

/// Whether a message is about a route that has our mark.
pub(super) fn is_our_route(body: &[u8]) -> bool {
    RouteHeader::parse(body).is_ok_and(|header| u8::from(header.protocol) == PROTOCOL)
}

pub(super) fn read_route(body: &[u8]) -> Option<Route> {
    let header = RouteHeader::parse(body).ok().filter(|header| header.table == RouteHeader::RT_TABLE_MAIN)?;
    let find = |kind| attribute(body.get(12..)?, kind);
    let to = IpNet::new(address(find(libc::RTA_DST)?)?, header.destination_prefix_length).ok()?;
    let way = match find(libc::RTA_GATEWAY) {
        _ if header.kind == RouteType::Unreachable => Way::Unreachable,
        Some(gateway) => Way::Gateway(address(gateway)?),
        None => Way::Link(number(find(libc::RTA_OIF)?)?),
    };
    Some(Route { to, way })
}

fn read_link(body: &[u8]) -> Option<Link> {
    let find = |kind| attribute(body.get(16..)?, kind);
    let name = String::from_utf8_lossy(find(libc::IFLA_IFNAME)?).trim_end_matches('\0').to_owned();
    let up = LinkFlags::from_bits_retain(number(body.get(8..12)?)?).contains(LinkFlags::Up);
    Some(Link { index: index_of(body)?, name, mtu: number(find(libc::IFLA_MTU)?)?, up })
}

fn attribute(attributes: &[u8], kind: u16) -> Option<&[u8]> {
    let found = NlasIterator::new(attributes).map_while(Result::ok).find(|each| each.kind() == kind)?;
    let length = found.length().into();
    found.into_inner().get(4..length)
}

fn number(bytes: &[u8]) -> Option<u32> {
    bytes.try_into().ok().map(u32::from_ne_bytes)
}

fn address(bytes: &[u8]) -> Option<IpAddr> {
    <[u8; 4]>::try_from(bytes).map(IpAddr::from).or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

fn family(address: IpAddr) -> AddressFamily {
    if address.is_ipv4() { AddressFamily::Inet } else { AddressFamily::Inet6 }
}

fn named(name: &str) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.attributes.push(LinkAttribute::IfName(name.into()));
    link
}

fn indexed(index: u32) -> LinkMessage {
    let mut link = LinkMessage::default();
    link.header.index = index;
    link
}

fn route_message(Route { to, way }: Route) -> RouteMessage {
    let mut message = RouteMessage::default();
    message.header = RouteHeader {
        address_family: family(to.addr()),
        destination_prefix_length: to.prefix_len(),
        table: RouteHeader::RT_TABLE_MAIN,
        protocol: PROTOCOL.into(),
        kind: if way == Way::Unreachable { RouteType::Unreachable } else { RouteType::Unicast },
        scope: if matches!(way, Way::Link(_)) { RouteScope::Link } else { RouteScope::Universe },
        ..RouteHeader::default()
    };
    message.attributes.push(RouteAttribute::Destination(to.network().into()));
    message.attributes.extend(match way {
        Way::Link(index) => Some(RouteAttribute::Oif(index)),
        Way::Gateway(gateway) => Some(RouteAttribute::Gateway(gateway.into())),
        Way::Unreachable => None,
    });
    message
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes_of(route: Route) -> Vec<u8> {
        let message = route_message(route);
        let mut bytes = vec![0; message.buffer_len()];
        message.emit(&mut bytes);
        bytes
    }

    #[test]
    fn a_route_reads_back_as_written_and_damage_never_panics() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let six = random.bool();
            let mut address =
                || if six { IpAddr::V6(random.u128(..).into()) } else { IpAddr::V4(random.u32(..).into()) };
            let (to, gateway) = (address(), address());
            let way = [Way::Link(random.u32(..)), Way::Gateway(gateway), Way::Unreachable][random.usize(..3)];
            let route = Route { to: IpNet::new(to, random.u8(..=32)).unwrap().trunc(), way };
            let mut bytes = bytes_of(route);
            assert_eq!(read_route(&bytes), Some(route));

            let place = random.usize(..bytes.len());
            bytes[place] = random.u8(..);
            bytes.truncate(random.usize(..=bytes.len()));
            let _ = (read_route(&bytes), read_link(&bytes), messages(&bytes).count());
        }
    }
}
