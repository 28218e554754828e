//! Keeps the Node and its Lease up to date.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use setpoint_api::core::v1::Node;
use setpoint_reconcile::{Caches, Decision, Driver, Key};
use tokio::time::Instant;

use super::Machine;
use super::host::Identity;
use super::registration::{self, Profile};
use super::settings::Settings;
use crate::lease;
use crate::telling::cordon_note;

/// The longest wait before a write that failed is tried again.
const RETRY: Duration = Duration::from_secs(5);

impl Machine {
    pub(super) async fn report(&self, identity: Identity) {
        let context = &self.0.context;
        let config = &context.config;
        let profile = Profile {
            name: config.name.clone(),
            addresses: config.addresses.clone(),
            max_pods: config.max_pods,
            settings: config.machine.clone(),
            endpoint: self.0.endpoint.clone(),
            identity,
        };
        // The driver has no shared cache to wait for. Each write names the version that it rests on instead.
        let caches = Caches::new(context.client.clone(), context.shutdown.clone());
        let driver = Driver::with_recorder("node", context.client.clone(), &caches, context.recorder.clone());

        let was_registered = Arc::new(AtomicBool::new(false));
        context.nodes.on_change({
            let (queue, recorder) = (driver.queue().clone(), context.recorder.clone());
            let was_registered = Arc::clone(&was_registered);
            move |before, after| {
                was_registered.store(true, Ordering::Relaxed);
                match (before, after) {
                    (Some(before), Some(after)) => {
                        cordon_note(before, after).into_iter().for_each(|note| recorder.record(note));
                    }
                    (_, None) => tracing::warn!("the Node was deleted; restart the agent to register it again"),
                    (None, Some(_)) => {}
                }
                queue.add(());
            }
        });
        context.nodes.synced().await;
        self.tell("Normal", "Starting", "is starting");
        let missing = context.node().map(|node| unapplied(&config.machine, &node)).unwrap_or_default();
        if !missing.is_empty() {
            let missing = missing.join(", ");
            tracing::warn!(missing, "--node-labels and --register-with-taints apply only to a new Node; use kubectl");
        }

        let (queue, mut facts) = (driver.queue().clone(), self.0.facts.subscribe());
        let follow_facts = async move {
            queue.add(());
            while facts.changed().await.is_ok() {
                queue.add(());
            }
        };
        let machine = self.clone();
        let work = driver.run(move |(), turn| {
            let stored = machine.0.context.node();
            // Deleting a Node is how a machine is taken out of the cluster.
            if stored.is_none() && was_registered.load(Ordering::Relaxed) {
                return Decision::default();
            }
            let write = registration::decide(&profile, &machine.0.facts.borrow(), stored.as_deref(), turn.now.into());
            write.map(|write| Decision::new([write]).wake_after(RETRY)).unwrap_or_default()
        });
        let (key, period) = (Key::cluster(&config.name), lease::period(config.machine.grace_period));
        let heartbeat = lease::keep(&context.client, &context.nodes, &key, Instant::now() + period, period);
        tokio::join!(follow_facts, work, heartbeat);
    }
}

/// The keys of the labels and taints in `settings` that `node` lacks.
fn unapplied<'a>(settings: &'a Settings, node: &Node) -> Vec<&'a str> {
    let labels = settings.labels.iter().filter(|(name, value)| node.metadata.labels.get(name) != Some(value));
    let taints = settings.taints.iter().filter(|taint| !node.spec.taints.contains(taint));
    labels.map(|(name, _)| name.as_str()).chain(taints.map(|taint| taint.key.as_str())).collect()
}
