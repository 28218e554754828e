//! Keeps one cluster equal to one release. Each cluster has a keeper of its own, so a slow one holds up no other.
//!
//! A keeper decides nothing about commits. It takes an [`Order`], and gives a [`Report`].

mod foundations;
mod held;
mod link;
mod marks;
mod prune;
mod tracked;
mod trial;
mod vet;
mod watches;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use held::Held;
pub(super) use link::Way;
use link::{Link, Lost};
pub(super) use marks::{Marks, Rivals};
use parking_lot::Mutex;
pub(super) use prune::Swept;
use setpoint_api::MicroTime;
use tokio::sync::watch;
use tokio::time::Instant;
use trial::Trial;

use super::meter::Meter;
use super::release::{Release, ReleaseId, Scope};
use super::status::Drift;
use crate::address::Address;
use crate::own_kinds::Events;
use crate::spec::DriftPolicy;
use crate::task::{Backoff, Waker, sleep_until};

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(15) };
/// How many objects are worked on at once.
const AT_ONCE: usize = 8;

#[derive(Clone, Default, PartialEq)]
pub(super) struct Order {
    /// The Sync's. After a change, what was refused is tried again at once.
    pub(super) generation: i64,
    /// What the cluster had before this keeper began.
    pub(super) resume: Option<Current>,
    /// To be given a dry run.
    pub(super) candidate: Option<Arc<Release>>,
    /// To be applied: after a dry run if it is the candidate, and otherwise as far as the cluster takes it.
    pub(super) next: Option<Arc<Release>>,
    /// Where to prune, while the cluster has that release.
    pub(super) sweep: Option<(ReleaseId, BTreeSet<Scope>)>,
    pub(super) drift: DriftPolicy,
    /// A time from which on what is unhealthy must have been read anew. A watch that is cut off just falls silent.
    pub(super) look_after: Option<MicroTime>,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Current {
    pub(super) release: Arc<Release>,
    /// Whether every object has been applied.
    pub(super) is_complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Report {
    pub(super) contact: Contact,
    /// Its address, which is empty for this cluster.
    pub(super) server: Option<String>,
    pub(super) vetted: Option<(ReleaseId, Result<(), String>)>,
    pub(super) current: Option<Current>,
    /// Of `current`, while there is contact.
    pub(super) standing: Option<Standing>,
    /// The last `look_after` that was obeyed.
    pub(super) looked: Option<MicroTime>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Contact {
    #[default]
    Pending,
    Made,
    Lost(String),
}

/// How the objects of a release stand.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Standing {
    pub(super) errors: Sample<String>,
    /// Each with the rest of a sentence about it.
    pub(super) unhealthy: Sample<(Address, String)>,
    pub(super) drift: Sample<Drift>,
    pub(super) drifted_objects: usize,
    /// Why some objects are polled.
    pub(super) blindness: Option<String>,
    pub(super) swept: Option<Swept>,
}

/// The first of a number of things.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Sample<T> {
    pub(super) first: Vec<T>,
    pub(super) total: usize,
}

/// What a keeper starts from.
#[derive(Clone)]
pub(super) struct Setting {
    pub(super) way: Way,
    pub(super) marks: Marks,
    pub(super) events: Events,
    pub(super) meter: Meter,
    pub(super) orders: watch::Receiver<Order>,
    pub(super) report: Arc<Mutex<Report>>,
    pub(super) waker: Waker,
}

struct Keeper {
    setting: Setting,
    report: Report,
}

pub(super) async fn run(setting: Setting) {
    let report = setting.report.lock().clone();
    let mut keeper = Keeper { setting, report };
    let mut failures = 0;
    loop {
        let Err(Lost(cause)) = keeper.serve().await;
        failures = if keeper.report.contact == Contact::Made { 1 } else { failures + 1 };
        keeper.report = Report { contact: Contact::Lost(cause), vetted: None, standing: None, ..keeper.report };
        keeper.publish();
        tokio::time::sleep(RECONNECT.pause(failures)).await;
    }
}

impl Keeper {
    async fn serve(&mut self) -> Result<Infallible, Lost> {
        let mut link = Link::open(&self.setting).await?;
        self.report.server = Some(link.server.clone());
        let (mut held, mut trial) = (None::<Held>, None::<Trial>);
        loop {
            let order = self.setting.orders.borrow_and_update().clone();
            self.report.current = self.report.current.take().or_else(|| order.resume.clone());
            while let Some(release) = self.steer(&link, &order, &mut trial) {
                (self.report.current, held) = (Some(Current { release, is_complete: false }), None);
            }
            self.report.vetted = trial.as_ref().and_then(Trial::verdict);
            if let Some(current) = &mut self.report.current {
                let held = match held.take().filter(|held| !held.needs_discovery()) {
                    Some(kept) => held.insert(kept),
                    None => held.insert(Held::new(current, &link, &link.discover().await?)),
                };
                if order.look_after != self.report.looked && order.look_after.is_some_and(|it| it <= MicroTime::now()) {
                    link.discover().await?;
                    held.doubt_the_unhealthy();
                    self.report.looked = order.look_after;
                }
                held.tend(&link, &order, trial.as_ref().is_some_and(Trial::is_laying)).await?;
                current.is_complete = held.is_complete();
                self.report.standing = Some(held.standing());
            }
            self.report.contact = Contact::Made;
            self.publish();
            self.wait(&link, &order, held.as_mut(), trial.as_mut()).await?;
            link.keep_current().await?;
        }
    }

