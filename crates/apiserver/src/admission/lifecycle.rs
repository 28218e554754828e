//! NamespaceLifecycle: nothing is created in a namespace that is missing or being deleted.

use std::sync::Arc;

use setpoint_api::core::v1::Namespace;
use setpoint_store::{Commit, Expect, Object};

use crate::error::{About, ApiError};
use crate::registry::Names;
use crate::server::Shared;

/// A Namespace that takes new objects, as it was read. A commit depends on it, so that nothing slips in behind its
/// deletion.
pub(crate) struct OpenNamespace(Arc<Object>);

impl OpenNamespace {
    /// Refuses to create `name` unless `namespace` is open. `None` for a resource that has no namespace.
    pub(crate) fn find(
        server: &Shared,
        resource: &Names,
        namespace: &str,
        name: &str,
    ) -> Result<Option<Self>, ApiError> {
        if !resource.namespaced {
            return Ok(None);
        }
        let namespaces = server.registry.of::<Namespace>();
        let found = namespaces.collection().get("", namespace);
        let found = found.ok_or_else(|| ApiError::not_found(About::object(namespaces.resource(), namespace)))?;
        let position = namespaces.stored().field_position("status.phase");
        if position.and_then(|position| found.index().field(position)) != Some("Terminating") {
            return Ok(Some(Self(found)));
        }
        // Clients match on the sentence and on the cause.
        let why = format_args!("unable to create new content in namespace {namespace} because it is being terminated");
        let cause = format_args!("namespace {namespace} is being terminated");
        let error = ApiError::forbidden(About::object(resource, name), why);
        Err(error.because("NamespaceTerminating", "metadata.namespace", cause))
    }

    /// Makes `commit` hold only while the Namespace is as it was read.
    pub(crate) fn guard(&self, server: &Shared, commit: Commit) -> Commit {
        commit.check(server.registry.of::<Namespace>().collection(), "", self.0.name(), Expect::At(self.0.revision()))
    }

    /// The same Namespace, read again after a change. `None` if another has taken its name.
    pub(crate) fn renewed(&self, server: &Shared, resource: &Names, name: &str) -> Result<Option<Self>, ApiError> {
        let Some(now) = Self::find(server, resource, self.0.name(), name)? else { return Ok(None) };
        let read = |it: &Self| server.registry.of::<Namespace>().decode(it.0.json());
        Ok((read(self)?.metadata().uid == read(&now)?.metadata().uid).then_some(now))
    }
}
