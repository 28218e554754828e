//! Made-up addresses. Each node has a /24 of 10.128.0.0/10: it takes `.1` itself, and its pods get the rest.
//!
//! Nothing listens on them, and nothing here connects to them.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

const FIRST_BLOCK: Ipv4Addr = Ipv4Addr::new(10, 128, 0, 0);
const FIRST_POD: u8 = 2;
const LAST_POD: u8 = 254;

/// The addresses of one node.
#[derive(Clone, Copy)]
pub(super) struct Block(u32);

impl Block {
    pub(super) fn of_node(number: u16) -> Self {
        Self(FIRST_BLOCK.to_bits() + (u32::from(number) << 8))
    }

    pub(super) fn node(self) -> Ipv4Addr {
        self.at(1)
    }

    fn at(self, slot: u8) -> Ipv4Addr {
        Ipv4Addr::from_bits(self.0 + u32::from(slot))
    }

    fn slot_of(self, address: &str) -> Option<u8> {
        u8::try_from(address.parse::<Ipv4Addr>().ok()?.to_bits().checked_sub(self.0)?).ok()
    }
}

/// Which pod holds which address. The pods' statuses are the lasting record, and this is rebuilt from them.
pub(super) struct Pool {
    block: Block,
    held: BTreeMap<Key, u8>,
    /// Handing addresses out in a circle delays their reuse.
    latest: u8,
    /// The pods that found none free.
    waiting: Vec<Key>,
}

impl Pool {
    pub(super) fn new<'a>(block: Block, pods: impl IntoIterator<Item = &'a Pod>) -> Self {
        let live = pods.into_iter().filter(|pod| !pod.is_finished());
        let held = live.filter_map(|pod| Some((Key::of(pod), block.slot_of(&pod.status.pod_ip)?))).collect();
        Self { block, held, latest: LAST_POD, waiting: Vec::new() }
    }

    /// The address of `pod`, the same each time. `None` if all are taken.
    pub(super) fn assign(&mut self, key: &Key, pod: &Pod) -> Option<Ipv4Addr> {
        if pod.spec.host_network {
            return Some(self.block.node());
        }
        if let Some(&slot) = self.held.get(key) {
            return Some(self.block.at(slot));
        }
        let mut taken = [false; 256];
        self.held.values().for_each(|&slot| taken[usize::from(slot)] = true);
        let mut circle = (self.latest + 1..=LAST_POD).chain(FIRST_POD..=self.latest);
        let Some(slot) = circle.find(|&slot| !taken[usize::from(slot)]) else {
            if !self.waiting.contains(key) {
                self.waiting.push(key.clone());
            }
            return None;
        };
        self.latest = slot;
        self.held.insert(key.clone(), slot);
        Some(self.block.at(slot))
    }

    /// Frees the address of a pod that has finished or gone, and returns the pods that should ask again.
    pub(super) fn release(&mut self, key: &Key) -> Vec<Key> {
        self.waiting.retain(|waiting| waiting != key);
        self.held.remove(key).map(|_| std::mem::take(&mut self.waiting)).unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use setpoint_api::meta::v1::ObjectMeta;

    use super::*;
    use crate::simulated::MAX_NODES;

    fn key(number: usize) -> Key {
        Key::new("shop", &number.to_string())
    }

    #[test]
    fn the_last_node_is_still_within_the_range() {
        assert_eq!(Block::of_node(1).node(), Ipv4Addr::new(10, 128, 1, 1));
        assert!(Block::of_node(MAX_NODES).at(LAST_POD) < Ipv4Addr::new(10, 192, 0, 0));
    }

    #[test]
    fn no_address_is_held_twice_and_a_freed_one_goes_to_a_pod_that_waits() {
        let (mut pool, pod) = (Pool::new(Block::of_node(1), []), Pod::default());
        let given: BTreeSet<_> = (0..253).map(|number| pool.assign(&key(number), &pod).unwrap()).collect();
        assert!(given.len() == 253 && !given.contains(&pool.block.node()));
        assert_eq!(pool.assign(&key(253), &pod), None);
        let seventh = pool.assign(&key(7), &pod);
        assert_eq!(pool.release(&key(7)), [key(253)]);
        assert_eq!(pool.assign(&key(253), &pod), seventh);
    }

    #[test]
    fn addresses_outlive_a_restart() {
        let mut old = Pod { metadata: ObjectMeta::named("shop", "0"), ..Pod::default() };
        old.status.pod_ip = "10.128.1.2".into();
        let mut pool = Pool::new(Block::of_node(1), [&old]);
        assert_eq!(pool.assign(&key(1), &Pod::default()), Some(Ipv4Addr::new(10, 128, 1, 3)));
        assert_eq!(pool.assign(&key(0), &old), Some(Ipv4Addr::new(10, 128, 1, 2)));
    }
}
