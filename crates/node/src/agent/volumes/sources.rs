//! The ConfigMaps and Secrets that pods refer to.
//!
//! A node may read those only by name. So each has a watch of its own, which all its pods share and the last one ends.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use setpoint_api::Kind;
use setpoint_api::core::v1::{ConfigMap, Secret};
use setpoint_reconcile::{Cache, CancellationToken, Client, Key, Query};
use tokio::sync::watch;

use super::{Error, PATIENCE};

/// How long a pod waits for the first answer about an object, before it is told of the delay.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// Counts the changes that concern one pod.
pub(in crate::agent) type Signal = watch::Sender<u64>;

pub(in crate::agent) fn raise(signal: &Signal) {
    signal.send_modify(|count| *count += 1);
}

/// Reads an object that is not watched.
pub(in crate::agent) async fn get<K: Kind>(client: &Client, key: Key) -> Result<K, Error> {
    let (kind, name) = (K::RESOURCE.kind, key.name());
    match tokio::time::timeout(PATIENCE, client.get(&key)).await {
        Ok(Ok(found)) => found.ok_or_else(|| Error::Missing { kind, name: name.into() }),
        Ok(Err(source)) => Err(Error::Api { what: format!("{kind} {name:?}"), source }),
        Err(_) => Err(Error::Late(format!("{kind} {name:?}"))),
    }
}

/// A kind that holds values by key.
pub(in crate::agent) trait Source: Kind {
    /// Its name in messages.
    const NOUN: &'static str;
    fn is_immutable(&self) -> bool;
    /// The entries that may become variables.
    fn variables(&self) -> impl Iterator<Item = (&str, &[u8])>;
    /// The entries that may become files.
    fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.variables()
    }
}

impl Source for ConfigMap {
    const NOUN: &'static str = "configmap";

    fn is_immutable(&self) -> bool {
        self.immutable == Some(true)
    }

    fn variables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().map(|(key, value)| (key.as_str(), value.as_bytes()))
    }

    fn files(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.variables().chain(self.binary_data.iter().map(|(key, value)| (key.as_str(), value.0.as_slice())))
    }
}

impl Source for Secret {
    const NOUN: &'static str = "secret";

    fn is_immutable(&self) -> bool {
        self.immutable == Some(true)
    }

    fn variables(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.data.iter().map(|(key, value)| (key.as_str(), value.0.as_slice()))
    }
}

/// Some objects of one kind at one moment, by name. `None` is one that does not exist; one that is left out is unknown.
#[derive(Default)]
pub(in crate::agent) struct Found<K>(BTreeMap<String, Option<Arc<K>>>);

impl<K: Source> Found<K> {
    /// `None` only if it is optional.
    pub(in crate::agent) fn get(&self, name: &str, optional: Option<bool>) -> Result<Option<&K>, Error> {
        match self.0.get(name) {
            Some(None) if optional != Some(true) => Err(Error::Missing { kind: K::NOUN, name: name.into() }),
            Some(found) => Ok(found.as_deref()),
            None => Err(Error::Late(format!("{} {name:?}", K::NOUN))),
        }
    }
}

#[cfg(test)]
impl<K: Source> Found<K> {
    /// From JSON that has each name's object, or null.
    pub(in crate::agent) fn of(objects: serde_json::Value) -> Self {
        let read = |json: &serde_json::Value| Arc::new(setpoint_api::json::from_value(json.clone()).unwrap());
        let objects = objects.as_object().unwrap().iter();
        Self(objects.map(|(name, json)| (name.clone(), (!json.is_null()).then(|| read(json)))).collect())
    }
}

/// The node's watches of one kind.
pub(in crate::agent) struct Watches<K> {
    client: Client,
    shutdown: CancellationToken,
    running: Mutex<HashMap<Key, Weak<Watch<K>>>>,
}

struct Watch<K> {
    cache: Cache<K>,
    readers: Arc<Readers>,
    stop: CancellationToken,
}

