//! One priority level: its seats, and the queues for them.
//!
//! A flow's hash deals it a hand of queues, and its request joins the shortest. So a busy flow fills only its own hand,
//! and another flow almost surely has a queue outside it. The queue that has had the least seat time goes next.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;

/// What a request is taken to last, until it is over and the truth is known.
const GUESS: Duration = Duration::from_millis(3);
/// One flow leaves this fraction of the seats to the others, since it may sit on its own for as long as it likes.
const SPARED: u64 = 8;

/// In seats.
#[derive(Clone, Copy, Default)]
pub(super) struct Limits {
    pub(super) nominal: u64,
    pub(super) lendable: u64,
    pub(super) borrowable: u64,
    pub(super) is_exempt: bool,
    /// `None` if what cannot start is refused.
    pub(super) queuing: Option<Queuing>,
}

#[derive(Clone, Copy)]
pub(super) struct Queuing {
    pub(super) queues: u64,
    /// From one to `queues`.
    pub(super) hand: u64,
    pub(super) length: u64,
}

#[derive(Clone, Copy, Default)]
pub(super) struct FlowId {
    pub(super) hash: u64,
    /// Whether its schema tells flows apart.
    pub(super) has_rivals: bool,
}

/// What one request asks of a level.
#[derive(Clone, Copy)]
pub(super) struct Claim {
    pub(super) flow: FlowId,
    pub(super) seats: u64,
}

/// A request's place in a queue.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    queue: u64,
    number: u64,
}

#[derive(Default)]
pub(super) struct Level {
    pub(super) limits: Limits,
    pub(super) taken: u64,
    /// The seats of each flow that holds any.
    flows: BTreeMap<u64, u64>,
    /// Only those with a request that waits or runs, since a level may have millions.
    queues: BTreeMap<u64, Queue>,
    waiting: usize,
    /// The seat time of the queue that was last served. One that was empty starts here, with no credit.
    clock: Duration,
    tickets: u64,
}

#[derive(Default)]
struct Queue {
    waiters: VecDeque<Waiter>,
    running: usize,
    seat_time: Duration,
}

struct Waiter {
    number: u64,
    claim: Claim,
    call: oneshot::Sender<()>,
}

impl Level {
    pub(super) fn is_idle(&self) -> bool {
        self.taken == 0 && self.waiting == 0
    }

    pub(super) fn has_waiters(&self) -> bool {
        self.waiting > 0
    }

    /// No request is so wide that a few of them shut out a whole level.
    pub(super) fn claim(&self, flow: FlowId, seats: u32) -> Claim {
        let Limits { nominal, queuing, .. } = self.limits;
        let widest = (nominal * 15).div_ceil(100).min(nominal / queuing.map_or(1, |queuing| queuing.hand));
        Claim { flow, seats: widest.min(seats.into()).max(1) }
    }

    /// Whether `claim` can start now, if the level may have `capacity` seats.
    ///
    /// As in Kubernetes, a level with no seats serves one request at a time if it has no queues, and else none.
    pub(super) fn has_room(&self, claim: Claim, capacity: u64) -> bool {
        self.limits.is_exempt
            || (self.taken == 0 && (capacity > 0 || self.limits.queuing.is_none()))
            || (self.taken + claim.seats <= capacity && self.is_within_share(claim, capacity))
    }

    fn is_within_share(&self, claim: Claim, capacity: u64) -> bool {
        let held = self.flows.get(&claim.flow.hash).filter(|_| claim.flow.has_rivals);
        held.is_none_or(|held| held + claim.seats <= capacity - capacity / SPARED)
    }

    pub(super) fn seat(&mut self, claim: Claim) {
        self.taken += claim.seats;
        *self.flows.entry(claim.flow.hash).or_default() += claim.seats;
    }

