//! Cluster addresses and node ports. Nothing is reserved here: a Service holds what its spec names once it is
//! committed with its claims, so a dry run or a failed write leaks nothing, and giving something up takes no step.

use std::collections::{HashMap, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;
use setpoint_api::core::v1::{Service, ServiceSpec};
use setpoint_api::ip::parse_ip;

use super::families::family_of;
use super::pool::Pool;
use super::{EXTERNAL_NAME, Shape};
use crate::{Claim, Context, Refusal};

/// Gives a Service whose families are settled what it lacks, and checks that what it asks for is free.
pub(super) fn allocate(service: &mut Service, old: Option<&ServiceSpec>, context: &Context) -> Result<(), Refusal> {
    let (meta, spec) = (&service.metadata, &mut service.spec);
    let mut allocator = Allocator {
        context,
        // Services that are created at once start their searches far apart, and so rarely collide at the commit.
        seed: BuildHasherDefault::<DefaultHasher>::new().hash_one((&meta.uid, &meta.resource_version)),
        is_api_server: meta.namespace == "default" && meta.name == "kubernetes",
        own_ports: spec.node_ports().chain([spec.health_check_node_port]).collect(),
    };
    if !spec.is_headless() {
        allocator.assign_addresses(spec, old)?;
    }
    if spec.can_have_node_ports() {
        allocator.assign_node_ports(spec, old)?;
    }
    if spec.needs_health_check() && !old.is_some_and(Shape::needs_health_check) {
        allocator.assign_health_check_port(spec)?;
    }
    Ok(())
}

struct Allocator<'a> {
    context: &'a Context<'a>,
    seed: u64,
    /// Whether this is the Service through which pods reach the API, which gets each range's first address.
    is_api_server: bool,
    /// The ports that this write asks for or has been given, which `is_taken` does not know of yet.
    own_ports: HashSet<i32>,
}

