//! How many pods the owners of a budget's pods want, and which budgets to tell when that changes.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::apps::v1::{Deployment, ReplicaSet, StatefulSet};
use setpoint_api::core::v1::{Pod, ReplicationController};
use setpoint_api::meta::v1::OwnerReference;
use setpoint_api::{Kind, Object};
use setpoint_reconcile::{Cache, Client, Error, Key, Queue};

use crate::Context;
use crate::inventory::{Inventory, Watched};
use crate::scale::{Scalable, Unscalable, group_of};

/// How long a `scale` may take to read, and how soon one that could not be read is tried again.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Debug, thiserror::Error)]
pub(super) enum Uncountable {
    #[error("found no controllers for pod {0:?}")]
    Gone(String),
    #[error(transparent)]
    Unscalable(#[from] Unscalable),
    #[error("cannot read the scale of an owner: {0}")]
    Unreadable(#[from] Error),
}

impl Uncountable {
    /// The other causes end with a change that wakes the budget.
    pub(super) fn retry(&self) -> Option<Duration> {
        matches!(self, Self::Unreadable(_)).then_some(PATIENCE)
    }
}

pub(super) struct Owners {
    deployments: Cache<Deployment>,
    replica_sets: Cache<ReplicaSet>,
    replication_controllers: Cache<ReplicationController>,
    stateful_sets: Cache<StatefulSet>,
    client: Client,
    inventory: Inventory,
    /// The caches of other kinds that wake budgets already.
    followed: Mutex<Vec<Weak<Watched>>>,
    interest: Arc<Mutex<Interest>>,
    queue: Queue,
}

/// Which owners, by uid, each budget asked about in its last turn.
#[derive(Default)]
struct Interest {
    of_budget: HashMap<Key, Vec<String>>,
    in_owner: HashMap<String, BTreeSet<Key>>,
}

impl Owners {
    pub(super) fn new(context: &Context, client: Client, queue: &Queue) -> Self {
        let owners = Self {
            deployments: context.caches.of(),
            replica_sets: context.caches.of(),
            replication_controllers: context.caches.of(),
            stateful_sets: context.caches.of(),
            client,
            inventory: context.inventory.clone(),
            followed: Mutex::default(),
            interest: Arc::default(),
            queue: queue.clone(),
        };
        owners.caches().iter().for_each(|cache| owners.follow(cache));
        owners
    }

    pub(super) async fn synced(&self) {
        for cache in self.caches() {
            cache.synced().await;
        }
    }

    /// The sum of the sizes of the owners of `pods`. From now on, a change to any of them wakes `budget`.
    pub(super) async fn wanted(&self, budget: &Key, pods: &[Arc<Pod>]) -> Result<i32, Uncountable> {
        let (mut asked, mut sizes) = (BTreeSet::new(), BTreeMap::new());
        for pod in pods {
            let Some(owner) = pod.metadata.controller().filter(|owner| asked.insert(&owner.uid)) else { continue };
            let found = self.size(budget, owner).await?;
            sizes.extend([found.ok_or_else(|| Uncountable::Gone(pod.metadata.name.clone()))?]);
        }
        Ok(sizes.into_values().fold(0, i32::saturating_add))
    }

    pub(super) fn forget(&self, budget: &Key) {
        let Interest { of_budget, in_owner } = &mut *self.interest.lock();
        for uid in of_budget.remove(budget).into_iter().flatten() {
            if in_owner.get_mut(&uid).is_some_and(|budgets| budgets.remove(budget) && budgets.is_empty()) {
                in_owner.remove(&uid);
            }
        }
    }

    /// The uid of whatever decides how many pods `owner` has, and that number. `None` if `owner` is gone.
    async fn size(&self, budget: &Key, owner: &OwnerReference) -> Result<Option<(String, i32)>, Uncountable> {
        let sized = |object: &dyn Object, replicas: Option<i32>| (object.metadata().uid.clone(), replicas.unwrap_or(1));
        Ok(if is::<ReplicaSet>(owner) {
            self.cached(budget, owner, &self.replica_sets).map(|set| {
                // A rollout has more pods than it means to keep, in several sets.
                let above = set.metadata.controller().filter(|above| is::<Deployment>(above));
                match above.and_then(|above| self.cached(budget, above, &self.deployments)) {
                    Some(deployment) => sized(deployment.as_ref(), deployment.spec.replicas),
                    None => sized(set.as_ref(), set.spec.replicas),
                }
            })
        } else if is::<StatefulSet>(owner) {
            self.cached(budget, owner, &self.stateful_sets).map(|set| sized(set.as_ref(), set.spec.replicas))
        } else if is::<ReplicationController>(owner) {
            self.cached(budget, owner, &self.replication_controllers).map(|it| sized(it.as_ref(), it.spec.replicas))
        } else {
            // Boxed, since every turn would otherwise carry room for a request.
            Box::pin(self.scale(budget, owner)).await?.map(|replicas| (owner.uid.clone(), replicas))
        })
    }

    fn cached<K: Kind>(&self, budget: &Key, owner: &OwnerReference, cache: &Cache<K>) -> Option<Arc<K>> {
        self.subscribe(budget, owner);
        cache.get(&Key::new(budget.namespace(), &owner.name)).filter(|found| found.metadata().uid == owner.uid)
    }

    async fn scale(&self, budget: &Key, owner: &OwnerReference) -> Result<Option<i32>, Uncountable> {
        let (catalog, key) = (self.inventory.known().await, Key::new(budget.namespace(), &owner.name));
        let target = Scalable::find(&catalog, &owner.api_version, &owner.kind, key)?;
        if let Some(watched) = catalog.watched(&target.resource).filter(|watched| self.is_new(watched)) {
            self.follow(&watched.cache);
        }
        self.subscribe(budget, owner);
        match tokio::time::timeout(PATIENCE, target.read(&self.client)).await.map_err(|_| Error::Timeout(PATIENCE))? {
            Ok(scale) => Ok((scale.metadata.uid == owner.uid).then_some(scale.spec.replicas)),
            Err(error) if error.is_not_found() => Ok(None),
            Err(error) => Err(error.into()),
        }
    }

    /// Comes before the read, so that a change either shows in that or wakes the budget.
    fn subscribe(&self, budget: &Key, owner: &OwnerReference) {
        let interest = &mut *self.interest.lock();
        if interest.in_owner.entry(owner.uid.clone()).or_default().insert(budget.clone()) {
            interest.of_budget.entry(budget.clone()).or_default().push(owner.uid.clone());
        }
    }

    fn is_new(&self, watched: &Arc<Watched>) -> bool {
        let mut followed = self.followed.lock();
        followed.retain(|known| known.strong_count() > 0);
        let is_new = !followed.iter().any(|known| known.as_ptr() == Arc::as_ptr(watched));
        followed.extend(is_new.then(|| Arc::downgrade(watched)));
        is_new
    }

    fn follow(&self, cache: &Cache<dyn Object>) {
        let (interest, queue) = (Arc::clone(&self.interest), self.queue.clone());
        cache.on_change(move |before, after| {
            let [old, new] = [before, after].map(|owner| owner.map(|owner| owner.metadata()));
            // An aggregated API may keep no generation.
            let is_same = old.zip(new).is_some_and(|(old, new)| {
                new.generation != 0 && old.generation == new.generation && old.controller() == new.controller()
            });
            if let Some(owner) = new.or(old).filter(|_| !is_same) {
                interest.lock().in_owner.get(&owner.uid).into_iter().flatten().for_each(|key| queue.add(key.clone()));
            }
        });
    }

    fn caches(&self) -> [Cache<dyn Object>; 4] {
        [
            self.deployments.clone().erased(),
            self.replica_sets.clone().erased(),
            self.replication_controllers.clone().erased(),
            self.stateful_sets.clone().erased(),
        ]
    }
}

/// Old references name the `extensions` group for what is now in `apps`.
fn is<K: Kind>(owner: &OwnerReference) -> bool {
    let group = group_of(&owner.api_version);
    owner.kind == K::RESOURCE.kind && K::RESOURCE.group == if group == "extensions" { "apps" } else { group }
}
