//! Tells each kubelet how long it may cache Secrets and ConfigMaps: the larger the cluster, the longer.

use std::ops::RangeInclusive;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;
use setpoint_api::core::v1::Node;
use setpoint_reconcile::{Decision, Key, Patch, Write};

use crate::Context;

const ANNOTATION: &str = "node.alpha.kubernetes.io/ttl";
/// Numbers of nodes, and their seconds. They overlap, so that one node that comes and goes does not rewrite all others.
const BANDS: [(RangeInclusive<usize>, &str); 5] =
    [(0..=100, "0"), (90..=500, "15"), (450..=1000, "30"), (900..=2000, "60"), (1800..=usize::MAX, "300")];

#[derive(Default)]
struct Size {
    nodes: usize,
    band: usize,
}

impl Size {
    /// Counts a node that came or went. Returns whether the seconds have changed.
    fn count(&mut self, came: bool) -> bool {
        self.nodes = if came { self.nodes + 1 } else { self.nodes.saturating_sub(1) };
        let has_left = !BANDS[self.band].0.contains(&self.nodes);
        if has_left {
            self.band = if came { self.band + 1 } else { self.band - 1 };
        }
        has_left
    }

    fn seconds(&self) -> &'static str {
        BANDS[self.band].1
    }
}

pub(crate) async fn run(context: Context) {
    let (nodes, driver) = (context.caches.of::<Node>(), context.driver("ttl-controller"));
    let size = Arc::new(Mutex::new(Size::default()));
    let (queue, counted, all) = (driver.queue().clone(), Arc::clone(&size), nodes.clone());
    nodes.on_change(move |before, after| {
        if before.is_some() != after.is_some() && counted.lock().count(after.is_some()) {
            all.all().iter().for_each(|node| queue.add(Key::of(&**node)));
        } else if let Some(node) = after.filter(|node| !is_told(node, counted.lock().seconds())) {
            queue.add(Key::of(&**node));
        }
    });
    nodes.synced().await;
    driver
        .run(move |key, _| {
            let seconds = size.lock().seconds();
            let patch = Patch::Merge(json!({"metadata": {"annotations": {ANNOTATION: seconds}}}));
            Decision::new(nodes.get(key).filter(|node| !is_told(node, seconds)).map(|node| Write::patch(&*node, patch)))
        })
        .await;
}

fn is_told(node: &Node, seconds: &str) -> bool {
    node.metadata.annotations.get(ANNOTATION).is_some_and(|told| told == seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_seconds_rise_later_than_they_fall() {
        let mut size = Size::default();
        let mut changes = |came| {
            let steps = (0..3000).map(|_| (size.count(came), size.nodes, size.seconds()));
            Vec::from_iter(steps.filter(|step| step.0).map(|(_, nodes, seconds)| (nodes, seconds)))
        };
        assert_eq!(changes(true), [(101, "15"), (501, "30"), (1001, "60"), (2001, "300")]);
        assert_eq!(changes(false), [(1799, "60"), (899, "30"), (449, "15"), (89, "0")]);
    }
}
