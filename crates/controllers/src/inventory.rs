//! The resources that the server has right now, with a cache of the metadata of each that can be deleted.
//!
//! Discovery cannot be watched. It is read when a controller first needs it, and again when a CustomResourceDefinition
//! or an APIService changes.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::Object;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Cache, Caches, CancellationToken, Discovered, Discovery, Resource};
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::Context;

/// Changes within this time share one reading of discovery.
const FIRST_PAUSE: Duration = Duration::from_millis(50);
/// Discovery trails the objects that shape it, so it is read again after pauses that double up to this.
const SETTLED: Duration = Duration::from_secs(4);
/// While the server or one of its groups does not answer, the pauses go on doubling up to this.
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The groups whose objects add and remove resources.
const EXTENSION_GROUPS: [&str; 2] = ["apiextensions.k8s.io", "apiregistration.k8s.io"];

/// Keeps the [`Catalog`] current. Cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Inventory {
    catalog: Arc<Mutex<Arc<Catalog>>>,
    /// Wakes in a fixed order, which a watch channel does not, so that a fault run repeats.
    published: Arc<Notify>,
    doubted: Arc<Notify>,
    /// Fires with the first follower. Without one, a cache of every resource would serve nobody.
    wanted: CancellationToken,
}

/// What the server had at one moment.
#[derive(Default)]
pub(crate) struct Catalog {
    served: Vec<Discovered>,
    kinds: Kinds,
    watched: BTreeMap<Arc<Resource>, Arc<Watched>>,
}

/// A resource whose objects are cached.
pub(crate) struct Watched {
    pub(crate) resource: Arc<Resource>,
    pub(crate) kind: String,
    pub(crate) cache: Cache<dyn Object>,
    /// When the cache was started.
    pub(crate) since: Instant,
    /// Whether it was in the first catalog, and so may have any number of objects that nothing has seen yet.
    pub(crate) is_original: bool,
}

/// Tells one reader which caches have come and gone.
pub(crate) struct Follower {
    inventory: Inventory,
    known: Arc<Catalog>,
}

/// How a catalog differs from the one before.
pub(crate) struct Shift {
    pub(crate) appeared: Vec<Arc<Watched>>,
    pub(crate) vanished: Vec<Arc<Watched>>,
}

impl Inventory {
    /// The latest catalog, which is empty until discovery has been read.
    pub(crate) fn catalog(&self) -> Arc<Catalog> {
        Arc::clone(&self.catalog.lock())
    }

    /// The same, once discovery has been read.
    pub(crate) async fn known(&self) -> Arc<Catalog> {
        if self.catalog().served.is_empty() {
            let mut follower = self.follow();
            while follower.known.served.is_empty() {
                follower.next().await;
            }
        }
        self.catalog()
    }

    /// Asks for discovery to be read again.
    pub(crate) fn doubt(&self) {
        self.doubted.notify_one();
    }

    pub(crate) fn follow(&self) -> Follower {
        self.wanted.cancel();
        Follower { inventory: self.clone(), known: Arc::default() }
    }

    pub(crate) async fn run(self, context: Context) {
        self.wanted.cancelled().await;
        let client = (context.clients)("generic-garbage-collector");
        // Whichever controller starts first, pods must not get a second cache for their metadata.
        context.caches.of::<Pod>();
        // The first reading follows no change, so there is nothing for it to trail.
        let mut pause = None;
        loop {
            let complete = match client.discover().await {
                Ok(discovery) => {
                    let complete = discovery.stale.is_empty();
                    self.publish(discovery, &context.caches);
                    complete
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot learn which resources there are; trying again");
                    false
                }
            };
            pause = next_pause(pause, complete);
            if timeout(pause.unwrap_or(Duration::MAX), self.doubted.notified()).await.is_ok() {
                pause = Some(FIRST_PAUSE);
                sleep(FIRST_PAUSE).await;
            }
        }
    }

