//! The shape of a rule that knows more than one pod and one node.
//!
//! ```text
//! observe, enter, leave    keep its own picture of the cluster
//! prepare ─▶ Check         once for each attempt; the check is then held against many nodes
//! reserve ─▶ writes        a node is chosen; the binder sends the writes
//! progress                 until they have had their effect; then the pod is bound
//! release                  the reservation has ended, well or badly
//! ```
//!
//! A rule does no I/O and reads no cache. It is told of everything in order, so no change falls between an attempt and
//! the wait that follows it.

use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_api::{Kind, Object};
use setpoint_reconcile::{Cache, Cached, Caches, Key, Write};

use crate::hosts::Host;
use crate::rules::Exclusion;
use crate::site::Site;

/// A rule with state of its own. Each method that takes `changes` adds what could let a pending pod in.
pub(crate) trait Rule: Send {
    /// The caches to [`observe`](Self::observe). No pod is placed before all of them are synced.
    fn feeds(&self, _caches: &Caches) -> Vec<Feed> {
        Vec::new()
    }

    /// An object has come, changed or gone. Versions in between may have been skipped.
    fn observe(&mut self, _update: &Update, _changes: &mut Vec<Change>) {}

    /// `pod` counts against `node` from now on, because it is bound there or has been chosen to be.
    fn enter(&mut self, _pod: &Pod, _node: &str) {}

    /// Undoes [`enter`](Self::enter).
    fn leave(&mut self, _pod: &Pod, _node: &str, _changes: &mut Vec<Change>) {}

    /// Works out what it can before any node is looked at. `None` for a pod that is none of its business.
    fn prepare<'a>(&'a self, pod: &'a Pod) -> Result<Option<Box<dyn Check + 'a>>, Blocked>;

    /// Sets aside what `pod` needs on `host`, which has just passed its check. The writes are sent in order.
    fn reserve(&mut self, _pod: &Pod, _host: &Host) -> Vec<Write> {
        Vec::new()
    }

    /// Whether the pod may be bound. Asked after [`reserve`](Self::reserve), once all its writes have succeeded.
    fn progress(&self, _pod: &Pod, _host: &Host) -> Progress {
        Progress::Done
    }

    /// Follows each [`reserve`](Self::reserve) once: the pod shows as bound, is gone, or is to be tried afresh.
    fn release(&mut self, _pod: &Pod, _changes: &mut Vec<Change>) {}
}

/// One rule's state for one attempt at one pod.
pub(crate) trait Check {
    /// Adds each reason why the site cannot take the pod.
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>);

    /// What to retry the pod on if this check has excluded a node. A node that comes, changes or loses a pod is tried
    /// anyway.
    fn awaits(&self) -> Vec<Change>;
}

/// No node can take the pod, whatever is on it.
pub(crate) struct Blocked {
    /// Follows `0/N nodes are available: `, with no full stop.
    pub reason: String,
    pub awaits: Vec<Change>,
}

/// How the work before a binding stands.
pub(crate) enum Progress {
    Done,
    /// To be asked again after one of these.
    Waiting(Vec<Change>),
    /// It will not succeed, for this reason. The pod is tried afresh after a rest.
    Failed(String),
}

/// Something that pending pods wait for: a topic that its rule names, such as `claim`, and what it is about.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Change(pub &'static str, pub Key);

impl Change {
    /// For a topic that is about no object in particular.
    pub(crate) fn any(topic: &'static str) -> Self {
        Self(topic, Key::cluster(""))
    }
}

/// A cache whose changes become [`Update`]s.
pub(crate) struct Feed {
    pub kind: &'static str,
    pub cache: Cache<dyn Object>,
}

impl Feed {
    pub(crate) fn of<K: Kind>(caches: &Caches) -> Self {
        Self { kind: K::RESOURCE.kind, cache: caches.of::<K>().erased() }
    }
}

/// The object of this kind at `key` is now `object`.
pub(crate) struct Update {
    pub kind: &'static str,
    pub key: Key,
    pub object: Option<Arc<dyn Object>>,
}

impl Update {
    /// `None` if it is about another kind, and `Some(None)` if the object is gone.
    pub(crate) fn of<K: Kind>(&self) -> Option<Option<Arc<K>>> {
        (self.kind == K::RESOURCE.kind).then(|| self.object.clone().and_then(K::cast))
    }

    #[cfg(test)]
    pub(crate) fn put<K: Kind>(object: K) -> Self {
        Self { kind: K::RESOURCE.kind, key: Key::of(&object), object: Some(Arc::new(object)) }
    }

    #[cfg(test)]
    pub(crate) fn gone<K: Kind>(key: Key) -> Self {
        Self { kind: K::RESOURCE.kind, key, object: None }
    }
}
