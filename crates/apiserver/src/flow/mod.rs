//! What keeps one caller from starving the others, or from taking the server's memory.
//!
//! - A flow schema sends a request to a priority level ([`schema`]), where it takes [`seats`] or queues for them.
//! - Seats bound what waits for a disk or a webhook, but not what waits for a core. So the tasks of each user's
//!   connections take turns with those of other users ([`pace`]).
//! - A user's [`account`] bounds the bytes that their requests keep in memory.
//! - A reply is handed over as fast as it is read, and is cut off if it is not ([`delivery`]).

mod account;
mod cost;
mod delivery;
mod level;
mod link;
mod pace;
mod room;
mod schema;
mod seats;
mod table;
mod tally;

use std::sync::Arc;
use std::time::Duration;

use account::{Account, Accounts};
use cost::{Cost, Span};
pub(crate) use delivery::{Deliveries, Metered, Tether};
use http_body::Body as _;
pub(crate) use link::{Arrival, Busy, Link, UNREAD_BODY};
pub(crate) use pace::Paced;
pub(crate) use room::Place;
pub(crate) use schema::Schema;
use seats::Seat;
use table::Table;
use tokio::time::Instant;

use crate::aggregation::proxy::Spliced;
use crate::dispatch::{Inquiry, Origin};
use crate::error::ApiError;
use crate::registry::Registry;
use crate::server::Shared;
use crate::{ConfigError, Response, User, telemetry};

/// A request waits for a quarter of its time, and at most this long.
const LONGEST_WAIT: Duration = Duration::from_secs(60);
/// A longer wait is noted in the audit log.
const NOTABLE_WAIT: Duration = Duration::from_millis(500);

/// How much the server does at once, and for how long.
#[derive(Clone, Debug)]
pub struct Overload {
    /// Whether flow schemas and priority levels share out the sum of the two limits below. If not, each is a plain
    /// limit, and zero is none.
    pub priority_and_fairness: bool,
    /// How many requests may read at once.
    pub max_reads: u32,
    /// How many requests may write at once.
    pub max_writes: u32,
    /// How long a request may take until its reply begins, and a client to read the reply.
    pub request_timeout: Duration,
    /// A watch that names no timeout lasts from this long to twice as long. Zero is no limit.
    pub min_watch_timeout: Duration,
    /// How many requests one HTTP/2 connection may have open.
    pub max_streams: u32,
}

impl Default for Overload {
    fn default() -> Self {
        Self {
            priority_and_fairness: true,
            max_reads: 400,
            max_writes: 200,
            request_timeout: Duration::from_secs(60),
            min_watch_timeout: Duration::from_secs(1800),
            max_streams: 1000,
        }
    }
}

impl Overload {
    /// Refuses settings under which only exempt requests could be served.
    pub fn checked(self) -> Result<Self, ConfigError> {
        if self.priority_and_fairness && self.max_reads == 0 && self.max_writes == 0 {
            let why = "priority and fairness shares out its sum with --max-mutating-requests-inflight, which is 0";
            return Err(ConfigError::of_flag("--max-requests-inflight", why));
        }
        Ok(self)
    }
}

pub(crate) struct Flow {
    table: Table,
    pub(crate) accounts: Accounts,
}

impl Flow {
    pub(crate) fn new(settings: &Overload, registry: &Registry) -> Self {
        Self { table: Table::new(settings, registry), accounts: Accounts::default() }
    }
}

/// What a request holds while it is served.
#[derive(Default)]
pub(crate) struct Pass {
    seat: Option<Seat>,
    /// The account is kept, or the user's next connection would find a new and empty one.
    room: Option<(Arc<Place>, Arc<Account>)>,
    span: Span,
}