#[derive(Default)]
struct Readers {
    signals: Mutex<Vec<Weak<Signal>>>,
    /// Whether one has given up waiting for the first answer.
    gave_up: AtomicBool,
}

impl Readers {
    fn tell(&self) {
        self.signals.lock().iter().filter_map(Weak::upgrade).for_each(|signal| raise(&signal));
    }
}

impl<K> Drop for Watch<K> {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl<K: Source> Watches<K> {
    pub(in crate::agent) fn new(client: Client, shutdown: CancellationToken) -> Arc<Self> {
        Arc::new(Self { client, shutdown, running: Mutex::default() })
    }

    fn join(&self, key: Key, signal: &Arc<Signal>) -> Arc<Watch<K>> {
        let mut running = self.running.lock();
        // An immutable object is no longer watched, and may have been replaced since. So each new pod reads it anew.
        let shared = running.get(&key).and_then(Weak::upgrade).filter(|watch| !watch.stop.is_cancelled());
        let watch = shared.unwrap_or_else(|| {
            let watch = self.start(&key);
            running.retain(|_, watch| watch.strong_count() > 0);
            running.insert(key, Arc::downgrade(&watch));
            watch
        });
        let mut signals = watch.readers.signals.lock();
        signals.retain(|signal| signal.strong_count() > 0);
        signals.push(Arc::downgrade(signal));
        drop(signals);
        watch
    }

    fn start(&self, key: &Key) -> Arc<Watch<K>> {
        let (stop, readers) = (self.shutdown.child_token(), Arc::<Readers>::default());
        let cache = Cache::<K>::start(self.client.clone(), Query::named(key), stop.clone());
        let watch = Arc::new(Watch { cache: cache.clone(), readers: Arc::clone(&readers), stop: stop.clone() });
        // The first answer is news only to a reader that no longer waits for it.
        let (first, late) = (cache.clone(), Arc::clone(&readers));
        tokio::spawn(self.shutdown.clone().run_until_cancelled_owned({
            let stop = stop.clone();
            async move {
                stop.run_until_cancelled(first.synced()).await;
                if late.gave_up.load(Ordering::SeqCst) {
                    late.tell();
                }
            }
        }));
        watch.cache.on_change(move |_, after| {
            if after.is_some_and(|object| object.is_immutable()) {
                stop.cancel();
            }
            if cache.is_synced() {
                readers.tell();
            }
        });
        watch
    }
}

/// The objects of one kind that one pod has asked for. They are watched until this is dropped.
pub(in crate::agent) struct Subscriptions<K> {
    watches: Arc<Watches<K>>,
    signal: Arc<Signal>,
    held: Mutex<HashMap<Key, Arc<Watch<K>>>>,
}

impl<K: Source> Subscriptions<K> {
    pub(in crate::agent) fn new(watches: &Arc<Watches<K>>, signal: &Arc<Signal>) -> Self {
        Self { watches: Arc::clone(watches), signal: Arc::clone(signal), held: Mutex::default() }
    }

    /// Has the next `read` ask for `name` anew if it is immutable, since no watch tells of its successor.
    pub(in crate::agent) fn doubt(&self, name: &str) {
        self.held.lock().retain(|key, watch| key.name() != name || !watch.stop.is_cancelled());
    }

    pub(in crate::agent) async fn read(&self, namespace: &str, names: Vec<&str>) -> Found<K> {
        let read = |name| async move {
            let key = Key::new(namespace, name);
            let join = || self.watches.join(key.clone(), &self.signal);
            let watch = Arc::clone(self.held.lock().entry(key.clone()).or_insert_with(join));
            if tokio::time::timeout(FIRST_ANSWER, watch.cache.synced()).await.is_err() {
                watch.readers.gave_up.store(true, Ordering::SeqCst);
            }
            watch.cache.is_synced().then(|| (name.to_owned(), watch.cache.get(&key)))
        };
        Found(join_all(names.into_iter().map(read)).await.into_iter().flatten().collect())
    }
}
