//! The seats of all priority levels, and the lending between them.
//!
//! Nothing is planned ahead, so nothing runs on a timer. A level borrows what others may lend and are not using at that
//! moment. A lender that needs its seats has them at once, and the borrowers get none until they have given them back.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::level::{Claim, FlowId, Level, Limits, Ticket};

pub(super) type LevelName = Arc<str>;

/// The level that every cluster has, for requests that fit no other.
pub(super) const CATCH_ALL: &str = "catch-all";

/// Clones share them.
#[derive(Clone, Default)]
pub(super) struct Seats(Arc<Mutex<Levels>>);

#[derive(Default)]
struct Levels(BTreeMap<LevelName, Level>);

/// A request's seats, or its place in a queue for them. Either is given up when it is dropped.
pub(super) struct Seat {
    seats: Seats,
    level: LevelName,
    claim: Claim,
    ticket: Option<Ticket>,
    call: Option<oneshot::Receiver<()>>,
    called_at: Option<Instant>,
}

impl Seats {
    /// A level that is gone stays, with nothing to lend, until its last request has left.
    pub(super) fn configure(&self, wanted: impl IntoIterator<Item = (LevelName, Limits)>) {
        let mut levels = self.0.lock();
        levels.0.retain(|name, level| !level.is_idle() || **name == *CATCH_ALL);
        levels.0.values_mut().for_each(|level| level.limits.lendable = 0);
        for (name, limits) in wanted {
            levels.0.entry(name).or_default().limits = limits;
        }
        levels.dispatch();
    }

    /// `None` if the request can neither start nor queue.
    pub(super) fn take(&self, name: &LevelName, flow: FlowId, width: u32) -> Option<Seat> {
        let mut levels = self.0.lock();
        // If it was deleted a moment ago, it has no seats, and goes again with the next change.
        let level = levels.0.entry(name.clone()).or_default();
        let (claim, is_first) = (level.claim(flow, width), !level.has_waiters());
        let starts = is_first
            && (level.has_room(claim, level.limits.nominal)
                || levels.0.get(name).is_some_and(|level| level.has_room(claim, levels.capacity(level))));
        let level = levels.0.get_mut(name)?;
        let (ticket, call) = if starts {
            level.seat(claim);
            (None, None)
        } else {
            let (ticket, call) = level.enqueue(claim)?;
            levels.dispatch();
            (Some(ticket), Some(call))
        };
        Some(Seat { seats: self.clone(), level: name.clone(), claim, ticket, call, called_at: None })
    }
}

impl Levels {
    /// How many seats `level` may have now.
    fn capacity(&self, level: &Level) -> u64 {
        let (mut offered, mut borrowed) = (0, 0);
        for Level { limits, taken, .. } in self.0.values().filter(|other| !std::ptr::eq(*other, level)) {
            offered += limits.lendable.min(limits.nominal.saturating_sub(*taken));
            borrowed += if limits.is_exempt { 0 } else { taken.saturating_sub(limits.nominal) };
        }
        level.limits.nominal + level.limits.borrowable.min(offered.saturating_sub(borrowed))
    }

    /// Calls every request that can start. Of several borrowers, the one with the fewest seats for its size is first.
    fn dispatch(&mut self) {
        loop {
            let waiting = self.0.iter().filter(|(_, level)| level.has_waiters());
            let ready = waiting.filter_map(|(name, level)| Some((name, level, level.next(self.capacity(level))?)));
            let first = ready.min_by_key(|(_, level, _)| (level.taken << 16) / level.limits.nominal.max(1));
            let Some((name, queue)) = first.map(|(name, _, queue)| (name.clone(), queue)) else { return };
            self.0.entry(name).and_modify(|level| level.call(queue));
        }
    }
}

impl Seat {
    pub(super) fn is_queued(&self) -> bool {
        self.call.is_some()
    }