/// Waits until the request may go on, or refuses it with 429.
pub(crate) async fn admit(
    server: &Shared,
    inquiry: &Inquiry<'_>,
    user: &User,
    body_length: Option<usize>,
    timeout: Duration,
) -> Result<Pass, ApiError> {
    let (flow, span) = (&server.flow, Span::of(inquiry));
    let account = match inquiry.origin {
        Origin::Network { link, .. } => Some(link.serve(user, &flow.accounts)),
        Origin::Inside(_) => None,
    };
    let class = flow.table.classify(user, inquiry, span);
    let mut pass = Pass { span, ..Pass::default() };
    let cost = if class.is_exempt { Cost::default() } else { Cost::of(server, inquiry, body_length).await };
    let refuse = |reason, why: std::fmt::Arguments| {
        telemetry::count_rejection(server, Some(inquiry), reason);
        busy(why)
    };
    let mut wait = Wait { limit: LONGEST_WAIT.min(timeout / 4), since: None };

    // Room comes first, so that a request which waits for its own user's others holds no seat meanwhile.
    if let Some(account) = account.filter(|_| !class.is_exempt)
        && let Some((room, size)) = account.room_for(cost, span)
    {
        let place = match room.try_take(size) {
            Some(place) => Some(place),
            None => wait.on(room.take(size, account.is_modest())).await.flatten(),
        };
        let place =
            place.ok_or_else(|| refuse("user-limit", format_args!("this user has too many {} open", room.what)))?;
        inquiry.notes.takes(&place);
        pass.room = Some((place, account));
    }
    if let Some(level) = class.level {
        let full = |reason| refuse(reason, format_args!("the priority level {level:?} is full"));
        let width = if class.weighs { cost.seats() } else { 1 };
        let mut seat = flow.table.seats.take(&level, class.flow, width).ok_or_else(|| full("queue-full"))?;
        if seat.is_queued() {
            wait.on(seat.called()).await.ok_or_else(|| full("time-out"))?;
        }
        pass.seat = Some(seat);
    }
    if let Some(waited) = wait.since.map(|since| since.elapsed()).filter(|waited| *waited >= NOTABLE_WAIT) {
        inquiry.notes.annotate("apiserver.latency.k8s.io/apf-queue-wait", format!("{waited:?}"));
    }
    Ok(pass)
}

pub(crate) fn busy(why: impl std::fmt::Display) -> ApiError {
    ApiError::too_many_requests(format_args!("Too many requests: {why}; please try again later"))
}

/// All of one request's waiting, under one limit. A request that does not wait reads no clock.
struct Wait {
    limit: Duration,
    since: Option<Instant>,
}

impl Wait {
    async fn on<F: Future>(&mut self, event: F) -> Option<F::Output> {
        let deadline = *self.since.get_or_insert_with(Instant::now) + self.limit;
        Box::pin(tokio::time::timeout_at(deadline, event)).await.ok()
    }
}

impl Pass {
    /// For a request that waits on another server, which must not be able to hold up others by hanging. Only a
    /// user's count of watches and streams still applies.
    pub(crate) fn step_aside(self) -> Self {
        Self { seat: None, room: self.room.filter(|_| self.span != Span::Brief), span: self.span }
    }

    /// For a reply that waits on its client. In a flood all replies are slow, and more at once would not help.
    fn make_way(&self) {
        self.room.iter().filter(|(_, account)| account.is_modest()).for_each(|(place, _)| place.make_way());
    }

    /// Hands `response` what must last until it is sent. Only a reply that is still to be written keeps its seat.
    pub(crate) fn hand_to(mut self, mut response: Response) -> Response {
        if self.span != Span::Brief || response.body().size_hint().exact().is_some() {
            self.seat = None;
        }
        if let Some(Spliced(ended)) = response.extensions().get().cloned().filter(|_| self.room.is_some()) {
            // An upgraded connection outlives its reply.
            tokio::spawn(async move {
                ended.cancelled().await;
                drop(self);
            });
        } else if self.seat.is_some() || self.room.is_some() {
            response.extensions_mut().insert(Arc::new(self));
        }
        response
    }
}
