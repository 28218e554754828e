//! What one pod's worker shares with the rest of the agent.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Pod, PodStatus};
use tokio::sync::{Notify, watch};

use super::admission::Claim;
use super::memory::Verdict;
use super::resize;

pub(super) struct Slot {
    pub(super) wanted: watch::Sender<Wanted>,
    pub(super) shown: watch::Sender<Shown>,
    /// What the pod takes of the node, from its admission to its end.
    pub(super) claim: Mutex<Option<Claim>>,
    pub(super) runtime_changed: Notify,
}

/// What is asked of the worker.
#[derive(Clone)]
pub(super) struct Wanted {
    pub(super) pod: Arc<Pod>,
    /// Whether the API server no longer has the pod.
    pub(super) is_gone: bool,
    /// With the grace period.
    pub(super) eviction: Option<(Verdict, Duration)>,
}

/// What the worker has made of it.
#[derive(Clone, Default)]
pub(super) struct Shown {
    /// `None` until there is something to say.
    pub(super) status: Option<Arc<PodStatus>>,
    pub(super) stage: Stage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Live,
    /// Nothing runs, and the status is final.
    Over,
    /// Its volumes are gone too.
    Released,
    /// Nothing is left on the node.
    Purged,
}

impl Slot {
    /// A pod that an earlier run of the agent admitted keeps its room.
    pub(super) fn new(pod: &Arc<Pod>, is_gone: bool) -> Self {
        let is_admitted = pod.status.start_time.is_some() && !pod.is_finished();
        let claim = is_admitted.then(|| Claim::of(&resize::with(pod, &resize::reported(&pod.status))));
        Self {
            wanted: watch::Sender::new(Wanted { pod: Arc::clone(pod), is_gone, eviction: None }),
            shown: watch::Sender::default(),
            claim: Mutex::new(claim),
            runtime_changed: Notify::new(),
        }
    }

    /// The pod, with a status that the API server may not have yet.
    pub(super) fn newest(&self) -> Arc<Pod> {
        let pod = Arc::clone(&self.wanted.borrow().pod);
        match self.shown.borrow().status.as_deref().filter(|status| **status != pod.status) {
            Some(status) => Arc::new(Pod { status: status.clone(), ..Pod::clone(&pod) }),
            None => pod,
        }
    }
}
