//! The store's own record of what was written, in order, and by whom.

use std::fmt::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Event, Node, PersistentVolume, PersistentVolumeClaim, Pod};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, MicroTime, Object, json, table};
use setpoint_reconcile::Key;
use setpoint_store::{Change, Store};

use crate::clock;
use crate::world::World;

/// Whose request made a change.
#[derive(Clone, Default)]
pub(crate) struct Author {
    /// Such as `job-controller` or `simulated-1`. Empty for the server's own work.
    pub(crate) name: Arc<str>,
    /// The request took effect after its sender had been told that it failed.
    pub(crate) is_late: bool,
}

/// A change as the store made it.
pub(crate) struct Record {
    resource: &'static table::Resource,
    change: Change,
    author: Author,
    at: Duration,
    now: MicroTime,
}

/// Collects a store's changes, apart from the nodes' heartbeats.
#[derive(Clone, Default)]
pub(crate) struct Journal {
    turn: Arc<tokio::sync::Mutex<()>>,
    author: Arc<Mutex<Author>>,
    records: Arc<Mutex<Vec<Record>>>,
}

impl Journal {
    pub(crate) fn store(&self) -> Store {
        let journal = self.clone();
        Store::inline(move |prefix, change| {
            let author = journal.author.lock().clone();
            let Some(resource) = table::resources().find(|it| it.key_prefix == Some(prefix)) else { return };
            if !prefix.ends_with("/leases/") || !author.name.starts_with(crate::cluster::NODE_PREFIX) {
                let (change, at, now) = (change.clone(), clock::elapsed(), MicroTime::now());
                journal.records.lock().push(Record { resource, change, author, at, now });
            }
        })
    }

    /// Puts what `request` stores down to `author`. For that, requests are served one at a time, each to its end.
    pub(crate) async fn attribute<F>(self, author: Author, request: F) -> F::Output
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let serve = async move {
            let _turn = self.turn.lock().await;
            *self.author.lock() = author;
            let response = request.await;
            *self.author.lock() = Author::default();
            response
        };
        tokio::spawn(serve).await.expect("the server does not panic")
    }

    pub(crate) fn take(&self) -> Vec<Record> {
        std::mem::take(&mut self.records.lock())
    }
}

/// A change, decoded.
pub(crate) struct Entry {
    pub(crate) revision: u64,
    pub(crate) at: Duration,
    pub(crate) now: MicroTime,
    pub(crate) author: Author,
    pub(crate) kind: &'static str,
    pub(crate) before: Option<Arc<dyn Object>>,
    pub(crate) after: Option<Arc<dyn Object>>,
    /// `after`, or for a removal `before`.
    pub(crate) object: Arc<dyn Object>,
}

impl Record {
    /// The JSON that was stored, unless it has a uid that the server chose for itself, which no seed repeats.
    pub(crate) fn content(&self) -> Option<&[u8]> {
        self.change.after.as_ref().filter(|_| self.resource.kind != "IPAddress").map(|after| &after.json()[..])
    }

    /// Makes the change in `world`.
    pub(crate) fn apply(self, world: &mut World) -> Option<Entry> {
        let Self { resource, change, author, at, now } = self;
        let stored = change.after.as_ref().or(change.before.as_ref())?;
        let mut object = resource.object_type.blank_object()?;
        json::decode(stored.json(), object.as_mut()).expect("the store holds valid objects");
        object.metadata_mut().managed_fields = Vec::new();
        let object = Arc::<dyn Object>::from(object);
        let after = change.after.is_some().then(|| object.clone());
        let before = world.set(resource.kind, Key::of(object.as_ref()), after.clone());
        Some(Entry { revision: change.revision.get(), at, now, author, kind: resource.kind, before, after, object })
    }
}

impl Entry {
    pub(crate) fn metadata(&self) -> &ObjectMeta {
        self.object.metadata()
    }

    /// The object, if it is a `K`.
    pub(crate) fn of<K: Kind>(&self) -> Option<&K> {
        self.object.downcast_ref()
    }

    pub(crate) fn before<K: Kind>(&self) -> Option<&K> {
        self.before.as_deref()?.downcast_ref()
    }

    pub(crate) fn after<K: Kind>(&self) -> Option<&K> {
        self.after.as_deref()?.downcast_ref()
    }

    pub(crate) fn is_by(&self, author: &str) -> bool {
        &*self.author.name == author
    }

    pub(crate) fn is_creation(&self) -> bool {
        self.before.is_none()
    }

    /// Whether this is the object's first deletion, whether that removes it or only marks it.
    pub(crate) fn is_deletion(&self) -> bool {
        self.before.as_ref().is_some_and(|before| !before.metadata().is_deleting())
            && self.after.as_ref().is_none_or(|after| after.metadata().is_deleting())
    }
}

/// One line, with the fields that most failures turn on.
impl fmt::Display for Entry {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { revision, at, author, kind, .. } = self;
        let verb = match (&self.before, &self.after) {
            (None, _) => "creates",
            (_, None) => "removes",
            _ if self.is_deletion() => "deletes",
            _ => "changes",
        };
        let (late, key) = (if author.is_late { " (late)" } else { "" }, Key::of(self.object.as_ref()));
        write!(out, "{revision:>5} {:>8.3} {}{late} {verb} {kind} {key}", at.as_secs_f64(), author.name)?;
        if let Some(event) = self.of::<Event>() {
            return write!(out, " {}: {}", event.reason, event.message);
        }
        let metadata = self.metadata();
        if let Some(owner) = metadata.controller() {
            write!(out, " of {} #{:.4}", owner.name, owner.uid)?;
        }
        if !metadata.finalizers.is_empty() {
            write!(out, " {:?}", metadata.finalizers)?;
        }
        if *kind != "IPAddress" {
            write!(out, " #{:.4}", metadata.uid)?;
        }
        write!(out, "{} {}", if metadata.is_deleting() { " deleting" } else { "" }, self.details())
    }
}

impl Entry {
    fn details(&self) -> String {
        if let Some(pod) = self.of::<Pod>() {
            let ready = if pod.is_ready() { " ready" } else { "" };
            let image = pod.spec.containers().first().map_or("", |container| &container.image);
            format!("{image} {}{ready} {}", pod.status.phase, pod.spec.node_name)
        } else if let Some(node) = self.of::<Node>() {
            let taints = Vec::from_iter(node.spec.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect)));
            format!("ready={} {taints:?}", node.condition("Ready").map_or("", |ready| &ready.status))
        } else if let Some(claim) = self.of::<PersistentVolumeClaim>() {
            format!("{} {}", claim.status.phase, claim.spec.volume_name)
        } else if let Some(volume) = self.of::<PersistentVolume>() {
            let claim = volume.spec.claim_ref.as_ref().map(|claim| format!("{} #{:.4}", claim.name, claim.uid));
            format!("{} {}", volume.status.phase, claim.unwrap_or_default())
        } else if self.metadata().generation > 0 {
            counts(self.object.as_ref())
        } else {
            String::new()
        }
    }
}

/// The numbers and switches in a workload's spec and status, and its image.
fn counts(object: &dyn Object) -> String {
    let (value, mut text) = (json::to_value(object), format!("generation={}", object.metadata().generation));
    for part in ["spec", "status"] {
        let fields = value[part].as_object().into_iter().flatten();
        for (name, field) in fields.filter(|(_, field)| field.is_number() || field.is_boolean()) {
            let _ = write!(text, " {name}={field}");
        }
        text += if part == "spec" { " |" } else { " " };
    }
    text + value["spec"]["template"]["spec"]["containers"][0]["image"].as_str().unwrap_or_default()
}
