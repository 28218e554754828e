//! The I/O around the [`Planner`]: feeds it changes, and sends its bindings side by side.

use std::collections::BTreeMap;
use std::sync::Arc;
use tokio::time::Instant;

use parking_lot::Mutex;
use setpoint_api::Kind;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Cache, Client, Error, Key, Queue, Recorder, Write};
use tokio::sync::Notify;
use tokio::task::JoinSet;

use crate::planner::{BindFailure, Placement, Planner, Step};
use crate::report;

/// How many bindings are under way at once: 1,500 a second need that many if each takes a third of a second.
const IN_FLIGHT: usize = 512;
/// How many pods are decided before changes are read again, and other tasks get the thread.
const BATCH: usize = 64;

/// The latest version of each object that has changed. It keeps a slow decision from holding up a shared cache.
struct Inbox<K>(Arc<Mutex<BTreeMap<Key, Option<Arc<K>>>>>);

impl<K: Kind> Inbox<K> {
    fn of(cache: &Cache<K>, changed: &Arc<Notify>) -> Self {
        let (inbox, changed) = (Self(Arc::default()), Arc::clone(changed));
        let latest = Arc::clone(&inbox.0);
        cache.on_change(move |before, after| {
            if let Some(object) = after.or(before) {
                latest.lock().insert(Key::of(&**object), after.cloned());
                changed.notify_one();
            }
        });
        inbox
    }

    fn take(&self) -> BTreeMap<Key, Option<Arc<K>>> {
        std::mem::take(&mut self.0.lock())
    }
}

pub(crate) struct Binder {
    pub planner: Arc<Mutex<Planner>>,
    pub client: Client,
    pub recorder: Recorder,
    /// Takes the pods whose obstacle is to be shown.
    pub reports: Queue,
}

impl Binder {
    /// Works until this future is dropped. The caches must be synced, or a node would look emptier than it is.
    pub(crate) async fn run(self, pods: &Cache<Pod>, nodes: &Cache<Node>) {
        let changed = Arc::new(Notify::new());
        let (pods, nodes) = (Inbox::of(pods, &changed), Inbox::of(nodes, &changed));
        let mut bindings = JoinSet::new();
        loop {
            nodes.take().into_iter().for_each(|(key, node)| self.planner.lock().observe_node(key.name(), node));
            pods.take().into_iter().for_each(|(key, pod)| self.planner.lock().observe_pod(&key, pod));
            while let Some(ended) = bindings.try_join_next() {
                self.settle(ended.ok().flatten());
            }
            let room = BATCH.min(IN_FLIGHT - bindings.len());
            let steps: Vec<_> =
                std::iter::from_fn(|| self.planner.lock().step(Instant::now().into_std())).take(room).collect();
            let is_idle = steps.len() < room;
            for step in steps {
                match step {
                    Step::Bind(placement) => drop(bindings.spawn(self.bind(placement))),
                    Step::Report(key) => self.reports.add(key),
                }
            }
            if room > 0 && !is_idle {
                tokio::task::yield_now().await;
                continue;
            }
            let wake = self.planner.lock().next_wake().filter(|_| is_idle);
            tokio::select! {
                biased;
                () = changed.notified() => {}
                Some(ended) = bindings.join_next() => self.settle(ended.ok().flatten()),
                Some(()) = async { tokio::time::sleep_until(wake?.into()).await; Some(()) } => {}
            }
        }
    }

    fn bind(&self, placement: Placement) -> impl Future<Output = Option<(Placement, Error)>> + use<> {
        let (client, recorder) = (self.client.clone(), self.recorder.clone());
        async move {
            if let Err(error) = client.write(&Write::bind(&placement.pod, &placement.node)).await {
                return Some((placement, error));
            }
            report::bound(&placement.pod, &placement.node).into_iter().for_each(|note| recorder.record(note));
            None
        }
    }

    fn settle(&self, failed: Option<(Placement, Error)>) {
        let Some((placement, error)) = failed else { return };
        let key = Key::of(&*placement.pod);
        let failure = match error.code() {
            Some(404 | 409) => BindFailure::Overtaken,
            Some(400..500) => BindFailure::Refused(error.to_string()),
            _ => BindFailure::Unknown(error.to_string()),
        };
        if !matches!(failure, BindFailure::Overtaken) {
            tracing::warn!(pod = %key, node = placement.node, %error, "cannot bind a pod; trying again");
        }
        self.planner.lock().bind_failed(&placement, failure, Instant::now().into_std());
        self.reports.add(key);
    }
}
