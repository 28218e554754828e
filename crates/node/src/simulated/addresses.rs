//! Made-up addresses. Each node has a /24 of 10.128.0.0/10, and takes `.1` itself. Its pods get the rest, unless the
//! node has `spec.podCIDRs`: then they get an address in each of those.
//!
//! Nothing listens on them, and nothing here connects to them.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;

use ipnet::{IpNet, Ipv4Net};
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Key;

const BLOCKS: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 10);
/// A range's first two addresses are the network's and its gateway's, and its last is for broadcasts.
const FIRST_POD: u16 = 2;

/// A pod's address, and its other one if its node has two IP families.
pub(super) type Addresses = (IpAddr, Option<IpAddr>);

/// Which pod holds which address. The pods' statuses are the lasting record, and this is rebuilt from them.
pub(super) struct Pool {
    node: Ipv4Addr,
    awaits_ranges: bool,
    /// A pod has the same slot in each. Empty until the node has ranges.
    ranges: Vec<IpNet>,
    held: BTreeMap<Key, u16>,
    /// Handing addresses out in a circle delays their reuse.
    next: u16,
    /// The pods that found none free.
    waiting: Vec<Key>,
}

impl Pool {
    /// For the node with this `number`. It has no address to give until it [follows](Self::follow) the Node.
    pub(super) fn new(number: u16, awaits_ranges: bool) -> Self {
        let node = Ipv4Addr::from_bits(BLOCKS.addr().to_bits() + (u32::from(number) << 8) + 1);
        Self { node, awaits_ranges, ranges: Vec::new(), held: BTreeMap::new(), next: FIRST_POD, waiting: Vec::new() }
    }

    /// The node's own address.
    pub(super) fn node(&self) -> Ipv4Addr {
        self.node
    }

    /// Moves to the ranges of `node` if they are new, and returns the pods that should then ask again. A pod outside
    /// them gets a new address, since its old one may be another node's by now.
    pub(super) fn follow(&mut self, node: Option<&Node>, pods: impl FnOnce() -> Vec<Arc<Pod>>) -> Vec<Key> {
        let given = node.into_iter().flat_map(|node| &node.spec.pod_cidrs);
        let mut ranges = Vec::from_iter(given.filter_map(|range| range.parse().ok()).map(|range: IpNet| range.trunc()));
        if ranges.is_empty() && self.ranges.is_empty() && !self.awaits_ranges {
            ranges.push(Ipv4Net::new_assert(self.node, 24).trunc().into());
        }
        let Some(first) = ranges.first().copied().filter(|_| ranges != self.ranges) else { return Vec::new() };
        let pods = pods();
        let live = pods.iter().filter(|pod| !pod.is_finished() && !pod.spec.host_network);
        self.held = live.filter_map(|pod| Some((Key::of(&**pod), slot_in(first, &pod.status.pod_ip)?))).collect();
        (self.ranges, self.next) = (ranges, FIRST_POD);
        pods.iter().map(|pod| Key::of(&**pod)).collect()
    }

    /// The addresses of `pod`, the same each time. `None` if there are none to give.
    pub(super) fn assign(&mut self, key: &Key, pod: &Pod) -> Option<Addresses> {
        if pod.spec.host_network {
            return Some((self.node.into(), None));
        }
        if let Some(addresses) = self.held.get(key).and_then(|slot| self.at(*slot)) {
            return Some(addresses);
        }
        let taken = BTreeSet::from_iter(self.held.values());
        let end = self.ranges.iter().map(|range| broadcast_slot(*range)).min().unwrap_or(0);
        let mut circle = (self.next..end).chain(FIRST_POD..self.next.min(end)).filter(|slot| !taken.contains(slot));
        let Some((slot, addresses)) = circle.find_map(|slot| Some((slot, self.at(slot)?))) else {
            if !self.waiting.contains(key) {
                self.waiting.push(key.clone());
            }
            return None;
        };
        self.next = slot + 1;
        self.held.insert(key.clone(), slot);
        Some(addresses)
    }

    /// Frees the address of a pod that has finished or gone, and returns the pods that should ask again.
    pub(super) fn release(&mut self, key: &Key) -> Vec<Key> {
        self.waiting.retain(|waiting| waiting != key);
        self.held.remove(key).map(|_| std::mem::take(&mut self.waiting)).unwrap_or_default()
    }

