//! How much happened in a history, and whether that is enough for a clean verdict to mean anything.

use std::collections::HashSet;
use std::fmt;

use crate::Result;
use crate::history::{Answer, History, Request, Step};

/// The least number of acknowledged writes, of answered reads and of events, for each fault.
const PER_FAULT: usize = 5;

#[derive(Default)]
pub(crate) struct Tally {
    creates: usize,
    updates: usize,
    deletes: usize,
    gets: usize,
    lists: usize,
    /// Writes that were answered with 404 or 409.
    mismatches: usize,
    refused: usize,
    unknown: usize,
    /// Unknown creates and updates that a watcher saw.
    unknown_stored: usize,
    events: usize,
    bookmarks: usize,
    /// Watches that went on from an earlier one, and gave something.
    resumed: usize,
    resumed_elsewhere: usize,
    expired: usize,
}

impl Tally {
    pub(crate) fn of(history: &History) -> Self {
        let (mut tally, mut watched) = (Self::default(), HashSet::new());
        for watcher in &history.watchers {
            // The server that last gave something, and the one that has yet to.
            let (mut previous, mut opened) = (None, None);
            for (_, step) in &watcher.steps {
                match step {
                    Step::Listed(_) => previous = None,
                    Step::Opened { server } => opened = Some(*server),
                    Step::Expired => tally.expired += 1,
                    Step::Bookmark(_) => tally.bookmarks += 1,
                    Step::Event(event) => {
                        tally.events += 1;
                        watched.insert(event.version.stamp);
                    }
                }
                if matches!(step, Step::Event(_) | Step::Bookmark(_))
                    && let Some(server) = opened.take()
                    && let Some(previous) = previous.replace(server)
                {
                    tally.resumed += 1;
                    tally.resumed_elsewhere += usize::from(previous != server);
                }
            }
        }
        for operation in &history.operations {
            match (operation.request, &operation.answer) {
                (request, Answer::Refused(_)) => tally.refused += usize::from(request.is_write()),
                (request, Answer::Unknown(_)) => {
                    tally.unknown += usize::from(request.is_write());
                    tally.unknown_stored += usize::from(request.stamp().is_some_and(|it| watched.contains(&it)));
                }
                (Request::Get { .. }, _) => tally.gets += 1,
                (Request::List, _) => tally.lists += 1,
                (_, Answer::Missing | Answer::Conflict) => tally.mismatches += 1,
                (Request::Create { .. }, _) => tally.creates += 1,
                (Request::Update { .. }, _) => tally.updates += 1,
                (Request::Delete { .. }, _) => tally.deletes += 1,
            }
        }
        tally
    }

    pub(crate) fn suffices(&self, faults: usize, servers: usize) -> Result {
        let many = PER_FAULT * faults;
        let demands = [
            ("acknowledged writes", self.creates + self.updates + self.deletes, many),
            ("answered reads", self.gets + self.lists, many),
            ("events", self.events, many),
            ("creates", self.creates, 1),
            ("updates", self.updates, 1),
            ("deletes", self.deletes, 1),
            ("lists", self.lists, 1),
            ("bookmarks", self.bookmarks, 1),
            // The embedded store keeps no history across a restart, so most of its watchers list again.
            ("resumed watches", self.resumed, faults.div_ceil(20)),
            ("watches resumed on another server", self.resumed_elsewhere, if servers > 1 { faults } else { 0 }),
        ];
        match demands.into_iter().find(|(_, count, least)| count < least) {
            Some((what, count, least)) => Err(format!("too little happened: {count} {what}, of {least} needed").into()),
            None => Ok(()),
        }
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { creates, updates, deletes, gets, lists, mismatches, refused, unknown, unknown_stored, .. } = self;
        let Self { events, bookmarks, resumed, resumed_elsewhere, expired, .. } = self;
        let acknowledged = creates + updates + deletes;
        write!(
            formatter,
            "  writes:  {acknowledged} acknowledged ({creates} creates, {updates} updates, {deletes} deletes), \
             {mismatches} in conflict, {refused} refused, {unknown} unknown ({unknown_stored} seen stored)\n  \
             reads:   {gets} gets, {lists} lists\n  \
             watches: {events} events, {bookmarks} bookmarks, {resumed} resumed ({resumed_elsewhere} on another \
             server), {expired} expired"
        )
    }
}
