//! The versions in which one resource is served, and objects on their way between them.

use std::sync::Arc;

use setpoint_api::meta::v1::{GroupVersionKind, GroupVersionResource, TypeMeta};
use setpoint_api::{Object, Untyped, table};
use setpoint_kinds::Endpoint;

use crate::admission::Request;
use crate::error::ApiError;
use crate::registry::{Handler, Place, Served};

/// A version in which a write can be shown.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) resource: GroupVersionResource,
    /// The kind of the objects there.
    pub(crate) shown: TypeMeta,
    /// `None` where nothing is stored.
    pub(crate) endpoint: Option<Arc<dyn Endpoint>>,
}

impl Target {
    /// The one in the request's URL.
    pub(crate) fn requested(request: &Request) -> Self {
        Self::at(request.place, request.served.map(|served| served.endpoint.clone()))
    }

    fn at(place: &Place, endpoint: Option<Arc<dyn Endpoint>>) -> Self {
        let names = &place.resource;
        let (group, version, resource) = (names.group.clone(), names.version.clone(), names.plural.clone());
        Self { resource: GroupVersionResource { group, version, resource }, shown: place.shown.clone(), endpoint }
    }

    /// The other URLs that lead to the same objects and the same subresource.
    pub(super) fn equivalents(request: &Request) -> Vec<Self> {
        let Some(served) = request.served else { return Vec::new() };
        let (names, subresource) = (served.resource(), served.place.subresource);
        if served.custom.is_some() {
            return Self::other_custom_versions(request, served);
        }
        let namesakes = table::resources().filter(|it| it.plural == names.plural);
        let others = namesakes.filter(|it| it.api_version != names.api_version);
        let twins = others.filter_map(|it| {
            let Handler::Stored(twin) = request.server.registry.find([it.group, it.version, it.plural, subresource])?
            else {
                return None;
            };
            let is_same = twin.collection().prefix() == served.collection().prefix();
            is_same.then(|| Self::at(&twin.place, Some(twin.endpoint.clone())))
        });
        twins.collect()
    }

    /// Served or not.
    fn other_custom_versions(request: &Request, served: &Served) -> Vec<Self> {
        let Some(custom) = &served.custom else { return Vec::new() };
        let others = custom.api_versions().filter(|api_version| *api_version != served.resource().api_version);
        let twins = others.filter_map(|api_version| {
            let (mut twin, parts) = (Self::requested(request), custom.subresources(api_version)?);
            twin.resource.version = api_version.split_once('/')?.1.into();
            match served.place.subresource {
                "scale" => return parts.scale.as_ref().map(|_| twin),
                "status" if parts.status.is_none() => return None,
                _ => (twin.shown.api_version, twin.endpoint) = (api_version.into(), custom.endpoint_in(api_version)),
            }
            Some(twin)
        });
        twins.collect()
    }

    pub(crate) fn kind(&self) -> GroupVersionKind {
        let TypeMeta { api_version, kind } = &self.shown;
        let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
        GroupVersionKind { group: group.into(), version: version.into(), kind: kind.clone() }
    }

    /// What a client would get here for an object of the stored kind.
    pub(super) async fn show(
        &self,
        request: &Request<'_>,
        mut stored: Box<dyn Object>,
    ) -> Result<Box<dyn Object>, ApiError> {
        let Some(endpoint) = &self.endpoint else { return Ok(stored) };
        let custom = request.served.and_then(|served| served.custom.as_ref()).filter(|_| endpoint.shows_stored());
        if let (Some(custom), Some(object)) = (custom, stored.downcast_mut::<Untyped>()) {
            custom.convert(request.server, std::slice::from_mut(object), &self.shown.api_version).await?;
            return Ok(stored);
        }
        let mut shown = endpoint.show(stored);
        shown.type_meta_mut().clone_from(&self.shown);
        Ok(shown)
    }

    /// An object as it is shown here, as it is shown at `other`.
    pub(crate) async fn convert(
        &self,
        request: &Request<'_>,
        mut shown: Box<dyn Object>,
        other: &Self,
    ) -> Result<Box<dyn Object>, ApiError> {
        let Some(endpoint) = self.endpoint.as_ref().filter(|_| self.shown != other.shown) else {
            // A client may leave out the kind, but a custom object's claim is for its rules to judge.
            if shown.downcast_ref::<Untyped>().is_none() {
                shown.type_meta_mut().clone_from(&self.shown);
            }
            return Ok(shown);
        };
        let stored = if endpoint.shows_stored() { Some(shown) } else { endpoint.as_stored(shown) };
        other.show(request, stored.ok_or_else(|| ApiError::internal("the kind's versions do not convert"))?).await
    }
}
