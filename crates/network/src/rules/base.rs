//! The hooks and the shared maps, which depend only on the parts that are turned on.

use std::net::{IpAddr, SocketAddr};

use setpoint_runtime::Protocol;

use super::flows::Flows;
use super::policy::Direction;
use super::table::{Claim, Piece, Rank};
use super::text::{Family, keyword};
use crate::{Config, dns_address};

/// Answers that nothing listens.
pub(super) const REFUSE: &str = "refuse";
/// Masquerades what leaves the cluster.
pub(super) const OUTBOUND: &str = "outbound";
/// Drops what is bound for an address that a Service could have, and none has.
pub(super) const UNALLOCATED: &str = "unallocated";
pub(super) const CLUSTER_IPS: &str = "cluster-ips";
const BY_ADDRESS: &str = "by-address";
const BY_PORT: &str = "by-port";
const HAIRPINS: &str = "hairpins";

/// Where clients send to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Front {
    Address(SocketAddr),
    /// A port on each of the node's addresses.
    Port(Family, u16),
}

impl Front {
    /// Gives new connections a `verdict`, which sends them to some of `targets`.
    pub(super) fn lead(self, piece: &mut Piece, protocol: Protocol, rank: Rank, verdict: &str, targets: &[SocketAddr]) {
        let name = keyword(protocol);
        let (map, key) = match self {
            Self::Address(at) => (Family::of(at.ip()).own(BY_ADDRESS), format!("{} . {name} . {}", at.ip(), at.port())),
            Self::Port(family, port) => (family.own(BY_PORT), format!("{name} . {port}")),
        };
        let flows = (protocol == Protocol::Udp).then(|| Box::new(Flows::new(self, targets)));
        piece.claim(map, key, Claim { rank, verdict: Some(verdict.into()), flows });
    }
}

/// Keeps every Service and host port off a TCP port.
pub(super) fn reserve(piece: &mut Piece, at: SocketAddr) {
    Front::Address(at).lead(piece, Protocol::Tcp, Rank::Reserved, "accept", &[]);
}

/// Lets a pod on this node reach itself through a translated address.
pub(super) fn hairpin(piece: &mut Piece, pod: IpAddr) {
    piece.member(Family::of(pod).own(HAIRPINS), format!("{pod} . {pod}"));
}

pub(super) fn piece(config: &Config) -> Piece {
    let parts = config.parts;
    let translates = parts.services || parts.host_ports;
    let dns = dns_address(&config.addresses);
    let to_dns = format!("{} daddr {dns}", Family::of(dns).ip());
    let mut piece = Piece::default();
    for family in Family::BOTH {
        let address = family.address_type();
        piece.set(family.own(BY_ADDRESS), format!("type {address} . inet_proto . inet_service : verdict"));
        piece.set(family.own(BY_PORT), "type inet_proto . inet_service : verdict".into());
        piece.set(family.own(CLUSTER_IPS), format!("type {address}"));
        piece.set(family.own(HAIRPINS), format!("type {address} . {address}"));
    }
    let mut sources = Vec::new();
    if parts.services {
        // Here, since every proxy has had its turn by now.
        sources.push(format!("jump {UNALLOCATED}"));
    }
    if translates {
        destinations(&mut piece, &to_dns);
        sources.push("meta mark & 0x4000 != 0 meta mark set meta mark ^ 0x4000 masquerade fully-random".into());
        sources.extend(hairpins("masquerade"));
    }
    if parts.nat {
        sources.push(format!("jump {OUTBOUND}"));
    }
    if !sources.is_empty() {
        piece.hook("sources", "type nat hook postrouting priority 100", sources);
    }
    if parts.policy {
        policy(&mut piece, &to_dns);
    }
    let forgeries = forgeries(config);
    if !forgeries.is_empty() {
        piece.hook("forgeries", "type filter hook prerouting priority -300", forgeries);
    }
    piece
}

fn destinations(piece: &mut Piece, to_dns: &str) {
    let mut rules = vec![format!("{to_dns} return")];
    for (family, loopback) in [(Family::V4, "127.0.0.0/8"), (Family::V6, "::1")] {
        let ip = family.ip();
        rules.extend([
            format!("{ip} daddr . meta l4proto . th dport vmap @{}", family.own(BY_ADDRESS)),
            format!("{ip} daddr @{} goto {REFUSE}", family.own(CLUSTER_IPS)),
            format!(
                "{ip} daddr != {loopback} fib daddr type local meta l4proto . th dport vmap @{}",
                family.own(BY_PORT)
            ),
        ]);
    }
    piece.chain("destinations", rules);
    // The kernel limits the rate of ICMP errors, but not of resets.
    piece.chain(REFUSE, vec!["meta l4proto tcp reject with tcp reset".into(), "reject".into()]);
    piece.hook("arriving", "type nat hook prerouting priority -100", vec!["jump destinations".into()]);
    piece.hook("from-node", "type nat hook output priority -100", vec!["jump destinations".into()]);
}

fn hairpins(verdict: &str) -> [String; 2] {
    Family::BOTH.map(|family| {
        format!("ct status dnat {ip} saddr . {ip} daddr @{} {verdict}", family.own(HAIRPINS), ip = family.ip())
    })
}

/// Each direction has a hook of its own, so that a packet which one accepts still meets the other. What the node
/// sends, such as a probe, passes no forward hook.
fn policy(piece: &mut Piece, to_dns: &str) {
    const KNOWN: &str = "ct state established,related accept";
    let look_up = |direction: Direction| {
        Family::BOTH.map(|family| format!("{} {} vmap @{}", family.ip(), direction.own_end(), direction.map(family)))
    };
    for (direction, hook) in [
        (Direction::Egress, "type filter hook forward priority -1"),
        (Direction::Ingress, "type filter hook forward priority 0"),
    ] {
        for family in Family::BOTH {
            piece.set(direction.map(family), format!("type {} : verdict", family.address_type()));
        }
        let rules = [KNOWN.into()].into_iter().chain(hairpins("accept")).chain(look_up(direction));
        piece.hook(direction.word(), hook, rules.collect());
    }
    let always = [
        KNOWN.into(),
        format!("{to_dns} meta l4proto {{ tcp, udp }} th dport 53 accept"),
        "icmpv6 type { nd-neighbor-solicit, nd-neighbor-advert } accept".into(),
    ];
    let rules = always.into_iter().chain(look_up(Direction::Egress));
    piece.hook("egress-to-node", "type filter hook input priority 0", rules.collect());
}

fn forgeries(config: &Config) -> Vec<String> {
    let mut rules = Vec::new();
    let prefix = if config.runtime_calls_cni { "veth" } else { crate::links::POD_LINK_PREFIX };
    if config.parts.host_ports {
        // A host port on 127.0.0.1 makes the kernel route loopback addresses on the pod's link.
        let links = if config.parts.pods { format!("iifname \"{prefix}*\"") } else { "iif != lo".into() };
        rules.extend(["saddr", "daddr"].map(|end| format!("{links} ip {end} 127.0.0.0/8 drop")));
    }
    if config.parts.pods {
        // A pod is known by its addresses, so it may use no others.
        rules.extend([
            format!("iifname \"{prefix}*\" meta l4proto icmpv6 ip6 saddr {{ ::, fe80::/10 }} accept"),
            format!("iifname \"{prefix}*\" ip6 saddr fe80::/10 drop"),
            format!("iifname \"{prefix}*\" fib saddr . iif oif missing drop"),
        ]);
    }
    rules
}
