//! A request that changes one object, as data.

use std::fmt;
use std::sync::Arc;

use serde_json::Value;
use setpoint_api::core::v1::{Binding, ObjectReference, Pod};
use setpoint_api::meta::v1::{DeleteOptions, ObjectMeta, Preconditions, TypeMeta};
use setpoint_api::{Kind, Object, json};

use crate::{Key, Note, Resource};

/// A request that changes one object, and what to tell users about its outcome. Cheap to clone.
///
/// Put it in a [`Decision`](crate::Decision), or send it with [`Client::write`](crate::Client::write).
#[derive(Clone, Debug)]
pub struct Write {
    /// The object's resource.
    pub resource: Resource,
    /// The object. The name is empty if the server is to generate one.
    pub key: Key,
    /// Such as `status`.
    pub subresource: Option<&'static str>,
    /// What to do.
    pub action: Action,
    pub(crate) success: Vec<Arc<Note>>,
    pub(crate) success_names_object: bool,
    pub(crate) failure: Option<Arc<Note>>,
}

/// What a [`Write`] does.
#[derive(Clone)]
pub enum Action {
    /// Posts an object.
    Create(Arc<dyn Object>),
    /// Replaces the object, if it is still at this one's `resourceVersion`.
    Update(Arc<dyn Object>),
    /// Changes part of the object.
    Patch(Patch),
    /// Deletes the object.
    Delete(Arc<DeleteOptions>),
}

/// An [`Action`] without its content.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    /// See [`Action::Create`].
    Create,
    /// See [`Action::Update`].
    Update,
    /// See [`Action::Patch`].
    Patch,
    /// See [`Action::Delete`].
    Delete,
}

/// A change to part of an object. A `metadata.uid` or `metadata.resourceVersion` in it is a precondition.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Patch {
    /// A list of operations (RFC 6902).
    Json(Value),
    /// Fields to set, or to remove with `null`; lists are replaced whole (RFC 7386).
    Merge(Value),
    /// The same, but lists merge by their keys. Only for built-in kinds.
    Strategic(Value),
}

impl Write {
    /// Any write, as to a resource that is only known at run time.
    pub fn new(resource: Resource, key: Key, action: Action) -> Self {
        let success = Vec::new();
        Self { resource, key, subresource: None, action, success, success_names_object: false, failure: None }
    }

    /// Creates `object`.
    pub fn create<K: Kind>(object: K) -> Self {
        Self::new(Resource::of::<K>(), Key::of(&object), Action::Create(typed(object)))
    }

    /// Replaces an object with this changed copy of it, unless it has changed meanwhile.
    pub fn update<K: Kind>(object: K) -> Self {
        Self::new(Resource::of::<K>(), Key::of(&object), Action::Update(typed(object)))
    }

    /// The same, for its status.
    pub fn update_status<K: Kind>(object: K) -> Self {
        Self::update(object).subresource("status")
    }

    /// Patches `object`.
    pub fn patch<K: Kind>(object: &K, patch: Patch) -> Self {
        Self::new(Resource::of::<K>(), Key::of(object), Action::Patch(patch))
    }

    /// Deletes `object`, and never a later one of the same name.
    pub fn delete<K: Kind>(object: &K) -> Self {
        Self::delete_with(Resource::of::<K>(), object.metadata(), DeleteOptions::default())
    }

    /// The same for any resource, with options. Without preconditions of their own, they get the object's uid as one.
    pub fn delete_with(resource: Resource, object: &ObjectMeta, mut options: DeleteOptions) -> Self {
        if options.preconditions.is_none() && !object.uid.is_empty() {
            options.preconditions =
                Some(Box::new(Preconditions { uid: Some(object.uid.clone()), resource_version: None }));
        }
        Self::new(resource, Key::new(&object.namespace, &object.name), Action::Delete(Arc::new(options)))
    }

    /// Assigns `pod`, and never a later one of the same name, to `node`.
    pub fn bind(pod: &Pod, node: &str) -> Self {
        let ObjectMeta { namespace, name, uid, .. } = &pod.metadata;
        let binding = Binding {
            type_meta: TypeMeta::new("v1", "Binding"),
            metadata: ObjectMeta { uid: uid.clone(), ..ObjectMeta::named(namespace, name) },
            target: ObjectReference { kind: "Node".into(), name: node.into(), ..ObjectReference::default() },
        };
        Self::post(Resource::of::<Pod>(), Key::of(pod), "binding", binding)
    }

