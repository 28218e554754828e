//! Keeps one cluster equal to one release. Each cluster has a keeper of its own, so a slow one holds up no other.
//!
//! A keeper decides nothing about commits. It takes an [`Order`], and gives a [`Report`].

mod foundations;
mod held;
mod link;
mod marks;
mod prune;
mod tracked;
mod vet;
mod watches;

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use held::Held;
pub(super) use link::Way;
use link::{Link, Lost, Setback};
pub(super) use marks::{Marks, Rivals};
use parking_lot::Mutex;
use setpoint_api::MicroTime;
use tokio::sync::watch;
use tokio::time::Instant;
use vet::Plan;

use super::meter::Meter;
use super::release::{Release, ReleaseId, Scope};
use super::status::Drift;
use crate::address::Address;
use crate::own_kinds::Events;
use crate::spec::DriftPolicy;
use crate::task::{Backoff, Waker, sleep_until};

const RECONNECT: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(15) };
const AFTER_DRY_RUN: Backoff = Backoff { first: Duration::from_millis(500), longest: Duration::from_secs(60) };
/// Each try makes and removes namespaces and definitions.
const AFTER_FOUNDATIONS: Backoff = Backoff { first: Duration::from_secs(30), longest: Duration::from_secs(600) };
/// For how long a dry run stands for the cluster.
const PLAN_LIFETIME: Duration = Duration::from_secs(5);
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
    /// After pruning: where objects of the Sync remain that the release lacks.
    pub(super) swept: Option<Result<BTreeSet<Scope>, String>>,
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
    trial: Option<Trial>,
}

/// The dry runs of one candidate.
struct Trial {
    of: (ReleaseId, i64),
    failures: u32,
    /// Set while the last has failed.
    retry: Option<Instant>,
    /// Of the last, if that was lately.
    plan: Option<(Plan, Instant)>,
}

pub(super) async fn run(setting: Setting) {
    let report = setting.report.lock().clone();
    let mut keeper = Keeper { setting, report, trial: None };
    let mut failures = 0;
    loop {
        let Err(Lost(cause)) = keeper.serve().await;
        failures = if keeper.report.contact == Contact::Made { 1 } else { failures + 1 };
        keeper.trial = None;
        keeper.report = Report { contact: Contact::Lost(cause), vetted: None, standing: None, ..keeper.report };
        keeper.publish();
        tokio::time::sleep(RECONNECT.pause(failures)).await;
    }
}

impl Keeper {
    async fn serve(&mut self) -> Result<Infallible, Lost> {
        let mut link = Link::open(&self.setting).await?;
        self.report.server = Some(link.server.clone());
        let mut held: Option<Held> = None;
        loop {
            let order = self.setting.orders.borrow_and_update().clone();
            self.report.current = self.report.current.take().or_else(|| order.resume.clone());
            if let Some(next) = order.next.as_ref().filter(|next| !self.has(next))
                && (order.candidate.as_ref() != Some(next) || self.clear_way(&link, next, order.generation).await?)
            {
                self.report.current = Some(Current { release: Arc::clone(next), is_complete: false });
                held = None;
            }
            if let Some(current) = &mut self.report.current {
                let held = match held.take().filter(|held| !held.needs_discovery()) {
                    Some(kept) => held.insert(kept),
                    None => held.insert(Held::new(current, &link.discover().await?)),
                };
                if order.look_after != self.report.looked && order.look_after.is_some_and(|it| it <= MicroTime::now()) {
                    link.discover().await?;
                    held.doubt_the_unhealthy();
                    self.report.looked = order.look_after;
                }
                held.tend(&link, &order).await?;
                current.is_complete = held.is_complete();
                self.report.standing = Some(held.standing());
            }
            self.report.contact = Contact::Made;
            self.publish();
            match order.candidate.as_ref().filter(|candidate| !self.has(candidate)) {
                Some(candidate) => self.vet(&link, candidate, order.generation).await?,
                None => (self.trial, self.report.vetted) = (None, None),
            }
            self.publish();
            self.wait(&mut link, held.as_mut(), &order).await?;
        }
    }

    async fn wait(&mut self, link: &mut Link, held: Option<&mut Held>, order: &Order) -> Result<(), Lost> {
        let look = order.look_after.filter(|_| order.look_after != self.report.looked && held.is_some());
        let look = look.map(|time| Instant::now() + time.since(MicroTime::now()));
        let trial = self.trial.iter().flat_map(|it| it.retry.or(it.plan.as_ref().map(|(_, expiry)| *expiry)));
        let due = trial.chain(look).chain(held.as_ref().and_then(|held| held.due())).chain(link.recheck).min();
        let news = async {
            match held {
                Some(held) => held.hear().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! {
            Ok(()) = self.setting.orders.changed() => {}
            heard = news => heard?,
            () = sleep_until(due) => {}
        }
        if let Some(trial) = &mut self.trial {
            trial.plan.take_if(|(_, expiry)| *expiry <= Instant::now());
        }
        link.keep_current().await
    }

    fn has(&self, release: &Arc<Release>) -> bool {
        self.report.current.as_ref().is_some_and(|current| current.release == *release)
    }

    /// Gives `release` a dry run, unless it has passed one, or the pause after a refusal still lasts.
    async fn vet(&mut self, link: &Link, release: &Arc<Release>, generation: i64) -> Result<(), Lost> {
        let of = (release.id.clone(), generation);
        let failures = match self.trial.as_ref().filter(|trial| trial.of == of) {
            Some(trial) if trial.retry.is_none_or(|retry| retry > Instant::now()) => return Ok(()),
            Some(trial) => trial.failures,
            None => 0,
        };
        self.trial = Some(Trial { of, failures, retry: None, plan: None });
        self.dry_run(link, release).await
    }

    async fn dry_run(&mut self, link: &Link, release: &Arc<Release>) -> Result<(), Lost> {
        match Plan::vet(link, release).await {
            Ok(plan) => {
                self.report.vetted = Some((release.id.clone(), Ok(())));
                if let Some(trial) = &mut self.trial {
                    trial.plan = Some((plan, Instant::now() + PLAN_LIFETIME));
                }
                Ok(())
            }
            Err(setback) => self.refuse(release, setback, AFTER_DRY_RUN),
        }
    }

    /// Whether `release` has passed its whole dry run, and what its objects need is in place.
    async fn clear_way(&mut self, link: &Link, release: &Arc<Release>, generation: i64) -> Result<bool, Lost> {
        self.vet(link, release, generation).await?;
        if self.trial.as_ref().is_some_and(|trial| trial.retry.is_none() && trial.plan.is_none()) {
            self.dry_run(link, release).await?;
        }
        let Some((plan, _)) = self.trial.as_mut().and_then(|trial| trial.plan.take()) else { return Ok(false) };
        match foundations::lay(link, release, &plan).await {
            Ok(()) => Ok(true),
            Err(setback) => self.refuse(release, setback, AFTER_FOUNDATIONS).map(|()| false),
        }
    }

    fn refuse(&mut self, release: &Release, setback: Setback, backoff: Backoff) -> Result<(), Lost> {
        self.report.vetted = Some((release.id.clone(), Err(setback.into_refusal()?)));
        if let Some(trial) = &mut self.trial {
            trial.failures += 1;
            trial.retry = Some(backoff.due(trial.failures));
        }
        Ok(())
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
