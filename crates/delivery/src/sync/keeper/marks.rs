//! How an object shows which Sync keeps it, and whether that Sync created it.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Operator, Requirement, Selector};
use setpoint_reconcile::{Key, Query};

use super::super::release::Wanted;
use super::link::{Link, Setback};
use crate::address::Address;
use crate::fields::Path;

/// The same for all Syncs, so that one which takes an object over also drops the fields that it does not set.
pub(super) const MANAGER: &str = "setpoint-sync";
/// As a label, the Sync's uid. As an annotation, its name.
const SYNC: &str = "setpoint.dev/sync";
/// It names the object too, so that it means nothing on a copy.
const CREATED: &str = "setpoint.dev/created";

/// Given a Sync's uid, a server and an object: that Sync's name, if it still wants the object there.
pub(in super::super) type Rivals = Arc<dyn Fn(&str, &str, &Address) -> Option<Key> + Send + Sync>;

#[derive(Clone)]
pub(in super::super) struct Marks {
    pub(in super::super) uid: String,
    pub(in super::super) name: Key,
    pub(in super::super) rivals: Rivals,
}

impl Marks {
    /// The body to apply.
    pub(super) fn stamp(&self, wanted: &Wanted, address: &Address, is_created: bool) -> Value {
        let mut body = wanted.body();
        let metadata = &mut body["metadata"];
        if address.resource.namespaced {
            metadata["namespace"] = address.key.namespace().into();
        }
        metadata["labels"][SYNC] = self.uid.as_str().into();
        metadata["annotations"][SYNC] = self.name.to_string().into();
        if let Some(annotations) = metadata["annotations"].as_object_mut() {
            annotations.remove(CREATED);
            annotations.extend(is_created.then(|| (CREATED.into(), self.birthmark(address).into())));
        }
        body
    }

    /// A merge patch that gives an object the marks alone.
    pub(super) fn patch(&self, address: &Address, uid: &str, is_created: bool) -> Value {
        let annotations = json!({SYNC: self.name.to_string(), CREATED: is_created.then(|| self.birthmark(address))});
        json!({"metadata": {"uid": uid, "labels": {SYNC: self.uid}, "annotations": annotations}})
    }

    pub(super) fn is_mark(path: &Path) -> bool {
        matches!(path.names()[..], ["metadata", "labels" | "annotations", SYNC | CREATED])
    }

    pub(super) fn has_created(&self, address: &Address, object: &Value) -> bool {
        object["metadata"]["annotations"][CREATED] == self.birthmark(address)
    }

    pub(super) fn has_created_listed(&self, address: &Address, object: &ObjectMeta) -> bool {
        object.annotations.get(CREATED) == Some(&self.birthmark(address))
    }

    /// Selects this Sync's objects.
    pub(super) fn query(&self, namespace: &str) -> Query {
        let own = Requirement::new(SYNC, Operator::In, vec![self.uid.clone()]);
        Query { labels: Selector::from_iter(own), ..Query::in_namespace(namespace) }
    }

    fn birthmark(&self, address: &Address) -> String {
        format!("{} {address}", self.uid)
    }
}

impl Link {
    /// The object as it is, unless another Sync keeps it. Two would undo each other's work for ever.
    pub(super) async fn get_unclaimed(&self, address: &Address) -> Result<Option<Value>, Setback> {
        let live = address.get(&self.client).await?;
        let holder = live.as_ref().and_then(|live| live["metadata"]["labels"][SYNC].as_str());
        let rival =
            holder.filter(|uid| *uid != self.marks.uid).and_then(|it| (self.marks.rivals)(it, &self.server, address));
        rival.map_or(Ok(live), |rival| Err(Setback::Refused(format!("the Sync {rival} keeps it"))))
    }
}
