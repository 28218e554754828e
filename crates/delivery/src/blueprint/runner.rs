//! The controller of one Blueprint's kind.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_reconcile::{Caches, Decision, Driver, Error, Key, News, Query, Queue};
use tokio::sync::watch;
use tokio::time::Instant;

use super::cause::Inquiry;
use super::instance::{Memory, Visit};
use super::kind::Kind;
use super::watches::{self, Glimpse, Interest, Watches};
use super::{Clients, INSTANCES};
use crate::Context;
use crate::task::{Task, Waker};

/// It works until it is dropped.
pub(super) struct Runner {
    kind: watch::Sender<Arc<Kind>>,
    _task: Task,
}

struct Shared {
    clients: Clients,
    kind: watch::Receiver<Arc<Kind>>,
    queue: Queue,
    watches: Arc<Watches>,
    /// Each instance there is, with the uid under which it has been seen to orphan its dependents.
    present: Mutex<HashMap<Key, Option<String>>>,
    remembered: Mutex<HashMap<Key, (Memory, HashSet<Interest>)>>,
}

impl Runner {
    /// `blueprint` is woken when the last instance has gone.
    pub(super) fn start(context: &Context, clients: &Clients, kind: Arc<Kind>, blueprint: Waker) -> Self {
        let (kind, latest) = watch::channel(kind);
        let (caches, clients) = (context.caches.clone(), clients.clone());
        let run = move || run(caches.clone(), clients.clone(), latest.clone(), blueprint.clone());
        Self { kind, _task: Task::start(INSTANCES, run) }
    }

    pub(super) fn kind(&self) -> Arc<Kind> {
        Arc::clone(&self.kind.borrow())
    }

    /// Goes on with `kind`, unless that is another resource.
    pub(super) fn take(&self, kind: &Arc<Kind>) -> bool {
        let is_same = self.kind.borrow().resource == kind.resource;
        self.kind.send_if_modified(|known| is_same && !std::mem::replace(known, Arc::clone(kind)).has_design_of(kind));
        is_same
    }
}

async fn run(caches: Caches, clients: Clients, mut kind: watch::Receiver<Arc<Kind>>, blueprint: Waker) {
    let driver = Driver::new(INSTANCES, clients.for_instances.clone(), &caches);
    let (queue, resource) = (driver.queue().clone(), kind.borrow().resource.clone());
    let watches = Watches::new(caches.client().clone(), queue.clone());
    let (present, remembered) = Default::default();
    let shared = Arc::new(Shared { clients, kind: kind.clone(), queue, watches, present, remembered });
    let following = watches::follow(caches.client(), &resource, Query::default(), |news| {
        if !shared.hear(news) {
            blueprint.wake();
        }
    });
    let redesigning = async {
        while kind.changed().await.is_ok() {
            shared.present.lock().keys().for_each(|key| shared.queue.add(key.clone()));
        }
    };
    let working = Arc::clone(&shared);
    tokio::join!(following, redesigning, driver.run_async(move |key, _| Arc::clone(&working).take_turn(key)));
}

impl Shared {
    /// Returns whether any instance is left.
    fn hear(&self, news: News<Glimpse>) -> bool {
        let mut present = self.present.lock();
        let stored = match news {
            News::Listed(all) => {
                let listed = HashSet::<_>::from_iter(all.iter().map(Glimpse::key));
                present.extract_if(|key, _| !listed.contains(key)).for_each(|(gone, _)| self.queue.add(gone));
                all
            }
            News::Stored(one) => vec![one],
            News::Deleted(key) => {
                present.remove(&key);
                self.queue.add(key);
                Vec::new()
            }
        };
        for instance in stored {
            // The garbage collector may take that finalizer away before the next visit.
            let orphaning = present.entry(instance.key()).or_default();
            if instance.finalizers.iter().any(|it| it == "orphan") {
                *orphaning = Some(instance.uid.clone());
            }
            self.queue.add(instance.key());
        }
        !present.is_empty()
    }

    async fn take_turn(self: Arc<Self>, key: Key) -> Result<Decision, Error> {
        let (mut memory, mut interests) = self.remembered.lock().remove(&key).unwrap_or_default();
        let Some(orphaning) = self.present.lock().get(&key).cloned() else {
            interests.iter().for_each(|interest| self.watches.remove(&key, interest));
            return Ok(Decision::default());
        };
        memory.orphaning = orphaning;
        memory.inquiry.get_or_insert_with(|| Inquiry::new(self.clients.own.clone()));
        let (kind, read) = (Arc::clone(&self.kind.borrow()), Mutex::new(HashSet::new()));
        let watch = |interest: Interest| {
            read.lock().insert(interest.clone());
            self.watches.add(&key, interest);
        };
        let mut visit = Visit {
            client: &self.clients.for_instances,
            kind: &kind,
            memory: &mut memory,
            awaits_removals: true,
            watch: &watch,
        };
        let pause = visit.pause();
        let due = if pause.is_some() { Ok(pause) } else { visit.run(&key).await };
        let read = read.into_inner();
        if pause.is_none() && due.is_ok() {
            interests.extract_if(|it| !read.contains(it)).for_each(|interest| self.watches.remove(&key, &interest));
        }
        interests.extend(read);
        self.remembered.lock().insert(key, (memory, interests));
        Ok(Decision::default().wake_after(due?.map(|due| due.saturating_duration_since(Instant::now()))))
    }
}
