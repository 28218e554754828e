//! Keeps an OpenTofu module applied.
//!
//! ```text
//! Git, Secrets ◀── gatherer ──▶ inputs ──▶ decide ──▶ the status, and then a Job: plan, apply or destroy
//!                                            ▲                                 │
//!                                            └── its termination message, and the outputs in the state
//! ```
//!
//! Tofu runs only in the Job, whose name is fixed and which says what it is for. It stays until the next replaces it,
//! so its end is the clock for the next plan, and a plan that finds nothing needs no write to the Module.

mod archive;
mod decide;
mod gatherer;
mod hands;
mod inputs;
mod job;
mod names;
mod outputs;
mod progress;
mod spec;
mod status;
mod turn;

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::Object;
use setpoint_api::batch::v1::Job;
use setpoint_api::core::v1::{Namespace, Pod, ServiceAccount};
use setpoint_reconcile::{Cache, CancellationToken, Decision, Driver, Error, Key, Queue, Recorder, Turn};

use self::names::{LABEL, Names};
use self::turn::Running;
use crate::Context;
use crate::own_kinds::{MODULE, part};

pub(crate) const CONTROLLER: &str = "module-controller";

struct Controller {
    context: Context,
    modules: Cache<dyn Object>,
    accounts: Cache<ServiceAccount>,
    namespaces: Cache<Namespace>,
    queue: Queue,
    recorder: Recorder,
    entries: Mutex<HashMap<Key, Entry>>,
}

struct Entry {
    uid: String,
    running: Arc<tokio::sync::Mutex<Running>>,
}

pub(crate) async fn run(context: Context) {
    MODULE.while_defined(&context.caches, |stop| serve(context.clone(), stop)).await;
}

async fn serve(context: Context, stop: CancellationToken) {
    let recorder = Recorder::core(context.client.clone(), CONTROLLER, "");
    let driver = Driver::with_recorder(CONTROLLER, context.client.clone(), &context.caches, recorder.clone());
    let controller = Arc::new(Controller {
        modules: MODULE.cache(&context.caches, &stop),
        accounts: context.caches.of(),
        namespaces: context.caches.of(),
        queue: driver.queue().clone(),
        recorder,
        context,
        entries: Mutex::default(),
    });
    let Controller { context, modules, accounts, namespaces, queue, .. } = &*controller;
    modules.wake(queue);
    context.caches.of::<Job>().on_change(controller.on_change(Controller::wake_by_label));
    context.caches.of::<Pod>().on_change(controller.on_change(Controller::wake_by_label));
    accounts.on_change(controller.on_change(Controller::wake_by_account));
    tokio::join!(modules.synced(), accounts.synced(), namespaces.synced());
    driver.run_async(move |key, turn| Arc::clone(&controller).take_turn(key, turn)).await;
}

impl Controller {
    /// A handler for a shared cache, which outlives the controller.
    fn on_change<K: Object>(
        self: &Arc<Self>,
        wake: fn(&Self, &dyn Object),
    ) -> impl Fn(Option<&Arc<K>>, Option<&Arc<K>>) + Send + use<K> {
        let controller = Arc::downgrade(self);
        move |before, after| {
            if let Some((controller, changed)) = controller.upgrade().zip(after.or(before)) {
                wake(&controller, changed.as_ref());
            }
        }
    }

    fn wake_by_label(&self, changed: &dyn Object) {
        let changed = changed.metadata();
        if let Some(name) = changed.labels.get(LABEL) {
            self.queue.add(Key::new(&changed.namespace, name));
        }
    }

    fn wake_by_account(&self, account: &dyn Object) {
        let account = account.metadata();
        for module in self.modules.in_namespace(&account.namespace) {
            if part(module.as_ref(), "spec")["serviceAccountName"] == account.name.as_str() {
                self.queue.add(Key::of(module.as_ref()));
            }
        }
    }

    async fn take_turn(self: Arc<Self>, key: Key, turn: Turn) -> Result<Decision, Error> {
        let Some(running) = self.running(&key) else { return Ok(Decision::default()) };
        let wake = running.lock().await.turn(&self, turn.now).await?;
        Ok(Decision::default().wake_after(wake))
    }

    /// Also ends the work for a Module that has gone.
    fn running(&self, key: &Key) -> Option<Arc<tokio::sync::Mutex<Running>>> {
        let uid = self.modules.get(key).map(|module| module.metadata().uid.clone());
        let mut entries = self.entries.lock();
        if entries.get(key).is_some_and(|entry| Some(&entry.uid) != uid.as_ref()) {
            entries.remove(key);
        }
        let uid = uid?;
        let entry = entries.entry(key.clone()).or_insert_with(|| {
            let running = Running::new(self, Names { key: key.clone(), uid: uid.clone() });
            Entry { uid, running: Arc::new(running.into()) }
        });
        Some(Arc::clone(&entry.running))
    }
}
