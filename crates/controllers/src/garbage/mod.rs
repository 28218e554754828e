//! The garbage collector: deletes objects whose owners have gone, and carries out foreground and orphan deletions.
//!
//! The caches say where to look, and a cached owner is enough to keep a dependent. Nothing is deleted until the server
//! has said that each owner is gone or going, and then only if the dependent has not changed since.
//!
//! Dependents and owners have a queue each, so an owner that waits never delays the collection of others.

mod collect;
mod graph;
mod item;
mod lookup;
mod release;
mod rounds;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;
use std::time::Duration;

use graph::{Graph, Place};
use item::{Item, blocking_links, is_orphaning, is_waiting};
use lookup::Listing;
use parking_lot::Mutex;
use rounds::Rounds;
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_reconcile::{Client, Driver, Queue, Resource};

use crate::Context;
use crate::inventory::{Catalog, Inventory, Shift, Watched};

/// Dependents that go within this time cost their waiting owner one turn.
const GATHER: Duration = Duration::from_millis(10);

struct Collector {
    inventory: Inventory,
    client: Client,
    graph: Mutex<Graph>,
    /// The resources whose caches feed the graph.
    attached: Mutex<HashSet<Arc<Resource>>>,
    /// The dependents that name a kind which the server does not have.
    unresolved: Mutex<BTreeSet<Place>>,
    orphaning: Rounds<Listing>,
    dependents: Queue<Place>,
    owners: Queue<Place>,
}

pub(crate) async fn run(context: Context) {
    let inventory = context.inventory.clone();
    let client = (context.clients)("generic-garbage-collector");
    let driver = || Driver::new("garbage-collector-controller", client.clone(), &context.caches);
    let (dependents, owners) = (driver(), driver());
    let mut follower = inventory.follow();
    let collector = Arc::new(Collector {
        inventory,
        client,
        graph: Mutex::default(),
        attached: Mutex::default(),
        unresolved: Mutex::default(),
        orphaning: Rounds::new(),
        dependents: dependents.queue().clone(),
        owners: owners.queue().clone(),
    });
    let (collecting, releasing) = (Arc::clone(&collector), Arc::clone(&collector));
    tokio::join!(
        dependents.run_async(move |place, _| Arc::clone(&collecting).collect(place)),
        owners.run_async(move |place, _| Arc::clone(&releasing).release(place)),
        async {
            loop {
                let shift = follower.next().await;
                collector.adapt(shift);
            }
        },
    );
}

impl Collector {
    fn adapt(self: &Arc<Self>, Shift { appeared, vanished }: Shift) {
        for watched in vanished {
            self.attached.lock().remove(&watched.resource);
            // Its objects are out of sight, which is not the same as deleted.
            for object in watched.cache.all() {
                let ObjectMeta { namespace, name, owner_references, .. } = object.metadata();
                self.graph.lock().relink(&Place::new(&watched.resource, namespace, name), owner_references, &[]);
                self.wake_waiting_owners(object.metadata());
                self.orphaning.leave(object.metadata());
            }
        }
        for watched in appeared {
            let (collector, resource) = (Arc::downgrade(self), Arc::clone(&watched.resource));
            watched.cache.on_change(move |before, after| {
                if let Some(collector) = collector.upgrade() {
                    collector.observe(&resource, before.map(|old| old.metadata()), after.map(|new| new.metadata()));
                }
            });
            self.attached.lock().insert(Arc::clone(&watched.resource));
        }
        std::mem::take(&mut *self.unresolved.lock()).into_iter().for_each(|place| self.dependents.add(place));
    }

    /// Whether the graph has all of a resource's objects.
    fn is_mapped(&self, watched: &Watched) -> bool {
        watched.cache.is_synced() && self.attached.lock().contains(&watched.resource)
    }

    /// Gives a dependent another turn when the server's resources are no longer those of `catalog`.
    fn await_kind(&self, place: Place, catalog: &Arc<Catalog>) {
        if self.unresolved.lock().insert(place.clone()) {
            self.inventory.doubt();
        }
        if !Arc::ptr_eq(catalog, &self.inventory.catalog()) {
            self.dependents.add(place);
        }
    }

    fn observe(&self, resource: &Arc<Resource>, before: Option<&ObjectMeta>, after: Option<&ObjectMeta>) {
        let Some(object) = after.or(before) else { return };
        if before.zip(after).is_some_and(|(before, after)| is_alike(before, after)) {
            return;
        }
        let place = Place::new(resource, &object.namespace, &object.name);
        {
            // Linked before its owners are looked up, so that it cannot miss their deletion.
            let mut graph = self.graph.lock();
            graph.relink(&place, links(before), links(after));
            if after.is_none() {
                graph.mark_deleted(&object.uid);
            }
            if after.is_none_or(is_waiting) {
                graph.dependents(object).for_each(|dependent| self.dependents.add(dependent.clone()));
            }
        }
        if let Some(before) = before.filter(|before| before.owner_references != links(after)) {
            self.unresolved.lock().remove(&place);
            self.wake_waiting_owners(before);
        }
        if after.is_some_and(is_orphaning) {
            self.orphaning.join(object);
        } else if before.is_some_and(is_orphaning) {
            self.orphaning.leave(object);
        }
        match after {
            Some(owner) if is_waiting(owner) || is_orphaning(owner) => self.owners.add(place),
            Some(dependent) if !dependent.is_deleting() && !self.is_settled(dependent) => self.dependents.add(place),
            _ => {}
        }
    }

    /// Whether the caches show all of its owners, and none of them is waiting for it.
    fn is_settled(&self, dependent: &ObjectMeta) -> bool {
        let catalog = self.inventory.catalog();
        let owner = |link| Item::cached_owner(&catalog, &dependent.namespace, link);
        dependent.owner_references.iter().all(|link| owner(link).is_some_and(|owner| !is_waiting(owner.metadata())))
    }

    fn wake_waiting_owners(&self, dependent: &ObjectMeta) {
        let catalog = self.inventory.catalog();
        blocking_links(dependent)
            .filter_map(|link| Item::cached_owner(&catalog, &dependent.namespace, link))
            .filter(|owner| is_waiting(owner.metadata()))
            .for_each(|owner| self.owners.add_after(owner.place, GATHER));
    }
}

fn links(object: Option<&ObjectMeta>) -> &[OwnerReference] {
    object.map_or(&[], |object| &object.owner_references)
}

/// Whether two versions of an object are the same to the collector, as they are after nearly every update.
fn is_alike(one: &ObjectMeta, other: &ObjectMeta) -> bool {
    one.is_deleting() == other.is_deleting()
        && one.finalizers == other.finalizers
        && one.owner_references == other.owner_references
}
