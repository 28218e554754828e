//! Turns counters of processor time into rates.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use tokio::time::Instant;

/// A shorter span holds too few of a CPU limit's periods to be fair.
pub(super) const SHORTEST: Duration = Duration::from_secs(1);
/// The span that a rate covers, if somebody asked that long ago.
const PREFERRED: Duration = Duration::from_secs(10);
/// An older sample says nothing about now.
const LONGEST: Duration = Duration::from_secs(75);

/// The key of the machine's own counter, which no container has.
pub(super) const NODE: &str = "";

/// The processor time used until `at`, by container ID.
pub(super) struct Sample {
    pub(super) at: Instant,
    pub(super) nanos: HashMap<String, u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Rate {
    pub(super) nano_cores: u64,
    pub(super) window: Duration,
}

/// The last few samples, the oldest first.
#[derive(Default)]
pub(in crate::agent::machine) struct Samples(VecDeque<Sample>);

impl Samples {
    /// Takes in a sample, and returns the rate of each counter that an earlier one has too.
    pub(super) fn add(&mut self, new: Sample) -> HashMap<String, Rate> {
        let age = |sample: &Sample| new.at.duration_since(sample.at);
        while self.0.front().is_some_and(|oldest| age(oldest) > LONGEST)
            || self.0.get(1).is_some_and(|second| age(second) >= PREFERRED)
        {
            self.0.pop_front();
        }
        let rate = |(id, now): (&String, &u64)| {
            let (window, before) = self.0.iter().find_map(|sample| Some((age(sample), sample.nanos.get(id)?)))?;
            let used = u128::from(now.checked_sub(*before).filter(|_| window >= SHORTEST)?);
            Some((id.clone(), Rate { nano_cores: (used * 1_000_000_000 / window.as_nanos()).try_into().ok()?, window }))
        };
        let rates = new.nanos.iter().filter_map(rate).collect();
        match self.0.back_mut() {
            Some(newest) if age(newest) < SHORTEST => {
                // Samples stay a second apart, however often callers ask.
                if new.nanos.keys().any(|id| !newest.nanos.contains_key(id)) {
                    *newest = new;
                }
            }
            _ => self.0.push_back(new),
        }
        rates
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_covers_about_ten_seconds_and_never_less_than_one() {
        let (mut samples, began) = (Samples::default(), Instant::now());
        // Half a core, all the time.
        for (millis, window) in [
            (0, None),
            (500, None),
            (1000, Some(1000)),
            (9000, Some(9000)),
            (12_000, Some(11_000)),
            (27_000, Some(15_000)),
            (200_000, None),
        ] {
            let at = began + Duration::from_millis(millis);
            let rate = samples.add(Sample { at, nanos: [("a".into(), millis * 500_000)].into() }).remove("a");
            let expected = window.map(|millis| Rate { nano_cores: 500_000_000, window: Duration::from_millis(millis) });
            assert_eq!(rate, expected, "at {millis} ms");
        }
    }

    #[test]
    fn a_new_container_has_a_rate_a_second_later_and_a_counter_that_fell_has_none() {
        let (mut samples, began) = (Samples::default(), Instant::now());
        let mut add = |millis, nanos: &[(&str, u64)]| {
            let nanos = nanos.iter().map(|(id, nanos)| (id.to_string(), *nanos)).collect();
            samples.add(Sample { at: began + Duration::from_millis(millis), nanos })
        };
        add(0, &[("old", 9)]);
        add(300, &[("old", 9), ("new", 0)]);
        let rates = add(1300, &[("old", 1), ("new", 7)]);
        assert_eq!((rates["new"].nano_cores, rates.get("old")), (7, None));
    }

    #[test]
    fn a_flood_of_callers_keeps_few_samples() {
        let (mut samples, began) = (Samples::default(), Instant::now());
        for step in 0..5000 {
            samples.add(Sample { at: began + Duration::from_millis(step * 10), nanos: [(NODE.into(), step)].into() });
        }
        assert!(samples.0.len() <= 12);
    }
}
