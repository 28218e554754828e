//! The parts of one cluster range, and which of them are held.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::iter::successors;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::IpNet;

/// A range for pods (`--cluster-cidr`), and the size of each node's part of it (`--node-cidr-mask-size`).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PodRange {
    whole: IpNet,
    mask: u8,
}

impl PodRange {
    /// `None` unless a range with the prefix length `mask` fits into `whole`.
    pub fn new(whole: IpNet, mask: u8) -> Option<Self> {
        (whole.prefix_len()..=whole.max_prefix_len()).contains(&mask).then(|| Self { whole: whole.trunc(), mask })
    }
}

/// Its memory and time grow with what is held, and not with the size of the range.
pub(super) struct Pool {
    range: PodRange,
    /// How many hold each block. A block is one part, or an aligned run of them.
    held: BTreeMap<IpNet, usize>,
    /// Where the search goes on. Handing parts out in a circle delays their reuse, while old routes may linger.
    next: IpAddr,
    is_full: bool,
}

impl Pool {
    pub(super) fn new(range: PodRange) -> Self {
        Self { range, held: BTreeMap::new(), next: range.whole.network(), is_full: false }
    }

    pub(super) fn whole(&self) -> IpNet {
        self.range.whole
    }

    /// Takes every part that overlaps `range` out of use, until as many calls to `release` have followed.
    pub(super) fn hold(&mut self, range: IpNet) {
        if let Some(block) = self.block(range) {
            *self.held.entry(block).or_default() += 1;
        }
    }

    /// Returns whether that may have made room.
    pub(super) fn release(&mut self, range: IpNet) -> bool {
        let Some(Entry::Occupied(mut holders)) = self.block(range).map(|block| self.held.entry(block)) else {
            return false;
        };
        *holders.get_mut() -= 1;
        let is_freed = *holders.get() == 0;
        if is_freed {
            holders.remove();
            self.is_full = false;
        }
        is_freed
    }

    /// A part that nobody holds.
    pub(super) fn find(&mut self) -> Option<IpNet> {
        if self.is_full {
            return None;
        }
        let found = self.first_free(self.next).or_else(|| self.first_free(self.range.whole.network()));
        self.is_full = found.is_none();
        self.next = found.map_or(self.next, |part| part.network());
        found
    }

    /// Holds a part that was found, and moves the search past it.
    pub(super) fn take(&mut self, part: IpNet) {
        self.hold(part);
        self.next = after(part).unwrap_or(self.range.whole.network());
    }

    fn first_free(&self, mut start: IpAddr) -> Option<IpNet> {
        let PodRange { whole, mask } = self.range;
        while whole.contains(&start) {
            let part = IpNet::new(start, mask).ok()?;
            let mut around = successors(Some(part), IpNet::supernet).take_while(|block| whole.contains(block));
            match around.find(|block| self.held.contains_key(block)) {
                Some(block) => start = after(block)?,
                None => return Some(part),
            }
        }
        None
    }

    /// The parts that `range` overlaps.
    fn block(&self, range: IpNet) -> Option<IpNet> {
        let PodRange { whole, mask } = self.range;
        if range.contains(&whole) {
            return Some(whole);
        }
        IpNet::new(range.addr(), range.prefix_len().min(mask)).ok().map(|it| it.trunc()).filter(|it| whole.contains(it))
    }
}

/// The first address past `range`.
fn after(range: IpNet) -> Option<IpAddr> {
    Some(match range.broadcast() {
        IpAddr::V4(last) => Ipv4Addr::from_bits(last.to_bits().checked_add(1)?).into(),
        IpAddr::V6(last) => Ipv6Addr::from_bits(last.to_bits().checked_add(1)?).into(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pool(whole: &str, mask: u8) -> Pool {
        Pool::new(PodRange::new(whole.parse().unwrap(), mask).unwrap())
    }

    fn take(pool: &mut Pool) -> Option<IpNet> {
        pool.find().inspect(|part| pool.take(*part))
    }

    #[test]
    fn what_overlaps_a_held_range_is_passed_over() {
        for (whole, mask, held, expected) in [
            ("10.0.0.0/22", 24, "10.0.1.64/26", "10.0.0.0/24 10.0.2.0/24 10.0.3.0/24"),
            ("10.0.0.0/22", 24, "10.0.0.0/23", "10.0.2.0/24 10.0.3.0/24"),
            ("10.0.0.0/22", 24, "10.0.0.0/8", ""),
            ("10.0.0.0/24", 24, "fd00::/8", "10.0.0.0/24"),
            ("255.255.255.254/31", 32, "10.0.0.0/8", "255.255.255.254/32 255.255.255.255/32"),
            ("::/0", 128, "::/1", "8000::/128 8000::1/128 8000::2/128"),
        ] {
            let mut pool = pool(whole, mask);
            pool.hold(held.parse().unwrap());
            let taken = Vec::from_iter((0..3).filter_map(|_| take(&mut pool)).map(|part| part.to_string()));
            assert_eq!(taken.join(" "), expected, "{whole} without {held}");
        }
    }

    #[test]
    fn a_part_must_fit_into_the_whole() {
        let whole = "10.0.0.0/16".parse().unwrap();
        assert_eq!([15, 16, 32, 33].map(|mask| PodRange::new(whole, mask).is_some()), [false, true, true, false]);
    }

    #[test]
    fn a_part_is_found_exactly_when_one_is_free() {
        let (mut random, mut pool, mut held) = (fastrand::Rng::with_seed(3), pool("10.0.0.0/20", 24), Vec::new());
        let is_free = |part: IpNet, held: &[IpNet]| !held.iter().any(|it| it.contains(&part) || part.contains(it));
        for _ in 0..3000 {
            match random.u8(..8) {
                0 => {
                    let address = Ipv4Addr::new(10, 0, random.u8(..20), random.u8(..));
                    held.push(IpNet::new(address.into(), random.u8(21..28)).unwrap().trunc());
                    pool.hold(*held.last().unwrap());
                }
                1..4 if !held.is_empty() => drop(pool.release(held.swap_remove(random.usize(..held.len())))),
                _ => match take(&mut pool) {
                    Some(part) => {
                        assert!(is_free(part, &held) && pool.whole().contains(&part), "{part} in {held:?}");
                        held.push(part);
                    }
                    None => assert!(!pool.whole().subnets(24).unwrap().any(|part| is_free(part, &held)), "{held:?}"),
                },
            }
        }
    }
}
