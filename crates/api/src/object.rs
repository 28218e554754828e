//! What all API objects have in common.

use std::any::Any;

use crate::core::v1::ObjectReference;
use crate::meta::v1::{ObjectMeta, OwnerReference, TypeMeta};
use crate::reflect::Struct;
use crate::table::Resource;

/// A value with a kind and an object's metadata.
pub trait Object: Struct + Any {
    /// Its `apiVersion` and `kind`, which are empty in the items of a list.
    fn type_meta(&self) -> &TypeMeta;
    /// The same, to change.
    fn type_meta_mut(&mut self) -> &mut TypeMeta;
    /// Its `metadata`.
    fn metadata(&self) -> &ObjectMeta;
    /// The same, to change.
    fn metadata_mut(&mut self) -> &mut ObjectMeta;
    /// A copy, for callers that do not know its type.
    fn clone_object(&self) -> Box<dyn Object>;
}

impl dyn Object {
    /// The object as a `T`, if it is one.
    pub fn downcast_ref<T: Object>(&self) -> Option<&T> {
        (self as &dyn Any).downcast_ref()
    }

    /// The object as a `T` to change, if it is one.
    pub fn downcast_mut<T: Object>(&mut self) -> Option<&mut T> {
        (self as &mut dyn Any).downcast_mut()
    }
}

/// The type of a built-in resource's objects.
pub trait Kind: Object + Clone + Default + PartialEq + std::fmt::Debug {
    /// Where its objects are served.
    const RESOURCE: &'static Resource;

    /// A link from a dependent to this object as its controller.
    fn controller_reference(&self) -> OwnerReference {
        OwnerReference {
            api_version: Self::RESOURCE.api_version.into(),
            kind: Self::RESOURCE.kind.into(),
            name: self.metadata().name.clone(),
            uid: self.metadata().uid.clone(),
            controller: Some(true),
            block_owner_deletion: Some(true),
        }
    }

    /// This version of this object, as an Event names it.
    fn reference(&self) -> ObjectReference {
        let metadata = self.metadata();
        ObjectReference {
            api_version: Self::RESOURCE.api_version.into(),
            kind: Self::RESOURCE.kind.into(),
            namespace: metadata.namespace.clone(),
            name: metadata.name.clone(),
            uid: metadata.uid.clone(),
            resource_version: metadata.resource_version.clone(),
            field_path: String::new(),
        }
    }
}

impl TypeMeta {
    /// The given `apiVersion` and `kind`.
    pub fn new(api_version: &str, kind: &str) -> Self {
        Self { api_version: api_version.into(), kind: kind.into() }
    }
}

impl ObjectMeta {
    /// The finalizer that holds an object until its dependents have been released.
    pub const ORPHAN: &str = "orphan";
    /// The finalizer that holds an object until its dependents are gone.
    pub const FOREGROUND_DELETION: &str = "foregroundDeletion";

    /// Metadata with nothing but a name. The namespace is empty for a cluster-wide object.
    pub fn named(namespace: &str, name: &str) -> Self {
        Self { namespace: namespace.into(), name: name.into(), ..Self::default() }
    }

    /// The owner that manages this object.
    pub fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references.iter().find(|owner| owner.controller == Some(true))
    }

    /// Whether its deletion has been asked for.
    pub fn is_deleting(&self) -> bool {
        self.deletion_timestamp.is_some()
    }

    /// Whether `finalizer` is among its finalizers.
    pub fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers.iter().any(|held| held == finalizer)
    }
}