    pub(super) fn unseat(&mut self, claim: Claim) {
        self.taken -= claim.seats;
        if let Entry::Occupied(mut held) = self.flows.entry(claim.flow.hash) {
            *held.get_mut() -= claim.seats;
            if *held.get() == 0 {
                held.remove();
            }
        }
    }

    /// `None` if the level has no queues, or the flow's are full.
    pub(super) fn enqueue(&mut self, claim: Claim) -> Option<(Ticket, oneshot::Receiver<()>)> {
        let queuing = self.limits.queuing?;
        let load = |index: &u64| self.queues.get(index).map_or((0, 0), |queue| (queue.waiters.len(), queue.running));
        let index = deal(claim.flow.hash, queuing).into_iter().min_by_key(load)?;
        if load(&index).0 as u64 >= queuing.length {
            return None;
        }
        let (queue, (call, called)) = (self.queues.entry(index).or_default(), oneshot::channel());
        if queue.waiters.is_empty() {
            queue.seat_time = queue.seat_time.max(self.clock);
        }
        self.tickets += 1;
        self.waiting += 1;
        queue.waiters.push_back(Waiter { number: self.tickets, claim, call });
        Some((Ticket { queue: index, number: self.tickets }, called))
    }

    /// The queue whose turn it is, if its first request can start. A wide one is not overtaken while it waits.
    pub(super) fn next(&self, capacity: u64) -> Option<u64> {
        let heads = self.queues.iter().filter_map(|(index, queue)| Some((*index, queue, queue.waiters.front()?)));
        let (index, _, head) = heads
            .filter(|(.., head)| self.is_within_share(head.claim, capacity))
            .min_by_key(|(_, queue, head)| (queue.seat_time, head.number))?;
        self.has_room(head.claim, capacity).then_some(index)
    }

    /// Seats the first request of a queue.
    pub(super) fn call(&mut self, index: u64) {
        let Some(queue) = self.queues.get_mut(&index) else { return };
        let Some(Waiter { claim, call, .. }) = queue.waiters.pop_front() else { return };
        self.clock = self.clock.max(queue.seat_time);
        queue.seat_time += GUESS * claim.seats as u32;
        queue.running += 1;
        self.waiting -= 1;
        self.seat(claim);
        // A request that has just given up learns in `leave` that it has a seat to give back.
        let _ = call.send(());
    }

    /// For a request that has queued, whether it was called or not. If so, it has run for `time`.
    pub(super) fn leave(&mut self, ticket: Ticket, claim: Claim, time: Duration) {
        let Entry::Occupied(mut entry) = self.queues.entry(ticket.queue) else { return };
        let queue = entry.get_mut();
        let place = queue.waiters.binary_search_by_key(&ticket.number, |waiter| waiter.number);
        if let Ok(place) = place {
            queue.waiters.remove(place);
            self.waiting -= 1;
        } else {
            let seats = claim.seats as u32;
            queue.seat_time = (queue.seat_time + time * seats).saturating_sub(GUESS * seats);
            queue.running -= 1;
        }
        if queue.waiters.is_empty() && queue.running == 0 {
            entry.remove();
        }
        if place.is_err() {
            self.unseat(claim);
        }
    }
}

/// Distinct queues, the same each time for one hash.
fn deal(hash: u64, Queuing { queues, hand, .. }: Queuing) -> Vec<u64> {
    let (mut random, mut dealt) = (fastrand::Rng::with_seed(hash), Vec::new());
    // Floyd's way of sampling, which needs no deck.
    for last in queues - hand..queues {
        let card = random.u64(..=last);
        dealt.push(if dealt.contains(&card) { last } else { card });
    }
    dealt
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn a_hand_has_distinct_queues_of_the_level(hash: u64, hand in 1..16_u64, more in 0..20_u64) {
            let dealt = BTreeSet::from_iter(deal(hash, Queuing { queues: hand + more, hand, length: 1 }));
            prop_assert_eq!(dealt.len() as u64, hand);
            prop_assert!(dealt.last() < Some(&(hand + more)));
        }
    }
}
