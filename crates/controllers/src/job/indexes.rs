//! Sets of an Indexed Job's completions, written as `1,3-5,7`. Their cost follows the text, not the numbers in it.

use std::fmt;
use std::ops::Range;

/// Rising ranges that neither touch nor are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Indexes(Vec<Range<i32>>);

impl Indexes {
    /// Leaves out what is malformed, and what is not below `completions`, which may have been lowered since.
    pub(super) fn parse(text: &str, completions: i32) -> Self {
        Self::of(text.split(',').filter_map(|item| {
            let (first, last) = item.split_once('-').unwrap_or((item, item));
            Some(first.parse().ok()?..last.parse::<i32>().ok()?.saturating_add(1).min(completions))
        }))
    }

    fn of(ranges: impl Iterator<Item = Range<i32>>) -> Self {
        let mut ranges = Vec::from_iter(ranges.filter(|range| !range.is_empty()));
        ranges.sort_by_key(|range| range.start);
        ranges.dedup_by(|later, earlier| {
            let touches = later.start <= earlier.end;
            if touches {
                earlier.end = earlier.end.max(later.end);
            }
            touches
        });
        Self(ranges)
    }

    /// These and `more`, which are not negative.
    pub(super) fn with(&self, more: impl IntoIterator<Item = i32>) -> Self {
        Self::of(self.0.iter().cloned().chain(more.into_iter().map(|index| index..index.saturating_add(1))))
    }

    pub(super) fn union(&self, other: &Self) -> Self {
        Self::of(self.0.iter().chain(&other.0).cloned())
    }

    pub(super) fn len(&self) -> i32 {
        self.0.iter().map(|range| range.end - range.start).sum()
    }

    /// How many are in both.
    pub(super) fn shared_with(&self, other: &Self) -> i32 {
        self.len() - (self.union(other).len() - other.len())
    }

    pub(super) fn contains(&self, index: i32) -> bool {
        self.0.get(self.0.partition_point(|range| range.end <= index)).is_some_and(|range| range.start <= index)
    }

    /// The indexes below `completions` that it lacks, in order.
    pub(super) fn gaps(&self, completions: i32) -> impl Iterator<Item = i32> {
        let starts = [0].into_iter().chain(self.0.iter().map(|range| range.end));
        let ends = self.0.iter().map(|range| range.start).chain([completions]);
        starts.zip(ends).flat_map(move |(start, end)| start..end.min(completions))
    }
}

impl fmt::Display for Indexes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (position, range) in self.0.iter().enumerate() {
            let (comma, first, last) = (if position == 0 { "" } else { "," }, range.start, range.end - 1);
            match last - first {
                0 => write!(formatter, "{comma}{first}")?,
                1 => write!(formatter, "{comma}{first},{last}")?,
                _ => write!(formatter, "{comma}{first}-{last}")?,
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn text_is_tidied_and_cut_to_the_completions() {
        for (text, completions, expected) in [
            ("", 5, ""),
            ("0-1,3,4,5", 9, "0,1,3-5"),
            ("7,2-4,3-5", 9, "2-5,7"),
            ("1,3-9,12", 5, "1,3,4"),
            ("x,-1,4-2,1-2-3,,6", 9, "6"),
            ("0-2147483647", i32::MAX, "0-2147483646"),
        ] {
            assert_eq!(Indexes::parse(text, completions).to_string(), expected, "{text}");
        }
        let nearly_all = Indexes::parse("1-2147483645", i32::MAX);
        assert_eq!(Vec::from_iter(nearly_all.gaps(i32::MAX)), [0, i32::MAX - 1]);
        assert_eq!(nearly_all.shared_with(&nearly_all), i32::MAX - 2);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn they_behave_as_sets_do(a in btree_set(0..20, 0..15), b in btree_set(0..20, 0..15)) {
            let [one, other] = [&a, &b].map(|set| Indexes::default().with(set.iter().copied()));
            prop_assert_eq!(&Indexes::parse(&one.to_string(), 20), &one);
            prop_assert_eq!(one.len() as usize, a.len());
            prop_assert_eq!(one.shared_with(&other) as usize, a.intersection(&b).count());
            prop_assert!((0..20).all(|index| one.contains(index) == a.contains(&index)));
            prop_assert!(one.gaps(15).eq((0..15).filter(|index| !a.contains(index))));
        }
    }
}
