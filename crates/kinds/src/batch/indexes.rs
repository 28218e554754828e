//! Sets of an Indexed Job's completions, written as `1,3-5,7`.

use std::ops::RangeInclusive;

/// Rising ranges that do not touch.
#[derive(Debug)]
pub(super) struct Indexes(Vec<RangeInclusive<i32>>);

#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum IndexesError {
    #[error("must be numbers or ranges with commas between, such as 1,3-5")]
    Malformed,
    #[error("the index {0} must be less than completions")]
    TooHigh(i32),
    #[error("the index {0} must be greater than the one before it")]
    NotRising(i32),
}

impl Indexes {
    pub(super) fn parse(text: &str, completions: i32) -> Result<Self, IndexesError> {
        let mut last = -1;
        let mut next = |text: &str| match text.parse().map_err(|_| IndexesError::Malformed)? {
            index if index >= completions => Err(IndexesError::TooHigh(index)),
            index if index <= last => Err(IndexesError::NotRising(index)),
            index => {
                last = index;
                Ok(index)
            }
        };
        let ranges = text.split(',').filter(|_| !text.is_empty()).map(|range| match range.split_once('-') {
            Some((first, last)) => Ok(next(first)?..=next(last)?),
            None => next(range).map(|only| only..=only),
        });
        ranges.collect::<Result<_, _>>().map(Self)
    }

    /// How many indexes it has, which is at most the number of completions.
    pub(super) fn count(&self) -> i32 {
        self.0.iter().map(|range| range.end() - range.start() + 1).sum()
    }

    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.0.iter().any(|range| {
            let candidate = other.0.get(other.0.partition_point(|it| it.end() < range.start()));
            candidate.is_some_and(|it| it.start() <= range.end())
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::btree_set;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::IndexesError::*;
    use super::*;

    #[test]
    fn indexes_rise_and_stay_below_the_completions() {
        for (text, expected) in [
            ("", Ok(0)),
            ("0,2-4,9", Ok(5)),
            ("10", Err(TooHigh(10))),
            ("3-3", Err(NotRising(3))),
            ("1-4,4", Err(NotRising(4))),
            ("1--2", Err(NotRising(-2))),
            ("1,", Err(Malformed)),
            ("1-2-3", Err(Malformed)),
        ] {
            assert_eq!(Indexes::parse(text, 10).map(|it| it.count()), expected, "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn they_count_and_overlap_as_sets_do(a in btree_set(0..20, 0..5), b in btree_set(0..60, 0..5)) {
            let triples = Vec::from_iter(a.iter().map(|n| format!("{}-{}", 3 * n, 3 * n + 2))).join(",");
            let singles = Vec::from_iter(b.iter().map(i32::to_string)).join(",");
            let [triples, singles] = [triples, singles].map(|text| Indexes::parse(&text, 60).unwrap());
            let expected = b.iter().any(|n| a.contains(&(n / 3)));
            prop_assert_eq!(triples.count() as usize, 3 * a.len());
            prop_assert_eq!((triples.overlaps(&singles), singles.overlaps(&triples)), (expected, expected));
        }
    }
}
