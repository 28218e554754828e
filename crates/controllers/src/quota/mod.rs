//! Keeps each ResourceQuota's status: its limits, and how much of each is in use.
//!
//! The server raises `status.used` as it lets objects in, and only this controller lowers it. A cache of objects can
//! lag behind the cache of quotas, and would then miss what a quota has already been charged for. So a usage is lowered
//! only by a count that is known to be at least as new as the quota, and the write holds only while no further charge
//! has been made.

mod census;
mod decide;

use std::sync::Arc;
use std::time::Duration;

use census::Census;
use setpoint_api::Kind;
use setpoint_api::core::v1::ResourceQuota;
use setpoint_reconcile::{Cache, Decision, Key, Queue};

use crate::Context;

/// What has been added is charged already, and a recount only confirms that. Additions within this time share one.
const GATHER_CHARGED: Duration = Duration::from_millis(200);
/// The same for what may have been freed, which somebody may be waiting for.
const GATHER_FREED: Duration = Duration::from_millis(10);

pub(crate) async fn run(context: Context) {
    let inventory = context.inventory.clone();
    let (driver, quotas) = (context.driver("resourcequota-controller"), context.caches.of::<ResourceQuota>());
    let queue = driver.queue().clone();
    quotas.on_change(move |before, after| {
        let Some(after) = after else { return };
        // What came in between the count for a new limit and its taking effect was not charged.
        let is_charge =
            before.is_some_and(|before| before.spec == after.spec && before.status.hard == after.status.hard);
        queue.add_after(Key::of(&**after), if is_charge { GATHER_CHARGED } else { Duration::ZERO });
    });
    quotas.synced().await;

    // A resource that a quota counts may only now have come to be served.
    let (mut catalogs, queue, all) = (inventory.follow(), driver.queue().clone(), quotas.clone());
    let census = Arc::new(Census::new(&context.caches, inventory, &driver));
    let following = async {
        loop {
            let shift = catalogs.next().await;
            census.forget(&shift.vanished);
            all.all().iter().for_each(|quota| queue.add(Key::of(&**quota)));
        }
    };
    let counter = Arc::clone(&census);
    let counting = driver.run_async(move |key, turn| {
        let (census, quotas) = (Arc::clone(&counter), quotas.clone());
        async move {
            let Some(counted) = quotas.get(&key) else { return Ok(Decision::default()) };
            let tally = Box::pin(census.take(&counted, turn.now.into())).await;
            Ok(quotas.get(&key).map(|latest| decide::decide(&counted, &tally, &latest)).unwrap_or_default())
        }
    });
    tokio::join!(following, counting);
}

/// Wakes the `workloads` that `lack_pods` when a quota in their namespace has more room. One that the quota refused
/// need not sit out its back-off, which grows to minutes.
pub(crate) fn wake_when_room<K: Kind>(
    context: &Context,
    workloads: &Cache<K>,
    queue: &Queue,
    lack_pods: fn(&K) -> bool,
) {
    let (workloads, queue) = (workloads.clone(), queue.clone());
    context.caches.of::<ResourceQuota>().on_change(move |before, after| {
        if let Some(quota) = before.filter(|before| has_more_room(before, after.map(Arc::as_ref))) {
            let neighbours = workloads.in_namespace(&quota.metadata.namespace);
            neighbours.iter().filter(|it| lack_pods(it)).for_each(|it| queue.add(Key::of(it.as_ref())));
        }
    });
}

/// Whether a write that `before` refused may get past `after`, which is `None` once the quota is gone.
fn has_more_room(before: &ResourceQuota, after: Option<&ResourceQuota>) -> bool {
    after.is_none_or(|after| {
        let has_fallen = |(name, used): (&String, _)| before.status.used.get(name).is_none_or(|earlier| used < earlier);
        after.spec != before.spec || after.status.hard != before.status.hard || after.status.used.iter().any(has_fallen)
    })
}
