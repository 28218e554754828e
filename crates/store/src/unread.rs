//! Where in the ring a watch's unread changes lie.

use std::collections::VecDeque;

use crate::Revision;

/// Past this many, the last stretch grows to cover what comes, along with the changes of others in between.
const MAX_STRETCHES: usize = 64;

/// From one change that concerns the watch to another, or to the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Stretch {
    pub(crate) first: Revision,
    pub(crate) last: Revision,
}

/// Oldest first. With gaps between them, a watch of one node need not read through the changes of all the others.
///
/// A watch with nothing unread has no place in the ring at all, which is why it cannot fall off the end.
#[derive(Default)]
pub(crate) struct Unread(VecDeque<Stretch>);

impl Unread {
    pub(crate) fn first(&self) -> Option<Revision> {
        self.0.front().map(|stretch| stretch.first)
    }

    /// `previous` is the revision of the change before this one in the ring.
    pub(crate) fn add(&mut self, stretch: Stretch, previous: Revision) {
        let is_full = self.0.len() == MAX_STRETCHES;
        match self.0.back_mut() {
            Some(newest) if is_full || newest.last >= previous => newest.last = stretch.last,
            _ => self.0.push_back(stretch),
        }
    }

    pub(crate) fn take_oldest(&mut self) -> Option<Stretch> {
        let oldest = self.0.pop_front();
        if self.0.is_empty() {
            self.0.shrink_to(4);
        }
        oldest
    }

    /// Returns the part of the oldest stretch that was not read after all.
    pub(crate) fn put_back(&mut self, rest: Stretch) {
        self.0.push_front(rest);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// In a collection that changes at every revision.
    fn stretches(concerning: impl IntoIterator<Item = u64>) -> Vec<(u64, u64)> {
        let mut unread = Unread::default();
        for revision in concerning.into_iter().map(Revision::new) {
            unread.add(Stretch { first: revision, last: revision }, revision.previous());
        }
        std::iter::from_fn(|| unread.take_oldest()).map(|it| (it.first.get(), it.last.get())).collect()
    }

    #[test]
    fn neighbours_share_a_stretch_and_gaps_are_left_out() {
        assert_eq!(stretches([3, 4, 4, 5, 9, 20, 21]), [(3, 5), (9, 9), (20, 21)]);
    }

    #[test]
    fn the_last_stretch_takes_all_that_has_no_room() {
        let all = stretches((1..=100).map(|number| number * 10));
        assert_eq!((all.len(), all[0], all[MAX_STRETCHES - 1]), (MAX_STRETCHES, (10, 10), (640, 1000)));
    }
}