    /// `None` for a slot that is out of range, or that would be some node's own address.
    fn at(&self, slot: u16) -> Option<Addresses> {
        let address = |range: &IpNet| match range.network() {
            _ if slot >= broadcast_slot(*range) => None,
            IpAddr::V4(first) => Some(Ipv4Addr::from_bits(first.to_bits() + u32::from(slot)))
                .filter(|address| !(BLOCKS.contains(address) && address.octets()[3] == 1))
                .map(IpAddr::from),
            IpAddr::V6(first) => Some(Ipv6Addr::from_bits(first.to_bits() + u128::from(slot)).into()),
        };
        match self.ranges.as_slice() {
            [first, second] => Some((address(first)?, Some(address(second)?))),
            ranges => Some((address(ranges.first()?)?, None)),
        }
    }
}

/// Of a larger range, only the first 65,536 addresses are used.
fn broadcast_slot(range: IpNet) -> u16 {
    ((1_u32 << (range.max_prefix_len() - range.prefix_len()).min(16)) - 1) as u16
}

fn slot_in(range: IpNet, address: &str) -> Option<u16> {
    let bits = |address| match address {
        IpAddr::V4(address) => u128::from(address.to_bits()),
        IpAddr::V6(address) => address.to_bits(),
    };
    let address = address.parse::<IpAddr>().ok().filter(|address| range.contains(address))?;
    (bits(address) - bits(range.network())).try_into().ok()
}

#[cfg(test)]
mod tests {
    use setpoint_api::meta::v1::ObjectMeta;

    use super::*;
    use crate::simulated::MAX_NODES;

    fn key(number: usize) -> Key {
        Key::new("shop", &number.to_string())
    }

    fn node(ranges: &[&str]) -> Node {
        let mut node = Node::default();
        node.spec.pod_cidrs = ranges.iter().map(|range| range.to_string()).collect();
        node
    }

    /// The pod `0`.
    fn running_at(address: &str) -> Vec<Arc<Pod>> {
        let mut pod = Pod { metadata: ObjectMeta::named("shop", "0"), ..Pod::default() };
        pod.status.pod_ip = address.into();
        vec![Arc::new(pod)]
    }

    fn assign(pool: &mut Pool, number: usize) -> Option<String> {
        let (first, second) = pool.assign(&key(number), &Pod::default())?;
        Some(second.map_or(first.to_string(), |second| format!("{first} {second}")))
    }

    #[test]
    fn the_last_node_is_still_within_the_range() {
        assert_eq!(Pool::new(1, false).node(), Ipv4Addr::new(10, 128, 1, 1));
        assert!(BLOCKS.contains(&Pool::new(MAX_NODES, false).node()));
    }

    #[test]
    fn no_address_is_held_twice_and_a_freed_one_goes_to_a_pod_that_waits() {
        for (ranges, size) in [(&[][..], 253), (&["10.128.0.0/23"], 508), (&["fd00::/64", "10.0.0.0/29"], 5)] {
            let mut pool = Pool::new(1, false);
            pool.follow(Some(&node(ranges)), Vec::new);
            let given: BTreeSet<_> = (0..size).map(|number| assign(&mut pool, number).unwrap()).collect();
            assert!(given.len() == size && !given.contains("10.128.1.1"));
            assert_eq!(assign(&mut pool, size), None);
            let third = assign(&mut pool, 3);
            assert_eq!(pool.release(&key(3)), [key(size)]);
            assert_eq!(assign(&mut pool, size), third);
        }
    }

    #[test]
    fn addresses_outlive_a_restart() {
        let mut pool = Pool::new(1, false);
        pool.follow(None, || running_at("10.128.1.2"));
        assert_eq!([assign(&mut pool, 1).unwrap(), assign(&mut pool, 0).unwrap()], ["10.128.1.3", "10.128.1.2"]);
    }

    #[test]
    fn pods_wait_for_the_nodes_ranges_and_follow_them() {
        let mut pool = Pool::new(1, true);
        pool.follow(Some(&node(&[])), Vec::new);
        assert_eq!(assign(&mut pool, 0), None);
        assert_eq!(pool.follow(Some(&node(&["10.0.5.0/24", "fd00::/64"])), || running_at("")), [key(0)]);
        assert_eq!(assign(&mut pool, 0).unwrap(), "10.0.5.2 fd00::2");
        assert_eq!(pool.follow(None, || running_at("10.0.5.2")), [], "a deleted Node changes nothing yet");
        assert_eq!(pool.follow(Some(&node(&["10.0.6.0/24"])), || running_at("10.0.5.2")), [key(0)]);
        assert_eq!(assign(&mut pool, 0).unwrap(), "10.0.6.2");
    }
}
