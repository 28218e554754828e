//! What is already at the addresses that users choose for Services.
//!
//! Translation comes before delivery, so a Service on port 22 of a host's address would get all that is meant for
//! `sshd`. Hence the host's programs go first, and each node alone decides about its own address.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use setpoint_runtime::Protocol;

/// The kernel's lists of sockets, each with the state of those that take new clients.
const LISTS: [(&str, Protocol, &str); 4] = [
    ("tcp", Protocol::Tcp, "0A"),
    ("tcp6", Protocol::Tcp, "0A"),
    ("udp", Protocol::Udp, "07"),
    ("udp6", Protocol::Udp, "07"),
];

#[derive(Debug, Default, PartialEq)]
pub(super) struct Occupants {
    own: BTreeSet<IpAddr>,
    listeners: BTreeSet<(Protocol, SocketAddr)>,
    nodes: BTreeSet<IpAddr>,
}

#[derive(Debug, PartialEq)]
pub(super) enum Occupant {
    Program,
    OtherNode,
}

impl Occupants {
    /// Looks at this host, in a cluster whose `nodes` have these addresses. This blocks.
    pub(super) fn look(nodes: BTreeSet<IpAddr>) -> io::Result<Self> {
        let own = if_addrs::get_if_addrs()?.iter().map(if_addrs::Interface::ip).collect();
        let mut listeners = BTreeSet::new();
        for (list, protocol, wanted) in LISTS {
            let file = match File::open(format!("/proc/thread-self/net/{list}")) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                file => file?,
            };
            for line in BufReader::new(file).lines() {
                match socket(&line?) {
                    Some((at, state)) if state == wanted => drop(listeners.insert((protocol, at))),
                    // Listeners come first, and a busy host has many connections.
                    Some(_) if protocol == Protocol::Tcp => break,
                    _ => {}
                }
            }
        }
        Ok(Self { own, listeners, nodes })
    }

    pub(super) fn at(&self, protocol: Protocol, at: SocketAddr) -> Option<Occupant> {
        if !self.own.contains(&at.ip()) {
            return self.nodes.contains(&at.ip()).then_some(Occupant::OtherNode);
        }
        // The list does not say whether a socket on `::` is for IPv6 only.
        let any_v4 = at.is_ipv4().then_some(Ipv4Addr::UNSPECIFIED.into());
        let mut covering = [at.ip(), Ipv6Addr::UNSPECIFIED.into()].into_iter().chain(any_v4);
        covering.any(|ip| self.listeners.contains(&(protocol, (ip, at.port()).into()))).then_some(Occupant::Program)
    }
}

/// The local end and the state in a line of a list. An address is in words of 32 bits, in the machine's byte order.
fn socket(line: &str) -> Option<(SocketAddr, &str)> {
    let mut fields = line.split_whitespace();
    let ((address, port), state) = (fields.nth(1)?.split_once(':')?, fields.nth(1)?);
    let word = |start: usize| Some(u32::from_str_radix(address.get(start..start + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..address.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let v4 = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
    let address = v4.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
    Some((SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?), state))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_address_reads_back_and_a_damaged_line_is_passed_over() {
        let mut random = fastrand::Rng::with_seed(4);
        for _ in 0..1000 {
            let (v4, v6) = (random.u32(..).to_be_bytes(), random.u128(..).to_be_bytes());
            let (address, bytes) = if random.bool() { (IpAddr::from(v4), &v4[..]) } else { (v6.into(), &v6[..]) };
            let words = bytes.chunks(4).map(|word| format!("{:08X}", u32::from_ne_bytes(word.try_into().unwrap())));
            let mut line = format!("  7: {}:0016 00000000:0000 0A 0:0", String::from_iter(words));
            assert_eq!(socket(&line), Some(((address, 22).into(), "0A")));
            line.insert(random.usize(6..13), 'é');
            assert_eq!(socket(&line), None);
        }
        assert_eq!(socket("  sl  local_address rem_address   st"), None);
    }

    #[test]
    fn a_program_holds_only_what_it_listens_on_and_only_on_this_host() {
        let listeners = ["0.0.0.0:22", "[::]:80", "127.0.0.53:53", "192.0.2.1:443"];
        let occupants = Occupants {
            own: ["192.0.2.1", "2001:db8::1"].map(|text| text.parse().unwrap()).into(),
            listeners: listeners.map(|text| (Protocol::Tcp, text.parse().unwrap())).into(),
            nodes: ["192.0.2.1", "192.0.2.2"].map(|text| text.parse().unwrap()).into(),
        };
        let at = |text: &str| occupants.at(Protocol::Tcp, text.parse().unwrap());
        for taken in ["192.0.2.1:22", "192.0.2.1:80", "[2001:db8::1]:80", "192.0.2.1:443"] {
            assert_eq!(at(taken), Some(Occupant::Program), "{taken}");
        }
        for free in ["192.0.2.1:53", "[2001:db8::1]:22", "[2001:db8::1]:443", "198.51.100.1:22"] {
            assert_eq!(at(free), None, "{free}");
        }
        assert_eq!(at("192.0.2.2:81"), Some(Occupant::OtherNode));
        assert_eq!(occupants.at(Protocol::Udp, "192.0.2.1:22".parse().unwrap()), None);
    }
}
