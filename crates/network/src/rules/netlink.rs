//! Just enough of netfilter's netlink: messages and attributes.

use std::io;
use std::os::fd::OwnedFd;

use rustix::net::{AddressFamily, SocketFlags, SocketType, netlink};

/// The kernel sends no datagram that is larger than this to a reader that offers this much.
pub(super) const BUFFER: usize = 32 * 1024;
const HEADER: usize = 16;
/// The bits of an attribute's type that are flags.
const FLAGS: u16 = 0xc000;
pub(super) const NESTED: u16 = 0x8000;

pub(super) struct Message<'a> {
    pub(super) kind: u16,
    /// The socket whose request led to the message.
    pub(super) sender: u32,
    pub(super) body: &'a [u8],
}

impl<'a> Message<'a> {
    pub(super) fn family(&self) -> Option<u8> {
        self.body.first().copied()
    }

    pub(super) fn attributes(&self) -> &'a [u8] {
        self.body.get(4..).unwrap_or_default()
    }
}

pub(super) fn open(flags: SocketFlags) -> io::Result<OwnedFd> {
    let flags = flags | SocketFlags::CLOEXEC;
    Ok(rustix::net::socket_with(AddressFamily::NETLINK, SocketType::RAW, flags, Some(netlink::NETFILTER))?)
}

/// The messages in a datagram, up to the first that is malformed.
pub(super) fn messages(mut rest: &[u8]) -> impl Iterator<Item = Message<'_>> {
    std::iter::from_fn(move || {
        let &[a, b, c, d, e, f, _, _, _, _, _, _, g, h, i, j] = rest.first_chunk::<HEADER>()?;
        let length = usize::try_from(u32::from_ne_bytes([a, b, c, d])).ok()?;
        let body = rest.get(HEADER..length)?;
        rest = rest.get(length.next_multiple_of(4)..).unwrap_or_default();
        Some(Message { kind: u16::from_ne_bytes([e, f]), sender: u32::from_ne_bytes([g, h, i, j]), body })
    })
}

/// The value of the first attribute of this type.
pub(super) fn attribute(mut rest: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let &[a, b, c, d] = rest.first_chunk()?;
        let length = usize::from(u16::from_ne_bytes([a, b]));
        let value = rest.get(4..length)?;
        if u16::from_ne_bytes([c, d]) & !FLAGS == wanted {
            return Some(value);
        }
        rest = rest.get(length.next_multiple_of(4)..)?;
    }
}

/// `value` comes from another attribute, so its length fits.
pub(super) fn encode_attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [&((value.len() + 4) as u16).to_ne_bytes(), &kind.to_ne_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

pub(super) fn encode_request(kind: u16, flags: u16, family: u8, attributes: &[u8]) -> Vec<u8> {
    const REQUEST: u16 = 1;
    let length = ((HEADER + 4 + attributes.len()) as u32).to_ne_bytes();
    [&length[..], &kind.to_ne_bytes(), &(flags | REQUEST).to_ne_bytes(), &[0; 8], &[family, 0, 0, 0], attributes]
        .concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_encoded_reads_back_and_damage_ends_the_reading() {
        let mut random = fastrand::Rng::with_seed(2);
        for _ in 0..2000 {
            let values = [(); 3].map(|()| (0..random.usize(..20)).map(|_| random.u8(..)).collect::<Vec<_>>());
            let attributes: Vec<_> =
                (0..).zip(&values).flat_map(|(n, value)| encode_attribute(n | NESTED, value)).collect();
            let mut datagram = encode_request(7, 0, 2, &attributes).repeat(2);
            assert_eq!(messages(&datagram).count(), 2);
            for message in messages(&datagram) {
                assert_eq!((message.kind, message.family()), (7, Some(2)));
                assert_eq!(attribute(message.attributes(), 2), Some(&values[2][..]));
                assert_eq!(attribute(message.attributes(), 3), None);
            }
            let at = random.usize(..datagram.len());
            datagram[at] = random.u8(..);
            datagram.truncate(random.usize(at..=datagram.len()));
            let found = messages(&datagram).filter_map(|message| attribute(message.attributes(), 2));
            assert!(found.map(<[u8]>::len).sum::<usize>() <= datagram.len());
        }
    }
}
