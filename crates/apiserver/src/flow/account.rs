//! What one user holds of the server, over all their connections.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::cost::{self, Cost, Span};
use super::pace::Pace;
use super::room::{Room, Size};
use super::tally::Tally;
use crate::user::ANONYMOUS;

/// A request of up to this many bytes needs no room: the seats bound those.
const SMALL: usize = 16 << 10;
const READS: Size = Size { room: 4 * cost::MAX_BYTES, annex: 12 * cost::MAX_BYTES, line: 1024 };
/// The room also bounds what one user can put ahead of a Lease in the store's queue. The line is shorter, since each
/// request in it has the start of its body in memory.
const WRITES: Size = Size { room: 2 * cost::MAX_BYTES, annex: 16 * cost::MAX_BYTES, line: 48 };
const WATCHES: Size = Size { room: 10_000, annex: 0, line: 0 };
/// A user with this many requests waiting for room is not modest.
const MODEST_WAITING: usize = 128;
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
            reads: Room::new("large reads", READS),
            writes: Room::new("large writes", WRITES),
            watches: Room::new("watches and streams", WATCHES),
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

    /// Whether it asks no more than a busy client would. If so it is allowed more of each thing, since it is not
    /// taking all of them at once.
    pub(super) fn is_modest(&self) -> bool {
        self.reads.waiting() + self.writes.waiting() < MODEST_WAITING
            && self.refused_until.lock().saturating_duration_since(Instant::now()) < REFUSAL_BURST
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

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn the_line_for_writes_is_longer_for_a_user_who_heeds_refusals() {
        for (refusals, expected) in [(0, MODEST_WAITING), (200, WRITES.line)] {
            let account = Account::new(None);
            (0..refusals).for_each(|_| _ = account.pause_for_refusal());
            let _all = account.writes.try_take(WRITES.room as u32).unwrap();
            let mut line = Vec::new();
            for _ in 0..300 {
                let mut write = Box::pin(account.writes.take(1, account.is_modest()));
                line.extend(tokio::task::unconstrained(&mut write).now_or_never().is_none().then_some(write));
            }
            assert_eq!(line.len(), expected);
        }
    }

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
