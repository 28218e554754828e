//! What one user holds of the server, over all their connections.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::cost::{self, Cost, Span};
use super::pace::Pace;
use super::tally::Tally;
use crate::user::ANONYMOUS;

/// A request of up to this many bytes needs no room: the seats bound those.
const SMALL: usize = 16 << 10;
const READ_ROOM: usize = 4 * cost::MAX_BYTES;
/// It also bounds what one user can put ahead of a Lease in the store's queue.
const WRITE_ROOM: usize = 2 * cost::MAX_BYTES;
const WAITING_READS: usize = 1024;
/// Fewer, since each has the start of its body in memory.
const WAITING_WRITES: usize = 48;
const MAX_WATCHES: usize = 10_000;
/// A user gets a burst of refusals at once, and then one this often. A client that ignores `Retry-After` would else
/// spend all its user's turns on being refused.
const REFUSAL_EVERY: Duration = Duration::from_millis(5);
const REFUSAL_BURST: Duration = REFUSAL_EVERY.saturating_mul(100);
/// No refusal is held back for longer than it asks its client to wait.
const LONGEST_PAUSE: Duration = Duration::from_secs(1);

pub(crate) struct Accounts {
    by_name: Mutex<HashMap<Box<str>, Weak<Account>>>,
    /// For connections that have yet to say who they are.
    pub(super) newcomers: Arc<Account>,
}

impl Default for Accounts {
    fn default() -> Self {
        Self { by_name: Mutex::default(), newcomers: Arc::new(Account::new(None)) }
    }
}

impl Accounts {
    pub(super) fn of(&self, name: &str) -> Arc<Account> {
        let mut by_name = self.by_name.lock();
        if let Some(account) = by_name.get(name).and_then(Weak::upgrade) {
            return account;
        }
        if by_name.len() == by_name.capacity() {
            by_name.retain(|_, account| account.strong_count() > 0);
            let open = by_name.len();
            by_name.reserve(open);
        }
        let account = Arc::new(Account::new(Some(name.into())));
        by_name.insert(name.into(), Arc::downgrade(&account));
        account
    }
}

pub(crate) struct Account {
    pub(super) name: Option<Box<str>>,
    pub(super) pace: Pace,
    /// What hangs up on each connection, oldest first.
    pub(super) links: Mutex<BTreeMap<u64, CancellationToken>>,
    /// The bytes of requests that were read and have yet to run.
    pub(super) unstarted: Tally,
    /// The bytes of requests whose replies have yet to begin.
    pub(super) in_hand: Tally,
    /// The bytes of replies that are made and not yet sent.
    pub(super) unsent: Tally,
    /// When its refusals so far would all be out, at the steady rate.
    refused_until: Mutex<Instant>,
    reads: Room,
    writes: Room,
    watches: Room,
}

impl Account {
    fn new(name: Option<Box<str>>) -> Self {
        Self {
            name,
            pace: Pace::default(),
            links: Mutex::default(),
            unstarted: Tally::default(),
            in_hand: Tally::default(),
            unsent: Tally::default(),
            refused_until: Mutex::new(Instant::now()),
            reads: Room::new("large reads", READ_ROOM, WAITING_READS),
            writes: Room::new("large writes", WRITE_ROOM, WAITING_WRITES),
            watches: Room::new("watches and streams", MAX_WATCHES, 0),
        }
    }

    /// Whether anyone at all can use it.
    pub(super) fn is_public(&self) -> bool {
        self.name.as_deref().is_none_or(|name| name == ANONYMOUS)
    }

    /// Counts a refusal, and gives how long to hold it back.
    pub(super) fn pause_for_refusal(&self) -> Duration {
        let (now, mut until) = (Instant::now(), self.refused_until.lock());
        let backlog = (until.saturating_duration_since(now) + REFUSAL_EVERY).min(REFUSAL_BURST + LONGEST_PAUSE);
        *until = now + backlog;
        backlog.saturating_sub(REFUSAL_BURST)
    }

    /// The room that a request needs, and how much of it.
    pub(super) fn room_for(&self, cost: Cost, span: Span) -> Option<(&Room, u32)> {
        match cost {
            _ if span != Span::Brief => Some((&self.watches, 1)),
            _ if cost.bytes() <= SMALL => None,
            Cost::Write(_) => Some((&self.writes, cost.bytes() as u32)),
            _ => Some((&self.reads, cost.bytes() as u32)),
        }
    }
}

/// A bounded amount, with a bounded line for it.
pub(super) struct Room {
    pub(super) what: &'static str,
    space: Arc<Semaphore>,
    waiting: Tally,
    max_waiting: usize,
}

impl Room {
    fn new(what: &'static str, size: usize, max_waiting: usize) -> Self {
        Self { what, space: Arc::new(Semaphore::new(size)), waiting: Tally::default(), max_waiting }
    }

    pub(super) fn try_take(&self, size: u32) -> Option<OwnedSemaphorePermit> {
        self.space.clone().try_acquire_many_owned(size).ok()
    }

    /// `None` if the line is full.
    pub(super) async fn take(&self, size: u32) -> Option<OwnedSemaphorePermit> {
        let _place = (self.waiting.get() < self.max_waiting).then(|| self.waiting.add(1))?;
        self.space.clone().acquire_many_owned(size).await.ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn only_a_long_run_of_refusals_is_held_back() {
        let account = Account::new(None);
        let pauses = Vec::from_iter((0..1000).map(|_| account.pause_for_refusal()));
        assert_eq!([pauses[99], pauses[100], pauses[999]], [Duration::ZERO, REFUSAL_EVERY, LONGEST_PAUSE]);
        tokio::time::advance(2 * LONGEST_PAUSE).await;
        assert_eq!(account.pause_for_refusal(), Duration::ZERO);
    }

    #[test]
    fn an_account_lasts_while_it_is_used_and_no_longer() {
        let accounts = Accounts::default();
        let kept = accounts.of("ann");
        (0..1000).for_each(|number| drop(accounts.of(&number.to_string())));
        assert!(Arc::ptr_eq(&kept, &accounts.of("ann")));
        assert!(accounts.by_name.lock().len() < 20);
    }
}
