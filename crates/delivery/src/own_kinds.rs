//! The kinds in `setpoint.dev`, whose definitions can come and go while the controllers run.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde_json::Value;
use setpoint_api::apiextensions::v1::CustomResourceDefinition;
use setpoint_api::core::v1::ObjectReference;
use setpoint_api::{Object, Untyped};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Key, Note, Recorder, Resource};
use tokio::sync::Notify;

use crate::address::Address;

const GROUP: &str = "setpoint.dev";

#[derive(Clone, Copy)]
pub(crate) struct OwnKind {
    kind: &'static str,
    plural: &'static str,
    namespaced: bool,
}

pub(crate) const SYNC: OwnKind = OwnKind { kind: "Sync", plural: "syncs", namespaced: true };
pub(crate) const CLUSTER: OwnKind = OwnKind { kind: "Cluster", plural: "clusters", namespaced: true };
pub(crate) const BLUEPRINT: OwnKind = OwnKind { kind: "Blueprint", plural: "blueprints", namespaced: false };
pub(crate) const MODULE: OwnKind = OwnKind { kind: "Module", plural: "modules", namespaced: true };

impl OwnKind {
    pub(crate) fn resource(self) -> Resource {
        let Self { plural, namespaced, .. } = self;
        Resource { group: GROUP.into(), version: "v1alpha1".into(), plural: plural.into(), namespaced }
    }

    pub(crate) fn address(self, key: &Key) -> Address {
        Address::new(&self.resource(), self.kind, key.namespace(), key.name())
    }

    /// A cache of all its objects, until `stop`.
    pub(crate) fn cache(self, caches: &Caches, stop: &CancellationToken) -> Cache<dyn Object> {
        Cache::start_custom(caches.client().clone(), self.resource(), stop.clone())
    }

    /// Runs `work` whenever the kind is defined. Its token fires when that ends.
    pub(crate) async fn while_defined<F: Future>(self, caches: &Caches, work: impl Fn(CancellationToken) -> F) {
        let definitions = caches.metadata(&Resource::of::<CustomResourceDefinition>());
        let (key, changed) = (Key::cluster(&self.resource().to_string()), Arc::new(Notify::new()));
        let notify = Arc::clone(&changed);
        definitions.on_change(move |_, _| notify.notify_one());
        let until_defined = async |wanted: bool| {
            while definitions.get(&key).is_some() != wanted {
                changed.notified().await;
            }
        };
        loop {
            until_defined(true).await;
            let stop = CancellationToken::new();
            let _stop_at_the_end = stop.clone().drop_guard();
            tokio::select! {
                _ = work(stop) => {}
                () = until_defined(false) => {}
            }
        }
    }
}

/// A top-level field of an object from [`OwnKind::cache`]; null if there is none.
pub(crate) fn part<'a>(object: &'a dyn Object, field: &str) -> &'a Value {
    object.downcast_ref::<Untyped>().and_then(|it| it.content.get(field)).unwrap_or(&Value::Null)
}

/// The same, as a `T`.
pub(crate) fn read<T: DeserializeOwned>(object: &dyn Object, field: &str) -> Result<T, serde_json::Error> {
    T::deserialize(part(object, field))
}

/// Records Events about one object.
#[derive(Clone)]
pub(crate) struct Events {
    recorder: Recorder,
    regarding: Arc<ObjectReference>,
}

impl Events {
    pub(crate) fn about(address: &Address, uid: &str, recorder: Recorder) -> Self {
        let it = address.reference();
        let regarding = ObjectReference {
            api_version: it.api_version,
            kind: it.kind,
            namespace: it.namespace,
            name: it.name,
            uid: uid.into(),
            ..ObjectReference::default()
        };
        Self { recorder, regarding: regarding.into() }
    }

    pub(crate) fn normal(&self, reason: &'static str, message: String) {
        self.record("Normal", reason, message);
    }

    pub(crate) fn warning(&self, reason: &'static str, message: String) {
        self.record("Warning", reason, message);
    }

    fn record(&self, type_: &'static str, reason: &'static str, message: String) {
        let (regarding, message) = (ObjectReference::clone(&self.regarding), crate::condition::brief(&message, 1000));
        self.recorder.record(Note { regarding, related: None, type_, reason, message, action: reason });
    }
}
