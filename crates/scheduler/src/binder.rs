//! The I/O around the [`Planner`]: feeds it changes, and sends its writes side by side.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;
use setpoint_api::{MicroTime, Object};
use setpoint_reconcile::{Client, Error, Key, Queue, Recorder, Write};
use setpoint_telemetry::trace::{self, Context, Kind, Span};
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::planner::{BindFailure, Placement, Planner, Preemption, Step};
use crate::report;
use crate::rule::{Feed, Update};

/// How many bindings are under way at once. With its Events, that is as much as a server queues for one client.
const IN_FLIGHT: usize = 256;
/// How many pods are decided before changes are read again, and other tasks get the thread.
const BATCH: usize = 64;

/// The latest version of each object that has changed. It keeps a slow decision from holding up a shared cache.
#[derive(Default)]
struct Inbox {
    latest: Mutex<BTreeMap<(&'static str, Key), Version>>,
    filled: Notify,
    /// The span that wrote each pod which has no node.
    causes: Mutex<HashMap<Key, Context>>,
}

type Version = Option<Arc<dyn Object>>;

impl Inbox {
    fn follow(self: &Arc<Self>, feed: &Feed) {
        let (inbox, kind) = (Arc::clone(self), feed.kind);
        feed.cache.on_change(move |before, after| {
            if let Some(object) = after.or(before) {
                if let Some(pod) = object.downcast_ref().filter(|_| trace::is_on()) {
                    inbox.note_cause(pod, after.is_some());
                }
                inbox.latest.lock().insert((kind, Key::of(&**object)), after.cloned());
                inbox.filled.notify_one();
            }
        });
    }

    fn note_cause(&self, pod: &Pod, exists: bool) {
        match (exists && pod.spec.node_name.is_empty(), trace::current()) {
            (true, Some(cause)) => _ = self.causes.lock().entry(Key::of(pod)).or_insert(cause),
            (true, None) => {}
            (false, _) => _ = self.causes.lock().remove(&Key::of(pod)),
        }
    }

    fn cause_of(&self, pod: &Pod) -> Option<Context> {
        trace::is_on().then(|| self.causes.lock().get(&Key::of(pod)).copied())?
    }

    fn take(&self) -> impl Iterator<Item = Update> + use<> {
        std::mem::take(&mut *self.latest.lock()).into_iter().map(|((kind, key), object)| Update { kind, key, object })
    }
}

#[derive(Clone)]
pub(crate) struct Binder {
    pub planner: Arc<Mutex<Planner>>,
    pub client: Client,
    pub recorder: Recorder,
    /// Takes the pods whose verdict is to be shown.
    pub reports: Queue,
}

impl Binder {
    /// Works until this future is dropped.
    pub(crate) async fn run(self, feeds: Vec<Feed>) {
        let inbox = Arc::new(Inbox::default());
        for feed in &feeds {
            // Before that, a node would look emptier than it is.
            feed.cache.synced().await;
            inbox.follow(feed);
        }
        let mut errands = JoinSet::new();
        loop {
            inbox.take().for_each(|update| self.observe(update));
            while errands.try_join_next().is_some() {}
            let room = BATCH.min(IN_FLIGHT - errands.len());
            let steps: Vec<_> = std::iter::from_fn(|| self.planner.lock().step(now())).take(room).collect();
            let is_idle = steps.len() < room;
            for step in steps {
                match step {
                    Step::Prepare(placement) => drop(errands.spawn(self.clone().prepare(placement))),
                    Step::Bind(placement) => {
                        let cause = inbox.cause_of(&placement.pod);
                        errands.spawn(self.clone().bind(placement, cause));
                    }
                    Step::Preempt(preemption) => drop(errands.spawn(self.clone().preempt(preemption))),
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
                () = inbox.filled.notified() => {}
                Some(_) = errands.join_next() => {}
                Some(()) = async { tokio::time::sleep_until(wake?.into()).await; Some(()) } => {}
            }
        }
    }

    fn observe(&self, update: Update) {
        let mut planner = self.planner.lock();
        planner.observe(&update);
        if planner.shows_stale_nomination(&update.key) {
            self.reports.add(update.key);
        }
    }

    async fn prepare(self, placement: Placement) {
        for write in &placement.writes {
            if let Err(error) = self.send(write).await {
                return self.bind_failed(&placement, &error);
            }
        }
        self.planner.lock().prepared(&placement);
    }

    async fn bind(self, placement: Placement, cause: Option<Context>) {
        let Placement { pod, node, .. } = &placement;
        let mut span = Span::begin(Kind::Internal, "bind pod", cause.as_slice());
        span.set("setpoint.key", format_args!("{}/{}", pod.metadata.namespace, pod.metadata.name));
        span.set("k8s.node.name", node);
        match trace::within(span.context(), self.send(&Write::bind(pod, node))).await {
            Ok(()) => self.recorder.record(report::bound(pod, node)),
            Err(error) => {
                span.fail(&error);
                trace::enter(span.context(), || self.bind_failed(&placement, &error));
            }
        }
    }

    fn bind_failed(&self, placement: &Placement, error: &Error) {
        let key = Key::of(&*placement.pod);
        let failure = match error.code() {
            Some(404 | 409) => BindFailure::Overtaken,
            Some(400..500) => BindFailure::Refused(error.to_string()),
            _ => BindFailure::Unknown(error.to_string()),
        };
        if !matches!(failure, BindFailure::Overtaken) {
            tracing::warn!(pod = %key, node = placement.node, %error, "cannot bind a pod; trying again");
        }
        self.planner.lock().bind_failed(placement, failure, now());
        self.reports.add(key);
    }

    async fn preempt(self, preemption: Preemption) {
        let mut deleted = 0;
        let Err(error) = self.make_room(&preemption, &mut deleted).await else { return };
        if !error.is_conflict() && !error.is_not_found() {
            tracing::warn!(pod = %Key::of(&*preemption.pod), %error, "cannot preempt for a pod; trying again");
            self.recorder.record(report::preemption_failed(&preemption, &error));
        }
        self.planner.lock().preemption_failed(&preemption, deleted, now());
    }

    /// The nomination is written first. It names the pod's version, so no victim goes for a pod that has gone or been
    /// bound, and a scheduler that takes over finds the room claimed.
    async fn make_room(&self, preemption: &Preemption, deleted: &mut usize) -> Result<(), Error> {
        if let Some(nomination) = report::pending(&preemption.pod, &preemption.verdict, MicroTime::now().into()) {
            self.send(&nomination).await?;
        }
        for victim in &preemption.victims {
            for write in report::preempted(victim, preemption, MicroTime::now().into()) {
                match self.send(&write).await {
                    Err(error) if error.is_not_found() => break,
                    outcome => outcome?,
                }
            }
            *deleted += 1;
        }
        Ok(())
    }

    async fn send(&self, write: &Write) -> Result<(), Error> {
        if let Err(error) = self.client.write(write).await {
            // Its place among those in flight stays taken meanwhile, which slows the others too.
            if let Some(pause) = error.retry_after() {
                tokio::time::sleep(pause).await;
            }
            return Err(error);
        }
        write.success_notes().for_each(|note| self.recorder.record(note.clone()));
        Ok(())
    }
}

fn now() -> std::time::Instant {
    Instant::now().into_std()
}
