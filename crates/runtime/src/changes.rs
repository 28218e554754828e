//! How a runtime tells the agent to look again.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// The UIDs of the pods that changed since the one reader last asked. Being a set, it is bounded by the pods there are.
#[derive(Clone, Debug, Default)]
pub struct Changes(Arc<Shared>);

#[derive(Debug, Default)]
struct Shared {
    pods: Mutex<BTreeSet<String>>,
    added: Notify,
}

impl Changes {
    /// Notes that a pod changed. The runtime must already show the change.
    pub fn add(&self, uid: &str) {
        self.0.pods.lock().insert(uid.to_owned());
        self.0.added.notify_one();
    }

    /// Waits for a pod that changed. Nothing is lost if the future is dropped.
    pub async fn next(&self) -> String {
        loop {
            if let Some(uid) = self.0.pods.lock().pop_first() {
                return uid;
            }
            self.0.added.notified().await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_pod_that_changes_twice_is_named_once() {
        let changes = Changes::default();
        for uid in ["a", "a", "b"] {
            changes.add(uid);
        }
        assert_eq!([changes.next().await, changes.next().await], ["a", "b"]);
    }
}
