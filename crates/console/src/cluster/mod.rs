//! What the console knows of a cluster.

mod feed;
mod shelf;
mod timeline;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

pub(crate) use feed::follow;
use parking_lot::{RwLock, RwLockReadGuard};
use setpoint_api::meta::v1::OwnerReference;
use setpoint_api::{MicroTime, Object};
use setpoint_explain::why::{Followed, Mirror};
use setpoint_reconcile::{Client, Discovery, Key, Resource};
pub(crate) use shelf::{Access, Item, Shelf};
pub(crate) use timeline::{BEHIND, Counts, KEPT_SECONDS};
use tokio::sync::{Notify, watch};

use crate::Scope;

pub(crate) struct Cluster {
    pub(crate) client: Client,
    pub(crate) scope: Scope,
    known: RwLock<Known>,
    changed: watch::Sender<()>,
    /// Asks for a fresh look at what the server serves, and whether it does.
    doubt: Notify,
}

#[derive(Default)]
pub(crate) struct Known {
    pub(crate) discovery: Arc<Discovery>,
    shelves: BTreeMap<Resource, Shelf>,
    pub(crate) outage: Option<Outage>,
    /// The seconds in which the console saw nothing, from before its start on.
    blind: VecDeque<Range<i64>>,
}

/// The server does not answer.
pub(crate) struct Outage {
    pub(crate) since: i64,
    pub(crate) message: String,
}

/// Unix time, since a steady clock stands still while a laptop sleeps.
pub(crate) fn now() -> f64 {
    MicroTime::now().unix_micros() as f64 / 1e6
}

impl Cluster {
    pub(crate) fn new(client: Client, scope: Scope) -> Self {
        let known = Known { blind: VecDeque::from_iter(std::iter::once(0..now() as i64)), ..Known::default() };
        Self { client, scope, known: RwLock::new(known), changed: watch::Sender::new(()), doubt: Notify::new() }
    }

    pub(crate) fn known(&self) -> RwLockReadGuard<'_, Known> {
        self.known.read()
    }

    pub(crate) fn changes(&self) -> watch::Receiver<()> {
        self.changed.subscribe()
    }

    /// `change` says whether a view could now differ.
    fn update(&self, change: impl FnOnce(&mut Known) -> bool) {
        if change(&mut self.known.write()) {
            self.changed.send_replace(());
        }
    }
}

impl Mirror for Cluster {
    fn followed(&self, resource: &Resource) -> Option<Followed> {
        self.known().shelves.get(resource).map(|shelf| shelf.followed.clone())
    }

    fn objects(&self, resource: &Resource, key: &Key) -> Result<Vec<Arc<dyn Object>>, String> {
        self.known().shelves.get(resource).ok_or("it is no longer served")?.objects(key)
    }
}

impl Known {
    /// Those whose objects are shown, if they may be read.
    pub(crate) fn shelves(&self) -> impl Iterator<Item = &Shelf> + Clone {
        self.shelves.values().filter(|shelf| shelf.followed.is_in_question)
    }

    /// By a name such as `deployments.apps`.
    pub(crate) fn shelf(&self, resource: &str) -> Option<&Shelf> {
        self.shelves().find(|shelf| shelf.name == resource)
    }

    /// Its controller, or else the first of its owners that is known.
    pub(crate) fn owner_of(&self, item: Item) -> Option<Item<'_>> {
        let metadata = item.object.metadata();
        let find = |owner: &OwnerReference| {
            self.shelves().filter(|shelf| shelf.followed.kind == owner.kind).find_map(|shelf| {
                let found = shelf.get(&shelf.key(&metadata.namespace, &owner.name))?;
                (found.object.metadata().uid == owner.uid).then_some(found)
            })
        };
        metadata.controller().into_iter().chain(&metadata.owner_references).find_map(find)
    }

    pub(crate) fn owns_any(&self, item: Item) -> bool {
        self.shelves().any(|shelf| shelf.owned_by(&item.object.metadata().uid).next().is_some())
    }

    pub(crate) fn was_blind_at(&self, second: i64) -> bool {
        self.outage.as_ref().is_some_and(|it| it.since <= second) || self.blind.iter().any(|it| it.contains(&second))
    }

    /// `trouble` is why the server cannot be reached. Says whether that is news.
    fn note_contact(&mut self, trouble: Option<String>, second: i64) -> bool {
        let before = self.outage.take();
        let is_news = before.as_ref().map(|it| &it.message) != trouble.as_ref();
        match (before, trouble) {
            (before, Some(message)) => {
                self.outage = Some(Outage { since: before.map_or(second, |it| it.since), message });
            }
            (Some(ended), None) => {
                self.blind.retain(|gap| gap.end > second - KEPT_SECONDS);
                self.blind.push_back(ended.since..second);
            }
            (None, None) => {}
        }
        is_news
    }
}
