//! Asks nodes for their summaries, a few at a time, and keeps each for a moment.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use setpoint_api::core::v1::{Node, Pod};
use setpoint_api::json;
use setpoint_store::Revision;
use tokio::sync::Semaphore;
use tokio::time::Instant;

use super::summary::Summary;
use crate::nodes;
use crate::notes::Notes;
use crate::server::Shared;

/// How long a node's answer, or its silence, stands.
const FRESH: Duration = Duration::from_secs(5);
/// How many nodes are being asked at once, for all requests together.
const AT_ONCE: usize = 64;
const PATH: &str = "/stats/summary?only_cpu_and_memory=true";

/// Its lock is held while the node is asked, so requests that come together share one answer.
type Slot = Arc<tokio::sync::Mutex<Option<Report>>>;

pub(super) struct Reports {
    /// By node.
    slots: Mutex<HashMap<String, Slot>>,
    calls: Semaphore,
}

struct Report {
    received: Instant,
    /// The last change to any pod before the node was asked.
    pods_at: Revision,
    answer: Answer,
}

/// `None` from a node that has no port. An error says why one that has gave nothing.
type Answer = Result<Option<Arc<Summary>>, String>;

impl Report {
    fn is_fresh(&self) -> bool {
        self.received.elapsed() < FRESH
    }
}

impl Default for Reports {
    fn default() -> Self {
        Self { slots: Mutex::default(), calls: Semaphore::new(AT_ONCE) }
    }
}

impl Reports {
    /// The summaries of those `wanted` nodes that answer. The caller is warned of the others.
    ///
    /// Each is made after the change to a pod that is given with its node, so a pod that has just started is in it.
    pub(super) async fn of<'a>(
        &self,
        server: &Shared,
        notes: &Notes,
        wanted: BTreeMap<&'a str, Revision>,
    ) -> HashMap<&'a str, Arc<Summary>> {
        let is_kept = |slot: &Slot| {
            Arc::strong_count(slot) > 1 || slot.try_lock().is_ok_and(|held| held.as_ref().is_some_and(Report::is_fresh))
        };
        self.slots.lock().retain(|_, slot| is_kept(slot));
        let one = |(name, after)| async move {
            let warn =
                |why: &String| notes.warn(format!("the usage of the node {name} and its pods is unknown: {why}"));
            Some((name, self.of_one(server, name, after).await.inspect_err(warn).ok()??))
        };
        join_all(wanted.into_iter().map(one)).await.into_iter().flatten().collect()
    }

    async fn of_one(&self, server: &Shared, name: &str, after: Revision) -> Answer {
        let slot = Arc::clone(self.slots.lock().entry(name.into()).or_default());
        let mut held = slot.lock().await;
        let stands = |report: &&Report| report.is_fresh() && (report.pods_at >= after || report.answer.is_err());
        if let Some(report) = held.as_ref().filter(stands) {
            return report.answer.clone();
        }
        let _call = self.calls.acquire().await;
        let pods_at = server.registry.of::<Pod>().collection().changed_at();
        // Boxed, so that a node that waits its turn is small.
        let answer = Box::pin(ask(server, name)).await;
        *held = Some(Report { received: Instant::now(), pods_at, answer: answer.clone() });
        answer
    }
}

async fn ask(server: &Shared, name: &str) -> Answer {
    let stored = server.registry.of::<Node>().collection().get("", name);
    let node = stored.and_then(|node| json::from_slice::<Node>(node.json()).ok());
    // A simulated node has no port.
    let Some(node) = node.filter(|node| node.status.daemon_endpoints.kubelet_endpoint.port != 0) else {
        return Ok(None);
    };
    // Asking would only make the caller wait.
    if node.condition("Ready").is_some_and(|ready| ready.status == "Unknown") {
        return Err("it has stopped reporting".into());
    }
    let reply = nodes::get(server, &node, PATH).await.map_err(|error| error.0.message.clone());
    let summary = reply
        .and_then(|body| serde_json::from_slice(&body).map_err(|error| format!("its summary cannot be read: {error}")));
    let summary = summary.inspect_err(|error| tracing::warn!(node = name, error, "cannot learn what a node uses"))?;
    Ok(Some(Arc::new(summary)))
}
