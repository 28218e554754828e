//! Empties each namespace that is being deleted, and then lets it go.

mod contents;
mod decide;

use std::time::Duration;

use contents::Sweep;
use setpoint_api::core::v1::Namespace;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::{Cache, Client, Decision, Error, Key, Queue, Turn};

use crate::Context;
use crate::inventory::{Inventory, Watched};

/// How long after a change a namespace gets its turn. Creates that were admitted just before its deletion land in this
/// time, and objects that go together cost one turn.
const SETTLE: Duration = Duration::from_millis(100);
/// The same after an object has gone and others of its kind are left. That turn would only count them.
const RECOUNT: Duration = Duration::from_secs(2);

pub(crate) async fn run(context: Context) {
    let inventory = context.inventory.clone();
    let namespaces = context.caches.of::<Namespace>();
    let driver = context.driver("namespace-controller");
    let (queue, client) = (driver.queue().clone(), driver.client().clone());
    namespaces.on_change({
        let queue = queue.clone();
        move |before, after| {
            if let Some(namespace) = after.filter(|namespace| is_leaving(namespace))
                && before.is_none_or(|before| !is_leaving(before) || before.spec != namespace.spec)
            {
                queue.add_after(Key::of(namespace.as_ref()), SETTLE);
            }
        }
    });
    let mut follower = inventory.follow();
    let follow = async {
        loop {
            let shift = follower.next().await;
            for watched in shift.appeared.iter().filter(|watched| watched.resource.namespaced) {
                wake_on_progress(watched, namespaces.clone(), queue.clone());
            }
            if !shift.vanished.is_empty() {
                let leaving = namespaces.all().into_iter().filter(|namespace| is_leaving(namespace));
                leaving.for_each(|namespace| queue.add(Key::of(namespace.as_ref())));
            }
        }
    };
    tokio::join!(follow, driver.run_async(move |key, turn| step(client.clone(), inventory.clone(), key, turn)));
}

fn wake_on_progress(watched: &Watched, namespaces: Cache<Namespace>, queue: Queue) {
    let cache = watched.cache.clone();
    watched.cache.on_change(move |before, after| {
        let (before, after) = (before.map(|old| old.metadata()), after.map(|new| new.metadata()));
        let Some(ObjectMeta { namespace, .. }) = after.or(before) else { return };
        if before.map(|old| &old.finalizers) != after.map(|new| &new.finalizers) {
            let key = Key::cluster(namespace);
            if namespaces.get(&key).is_some_and(|namespace| is_leaving(&namespace)) {
                queue.add_after(key, if after.is_none() && cache.has_any_in(namespace) { RECOUNT } else { SETTLE });
            }
        }
    });
}

async fn step(client: Client, inventory: Inventory, key: Key, turn: Turn) -> Result<Decision, Error> {
    // Not from the cache: by now the name may belong to a new namespace.
    let Some(namespace) = client.get::<Namespace>(&key).await?.filter(is_leaving) else {
        return Ok(Decision::default());
    };
    let remains = Sweep { client: &client, catalog: &inventory.catalog(), namespace: key.name() }.run().await;
    Ok(decide::decide(&namespace, &remains, &turn))
}

fn is_leaving(namespace: &Namespace) -> bool {
    namespace.metadata.is_deleting() && !namespace.spec.finalizers.is_empty()
}
