//! Picking a free number from a range, be it of addresses or of ports.

use std::ops::RangeInclusive;

/// Numbers to hand out. The lowest are picked only when the rest are gone, so that a manifest which asks for one of
/// them by name is unlikely to find it taken.
pub(super) struct Pool {
    numbers: RangeInclusive<u128>,
    low_band: u128,
}

impl Pool {
    /// A pool whose low band is a `1 / share` of it, but from 16 to `most` numbers.
    pub(super) fn new(numbers: RangeInclusive<u128>, share: u128, most: u128) -> Self {
        let size = numbers.end().saturating_sub(*numbers.start()).saturating_add(1);
        Self { numbers, low_band: (size / share).clamp(16, most).min(size) }
    }

    pub(super) fn contains(&self, number: u128) -> bool {
        self.numbers.contains(&number)
    }

    /// The first number that `is_free`, from a place that `seed` chooses. Asks at most once about each one taken.
    pub(super) fn pick(&self, seed: u64, is_free: impl Fn(u128) -> bool) -> Option<u128> {
        let (first, last) = (*self.numbers.start(), *self.numbers.end());
        let boundary = first.saturating_add(self.low_band);
        let start = boundary + u128::from(seed) % last.saturating_sub(boundary).saturating_add(1);
        let in_order = (start..=last).chain(boundary..start).chain((first..boundary).rev());
        in_order.filter(|number| self.contains(*number)).find(|number| is_free(*number))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_number_is_picked_once_and_the_low_band_last() {
        let ranges = [(1, 1), (1, 16), (1, 17), (100, 354), (u128::MAX - 40, u128::MAX), (5, 4)];
        for ((first, last), seed) in ranges.into_iter().flat_map(|range| [0, 7, u64::MAX].map(|seed| (range, seed))) {
            let (pool, mut picked) = (Pool::new(first..=last, 16, 256), Vec::new());
            while let Some(number) = pool.pick(seed, |number| !picked.contains(&number)) {
                picked.push(number);
            }
            assert!(picked.is_sorted_by_key(|number| number - first < 16), "{picked:?}");
            picked.sort_unstable();
            assert_eq!(picked, Vec::from_iter(first..=last));
        }
    }
}
