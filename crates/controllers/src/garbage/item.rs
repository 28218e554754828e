//! An object of any resource, and the writes that the collector makes to it.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::Object;
use setpoint_api::meta::v1::{DeleteOptions, ObjectMeta, OwnerReference, Preconditions};
use setpoint_reconcile::{Action, Key, Patch, Write};

use super::graph::Place;
use crate::inventory::Catalog;

/// Each write names the version that it was decided on, so none can act on a stale view.
#[derive(Clone)]
pub(super) struct Item {
    pub(super) place: Place,
    pub(super) object: Arc<dyn Object>,
}

impl Item {
    pub(super) fn cached(catalog: &Catalog, place: &Place) -> Option<Self> {
        let object = catalog.watched(&place.resource)?.cache.get(&place.key)?;
        Some(Self { place: place.clone(), object })
    }

    /// The owner that `link` leads to from `namespace`, if a cache has it.
    pub(super) fn cached_owner(catalog: &Catalog, namespace: &str, link: &OwnerReference) -> Option<Self> {
        let place = Place::new(catalog.resource_of(&link.api_version, &link.kind)?, namespace, &link.name);
        Self::cached(catalog, &place).filter(|owner| owner.metadata().uid == link.uid)
    }

    pub(super) fn metadata(&self) -> &ObjectMeta {
        self.object.metadata()
    }

    pub(super) fn delete(&self, propagation: &str) -> Write {
        let ObjectMeta { uid, resource_version, .. } = self.metadata();
        let seen = Preconditions { uid: Some(uid.clone()), resource_version: Some(resource_version.clone()) };
        let options = DeleteOptions {
            preconditions: Some(Box::new(seen)),
            propagation_policy: Some(propagation.into()),
            ..DeleteOptions::default()
        };
        Write::delete_with((*self.place.resource).clone(), self.metadata(), options)
    }

    pub(super) fn set_owners<'a>(&self, links: impl Iterator<Item = &'a OwnerReference>) -> Write {
        self.set("ownerReferences", links.map(|link| setpoint_api::json::to_value(link)).collect())
    }

    pub(super) fn remove_finalizer(&self, finalizer: &str) -> Write {
        let others = self.metadata().finalizers.iter().filter(|held| *held != finalizer);
        self.set("finalizers", others.map(|held| held.as_str().into()).collect())
    }

    /// A merge patch, since custom resources take no strategic one.
    fn set(&self, field: &str, list: Vec<Value>) -> Write {
        let list = (!list.is_empty()).then_some(list);
        let patch = json!({"metadata": {"resourceVersion": self.metadata().resource_version, field: list}});
        Write::new((*self.place.resource).clone(), Key::of(self.object.as_ref()), Action::Patch(Patch::Merge(patch)))
    }
}

/// Whether it is being deleted in the foreground.
pub(super) fn is_waiting(object: &ObjectMeta) -> bool {
    object.is_deleting() && object.has_finalizer(ObjectMeta::FOREGROUND_DELETION)
}

/// Whether it is being deleted without its dependents.
pub(super) fn is_orphaning(object: &ObjectMeta) -> bool {
    object.is_deleting() && object.has_finalizer(ObjectMeta::ORPHAN)
}

/// The links to the owners that `object` holds up when they are deleted in the foreground.
pub(super) fn blocking_links(object: &ObjectMeta) -> impl Iterator<Item = &OwnerReference> {
    object.owner_references.iter().filter(|link| link.block_owner_deletion == Some(true))
}

#[cfg(test)]
impl Item {
    /// A ConfigMap whose uid is its name, at version 7. An owner that ends in `!` is blocked by it.
    pub(super) fn sample(name: &str, owners: &[&str], finalizers: &[&str]) -> Self {
        use setpoint_api::core::v1::ConfigMap;

        let link = |owner: &&str| {
            let name = owner.trim_end_matches('!');
            json!({"kind": "ConfigMap", "name": name, "uid": name, "blockOwnerDeletion": owner.ends_with('!')})
        };
        let object: ConfigMap = crate::fixtures::object(json!({"metadata": {
            "namespace": "shop", "name": name, "uid": name, "resourceVersion": "7",
            "ownerReferences": Vec::from_iter(owners.iter().map(link)), "finalizers": finalizers,
        }}));
        let place = Place::new(&Arc::new(setpoint_reconcile::Resource::of::<ConfigMap>()), "shop", name);
        Self { place, object: Arc::new(object) }
    }

    pub(super) fn deleting(self) -> Self {
        let mut object = self.object.clone_object();
        object.metadata_mut().deletion_timestamp = Some(crate::fixtures::at(0));
        Self { object: object.into(), ..self }
    }
}
