//! Tracked UDP flows that lead to the wrong place.
//!
//! Only a flow's first packet meets the rules, and a UDP flow lasts as long as its client keeps sending. So the kernel
//! must be told to forget it when its endpoint goes, or if it began before its Service did.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::net::{IpAddr, SocketAddr};

use rustix::net::{RecvFlags, SendFlags, SocketFlags};

use super::base::Front;
use super::netlink::{self, Message, NESTED, attribute, encode_attribute, encode_request};
use super::text::Family;

const ERROR: u16 = 2;
const DONE: u16 = 3;
const GET: u16 = 0x101;
const DELETE: u16 = 0x102;
const DUMP: u16 = 0x300;
const ORIGINAL: u16 = 1;
const REPLY: u16 = 2;
const ID: u16 = 12;
const ZONE: u16 = 18;
const UDP: u8 = 17;

/// Where the flows to one destination may lead.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Flows {
    front: Front,
    /// `None` once the destination is no longer translated.
    targets: Option<BTreeSet<SocketAddr>>,
}

impl Flows {
    pub(super) fn new(front: Front, targets: &[SocketAddr]) -> Self {
        Self { front, targets: Some(targets.iter().copied().collect()) }
    }

    /// What to hold flows against after a change, if it can have left any behind.
    pub(super) fn to_check(before: Option<&Self>, now: Option<&Self>) -> Option<Self> {
        match (before.and_then(|before| before.targets.as_ref()), now) {
            (Some(old), Some(Self { targets: Some(new), .. })) if old.is_subset(new) => None,
            (_, Some(now)) => Some(now.clone()),
            (_, None) => Some(Self { front: before?.front, targets: None }),
        }
    }

    pub(super) fn is_withdrawn(&self) -> bool {
        self.targets.is_none()
    }
}

/// Deletes the flows that `wanted` does not allow. No port of the node is open on the address `dns`. This blocks.
pub(super) fn forget_stale(wanted: Vec<Flows>, dns: IpAddr) -> io::Result<()> {
    let wanted: BTreeMap<_, _> = wanted.into_iter().map(|flows| (flows.front, flows.targets)).collect();
    let mut own: BTreeSet<IpAddr> = if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect();
    own.retain(|address| !address.is_loopback() && *address != dns);
    let is_stale = |destination: SocketAddr, target: SocketAddr| {
        let on_node = own.contains(&destination.ip());
        let by_port = || wanted.get(&Front::Port(Family::of(destination.ip()), destination.port())).filter(|_| on_node);
        match wanted.get(&Front::Address(destination)).or_else(by_port) {
            Some(Some(targets)) => !targets.contains(&target),
            Some(None) => target != destination,
            None => false,
        }
    };
    // Nobody reads the second socket: it gets only the news that a flow had already ended.
    let (listing, deleting) = (netlink::open(SocketFlags::empty())?, netlink::open(SocketFlags::empty())?);
    rustix::net::send(&listing, &encode_request(GET, DUMP, 0, &[]), SendFlags::empty())?;
    let mut buffer = vec![0; netlink::BUFFER];
    loop {
        let (length, _) =
            rustix::io::retry_on_intr(|| rustix::net::recv(&listing, &mut buffer[..], RecvFlags::empty()))?;
        for message in netlink::messages(&buffer[..length]) {
            if matches!(message.kind, DONE | ERROR) {
                return match message.body.first_chunk().map_or(0, |code| i32::from_ne_bytes(*code)) {
                    0 => Ok(()),
                    code => Err(io::Error::from_raw_os_error(code.saturating_neg())),
                };
            }
            if let Some(request) = deletion(&message, is_stale) {
                rustix::net::send(&deleting, &request, SendFlags::empty())?;
            }
        }
    }
}

/// The request that deletes a listed flow, if it is a stale one of UDP.
fn deletion(flow: &Message<'_>, is_stale: impl Fn(SocketAddr, SocketAddr) -> bool) -> Option<Vec<u8>> {
    let attributes = flow.attributes();
    let original = attribute(attributes, ORIGINAL)?;
    let ([_, destination], [target, _]) = (udp_ends(original)?, udp_ends(attribute(attributes, REPLY)?)?);
    if !is_stale(destination, target) {
        return None;
    }
    let mut named = encode_attribute(ORIGINAL | NESTED, original);
    for kind in [ID, ZONE] {
        named.extend(attribute(attributes, kind).into_iter().flat_map(|value| encode_attribute(kind, value)));
    }
    Some(encode_request(DELETE, 0, flow.family()?, &named))
}

/// The source and destination in a tuple.
fn udp_ends(tuple: &[u8]) -> Option<[SocketAddr; 2]> {
    let (addresses, transport) = (attribute(tuple, 1)?, attribute(tuple, 2)?);
    if attribute(transport, 1)? != [UDP] {
        return None;
    }
    let end = |v4, v6, port| {
        let address = match attribute(addresses, v4) {
            Some(bytes) => IpAddr::from(*bytes.first_chunk::<4>()?),
            None => IpAddr::from(*attribute(addresses, v6)?.first_chunk::<16>()?),
        };
        Some(SocketAddr::new(address, u16::from_be_bytes(*attribute(transport, port)?.first_chunk()?)))
    };
    Some([end(1, 3, 2)?, end(2, 4, 3)?])
}
