//! A node's heartbeat.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use setpoint_api::coordination::v1::{Lease, LeaseSpec};
use setpoint_api::core::v1::Node;
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_api::{Kind, MicroTime, json};
use setpoint_reconcile::{Cache, Client, Error, Key, Patch, Write};
use tokio::sync::Notify;
use tokio::time::{Instant, MissedTickBehavior, interval_at, timeout};

const LONGEST_PERIOD: Duration = Duration::from_secs(10);
const SHORTEST_PERIOD: Duration = Duration::from_millis(25);
/// A request that is lost must leave time for more before the node counts as unreachable.
const PATIENCE: Duration = Duration::from_secs(10);
const DURATION_SECONDS: i32 = 40;

/// The time between renewals, for a node that counts as unreachable after a silence of `grace`.
pub(crate) fn period(grace: Duration) -> Duration {
    (grace / 4).clamp(SHORTEST_PERIOD, LONGEST_PERIOD)
}

/// Renews the Lease of the Node at `key` whenever that appears, at `first`, and in each `period` after.
pub(crate) async fn keep(client: &Client, nodes: &Cache<Node>, key: &Key, first: Instant, period: Duration) {
    let appeared = Arc::new(Notify::new());
    let notify = Arc::clone(&appeared);
    nodes.on_change(move |before, _| {
        if before.is_none() {
            notify.notify_one();
        }
    });
    let mut ticks = interval_at(first, period);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
    loop {
        tokio::select! {
            biased;
            () = appeared.notified() => {}
            _ = ticks.tick() => {}
        }
        // Boxed, so that a node that only waits is small.
        if let Some(node) = nodes.get(key)
            && let Err(error) =
                Box::pin(timeout(PATIENCE, renew(client, &node))).await.unwrap_or(Err(Error::Timeout(PATIENCE)))
        {
            tracing::warn!(node = %key, %error, "cannot renew the node's Lease; trying again");
        }
    }
}

/// A patch needs no version, so a restart, a lost reply and another writer are all the ordinary case.
async fn renew(client: &Client, node: &Node) -> Result<(), Error> {
    let lease = lease_of(node, MicroTime::now());
    let owners = json::to_value(&lease.metadata.owner_references);
    let patch = json!({"metadata": {"ownerReferences": owners}, "spec": json::to_value(&lease.spec)});
    match client.write(&Write::patch(&lease, Patch::Merge(patch))).await {
        Err(error) if error.is_not_found() => client.write(&Write::create(lease)).await.map(drop),
        outcome => outcome.map(drop),
    }
}

fn lease_of(node: &Node, now: MicroTime) -> Lease {
    let name = &node.metadata.name;
    let owner = OwnerReference { controller: None, block_owner_deletion: None, ..node.controller_reference() };
    Lease {
        metadata: ObjectMeta { owner_references: vec![owner], ..ObjectMeta::named("kube-node-lease", name) },
        spec: LeaseSpec {
            holder_identity: Some(name.clone()),
            lease_duration_seconds: Some(DURATION_SECONDS),
            renew_time: Some(now),
            ..LeaseSpec::default()
        },
        ..Lease::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_short_grace_period_holds_four_renewals() {
        for (grace, millis) in [(3600, 10_000), (50, 10_000), (10, 2500), (1, 250), (0, 25)] {
            assert_eq!(period(Duration::from_secs(grace)).as_millis(), millis);
        }
    }
}