impl Allocator<'_> {
    fn assign_addresses(&self, spec: &mut ServiceSpec, old: Option<&ServiceSpec>) -> Result<(), Refusal> {
        // An address that it already has cannot change, which is for validation to say.
        let kept = old.filter(|old| old.type_ != EXTERNAL_NAME).map_or(0, |old| old.cluster_ips.len());
        for (index, family) in spec.ip_families.iter().enumerate().skip(kept) {
            let range = self.context.settings.service_ranges.iter().find(|range| family_of(range.addr()) == family);
            let range = *range.ok_or_else(|| Refusal::Exhausted(format!("there is no {family} Service range")))?;
            match spec.cluster_ips.get(index).and_then(|text| parse_ip(text)) {
                Some(address) => refuse("spec.clusterIPs", address, self.check_address(range, address))?,
                None => spec.cluster_ips.push(self.pick_address(range)?.to_string()),
            }
        }
        spec.cluster_ip = spec.cluster_ips.first().cloned().unwrap_or_default();
        Ok(())
    }

    fn check_address(&self, range: IpNet, address: IpAddr) -> Result<(), String> {
        let offers = |range| address_pool(range).contains(to_number(address));
        if !offers(range) && !self.added_to(range).any(offers) {
            Err(format!("is not a usable address of the Service range {range}, or of another ServiceCIDR"))
        } else if (self.context.is_taken)(Claim::Address(address)) {
            // Deployment tools match on the phrase.
            Err("provided IP is already allocated".into())
        } else if to_number(address) == first_host(range) && !self.is_api_server {
            Err("is kept for the Service default/kubernetes".into())
        } else {
            Ok(())
        }
    }

    fn pick_address(&self, range: IpNet) -> Result<IpAddr, Refusal> {
        let is_free = |number| !(self.context.is_taken)(Claim::Address(to_address(range, number)));
        let (pool, first) = (address_pool(range), first_host(range));
        let reserved = Some(first).filter(|first| self.is_api_server && pool.contains(*first) && is_free(*first));
        let pick = |pool: Pool| pool.pick(self.seed, |number| number != first && is_free(number));
        let picked = reserved.or_else(|| pick(pool)).or_else(|| self.added_to(range).map(address_pool).find_map(pick));
        let exhausted = || Refusal::Exhausted(format!("every address of the Service range {range} is taken"));
        picked.map(|number| to_address(range, number)).ok_or_else(exhausted)
    }

    /// The ranges that take over when the server's own `range` of their family is full.
    fn added_to(&self, range: IpNet) -> impl Iterator<Item = IpNet> {
        (self.context.added_ranges)().into_iter().filter(move |added| added.addr().is_ipv4() == range.addr().is_ipv4())
    }

    fn assign_node_ports(&mut self, spec: &mut ServiceSpec, old: Option<&ServiceSpec>) -> Result<(), Refusal> {
        let held: HashSet<i32> =
            old.into_iter().filter(|old| old.can_have_node_ports()).flat_map(Shape::node_ports).collect();
        // In a new Service, the protocols of one port share a node port, and two ports cannot.
        let (mut by_port, mut by_node_port) = (HashMap::new(), HashMap::new());
        for (index, port) in spec.ports.iter().enumerate().filter(|(_, port)| port.node_port != 0) {
            by_port.entry(port.port).or_insert(port.node_port);
            let is_shared = *by_node_port.entry(port.node_port).or_insert(port.port) != port.port;
            if !held.contains(&port.node_port) {
                let checked = self.check_port(port.node_port, is_shared && old.is_none());
                refuse(&format!("spec.ports[{index}].nodePort"), port.node_port, checked)?;
            }
        }
        if spec.gets_node_ports() {
            for port in spec.ports.iter_mut().filter(|port| port.node_port == 0) {
                let shared = by_port.get(&port.port).copied().filter(|_| old.is_none());
                port.node_port = shared.map_or_else(|| self.pick_port(), Ok)?;
                by_port.insert(port.port, port.node_port);
            }
        }
        Ok(())
    }

    fn assign_health_check_port(&mut self, spec: &mut ServiceSpec) -> Result<(), Refusal> {
        match spec.health_check_node_port {
            0 => spec.health_check_node_port = self.pick_port()?,
            port => {
                let is_shared = spec.node_ports().any(|other| other == port);
                refuse("spec.healthCheckNodePort", port, self.check_port(port, is_shared))?;
            }
        }
        Ok(())
    }

    fn check_port(&self, port: i32, is_shared: bool) -> Result<(), String> {
        let range = &self.context.settings.node_ports;
        match u16::try_from(port).ok().filter(|port| range.contains(port)) {
            // Kubernetes looks at the range only when it takes the port.
            None if self.context.dry_run => Ok(()),
            None => Err(format!("must be in the node port range, {}-{}", range.start(), range.end())),
            // Deployment tools match on the phrase.
            Some(port) if is_shared || (self.context.is_taken)(Claim::NodePort(port)) => {
                Err("provided port is already allocated".into())
            }
            Some(_) => Ok(()),
        }
    }

    fn pick_port(&mut self) -> Result<i32, Refusal> {
        let (first, last) = self.context.settings.node_ports.clone().into_inner();
        let is_free =
            |port: u16| !self.own_ports.contains(&port.into()) && !(self.context.is_taken)(Claim::NodePort(port));
        let pool = Pool::new(first.into()..=last.into(), 32, 128);
        let picked = pool.pick(self.seed, |number| u16::try_from(number).is_ok_and(is_free));
        let exhausted = || Refusal::Exhausted(format!("every node port from {first} to {last} is taken"));
        let port = picked.and_then(|number| i32::try_from(number).ok()).ok_or_else(exhausted)?;
        self.own_ports.insert(port);
        // The next search need not pass this one's ports again.
        self.seed = self.seed.wrapping_add(1);
        Ok(port)
    }
}

fn refuse(field: &str, value: impl std::fmt::Debug, checked: Result<(), String>) -> Result<(), Refusal> {
    checked.or_else(|why| Refusal::unless_valid(|problems| problems.at(field).invalid(value, why)))
}

/// A range without its network address and, in IPv4, its broadcast address.
fn address_pool(range: IpNet) -> Pool {
    let last = to_number(range.broadcast()).saturating_sub(range.addr().is_ipv4().into());
    Pool::new(first_host(range)..=last, 16, 256)
}

fn first_host(range: IpNet) -> u128 {
    to_number(range.network()).saturating_add(1)
}

fn to_number(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => address.to_bits().into(),
        IpAddr::V6(address) => address.to_bits(),
    }
}

fn to_address(range: IpNet, number: u128) -> IpAddr {
    match (range, u32::try_from(number)) {
        (IpNet::V4(_), Ok(bits)) => Ipv4Addr::from_bits(bits).into(),
        _ => Ipv6Addr::from_bits(number).into(),
    }
}