    pub(crate) fn post(resource: Resource, key: Key, subresource: &'static str, body: impl Object) -> Self {
        Self::new(resource, key, Action::Create(Arc::new(body))).subresource(subresource)
    }

    /// Sends it to a subresource, such as `status` or `finalize`.
    #[must_use]
    pub fn subresource(mut self, name: &'static str) -> Self {
        self.subresource = Some(name);
        self
    }

    /// Records `note` if it succeeds, after any that were given before.
    #[must_use]
    pub fn on_success(mut self, note: Note) -> Self {
        self.success.push(Arc::new(note));
        self
    }

    /// Records `note` if it succeeds, with the object's name, which may be a generated one, after the message.
    #[must_use]
    pub fn on_success_with_name(mut self, note: Note) -> Self {
        self.success_names_object = true;
        self.on_success(note)
    }

    /// Records `note` if it fails, with the error after the message. A conflict is retried without a word.
    #[must_use]
    pub fn on_failure(mut self, note: Note) -> Self {
        self.failure = Some(Arc::new(note));
        self
    }

    /// What sort of write it is.
    pub fn verb(&self) -> Verb {
        match self.action {
            Action::Create(_) => Verb::Create,
            Action::Update(_) => Verb::Update,
            Action::Patch(_) => Verb::Patch,
            Action::Delete(_) => Verb::Delete,
        }
    }

    /// The `resourceVersion` that the object must still have, if the write names one.
    pub(crate) fn based_on(&self) -> Option<&str> {
        let version = match &self.action {
            Action::Create(_) | Action::Patch(Patch::Json(_)) => None,
            Action::Update(object) => Some(object.metadata().resource_version.as_str()),
            Action::Patch(Patch::Merge(patch) | Patch::Strategic(patch)) => {
                patch["metadata"]["resourceVersion"].as_str()
            }
            Action::Delete(options) => options.preconditions.as_ref()?.resource_version.as_deref(),
        };
        version.filter(|version| !version.is_empty())
    }

    /// The object that a create or an update sends, if it is a `T`.
    pub fn object<T: Object>(&self) -> Option<&T> {
        match &self.action {
            Action::Create(object) | Action::Update(object) => object.downcast_ref(),
            Action::Patch(_) | Action::Delete(_) => None,
        }
    }

    /// The first note for its success.
    pub fn success_note(&self) -> Option<&Note> {
        self.success_notes().next()
    }

    /// All the notes for its success.
    pub fn success_notes(&self) -> impl Iterator<Item = &Note> {
        self.success.iter().map(Arc::as_ref)
    }
}

fn typed<K: Kind>(mut object: K) -> Arc<dyn Object> {
    *object.type_meta_mut() = TypeMeta::new(K::RESOURCE.api_version, K::RESOURCE.kind);
    Arc::new(object)
}

/// One line, such as `update pods/status shop/web-0`.
impl fmt::Display for Write {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = match self.verb() {
            Verb::Create => "create",
            Verb::Update => "update",
            Verb::Patch => "patch",
            Verb::Delete => "delete",
        };
        write!(formatter, "{verb} {}", self.resource.plural)?;
        if let Some(subresource) = self.subresource {
            write!(formatter, "/{subresource}")?;
        }
        write!(formatter, " {}", self.key)?;
        match &self.action {
            Action::Create(object) if self.key.name().is_empty() => {
                write!(formatter, "{}*", object.metadata().generate_name)
            }
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = |object: &dyn Object| String::from_utf8_lossy(&json::to_vec(object)).into_owned();
        match self {
            Self::Create(object) => write!(formatter, "Create({})", text(object.as_ref())),
            Self::Update(object) => write!(formatter, "Update({})", text(object.as_ref())),
            Self::Patch(patch) => write!(formatter, "Patch({patch:?})"),
            Self::Delete(options) => write!(formatter, "Delete({options:?})"),
        }
    }
}
