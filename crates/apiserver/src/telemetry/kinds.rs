//! Each kind's convergence, from the changes that the store publishes. So every server of a cluster sees all of them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};
use setpoint_api::Time;
use setpoint_convergence::{Cause, Ledger, Outcome, Rule, State, last_written};
use setpoint_store::{Change, Collection, Object};
use setpoint_telemetry::metrics::{Counter, Family, Histogram, Metrics, OTHER};
use tokio::time::Instant;

use super::restarts::Controllers;
use crate::registry::{Handler, Names, Registry};

/// Custom kinds have labels of their own up to the first number, and up to the second once they have an object.
const MOST_NAMED: (usize, usize) = (250, 500);
const BOUNDS: &[f64] =
    &[0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0];

pub(crate) struct Kinds {
    pub(super) series: Arc<Series>,
    /// By group, and then by plural.
    all: RwLock<HashMap<String, HashMap<String, Followed>>>,
}

/// The collection holds its tracker, so the tracker cannot hold it.
pub(super) type Followed = (Arc<Tracker>, Collection);

pub(super) struct Series {
    reconciles: Family<Counter, 3>,
    durations: Family<Histogram, 3>,
    drifts: Family<Counter, 2>,
    pub(super) restarts: Family<Counter, 2>,
    pub(super) throttled: Family<Counter, 2>,
    pub(super) forbidden: Family<Counter, 2>,
    named: AtomicUsize,
    began: Instant,
}

pub(super) struct Tracker {
    series: Arc<Series>,
    /// `None` for a kind that has no status.
    rule: Option<Rule>,
    group: String,
    /// `None` for a custom kind that is counted with the others.
    kind: RwLock<Option<Arc<str>>>,
    books: Mutex<Books>,
    pub(super) controllers: Controllers,
}

#[derive(Default)]
struct Books {
    ledger: Ledger,
    /// The name that it is to have, while it has none.
    unnamed: Option<Arc<str>>,
    has_adopted: bool,
}

impl Kinds {
    pub(super) fn new(metrics: &Metrics, registry: &Registry) -> Self {
        let of_kind = |name, help| metrics.counters(name, help, ["group", "kind"]);
        let series = Series {
            reconciles: metrics.counters(
                "setpoint_reconciles_total",
                "Times that an object converged, or that its status came to name a problem",
                ["group", "kind", "result"],
            ),
            durations: metrics.histograms(
                "setpoint_convergence_seconds",
                "From a change, a drift or a deletion until the object had converged or gone",
                ["group", "kind", "cause"],
                BOUNDS,
            ),
            drifts: of_kind("setpoint_drifts_total", "Times that an object fell behind with the same spec"),
            restarts: of_kind(
                "setpoint_controller_restarts_total",
                "Times that a writer of the kind's status started its cache afresh",
            ),
            throttled: of_kind("setpoint_throttled_requests_total", "Requests that were answered with 429"),
            forbidden: of_kind("setpoint_forbidden_requests_total", "Requests that were answered with 403"),
            named: AtomicUsize::new(0),
            began: Instant::now(),
        };
        let kinds = Self { series: Arc::new(series), all: RwLock::default() };
        for place in registry.places().iter().filter(|place| place.subresource.is_empty()) {
            let Names { group, version, plural, .. } = &*place.resource;
            if let Some(Handler::Stored(served)) = registry.find([group, version, plural, ""]) {
                kinds.follow(&served.storage.resource, served.collection());
            }
        }
        kinds
    }

    /// For a resource as it is stored. A custom one may come again, under another name for its kind.
    pub(crate) fn follow(&self, resource: &Names, collection: &Collection) {
        let mut all = self.all.write();
        let of_group = all.entry(resource.group.clone()).or_default();
        let (tracker, _) = of_group.entry(resource.plural.clone()).or_insert_with(|| {
            let tracker = Arc::new(Tracker {
                series: self.series.clone(),
                rule: if resource.is_custom { Some(Rule::CUSTOM) } else { Rule::of(&resource.group, &resource.kind) },
                group: resource.group.clone(),
                kind: RwLock::new((!resource.is_custom).then(|| resource.kind.as_str().into())),
                books: Mutex::default(),
                controllers: Controllers::default(),
            });
            if let Some(rule) = tracker.rule {
                let tracker = tracker.clone();
                collection.observe(move |change| tracker.note(rule, change));
            }
            (tracker, collection.clone())
        });
        if tracker.kind.read().as_deref() != Some(&resource.kind) {
            tracker.rename(Some(&resource.kind));
        }
    }

    pub(super) fn forget(&self, group: &str, plural: &str) {
        if let Some(tracker) = self.find(group, plural).filter(|tracker| tracker.rule.is_some_and(Rule::is_custom)) {
            tracker.rename(None);
        }
    }

    pub(super) fn find(&self, group: &str, plural: &str) -> Option<Arc<Tracker>> {
        Some(self.all.read().get(group)?.get(plural)?.0.clone())
    }

