//! The binder's loop for claims: which changes wake one, and which volume it is decided with.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::Kind;
use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::storage::v1::StorageClass;
use setpoint_placement::volumes::{
    BIND_COMPLETED, Wants, binds_late, class_of_claim, class_of_volume, is_free, points_at,
};
use setpoint_reconcile::{Cache, Client, Decision, Error, Index, Key, Queue};

use super::binding::{Surroundings, decide};
use super::promises::Promises;
use super::{RECHECK, Users, binder_driver, by_claim, claim_key, claim_keys, fresh};
use crate::Context;

/// A pod is usually scheduled sooner than this, and then its claim need not say that it waits for it.
const SCHEDULING: Duration = Duration::from_secs(1);
const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

struct Binder {
    client: Client,
    queue: Queue,
    claims: Cache<PersistentVolumeClaim>,
    /// The claims that name no volume, by class.
    seeking: Index<PersistentVolumeClaim>,
    /// The others, by that volume.
    naming: Index<PersistentVolumeClaim>,
    volumes: Cache<PersistentVolume>,
    /// By class.
    free: Index<PersistentVolume>,
    /// By claim.
    kept: Index<PersistentVolume>,
    classes: Cache<StorageClass>,
    users: Users,
    promises: Mutex<Promises>,
}

pub(crate) async fn run(context: Context) {
    let driver = binder_driver(&context);
    let (claims, volumes) = (context.caches.of::<PersistentVolumeClaim>(), context.caches.of::<PersistentVolume>());
    let (classes, pods) = (context.caches.of::<StorageClass>(), context.caches.of::<Pod>());
    tokio::join!(claims.synced(), volumes.synced(), classes.synced(), pods.synced());
    let term = |applies: bool, term: &str| Vec::from_iter(applies.then(|| term.to_owned()));
    let binder = Arc::new(Binder {
        client: driver.client().clone(),
        queue: driver.queue().clone(),
        seeking: claims.index(move |it| term(it.spec.volume_name.is_empty(), class_of_claim(it).unwrap_or_default())),
        naming: claims.index(move |it| term(!it.spec.volume_name.is_empty(), &it.spec.volume_name)),
        free: volumes.index(move |it| term(is_free(it), class_of_volume(it))),
        kept: by_claim(&volumes),
        claims,
        volumes,
        classes,
        users: Users::new(&pods),
        promises: Mutex::default(),
    });
    binder.claims.wake(&binder.queue);
    binder.watch(&binder.volumes, Binder::volume_changed);
    binder.watch(&binder.classes, Binder::class_changed);
    binder.watch(&pods, Binder::pod_changed);
    driver.run_async(move |key, _| Arc::clone(&binder).step(key)).await;
}

impl Binder {
    /// The handler holds the binder weakly, since the binder holds the cache.
    fn watch<K: Kind>(self: &Arc<Self>, cache: &Cache<K>, handler: fn(&Self, Option<&K>, Option<&K>)) {
        let binder = Arc::downgrade(self);
        cache.on_change(move |before, after| {
            if let Some(binder) = binder.upgrade() {
                handler(&binder, before.map(Arc::as_ref), after.map(Arc::as_ref));
            }
        });
    }

    fn volume_changed(&self, before: Option<&PersistentVolume>, after: Option<&PersistentVolume>) {
        before.into_iter().chain(after).filter_map(claim_key).for_each(|claim| self.queue.add(claim));
        if let Some(volume) = after.or(before) {
            self.wake(self.naming.get(&volume.metadata.name));
            self.offer(volume);
        }
    }

    /// Wakes the claims that may take `volume`.
    fn offer(&self, volume: &PersistentVolume) {
        let class = class_of_volume(volume);
        if is_free(volume) && !self.classes.get(&Key::cluster(class)).is_some_and(|class| binds_late(&class)) {
            self.wake(self.seeking.get(class).into_iter().filter(|claim| Wants::of(claim).may_take(volume)));
        }
    }

    fn class_changed(&self, before: Option<&StorageClass>, after: Option<&StorageClass>) {
        if let Some(class) = after.or(before) {
            self.wake(self.seeking.get(&class.metadata.name));
        }
        if after.is_some_and(is_default) {
            self.wake(self.seeking.get("").into_iter().filter(|claim| class_of_claim(claim).is_none()));
        }
    }

