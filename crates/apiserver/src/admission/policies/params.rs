//! The objects that a binding hands to its policy as `params`.

use std::sync::Arc;

use serde_json::Value as Json;
use setpoint_api::admissionregistration::v1::ParamRef;
use setpoint_api::{Selector, json};
use setpoint_store::Object;

use super::Policy;
use crate::error::ApiError;
use crate::registry::Handler;
use crate::render::{Item, present};
use crate::server::{Call, Shared};

/// A binding's `paramRef`.
pub(super) struct Wanted {
    /// Empty for that of the write.
    namespace: String,
    /// If it is empty, the selector counts.
    name: String,
    selector: Selector,
    may_be_absent: bool,
}

/// The objects of a policy's `paramKind`.
pub(super) struct Source(Call);

#[derive(Debug, thiserror::Error)]
pub(super) enum ParamError {
    #[error("failed to find resource referenced by paramKind: no kind {kind} is stored in {api_version}")]
    UnknownKind { api_version: String, kind: String },
    #[error("its parameters are of a cluster-wide kind, so paramRef.namespace must be empty")]
    StrayNamespace,
    #[error("its parameters are of a namespaced kind, so for a cluster-wide object it needs paramRef.namespace")]
    NoNamespace,
    #[error("no params found for policy binding with `Deny` parameterNotFoundAction")]
    NotFound,
}

impl Wanted {
    pub(super) fn new(reference: ParamRef) -> Self {
        let selector = reference.selector.as_deref().and_then(|selector| selector.try_into().ok()).unwrap_or_default();
        let may_be_absent = reference.parameter_not_found_action.as_deref() == Some("Allow");
        Self { namespace: reference.namespace, name: reference.name, selector, may_be_absent }
    }
}

impl Source {
    /// `None` if the policy takes no parameters.
    pub(super) async fn of(server: &Arc<Shared>, policy: &Policy) -> Result<Option<Self>, ParamError> {
        let Some(wanted) = &policy.param_kind else { return Ok(None) };
        match server.find_kind(&wanted.api_version, &wanted.kind).await {
            Some(Handler::Stored(served)) if !served.is_action => {
                Ok(Some(Self(Call::internal(server, &served, "", ""))))
            }
            _ => Err(ParamError::UnknownKind { api_version: wanted.api_version.clone(), kind: wanted.kind.clone() }),
        }
    }

    /// The parameters for a write in `namespace`, by name.
    pub(super) fn select(&self, wanted: &Wanted, namespace: &str) -> Result<Vec<Arc<Object>>, ParamError> {
        let namespace = match (self.0.served.resource().namespaced, wanted.namespace.as_str()) {
            (false, "") => None,
            (false, _) => return Err(ParamError::StrayNamespace),
            (true, "") if namespace.is_empty() => return Err(ParamError::NoNamespace),
            (true, "") => Some(namespace),
            (true, named) => Some(named),
        };
        let collection = self.0.served.collection();
        let is_selected = |object: &Arc<Object>| wanted.selector.matches_with(|key| object.index().label(key));
        let found: Vec<_> = match wanted.name.as_str() {
            "" => collection.snapshot().range(namespace, None).filter(is_selected).collect(),
            name => collection.get(namespace.unwrap_or_default(), name).into_iter().collect(),
        };
        if found.is_empty() && !wanted.may_be_absent { Err(ParamError::NotFound) } else { Ok(found) }
    }

    /// A parameter, as a client would get it. As in Kubernetes, a built-in kind shows no field managers.
    pub(super) async fn read(&self, stored: &Object) -> Result<Json, ApiError> {
        let (Call { server, served, .. }, mut item) = (&self.0, Item::of(stored));
        present(&self.0, [&mut item]).await?;
        let decode = || match served.custom {
            Some(_) => serde_json::from_slice(&item.json).map_err(ApiError::internal),
            None => {
                let mut shown = served.show(&item.json)?;
                shown.metadata_mut().managed_fields = Default::default();
                Ok(json::to_value(&*shown))
            }
        };
        server.offload.run(item.json.len(), decode).await
    }
}
