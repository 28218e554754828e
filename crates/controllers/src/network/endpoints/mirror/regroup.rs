//! Puts each port of a user's Endpoints in one subset, which it shares with the ports that have the same addresses.

use std::collections::BTreeMap;
use std::net::IpAddr;

use setpoint_api::core::v1::{EndpointAddress, EndpointPort, EndpointSubset};
use setpoint_api::ip::parse_ip;

/// Subsets that overlap in their ports multiply, so a small object could stand for any number of addresses.
pub(super) const MOST_ADDRESSES: usize = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Address<'a> {
    pub(super) ip: IpAddr,
    pub(super) written: &'a EndpointAddress,
    pub(super) is_ready: bool,
}

pub(super) struct Regrouped<'a> {
    pub(super) subsets: Vec<(Vec<&'a EndpointPort>, Vec<Address<'a>>)>,
    /// How many addresses were left out as no IP addresses, and how many for `MOST_ADDRESSES`.
    pub(super) invalid: usize,
    pub(super) unread: usize,
}

impl<'a> Address<'a> {
    fn identity(&self) -> (IpAddr, &'a str) {
        (self.ip, self.written.target_ref.as_ref().map_or("", |target| &target.name))
    }
}

pub(super) fn regroup(subsets: &[EndpointSubset]) -> Regrouped<'_> {
    let lists = Vec::from_iter(subsets.iter().map(addresses));
    let written: usize = subsets.iter().map(|subset| subset.addresses.len() + subset.not_ready_addresses.len()).sum();
    let (mut room, mut unread) = (MOST_ADDRESSES, 0);
    let mut has_room = |count: usize| {
        let left = room.checked_sub(count);
        (room, unread) = left.map_or((room, unread + count), |left| (left, unread));
        left.is_some()
    };

    let mut alike = BTreeMap::new();
    for (indexes, ports) in by_listing(subsets) {
        let own = indexes.iter().filter_map(|index| lists.get(*index));
        if has_room(own.clone().map(Vec::len).sum()) {
            let addresses = distinct(own.flatten());
            let content = Vec::from_iter(addresses.iter().map(|address| (address.identity(), address.is_ready)));
            alike.entry(content).or_insert((Vec::new(), addresses)).0.extend(ports);
        }
    }
    let mut regrouped = Vec::new();
    for (ports, addresses) in alike.into_values() {
        // The first copy is counted already.
        let sets = with_unique_names(ports).into_iter().enumerate();
        let affordable = sets.filter(|(copy, _)| *copy == 0 || has_room(addresses.len()));
        regrouped.extend(affordable.map(|(_, ports)| (ports, addresses.clone())));
    }
    Regrouped { subsets: regrouped, invalid: written - lists.iter().map(Vec::len).sum::<usize>(), unread }
}

fn addresses(subset: &EndpointSubset) -> Vec<Address<'_>> {
    let lists = [(&subset.addresses, true), (&subset.not_ready_addresses, false)].into_iter();
    let all = lists.flat_map(|(list, is_ready)| list.iter().map(move |written| (written, is_ready)));
    all.filter_map(|(written, is_ready)| Some(Address { ip: parse_ip(&written.ip)?, written, is_ready })).collect()
}

/// The ports, by the positions of the subsets that list them. The subsets with no port have an entry too.
fn by_listing(subsets: &[EndpointSubset]) -> BTreeMap<Vec<usize>, Vec<&EndpointPort>> {
    let mut listing = BTreeMap::new();
    for (index, subset) in subsets.iter().enumerate() {
        for port in subset.ports.iter().map(Some).chain(subset.ports.is_empty().then_some(None)) {
            let key = port.map(|port| (&port.name, port.port, &port.protocol, &port.app_protocol));
            listing.entry(key).or_insert((port, Vec::new())).1.push(index);
        }
    }
    let mut ports = BTreeMap::<_, Vec<_>>::new();
    listing.into_values().for_each(|(port, indexes)| ports.entry(indexes).or_default().extend(port));
    ports
}

/// An address that is listed twice is ready only if it is both times.
fn distinct<'a, 'b: 'a>(addresses: impl Iterator<Item = &'a Address<'b>>) -> Vec<Address<'b>> {
    let mut found = BTreeMap::new();
    addresses.for_each(|address| found.entry(address.identity()).or_insert(*address).is_ready &= address.is_ready);
    found.into_values().collect()
}

/// As few sets as it takes, and at least one: a slice cannot have two ports of one name.
fn with_unique_names(mut ports: Vec<&EndpointPort>) -> Vec<Vec<&EndpointPort>> {
    let mut sets = BTreeMap::from([(0, Vec::new())]);
    ports.sort_by_key(|port| &port.name);
    for (set, port) in ports.chunk_by(|one, other| one.name == other.name).flat_map(|run| run.iter().enumerate()) {
        sets.entry(set).or_default().push(*port);
    }
    sets.into_values().collect()
}
