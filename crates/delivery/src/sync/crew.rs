//! The tasks that work for one Sync: a poller, a keeper for each cluster, and a checker for a wave on trial.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_source::Sources;
use tokio::sync::watch;

use super::CONTROLLER;
use super::check::{Checker, Verdict};
use super::keeper::{self, Current, Marks, Order, Report, Setting, Way};
use super::meter::Meter;
use super::poller::{Poller, Shelf, Stock};
use super::release::{Release, ReleaseId};
use super::rollout::{Member, WaveView};
use super::spec::{Check, Spec};
use super::status::{Place, Record};
use crate::own_kinds::Events;
use crate::secret::Account;
use crate::spec::Named;
use crate::task::{Task, Waker};

/// What all the tasks of a Sync share.
pub(super) struct Outfit {
    pub(super) sources: Sources,
    pub(super) shelf: Arc<Shelf>,
    pub(super) marks: Marks,
    pub(super) events: Events,
    pub(super) meter: Meter,
    pub(super) waker: Waker,
}

/// For each wave, its Clusters' names and Secrets.
pub(super) type Roster = Vec<Vec<(String, Named)>>;

/// They work with the rights of one ServiceAccount, and end when this is dropped.
pub(super) struct Crew {
    pub(super) account_name: String,
    account: Account,
    /// With the generation that it polls for.
    poller: Option<(i64, Task)>,
    keepers: BTreeMap<String, Hand>,
    /// By wave.
    checkers: BTreeMap<String, Checking>,
}

struct Hand {
    secret: Option<Named>,
    orders: watch::Sender<Order>,
    report: Arc<Mutex<Report>>,
    _task: Task,
}

struct Checking {
    of: (ReleaseId, Check),
    verdict: Arc<Mutex<Verdict>>,
    _task: Task,
}

impl Crew {
    pub(super) fn new(account_name: String, account: Account) -> Self {
        Self { account_name, account, poller: None, keepers: BTreeMap::new(), checkers: BTreeMap::new() }
    }

    /// After any change to the Sync, Git is asked at once.
    pub(super) async fn poll(&mut self, outfit: &Outfit, spec: &Spec, generation: i64) {
        if let Some((_, outdated)) = self.poller.take_if(|(its, _)| *its != generation) {
            outdated.stop().await;
        }
        self.poller.get_or_insert_with(|| {
            let stock = &mut *outfit.shelf.stock.lock();
            (stock.head, stock.outage) = (None, None);
            let poller = Poller {
                sources: outfit.sources.clone(),
                source: spec.source.clone(),
                namespace: spec.target_namespace.as_ref().unwrap_or(&self.account.namespace).clone(),
                interval: spec.interval.0,
                account: self.account.clone(),
                shelf: Arc::clone(&outfit.shelf),
                waker: outfit.waker.clone(),
            };
            (generation, Task::start(CONTROLLER, move || poller.clone().run()))
        });
    }

    /// Gives each cluster a keeper, and says what they report.
    pub(super) fn muster(&mut self, outfit: &Outfit, spec: &Spec, roster: Roster) -> Vec<WaveView> {
        let mut former = std::mem::take(&mut self.keepers);
        let mut enlist = |name: String, secret: Option<Named>| {
            let kept = former.remove(&name).filter(|hand| hand.secret == secret);
            let hand = kept.unwrap_or_else(|| Hand::start(outfit, &self.account, &name, secret));
            let report = hand.report.lock().clone();
            self.keepers.insert(name.clone(), hand);
            Member { name, report }
        };
        if spec.waves.is_empty() {
            return vec![WaveView { members: vec![enlist(String::new(), None)], ..WaveView::default() }];
        }
        let views = spec.waves.iter().zip(roster).map(|(wave, clusters)| {
            let checking = self.checkers.get(&wave.name).filter(|it| Some(&it.of.1) == wave.check.as_ref());
            WaveView {
                name: wave.name.clone(),
                members: clusters.into_iter().map(|(name, secret)| enlist(name, Some(secret))).collect(),
                has_check: wave.check.is_some(),
                verdict: checking.map(|it| (it.of.0.clone(), it.verdict.lock().clone())),
            }
        });
        views.collect()
    }

    /// Runs the check of each wave for which `releases` has one, and no other.
    pub(super) fn check(&mut self, outfit: &Outfit, spec: &Spec, releases: Vec<Option<ReleaseId>>) {
        let mut former = std::mem::take(&mut self.checkers);
        for (wave, release) in spec.waves.iter().zip(releases) {
            let Some(of) = release.zip(wave.check.clone()) else { continue };
            let checking = former.remove(&wave.name).filter(|it| it.of == of).unwrap_or_else(|| {
                let checker = Checker {
                    check: of.1.clone(),
                    interval: spec.interval.0,
                    account: self.account.clone(),
                    verdict: Arc::default(),
                    waker: outfit.waker.clone(),
                };
                let verdict = Arc::clone(&checker.verdict);
                Checking { of, verdict, _task: Task::start(CONTROLLER, move || checker.clone().run()) }
            });
            self.checkers.insert(wave.name.clone(), checking);
        }
    }

    /// Tells each keeper what the record, which has been stored, says of its cluster.
    pub(super) fn command(
        &self,
        spec: &Spec,
        generation: i64,
        record: &Record,
        stock: &Stock,
        head: Option<&Arc<Release>>,
    ) {
        let head = head.filter(|head| record.failure_of(&head.id).is_none());
        for (name, hand) in &self.keepers {
            let Some(place) = record.places.get(name) else { continue };
            let order = order(spec, generation, place, record, stock, head);
            hand.orders.send_if_modified(|given| std::mem::replace(given, order) != *given);
        }
    }
}

fn order(
    spec: &Spec,
    generation: i64,
    place: &Place,
    record: &Record,
    stock: &Stock,
    head: Option<&Arc<Release>>,
) -> Order {
    let release = |id: &Option<ReleaseId>| stock.release(id.as_ref()?).cloned();
    let next = release(&place.next);
    let is_forward = place.next.is_some() && place.next != place.good && place.next != record.good;
    // The cluster may have part of the next release already, which must not be taken for drift.
    let awaits_next = place.next.as_ref().is_some_and(|next| !stock.releases.contains_key(next));
    let resume = release(&place.current).filter(|_| !awaits_next);
    // What a rollback would need again stays until the commit has passed.
    let is_final = |current: &ReleaseId| spec.patience().is_none() || place.has_passed(current);
    let swept = place.current.clone().filter(|current| spec.prune && is_final(current));
    Order {
        generation,
        resume: resume.map(|release| Current { release, is_complete: place.is_complete }),
        candidate: next.clone().filter(|_| is_forward).or(head.cloned()),
        next,
        sweep: swept.map(|current| (current, record.scopes.clone())),
        drift: spec.drift,
        look_after: place.deadline(spec.patience()),
    }
}

impl Hand {
    fn start(outfit: &Outfit, account: &Account, name: &str, secret: Option<Named>) -> Self {
        let (orders, report) = (watch::Sender::default(), Arc::<Mutex<Report>>::default());
        let setting = Setting {
            way: Way { account: account.clone(), remote: secret.clone().map(|secret| (name.into(), secret)) },
            marks: outfit.marks.clone(),
            events: outfit.events.clone(),
            meter: outfit.meter.clone(),
            orders: orders.subscribe(),
            report: Arc::clone(&report),
            waker: outfit.waker.clone(),
        };
        Self { secret, orders, report, _task: Task::start(CONTROLLER, move || keeper::run(setting.clone())) }
    }
}
