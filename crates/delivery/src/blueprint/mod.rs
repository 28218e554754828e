//! Makes a new kind of each Blueprint, and keeps the parts of its instances as the templates say.
//!
//! ```text
//! Blueprint ─▶ compile ─▶ [Kind]: a definition, a role, and a graph ─▶ a [Runner], which visits each instance
//! ```
//!
//! The controller's own identity only defines kinds. All that is done for an instance is done as
//! `kube-system/blueprint-instances`, whose role administrators add to.

mod breaking;
mod cause;
mod definition;
mod instance;
mod kind;
mod parts;
mod preview;
mod report;
mod runner;
mod watches;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
pub use preview::Preview;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_reconcile::{CancellationToken, Client, Decision, Driver, Error, Key, Queue, Resource};

use self::runner::Runner;
use crate::Context;
use crate::own_kinds::BLUEPRINT;
use crate::task::{Backoff, Waker};

pub(crate) const CONTROLLER: &str = "blueprint-controller";
const INSTANCES: &str = "blueprint-instances";
const MANAGER: &str = "setpoint-blueprint";
/// Discovery cannot be watched, and trails the definitions.
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(60) };

/// The two identities.
#[derive(Clone)]
struct Clients {
    own: Client,
    for_instances: Client,
}

struct Controller {
    context: Context,
    clients: Clients,
    queue: Queue,
    runners: Mutex<HashMap<Key, Runner>>,
    /// Turns in a row that have left a Blueprint unsettled.
    setbacks: Mutex<HashMap<Key, u32>>,
    /// The definitions that concern each ready Blueprint between its turns. Any may concern the others.
    rests_on: Mutex<HashMap<Key, Vec<String>>>,
}

pub(crate) async fn run(context: Context) {
    let Ok(for_instances) = context.client.acting_as(&Key::new("kube-system", INSTANCES)) else { return };
    let clients = Clients { own: context.client.clone(), for_instances };
    BLUEPRINT.while_defined(&context.caches, |stop| serve(context.clone(), clients.clone(), stop)).await;
}

async fn serve(context: Context, clients: Clients, stop: CancellationToken) {
    let driver = Driver::new(CONTROLLER, clients.own.clone(), &context.caches);
    let (blueprints, queue) = (BLUEPRINT.cache(&context.caches, &stop), driver.queue().clone());
    blueprints.wake(&queue);
    let definitions = context.caches.metadata(&Resource::of::<CustomResourceDefinition>());
    let (runners, setbacks, rests_on) = Default::default();
    let controller = Arc::new(Controller { context, clients, queue, runners, setbacks, rests_on });
    let alive = Arc::downgrade(&controller);
    definitions.on_change(move |before, after| {
        let (Some(controller), Some(definition)) = (alive.upgrade(), after.or(before)) else { return };
        let keys = blueprints.all().into_iter().map(|blueprint| Key::of(blueprint.as_ref()));
        keys.filter(|key| controller.concerns(key, &definition.metadata().name))
            .for_each(|key| controller.queue.add(key));
    });
    driver.run_async(move |key, _| Arc::clone(&controller).take_turn(key)).await;
}

impl Controller {
    fn concerns(&self, key: &Key, definition: &str) -> bool {
        self.rests_on.lock().get(key).is_none_or(|names| names.iter().any(|name| name == definition))
    }

    async fn take_turn(self: Arc<Self>, key: Key) -> Result<Decision, Error> {
        self.rests_on.lock().remove(&key);
        let known = self.runners.lock().get(&key).map(Runner::kind);
        let outcome = definition::settle(&self.clients, &key, known).await?;
        self.rests_on.lock().extend(outcome.rests_on.map(|names| (key.clone(), names)));
        let mut runners = self.runners.lock();
        let former = runners.remove(&key);
        if let Some(kind) = outcome.kind {
            let waker = Waker { queue: self.queue.clone(), key: key.clone() };
            let kept = former.filter(|runner| runner.take(&kind));
            runners
                .insert(key.clone(), kept.unwrap_or_else(|| Runner::start(&self.context, &self.clients, kind, waker)));
        }
        let mut setbacks = self.setbacks.lock();
        let count = setbacks.remove(&key).unwrap_or(0).saturating_add(1);
        setbacks.extend(outcome.is_waiting.then_some((key, count)));
        Ok(Decision::default().wake_after(outcome.is_waiting.then(|| RETRY.pause(count))))
    }
}