    fn publish(&self, discovery: Discovery, caches: &Caches) {
        let old = self.catalog();
        let served = carry_over(&old.served, discovery);
        if served == old.served {
            return;
        }
        let watched = served.iter().filter(|found| is_worth_watching(found)).map(|found| {
            let watched = old.watched.get(&found.resource).cloned().unwrap_or_else(|| self.watch(found, caches));
            (Arc::clone(&watched.resource), watched)
        });
        let new = Catalog { watched: watched.collect(), kinds: Kinds::of(&served), served };
        old.without(&new).iter().for_each(|gone| caches.stop_metadata(&gone.resource));
        *self.catalog.lock() = Arc::new(new);
        self.published.notify_waiters();
    }

    fn watch(&self, found: &Discovered, caches: &Caches) -> Arc<Watched> {
        let cache = caches.metadata(&found.resource);
        if EXTENSION_GROUPS.contains(&found.resource.group.as_ref()) {
            let doubted = Arc::clone(&self.doubted);
            cache.on_change(move |_, _| doubted.notify_one());
        }
        let (resource, kind) = (Arc::new(found.resource.clone()), found.kind.clone());
        let is_original = self.catalog().served.is_empty();
        Arc::new(Watched { resource, kind, cache, since: Instant::now(), is_original })
    }
}

impl Catalog {
    /// The preferred version of the resource that serves this `apiVersion` and `kind`.
    pub(crate) fn resource_of(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        self.kinds.find(api_version, kind)
    }

    /// The preferred version of the resource that serves `kind` in `group`.
    pub(crate) fn in_group(&self, group: &str, kind: &str) -> Option<&Discovered> {
        let resource = self.kinds.0.get(kind)?.iter().map(|(_, resource)| resource).find(|it| it.group == group)?;
        self.served.iter().find(|found| found.resource == **resource)
    }

    pub(crate) fn watched(&self, resource: &Resource) -> Option<&Arc<Watched>> {
        self.watched.get(resource)
    }

    pub(crate) fn all_watched(&self) -> impl Iterator<Item = &Arc<Watched>> {
        self.watched.values()
    }

    fn without(&self, other: &Self) -> Vec<Arc<Watched>> {
        let is_shared = |one: &Arc<Watched>| other.watched(&one.resource).is_some_and(|same| Arc::ptr_eq(one, same));
        self.all_watched().filter(|watched| !is_shared(watched)).cloned().collect()
    }
}

impl Follower {
    /// Waits for the next catalog.
    pub(crate) async fn next(&mut self) -> Shift {
        let published = self.inventory.published.notified();
        if Arc::ptr_eq(&self.known, &self.inventory.catalog()) {
            published.await;
        }
        let old = std::mem::replace(&mut self.known, self.inventory.catalog());
        Shift { appeared: self.known.without(&old), vanished: old.without(&self.known) }
    }
}

/// For each kind whose objects can be read: the `apiVersion`s that have it, and where to read them.
#[derive(Default)]
struct Kinds(HashMap<String, Vec<(String, Arc<Resource>)>>);

impl Kinds {
    fn of(served: &[Discovered]) -> Self {
        let mut kinds = Self::default();
        let mut preferred = HashMap::new();
        for found in served.iter().filter(|found| found.supports(&["get"])) {
            let Resource { group, plural, .. } = &found.resource;
            let resource = preferred.entry((group, plural)).or_insert_with(|| Arc::new(found.resource.clone()));
            // Kubernetes also knows each kind in lower case, and in no other spelling.
            for kind in [found.kind.clone(), found.kind.to_lowercase()] {
                kinds.0.entry(kind).or_default().push((found.resource.api_version(), Arc::clone(resource)));
            }
        }
        kinds
    }

    fn find(&self, api_version: &str, kind: &str) -> Option<&Arc<Resource>> {
        self.0.get(kind)?.iter().find(|(served, _)| served == api_version).map(|(_, resource)| resource)
    }
}

/// Events are many and expire by themselves, and Kubernetes does not collect them either.
fn is_worth_watching(found: &Discovered) -> bool {
    let is_event = found.resource.plural == "events" && matches!(found.resource.group.as_ref(), "" | "events.k8s.io");
    found.preferred && found.supports(&["delete", "list", "watch"]) && !is_event
}

