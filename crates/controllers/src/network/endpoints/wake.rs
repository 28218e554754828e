//! Which Services a change to a pod wakes, and how soon.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Namespace, Pod, Service};
use setpoint_reconcile::{Cache, Caches, Index, Key, Queue, Selectors};

use super::REPAIR_DELAY;
use super::members::{is_listable, is_listed_alike, selector, selects};
use crate::pods::GATHER_READY;

/// A look at a Service reads all its pods, so it gathers changes for this much longer with each. That holds the work
/// for a Service in flux to a small share of one core.
const GATHER_PER_POD: Duration = Duration::from_micros(100);
const LONGEST_GATHERING: Duration = Duration::from_secs(2);
/// A Service with fewer pods is not worth remembering.
const LARGE: usize = 100;

/// Feeds one controller's queue with Services.
pub(super) struct Waker {
    pub(super) services: Cache<Service>,
    pods: Cache<Pod>,
    namespaces: Cache<Namespace>,
    selectors: Selectors<Service>,
    queue: Queue,
    batch_period: Duration,
    /// Until the first turn, every Service is due anyway.
    is_running: AtomicBool,
    /// The Services that select pods, by namespace. Asking this first spares most pods a search.
    selecting: Index<Service>,
    /// How many pods each large Service had at its last turn.
    sizes: Mutex<HashMap<Key, usize>>,
}

impl Waker {
    pub(super) fn new(caches: &Caches, queue: &Queue, batch_period: Duration) -> Arc<Self> {
        let (services, pods) = (caches.of::<Service>(), caches.of::<Pod>());
        let waker = Arc::new(Self {
            selectors: services.selectors(selector),
            services: services.clone(),
            pods: pods.clone(),
            namespaces: caches.of(),
            queue: queue.clone(),
            batch_period,
            is_running: AtomicBool::new(false),
            selecting: services.index(|it| Vec::from_iter(selects(it).then(|| it.metadata.namespace.clone()))),
            sizes: Mutex::default(),
        });
        services.wake(queue);
        let shared = Arc::clone(&waker);
        pods.on_change(move |before, after| {
            let [before, after] = [before, after].map(|pod| pod.filter(|pod| is_listable(pod)));
            let relabelled = match (before, after) {
                (None, None) => return,
                (Some(old), Some(new)) if is_listed_alike(old, new) => return,
                (Some(old), Some(new)) if old.metadata.labels != new.metadata.labels => before,
                _ => None,
            };
            after.or(before).into_iter().chain(relabelled).for_each(|pod| shared.wake_services_of(pod));
        });
        waker
    }

    /// Call this last before the driver runs.
    pub(super) async fn start(&self) {
        tokio::join!(self.services.synced(), self.pods.synced());
        self.is_running.store(true, Ordering::SeqCst);
    }

    /// The Service at `key` and its pods, if it has a selector.
    pub(super) fn look_up(&self, key: &Key) -> Option<(Arc<Service>, Vec<Arc<Pod>>)> {
        let found = self.services.get(key).and_then(|service| {
            let pods = self.pods.select(key.namespace(), &selector(&service)?);
            Some((service, pods))
        });
        match &found {
            Some((_, pods)) if pods.len() >= LARGE => self.sizes.lock().insert(key.clone(), pods.len()),
            _ => self.sizes.lock().remove(key),
        };
        found
    }

    pub(super) fn wake_services_on(&self, node: &str) {
        if self.is_running.load(Ordering::SeqCst) {
            self.pods.on_node(node).iter().filter(|pod| is_listable(pod)).for_each(|pod| self.wake_services_of(pod));
        }
    }

    /// What the controller keeps for the Service at `key` was written, by itself or another, or is gone.
    pub(super) fn wake_to_repair(&self, key: Key, is_gone: bool) {
        let delay = self.gathering(&key).max(if is_gone { Duration::ZERO } else { REPAIR_DELAY });
        self.queue.add_after(key, delay);
    }

    fn wake_services_of(&self, pod: &Pod) {
        if self.is_running.load(Ordering::SeqCst) && self.selecting.has(&pod.metadata.namespace) {
            for key in self.selectors.matching(&pod.metadata).iter().map(|service| Key::of(&**service)) {
                let delay = self.gathering(&key);
                self.queue.add_after(key, delay);
            }
        }
    }

    fn gathering(&self, key: &Key) -> Duration {
        let size = self.sizes.lock().get(key).copied().unwrap_or(0);
        // The Service is about to go. Its pods would each cost it a turn, since they trickle away among all the others.
        let is_doomed = self.namespaces.get(&Key::cluster(key.namespace())).is_some_and(|it| it.metadata.is_deleting());
        if is_doomed { LONGEST_GATHERING } else { gathering(size) }.max(self.batch_period)
    }
}

fn gathering(pods: usize) -> Duration {
    (GATHER_READY + GATHER_PER_POD.saturating_mul(pods.try_into().unwrap_or(u32::MAX))).min(LONGEST_GATHERING)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_larger_service_gathers_changes_for_longer_up_to_a_limit() {
        assert_eq!([0, 5_000, 150_000, usize::MAX].map(|pods| gathering(pods).as_millis()), [20, 520, 2000, 2000]);
    }
}