    fn pod_changed(&self, before: Option<&Pod>, after: Option<&Pod>) {
        if let (None, Some(pod)) = (before, after)
            && pod.spec.node_name.is_empty()
        {
            let is_seeking = |key: &Key| self.claims.get(key).is_some_and(|claim| claim.spec.volume_name.is_empty());
            claim_keys(pod).filter(is_seeking).for_each(|claim| self.queue.add_after(claim, SCHEDULING));
        }
    }

    fn wake(&self, claims: impl IntoIterator<Item = Arc<PersistentVolumeClaim>>) {
        claims.into_iter().for_each(|claim| self.queue.add(Key::of(&*claim)));
    }

    async fn step(self: Arc<Self>, key: Key) -> Result<Decision, Error> {
        let claim = self.claims.get(&key);
        let seeker = claim.as_deref().filter(|claim| claim.spec.volume_name.is_empty());
        let class = seeker.and_then(class_of_claim).and_then(|name| self.classes.get(&Key::cluster(name)));
        let found = self.find(&key, seeker, class.as_deref().is_some_and(binds_late));
        match claim {
            None => Ok(Decision::default()),
            Some(claim) if claim.spec.volume_name.is_empty() => {
                let mut around = Surroundings { volume: found, class, ..Surroundings::default() };
                if class_of_claim(&claim).is_none() {
                    around.default_class = default_class(&self.classes.all());
                }
                if around.class.as_deref().is_some_and(binds_late) {
                    let users = self.users.of(&key).into_iter();
                    let waiting = users.filter(|pod| pod.spec.node_name.is_empty() && !pod.is_finished());
                    around.waiting_pods = waiting.map(|pod| pod.metadata.name.clone()).collect();
                }
                Ok(decide(&claim, &around))
            }
            Some(claim) => self.follow(&claim).await,
        }
    }

    /// The volume for a claim that names none. Any other gives up what it was promised.
    fn find(&self, key: &Key, seeker: Option<&PersistentVolumeClaim>, is_late: bool) -> Option<Arc<PersistentVolume>> {
        let mut promises = self.promises.lock();
        let before = promises.end(key);
        let found = seeker.and_then(|claim| {
            let wants = Wants::of(claim);
            // In this order, a volume that turns from free to kept meanwhile is seen as one or the other.
            let may_choose = !is_late && !claim.metadata.is_deleting();
            let free = may_choose.then(|| self.free.get(class_of_claim(claim).unwrap_or_default()));
            wants.best_kept(self.kept.get(&key.to_string())).or_else(|| {
                let chosen = promises.choose(&wants, free?, before.as_ref())?;
                promises.make(key.clone(), Arc::clone(&chosen));
                Some(chosen)
            })
        });
        drop(promises);
        let passed_up = before.filter(|it| found.as_ref().is_none_or(|found| found.metadata.name != it.metadata.name));
        if let Some(volume) = passed_up.and_then(|volume| self.volumes.get(&Key::of(&*volume))) {
            self.offer(&volume);
        }
        found
    }

    /// Decides for a claim that names its volume. A cache that may be behind is no ground to call it lost.
    async fn follow(&self, claim: &PersistentVolumeClaim) -> Result<Decision, Error> {
        let key = Key::cluster(&claim.spec.volume_name);
        let is_its_own =
            |volume: &Option<Arc<PersistentVolume>>| volume.as_ref().is_some_and(|it| points_at(it, claim));
        let mut around = Surroundings { volume: self.volumes.get(&key), ..Surroundings::default() };
        let is_at_stake = claim.metadata.annotations.contains_key(BIND_COMPLETED) && claim.status.phase != "Lost";
        let mut recheck = None;
        if is_at_stake && !is_its_own(&around.volume) {
            around.volume = fresh(&self.client, &key).await?;
            recheck = is_its_own(&around.volume).then_some(RECHECK);
        }
        Ok(decide(claim, &around).wake_after(recheck))
    }
}

fn is_default(class: &StorageClass) -> bool {
    DEFAULT_MARKS.iter().any(|mark| class.metadata.annotations.get(mark).is_some_and(|value| value == "true"))
}

/// The newest of those that are marked, and of equally new ones the first.
pub(super) fn default_class(classes: &[Arc<StorageClass>]) -> Option<String> {
    let marked = classes.iter().filter(|class| is_default(class));
    marked.min_by_key(|class| Reverse(class.metadata.creation_timestamp)).map(|class| class.metadata.name.clone())
}
