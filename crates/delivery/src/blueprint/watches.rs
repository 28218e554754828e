//! Wakes an instance when an object changes that it has read. A resource is watched only while one has, and none of its
//! objects is kept.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use setpoint_api::{Operator, Requirement, Selector};
use setpoint_reconcile::{Client, Key, News, Query, Queue, Resource};

use super::{CONTROLLER, parts};
use crate::address::Address;
use crate::task::{Backoff, Task};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(30) };

/// What a watch covers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Scope {
    resource: Resource,
    only_parts: bool,
}

/// One object. With an empty name, all those in a namespace, or in all if that is empty too.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Interest(Scope, Key);

pub(super) struct Watches {
    client: Client,
    queue: Queue,
    open: Mutex<HashMap<Scope, Watch>>,
}

struct Watch {
    /// The instances, by what they are interested in.
    readers: HashMap<Key, HashSet<Key>>,
    _task: Task,
}

/// What is read of a changed object.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Glimpse {
    namespace: String,
    name: String,
    pub(super) uid: String,
    pub(super) finalizers: Vec<String>,
}

impl Interest {
    pub(super) fn part(address: &Address) -> Self {
        Self(Scope { resource: address.resource.clone(), only_parts: true }, address.key.clone())
    }

    pub(super) fn external(resource: &Resource, key: Key) -> Self {
        Self(Scope { resource: resource.clone(), only_parts: false }, key)
    }
}

impl Glimpse {
    pub(super) fn key(&self) -> Key {
        Key::new(&self.namespace, &self.name)
    }
}

impl Watches {
    pub(super) fn new(client: Client, queue: Queue) -> Arc<Self> {
        Arc::new(Self { client, queue, open: Mutex::default() })
    }

    pub(super) fn add(self: &Arc<Self>, instance: &Key, Interest(scope, key): Interest) {
        let mut open = self.open.lock();
        let watch = open.entry(scope.clone()).or_insert_with(|| {
            let (client, all) = (self.client.clone(), Arc::downgrade(self));
            Watch {
                readers: HashMap::new(),
                _task: Task::start(CONTROLLER, move || relay(client.clone(), scope.clone(), all.clone())),
            }
        });
        watch.readers.entry(key).or_default().insert(instance.clone());
    }

    pub(super) fn remove(&self, instance: &Key, Interest(scope, key): &Interest) {
        let mut open = self.open.lock();
        let Some(Watch { readers, .. }) = open.get_mut(scope) else { return };
        if readers.get_mut(key).is_some_and(|all| all.remove(instance) && all.is_empty()) {
            readers.remove(key);
        }
        if readers.is_empty() {
            open.remove(scope);
        }
    }

    /// Without `changed`, anything may have.
    fn wake(&self, scope: &Scope, changed: Option<Key>) {
        let open = self.open.lock();
        let Some(Watch { readers, .. }) = open.get(scope) else { return };
        let woken = match changed {
            Some(key) => Vec::from_iter(
                [Key::new(key.namespace(), ""), Key::cluster(""), key].iter().filter_map(|it| readers.get(it)),
            ),
            None => readers.values().collect(),
        };
        woken.into_iter().flatten().for_each(|instance| self.queue.add(instance.clone()));
    }
}

async fn relay(client: Client, scope: Scope, all: Weak<Watches>) {
    let marked = Requirement::new(parts::INSTANCE, Operator::Exists, Vec::new()).ok().filter(|_| scope.only_parts);
    let query = Query { labels: Selector::from_iter(marked), ..Query::default() };
    follow(&client, &scope.resource, query, |news| {
        let changed = match news {
            News::Listed(_) => None,
            News::Stored(object) => Some(object.key()),
            News::Deleted(key) => Some(key),
        };
        all.upgrade().inspect(|all| all.wake(&scope, changed));
    })
    .await;
}

/// Never returns. After an outage, the news is a list again.
pub(super) async fn follow(client: &Client, resource: &Resource, query: Query, mut hear: impl FnMut(News<Glimpse>)) {
    #[derive(Deserialize)]
    struct Object {
        metadata: Glimpse,
    }

    let (mut follower, mut failures) = (client.follow(resource.clone(), query, true), 0);
    loop {
        match follower.next(|json| Some(serde_json::from_slice::<Object>(json).ok()?.metadata)).await {
            Ok(news) => {
                failures = 0;
                hear(news);
            }
            Err(error) => {
                failures += 1;
                if failures == 1 && !error.is_not_found() {
                    tracing::warn!(%resource, %error, "cannot follow changes; trying again");
                }
                tokio::time::sleep(RETRY.pause(failures)).await;
            }
        }
    }
}