    /// Waits for the request's turn.
    pub(super) async fn called(&mut self) {
        if let Some(call) = &mut self.call {
            // Its sender is dropped unused only with this seat.
            let _ = call.await;
            (self.call, self.called_at) = (None, Some(Instant::now()));
        }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        let time = self.called_at.map_or(Duration::ZERO, |at| at.elapsed());
        let mut levels = self.seats.0.lock();
        let Some(level) = levels.0.get_mut(&self.level) else { return };
        match self.ticket {
            Some(ticket) => level.leave(ticket, self.claim, time),
            None => level.unseat(self.claim),
        }
        levels.dispatch();
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;
    use proptest::prelude::*;

    use super::super::level::Queuing;
    use super::*;

    const QUEUES: Option<Queuing> = Some(Queuing { queues: 1000, hand: 2, length: 3 });
    const ONE_FLOW: FlowId = FlowId { hash: 0, has_rivals: false };

    fn flow(hash: u64) -> FlowId {
        FlowId { hash, has_rivals: true }
    }

    fn limited(nominal: u64, queuing: Option<Queuing>) -> Limits {
        Limits { nominal, queuing, ..Limits::default() }
    }

    fn with<const N: usize>(levels: [(&str, Limits); N]) -> Seats {
        let seats = Seats::default();
        seats.configure(levels.map(|(name, limits)| (name.into(), limits)));
        seats
    }

    /// All the seats and places that a flow can get.
    fn fill(seats: &Seats, level: &str, flow: FlowId) -> Vec<Seat> {
        std::iter::from_fn(|| seats.take(&level.into(), flow, 1)).take(1000).collect()
    }

    fn runs(seat: &mut Seat) -> bool {
        seat.called().now_or_never().is_some()
    }

    fn running(seats: &mut [Seat]) -> usize {
        seats.iter_mut().map(runs).filter(|runs| *runs).count()
    }

    #[test]
    fn a_level_refuses_past_its_seats_and_its_flows_queues() {
        for (limits, expected) in [
            (limited(5, None), (5, 5)),
            (limited(5, QUEUES), (11, 5)),
            (limited(0, None), (1, 1)),
            (limited(0, QUEUES), (6, 0)),
            (Limits { is_exempt: true, ..Limits::default() }, (1000, 1000)),
        ] {
            let mut held = fill(&with([("a", limits)]), "a", ONE_FLOW);
            assert_eq!((held.len(), running(&mut held)), expected);
        }
    }

    #[test]
    fn a_quiet_flow_goes_before_the_backlog_of_a_busy_one() {
        let seats = with([("a", limited(1, QUEUES))]);
        let mut busy = fill(&seats, "a", flow(1));
        let mut quiet = seats.take(&"a".into(), flow(2), 1).unwrap();
        // The one that runs, and then the first in each of the busy flow's two queues.
        for _ in 0..3 {
            assert!(!runs(&mut quiet));
            assert!(runs(&mut busy.remove(0)));
        }
        assert_eq!((runs(&mut quiet), busy.len()), (true, 4));
    }

    #[tokio::test(start_paused = true)]
    async fn flows_get_equal_seat_time_however_long_their_requests() {
        let seats = with([("a", limited(1, Some(Queuing { queues: 1000, hand: 1, length: 2 })))]);
        let (mut lines, mut served) = ([Vec::new(), Vec::new()], [0, 0]);
        for _ in 0..110 {
            (0..2).for_each(|which| lines[which].extend(fill(&seats, "a", flow(which as u64 + 1))));
            let which = lines.iter_mut().position(|line| runs(&mut line[0])).unwrap();
            tokio::time::advance(Duration::from_millis([100, 10][which])).await;
            lines[which].remove(0);
            served[which] += 1;
        }
        assert!((10..=12).contains(&served[0]), "{served:?}");
    }

    #[test]
    fn one_flow_leaves_an_eighth_of_the_seats_to_others() {
        let seats = with([("a", limited(16, QUEUES))]);
        let (mut greedy, mut other) = (fill(&seats, "a", flow(1)), fill(&seats, "a", flow(2)));
        assert_eq!((running(&mut greedy), running(&mut other)), (14, 2));
    }

    #[test]
    fn a_wide_request_is_cut_to_size_and_is_not_overtaken() {
        let seats = with([("a", limited(20, QUEUES))]);
        let mut held = Vec::from_iter((0..20).filter_map(|_| seats.take(&"a".into(), ONE_FLOW, 1)));
        let [mut wide, mut narrow] = [(1, 10), (2, 1)].map(|(id, it)| seats.take(&"a".into(), flow(id), it).unwrap());
        for (left, expected) in [(18, (false, false)), (17, (true, false)), (16, (true, true))] {
            held.truncate(left);
            assert_eq!((runs(&mut wide), runs(&mut narrow)), expected, "{left}");
        }
    }

    #[test]
    fn idle_seats_are_lent_within_both_limits_and_come_back_at_once() {
        let lender = Limits { lendable: 4, ..limited(10, None) };
        let borrower = |borrowable| Limits { borrowable, ..limited(2, None) };
        let seats = with([("lender", lender), ("modest", borrower(1)), ("eager", borrower(100))]);
        let (modest, mut eager) = (fill(&seats, "modest", ONE_FLOW), fill(&seats, "eager", ONE_FLOW));
        assert_eq!((modest.len(), eager.len()), (3, 5));
        let own = fill(&seats, "lender", ONE_FLOW);
        assert_eq!(own.len(), 10);
        eager.truncate(1);
        assert_eq!(fill(&seats, "eager", ONE_FLOW).len(), 1);
    }

    #[test]
    fn a_change_applies_to_those_who_wait_and_a_deleted_level_drains() {
        let seats = with([("a", limited(1, QUEUES))]);
        let mut held = fill(&seats, "a", ONE_FLOW);
        seats.configure([("a".into(), limited(3, QUEUES))]);
        assert_eq!(running(&mut held), 3);
        seats.configure([]);
        held.drain(..3);
        assert_eq!((held.len(), running(&mut held)), (4, 3));
        drop(held);
        seats.configure([]);
        assert!(seats.0.lock().0.is_empty());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn no_seat_is_lost_or_made(steps in prop::collection::vec((0..4_u64, 0..40_u32, any::<bool>()), 0..300)) {
            let limits = Limits { lendable: 5, borrowable: 3, ..limited(14, QUEUES) };
            let (seats, mut held) = (with([("a", limits), ("b", limits)]), Vec::new());
            for (id, number, is_first) in steps {
                if number < 25 {
                    held.extend(seats.take(&if is_first { "a" } else { "b" }.into(), flow(id), number % 4));
                } else if !held.is_empty() {
                    held.remove(number as usize % held.len());
                }
                let seated: u64 = held.iter_mut().map(|seat| u64::from(runs(seat)) * seat.claim.seats).sum();
                let levels = seats.0.lock();
                prop_assert_eq!(levels.0.values().map(|level| level.taken).sum::<u64>(), seated);
                prop_assert!(levels.0.values().all(|it| it.taken <= 17 && (it.taken > 0 || !it.has_waiters())));
            }
            drop(held);
            prop_assert!(seats.0.lock().0.values().all(Level::is_idle));
        }
    }
}