    /// Each with its plural.
    pub(super) fn all(&self) -> Vec<(String, Followed)> {
        self.all.read().values().flatten().map(|(plural, followed)| (plural.clone(), followed.clone())).collect()
    }
}

impl Series {
    /// On the ledgers' clock.
    pub(super) fn now(&self) -> f64 {
        self.began.elapsed().as_secs_f64()
    }

    /// A rate misses the first step of a series that has not been seen at zero.
    pub(super) fn start_at_zero(&self, [group, kind]: [&str; 2]) {
        ["success", "failure"].into_iter().for_each(|result| drop(self.reconciles.get([group, kind, result])));
        self.durations.get([group, kind, Cause::Change.as_str()]);
        self.of_kinds().into_iter().for_each(|family| drop(family.get([group, kind])));
    }

    fn of_kinds(&self) -> [&Family<Counter, 2>; 4] {
        [&self.drifts, &self.restarts, &self.throttled, &self.forbidden]
    }

    fn count(&self, [group, kind]: [&str; 2], outcome: Outcome) {
        if outcome.drifted {
            self.drifts.get([group, kind]).inc();
        }
        if outcome.failed || outcome.ended.is_some() {
            self.reconciles.get([group, kind, if outcome.failed { "failure" } else { "success" }]).inc();
        }
        if let Some((cause, Some(seconds))) = outcome.ended {
            self.durations.get([group, kind, cause.as_str()]).observe(seconds);
        }
    }

    fn forget(&self, group: &str, kind: &str) {
        let labels = [("group", group), ("kind", kind)];
        self.reconciles.remove(&labels);
        self.durations.remove(&labels);
        self.of_kinds().into_iter().for_each(|family| family.remove(&labels));
        self.named.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Tracker {
    /// Calls `reader` with the values of `group` and `kind`.
    pub(super) fn with_labels<T>(&self, reader: impl FnOnce([&str; 2]) -> T) -> T {
        let kind = self.kind.read().clone();
        reader(kind.as_deref().map_or([OTHER; 2], |kind| [&self.group, kind]))
    }

    pub(super) fn is_named(&self) -> bool {
        self.kind.read().is_some()
    }

    /// Calls `reader` with the ledger, if the kind reports a status. The first call goes through all objects.
    pub(super) fn read(&self, collection: &Collection, reader: impl FnOnce(&Ledger)) {
        let Some(rule) = self.rule else { return };
        let must_adopt = {
            let mut books = self.books.lock();
            books.ledger.take_omissions() || !books.has_adopted
        };
        if must_adopt {
            collection.snapshot().iter().for_each(|object| self.adopt(rule, collection, &object));
        }
        let mut books = self.books.lock();
        books.has_adopted = true;
        if !rule.is_custom() || books.ledger.has_seen_status() || books.ledger.episodes().next().is_some() {
            reader(&books.ledger);
        }
    }

    /// It runs on the store's writer.
    fn note(&self, rule: Rule, Change { before, after, .. }: &Change) {
        let Some(key) = after.as_ref().or(before.as_ref()).map(|object| object.key()) else { return };
        let read = |side: &Option<Arc<Object>>| rule.read(side.as_ref()?.json());
        let reading = read(after);
        if reading.is_none() && after.is_some() {
            return;
        }
        let mut books = self.books.lock();
        self.claim_name(&mut books, MOST_NAMED.1);
        let outcome = books.ledger.note(key, || read(before), reading, self.series.now());
        drop(books);
        if outcome != Outcome::default() {
            self.with_labels(|labels| self.series.count(labels, outcome));
        }
    }

    fn adopt(&self, rule: Rule, collection: &Collection, object: &Arc<Object>) {
        let Some(reading) = rule.read(object.json()) else { return };
        let written = (reading.state != State::Converged).then(|| last_written(object.json())).flatten();
        let since = self.series.now() - written.map_or(0.0, |at| Time::now().since(at).as_secs_f64());
        let mut books = self.books.lock();
        self.claim_name(&mut books, MOST_NAMED.1);
        // Under the lock, so that any later change is noted after this.
        let is_current =
            || collection.get(object.namespace(), object.name()).is_some_and(|it| Arc::ptr_eq(&it, object));
        if reading.state == State::Converged || is_current() {
            books.ledger.adopt(object.key(), reading, since);
        }
    }

    fn rename(&self, kind: Option<&str>) {
        let mut books = self.books.lock();
        if let Some(earlier) = self.kind.write().take() {
            self.series.forget(&self.group, &earlier);
        }
        if kind.is_none() {
            books.ledger = Ledger::default();
        }
        books.unnamed = kind.map(Into::into);
        self.claim_name(&mut books, MOST_NAMED.0);
    }

    fn claim_name(&self, books: &mut Books, limit: usize) {
        let one_more = |named: usize| (named < limit).then_some(named + 1);
        if books.unnamed.is_some()
            && self.series.named.try_update(Ordering::Relaxed, Ordering::Relaxed, one_more).is_ok()
        {
            *self.kind.write() = books.unnamed.take();
        }
    }
}
