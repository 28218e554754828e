//! One connection's part in an account. It belongs to the user of its latest request.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use http::Request;
use http_body::Body;
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::account::{Account, Accounts};
use super::tally::{Part, Tally};
use crate::User;

/// Past this, the account's oldest connection is closed. To refuse the newest would let strangers lock everyone out.
const MAX_LINKS: usize = 4096;
/// While an account has more bytes of requests that have yet to run, its connections are not read.
const MAX_UNSTARTED: usize = 2 << 20;
/// In bytes, for requests that wait to be identified, for room or for a seat, and those that run.
const MAX_IN_HAND: usize = 16 << 20;
/// What a request is taken to hold, beside its headers and its body.
const REQUEST_BYTES: usize = 4096;
/// How much of a body can arrive before it is asked for.
pub(crate) const UNREAD_BODY: u32 = 64 << 10;

pub(crate) struct Link {
    id: u64,
    account: Mutex<Arc<Account>>,
    activity: Mutex<Activity>,
    /// The bytes of its replies that are made and not yet sent.
    pub(super) unsent: Tally,
    /// Whether a stream has just handed much to the connection's task.
    pub(super) has_output: AtomicBool,
    /// Closes the connection at once.
    pub(crate) hang_up: CancellationToken,
}

struct Activity {
    /// Requests whose replies have yet to end.
    open: usize,
    ever: u64,
    idle_since: Instant,
}

/// Keeps a connection from counting as idle.
pub(crate) struct Busy(pub(super) Arc<Link>);

/// A request that has just been read.
pub(crate) struct Arrival {
    pub(crate) busy: Busy,
    pub(crate) unstarted: Part,
    /// `None` if the account has too much in hand to take it on.
    pub(crate) in_hand: Option<Part>,
}

impl Link {
    pub(crate) fn new(accounts: &Accounts) -> Arc<Self> {
        static IDS: AtomicU64 = AtomicU64::new(0);
        let link = Self {
            id: IDS.fetch_add(1, Ordering::Relaxed),
            account: Mutex::new(accounts.newcomers.clone()),
            activity: Mutex::new(Activity { open: 0, ever: 0, idle_since: Instant::now() }),
            unsent: Tally::default(),
            has_output: AtomicBool::new(false),
            hang_up: CancellationToken::new(),
        };
        link.join(&accounts.newcomers);
        Arc::new(link)
    }

    pub(super) fn account(&self) -> Arc<Account> {
        self.account.lock().clone()
    }

    /// Moves to the account of `user`, and returns that.
    pub(crate) fn serve(&self, user: &User, accounts: &Accounts) -> Arc<Account> {
        let mut account = self.account.lock();
        if account.name.as_deref() != Some(user.name()) {
            account.links.lock().remove(&self.id);
            *account = accounts.of(user.name());
            self.join(&account);
        }
        account.clone()
    }

    fn join(&self, account: &Account) {
        let mut links = account.links.lock();
        if links.len() >= MAX_LINKS {
            links.pop_first().inspect(|(_, hang_up)| hang_up.cancel());
        }
        links.insert(self.id, self.hang_up.clone());
    }

    /// Whether nobody has shown credentials on it.
    pub(crate) fn is_strange(&self) -> bool {
        self.account.lock().is_public()
    }

    /// Whether more requests should be left in the socket for now.
    pub(crate) fn is_behind(&self) -> bool {
        self.account.lock().unstarted.get() > MAX_UNSTARTED
    }

    pub(super) fn is_idle(&self) -> bool {
        self.activity.lock().open == 0
    }

    /// How many requests it has brought.
    pub(crate) fn requests(&self) -> u64 {
        self.activity.lock().ever
    }

    /// A connection may always have one request, so that a health check passes whatever other strangers do.
    pub(crate) fn arrive<B: Body>(self: &Arc<Self>, request: &Request<B>) -> Arrival {
        let headers: usize = request.headers().iter().map(|(name, value)| name.as_str().len() + value.len()).sum();
        let url = request.uri().path_and_query().map_or(0, |it| it.as_str().len());
        let body = request.body().size_hint().upper().unwrap_or(u64::MAX).min(UNREAD_BODY.into());
        let bytes = REQUEST_BYTES + url + headers + body as usize;
        let (account, mut activity) = (self.account(), self.activity.lock());
        let fits = activity.open == 0 || account.in_hand.get() + bytes <= MAX_IN_HAND;
        activity.open += 1;
        activity.ever += 1;
        let in_hand = fits.then(|| account.in_hand.add(bytes));
        Arrival { busy: Busy(self.clone()), unstarted: account.unstarted.add(bytes), in_hand }
    }

    /// Waits until a 429 may be sent.
    pub(crate) async fn pace_refusal(&self) {
        let pause = self.account().pause_for_refusal();
        if !pause.is_zero() {
            tokio::time::sleep(pause).await;
        }
    }

    /// Waits until it has had no request open for `time`.
    pub(crate) async fn idle_for(&self, time: Duration) {
        loop {
            let Activity { open, idle_since, .. } = *self.activity.lock();
            let idle = if open == 0 { idle_since.elapsed() } else { Duration::ZERO };
            if idle >= time {
                return;
            }
            tokio::time::sleep(time - idle).await;
        }
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.account.get_mut().links.lock().remove(&self.id);
    }
}

impl Clone for Busy {
    fn clone(&self) -> Self {
        self.0.activity.lock().open += 1;
        Self(self.0.clone())
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        let mut activity = self.0.activity.lock();
        activity.open -= 1;
        if activity.open == 0 {
            activity.idle_since = Instant::now();
        }
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_request_that_waits_is_no_larger_than_it_is_taken_to_be() {
        fn size_of_result<A, B, C, R>(_: fn(A, B, C) -> R) -> usize {
            size_of::<R>()
        }
        let size = size_of_result(crate::dispatch::answer);
        assert!(size <= REQUEST_BYTES, "{size}");
    }

    #[tokio::test]
    async fn a_crowd_of_strangers_pushes_out_its_oldest_and_no_user() {
        let accounts = Accounts::default();
        let known = Link::new(&accounts);
        known.serve(&User::new("ann", ["dev"]), &accounts);
        let crowd = Vec::from_iter((0..MAX_LINKS + 2).map(|_| Link::new(&accounts)));
        assert_eq!(crowd.iter().rposition(|link| link.hang_up.is_cancelled()), Some(1));
        assert!(!known.hang_up.is_cancelled());
    }

    #[tokio::test]
    async fn requests_in_hand_count_by_their_headers_and_a_connection_may_always_have_one() {
        let accounts = Accounts::default();
        let request = Request::builder().header("a", "b".repeat(MAX_IN_HAND / 64)).body(String::new()).unwrap();
        let link = Link::new(&accounts);
        let held = Vec::from_iter((0..100).map(|_| link.arrive(&request)));
        assert_eq!(held.iter().filter(|arrival| arrival.in_hand.is_some()).count(), 63);
        assert!(Link::new(&accounts).arrive(&request).in_hand.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn idleness_counts_from_the_end_of_the_last_reply() {
        let (link, minute) = (Link::new(&Accounts::default()), Duration::from_secs(60));
        let request = link.arrive(&Request::new(String::new()));
        tokio::time::advance(10 * minute).await;
        assert!(link.idle_for(minute).now_or_never().is_none());
        drop(request);
        let start = Instant::now();
        link.idle_for(minute).await;
        assert_eq!(start.elapsed(), minute);
    }
}