    /// Keeps the trial in step with the order. Gives the release that is to be applied now, if there is one.
    fn steer(&self, link: &Link, order: &Order, trial: &mut Option<Trial>) -> Option<Arc<Release>> {
        if trial.as_ref().is_some_and(Trial::is_laying) {
            return None;
        }
        if let Some(cleared) = trial.take_if(|trial| trial.is_cleared()) {
            return Some(cleared.release);
        }
        let is_new = |release: &&Arc<Release>| self.report.current.as_ref().is_none_or(|it| it.release != **release);
        let (candidate, next) = (order.candidate.as_ref().filter(is_new), order.next.as_ref().filter(is_new));
        *trial = candidate.map(|candidate| {
            let going = trial.take().filter(|trial| trial.is_of(candidate, order.generation));
            going.unwrap_or_else(|| Trial::begin(link, candidate, order.generation))
        });
        match trial.as_mut().filter(|_| next == candidate) {
            Some(trial) => {
                trial.go_on(link);
                None
            }
            None => next.cloned(),
        }
    }

    async fn wait(
        &mut self,
        link: &Link,
        order: &Order,
        held: Option<&mut Held>,
        trial: Option<&mut Trial>,
    ) -> Result<(), Lost> {
        let look = order.look_after.filter(|_| order.look_after != self.report.looked && held.is_some());
        let look = look.map(|time| Instant::now() + time.since(MicroTime::now()));
        let due = look.into_iter().chain(held.as_ref().and_then(|held| held.due())).chain(link.recheck).min();
        tokio::select! {
            Ok(()) = self.setting.orders.changed() => Ok(()),
            Some(heard) = OptionFuture::from(held.map(Held::hear)) => heard,
            Some(stepped) = OptionFuture::from(trial.map(|trial| trial.advance(link))) => stepped,
            () = sleep_until(due) => Ok(()),
        }
    }

    fn publish(&self) {
        let shown = &mut *self.setting.report.lock();
        if *shown != self.report {
            shown.clone_from(&self.report);
            self.setting.waker.wake();
        }
    }
}

impl Standing {
    /// The first objects that are yet to become healthy, or to go.
    pub(super) fn awaited(&self) -> impl Iterator<Item = &Address> {
        let going = if let Some(Swept::Awaits(address)) = &self.swept { Some(address) } else { None };
        self.unhealthy.first.iter().map(|(address, _)| address).chain(going)
    }

    pub(super) fn is_healthy(&self) -> bool {
        self.errors.total == 0 && self.unhealthy.total == 0
    }
}

impl<T> Default for Sample<T> {
    fn default() -> Self {
        Self { first: Vec::new(), total: 0 }
    }
}

impl<T> FromIterator<T> for Sample<T> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        let mut items = items.into_iter();
        let first = Vec::from_iter(items.by_ref().take(super::status::MOST_LISTED));
        Self { total: first.len() + items.count(), first }
    }
}

/// Runs a few of `all` at a time, and gives their outcomes in order.
async fn together<T>(all: Vec<impl Future<Output = Result<T, Lost>>>) -> Result<Vec<T>, Lost> {
    use futures_util::{StreamExt, TryStreamExt};
    futures_util::stream::iter(all).buffered(AT_ONCE).try_collect().await
}