/// A group version that does not answer keeps the resources that it had.
fn carry_over(old: &[Discovered], Discovery { mut resources, stale }: Discovery) -> Vec<Discovered> {
    let is_stale = |found: &Discovered| stale.contains(&found.resource.api_version());
    let is_listed = |found: &Discovered| resources.iter().any(|listed| listed.resource == found.resource);
    let kept: Vec<_> = old.iter().filter(|found| is_stale(found) && !is_listed(found)).cloned().collect();
    resources.extend(kept);
    let mut seen = HashSet::new();
    for found in &mut resources {
        found.preferred = seen.insert((found.resource.group.clone(), found.resource.plural.clone()));
    }
    resources
}

/// How long until discovery is read again unasked; `None` for never.
fn next_pause(last: Option<Duration>, complete: bool) -> Option<Duration> {
    let doubled = last.map(|last| last * 2);
    if complete {
        doubled.filter(|pause| *pause <= SETTLED)
    } else {
        Some(doubled.unwrap_or(FIRST_PAUSE).min(LONGEST_PAUSE))
    }
}

#[cfg(test)]
mod tests {
    use std::iter::successors;

    use super::*;

    const ALL_VERBS: &str = "get list watch delete";

    fn served(group: &'static str, version: &'static str, kind: &str, verbs: &str) -> Discovered {
        let plural = format!("{}s", kind.to_lowercase()).into();
        Discovered {
            resource: Resource { group: group.into(), version: version.into(), plural, namespaced: true },
            kind: kind.into(),
            verbs: verbs.split(' ').map(Into::into).collect(),
            preferred: true,
            scalable: false,
        }
    }

    #[test]
    fn every_served_version_of_a_kind_leads_to_the_preferred_one() {
        let kinds = Kinds::of(&[
            served("shop.io", "v2", "Site", ALL_VERBS),
            served("shop.io", "v1", "Site", ALL_VERBS),
            served("", "v1", "Binding", "create"),
        ]);
        for (api_version, kind, found) in [
            ("shop.io/v1", "Site", Some("shop.io/v2")),
            ("shop.io/v2", "Site", Some("shop.io/v2")),
            ("shop.io/v1", "site", Some("shop.io/v2")),
            ("shop.io/v1", "SITE", None),
            ("shop.io/v3", "Site", None),
            ("other.io/v1", "Site", None),
            ("v1", "Binding", None),
        ] {
            assert_eq!(kinds.find(api_version, kind).map(|resource| resource.api_version()).as_deref(), found);
        }
    }

    #[test]
    fn one_version_of_what_can_be_deleted_is_watched_apart_from_events() {
        for (found, watched) in [
            (served("", "v1", "Pod", ALL_VERBS), true),
            (served("shop.io", "v1", "Event", ALL_VERBS), true),
            (served("", "v1", "Event", ALL_VERBS), false),
            (served("events.k8s.io", "v1", "Event", ALL_VERBS), false),
            (served("metrics.k8s.io", "v1", "Pod", "get list"), false),
            (Discovered { preferred: false, ..served("shop.io", "v1", "Site", ALL_VERBS) }, false),
        ] {
            assert_eq!(is_worth_watching(&found), watched, "{found:?}");
        }
    }

    #[test]
    fn a_group_that_does_not_answer_keeps_its_resources() {
        let old = [served("silent.io", "v1", "Site", ALL_VERBS), served("removed.io", "v1", "Site", ALL_VERBS)];
        let stale = vec!["silent.io/v1".to_owned()];
        assert_eq!(carry_over(&old, Discovery { resources: Vec::new(), stale: stale.clone() }), old[..1]);
        assert_eq!(carry_over(&old, Discovery { resources: old[..1].to_vec(), stale }), old[..1]);
    }

    #[test]
    fn readings_stop_unless_something_does_not_answer() {
        let pauses = |complete| successors(Some(FIRST_PAUSE), move |last| next_pause(Some(*last), complete));
        assert_eq!(next_pause(None, true), None);
        assert_eq!(pauses(true).take(100).count(), 7);
        assert_eq!(pauses(false).nth(100), Some(LONGEST_PAUSE));
    }
}
