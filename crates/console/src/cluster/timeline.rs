//! One kind's last hour: how many objects were behind, and how long those that converged had taken.

use std::collections::VecDeque;

use setpoint_convergence::State;
use setpoint_reconcile::Key;

pub(crate) const KEPT_SECONDS: i64 = 3600;
/// The latest are kept.
const MOST_ARRIVALS: usize = 20_000;

/// The worst first.
pub(crate) const BEHIND: [State; 5] =
    [State::Failed, State::Failing, State::Unseen, State::Progressing, State::Deleting];

/// For each of [`BEHIND`].
pub(crate) type Counts = [u32; BEHIND.len()];

/// An object has converged after a change.
pub(crate) struct Arrival {
    pub(crate) key: Key,
    pub(crate) at: f64,
    pub(crate) seconds: f64,
}

#[derive(Default)]
pub(crate) struct Timeline {
    /// Each holds from its second until the next one's.
    counts: VecDeque<(i64, Counts)>,
    arrivals: VecDeque<Arrival>,
}

impl Timeline {
    /// The counts of each second from `first` on, without end.
    pub(crate) fn counts_from(&self, first: i64) -> impl Iterator<Item = Counts> {
        let (mut steps, mut current) = (self.counts.iter().peekable(), Counts::default());
        (first..).map(move |second| {
            while let Some((_, counts)) = steps.next_if(|(from, _)| *from <= second) {
                current = *counts;
            }
            current
        })
    }

    /// The latest first.
    pub(crate) fn arrivals_since(&self, first: i64) -> impl Iterator<Item = &Arrival> {
        self.arrivals.iter().rev().take_while(move |arrival| arrival.at >= first as f64)
    }

    /// Says whether the counts are new.
    pub(super) fn count(&mut self, second: i64, counts: Counts) -> bool {
        while self.counts.get(1).is_some_and(|(from, _)| *from < second - KEPT_SECONDS) {
            self.counts.pop_front();
        }
        let is_new = self.counts.back().map_or(Counts::default(), |(_, last)| *last) != counts;
        self.counts.extend(is_new.then_some((second, counts)));
        is_new
    }

    pub(super) fn arrive(&mut self, arrival: Arrival) {
        let is_old = |first: &Arrival| first.at < arrival.at - KEPT_SECONDS as f64;
        while self.arrivals.len() >= MOST_ARRIVALS || self.arrivals.front().is_some_and(is_old) {
            self.arrivals.pop_front();
        }
        self.arrivals.push_back(arrival);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_holds_until_the_next_however_old_it_is() {
        let mut timeline = Timeline::default();
        for (second, count) in [(1, 7), (2, 5), (3, 5), (9002, 0)] {
            timeline.count(second, [count; 5]);
        }
        assert_eq!(Vec::from_iter(timeline.counts_from(9000).take(4).map(|it| it[0])), [5, 5, 0, 0]);
        assert_eq!(timeline.counts.len(), 2);
    }
}
