//! The words of nft's language.
//!
//! A rule is made of addresses, numbers and the names from [`name`]. No other text of a user's reaches one.

use std::fmt::{Display, Write};
use std::net::IpAddr;

use ipnet::IpNet;
use setpoint_runtime::Protocol;

/// Marks a connection for masquerading. It is the bit that Kubernetes' own proxy takes, so other software avoids it.
pub(super) const MARK: &str = "meta mark set meta mark | 0x4000";

/// The kernel allows 255 bytes, and suffixes need some.
const LONGEST_NAME: usize = 200;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Family {
    V4,
    V6,
}

impl Family {
    pub(super) const BOTH: [Self; 2] = [Self::V4, Self::V6];

    pub(super) fn of(address: IpAddr) -> Self {
        if address.is_ipv4() { Self::V4 } else { Self::V6 }
    }

    pub(super) fn has(self, address: IpAddr) -> bool {
        self == Self::of(address)
    }

    /// The header's keyword.
    pub(super) fn ip(self) -> &'static str {
        self.pick("ip", "ip6")
    }

    pub(super) fn address_type(self) -> &'static str {
        self.pick("ipv4_addr", "ipv6_addr")
    }

    /// The name of this family's copy of a set or chain.
    pub(super) fn own(self, name: &str) -> String {
        [name, self.pick("/v4", "/v6")].concat()
    }

    /// Those of `ranges` that are of this family, as one operand. They are merged, as the kernel refuses overlaps.
    pub(super) fn ranges(self, ranges: impl IntoIterator<Item = IpNet>) -> Option<String> {
        let ours = ranges.into_iter().filter(|range| self.has(range.addr())).map(|range| range.trunc());
        match &IpNet::aggregate(&ours.collect())[..] {
            [] => None,
            [one] => Some(one.to_string()),
            several => Some(braced(several)),
        }
    }

    fn pick(self, v4: &'static str, v6: &'static str) -> &'static str {
        if self == Self::V4 { v4 } else { v6 }
    }
}

pub(crate) fn keyword(protocol: Protocol) -> &'static str {
    match protocol {
        Protocol::Tcp => "tcp",
        Protocol::Udp => "udp",
        Protocol::Sctp => "sctp",
    }
}

/// A port from the API, where zero means none.
pub(super) fn port(number: i32) -> Option<u16> {
    u16::try_from(number).ok().filter(|port| *port != 0)
}

pub(super) fn braced(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<String> = items.into_iter().map(|item| item.to_string()).collect();
    format!("{{ {} }}", items.join(", "))
}

/// `kind/part/part` if the parts are plain and short, and otherwise `kind/_hash`.
pub(super) fn name(kind: &'static str, parts: &[&str]) -> String {
    let plain = |part: &&str| part.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.'));
    let readable = format!("{kind}/{}", parts.join("/"));
    if parts.iter().all(plain) && readable.len() <= LONGEST_NAME { readable } else { hashed(kind, parts) }
}

/// A name that no tenant can make collide with another's.
pub(super) fn hashed(kind: &'static str, parts: &[&str]) -> String {
    let mut hash = ring::digest::Context::new(&ring::digest::SHA256);
    for part in parts {
        hash.update(&part.len().to_le_bytes());
        hash.update(part.as_bytes());
    }
    hash.finish().as_ref().iter().take(16).fold(format!("{kind}/_"), |mut name, byte| {
        let _ = write!(name, "{byte:02x}");
        name
    })
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn a_name_is_safe_short_and_its_own_whatever_it_is_made_of() {
        assert_eq!(name("service", &["default", "web"]), "service/default/web");
        let mut random = fastrand::Rng::with_seed(1);
        let long = "x".repeat(150);
        let bits = ["a", "/", "_", ".", "-", " ", "\n", "\"", ";", "}", "#", "é", "$", &long];
        let mut seen = BTreeMap::new();
        for _ in 0..5000 {
            let mut part = || (0..random.usize(..4)).map(|_| bits[random.usize(..bits.len())]).collect::<String>();
            let parts = [part(), part()];
            let name = name("pod", &[&parts[0], &parts[1]]);
            assert!(name.len() <= LONGEST_NAME);
            assert!(name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"/_.-".contains(&byte)), "{name}");
            assert_eq!(*seen.entry(name).or_insert(parts.clone()), parts);
        }
    }

    #[test]
    fn ranges_that_overlap_are_merged() {
        let ranges = ["10.0.0.7/24", "10.0.1.0/24", "10.0.1.9/32", "10.9.0.0/16"].map(|text| text.parse().unwrap());
        assert_eq!(Family::V4.ranges(ranges).unwrap(), "{ 10.0.0.0/23, 10.9.0.0/16 }");
        assert_eq!(Family::V6.ranges(ranges), None);
    }
}
