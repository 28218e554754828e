//! The `scale` subresource, through which any kind tells and changes its number of pods.

use std::sync::Arc;

use setpoint_api::autoscaling::v1::Scale;
use setpoint_reconcile::{Action, Client, Discovered, Error, Key, Method, Resource, Write};

use crate::inventory::Catalog;

/// An object that has a `scale`.
pub(crate) struct Scalable {
    pub(crate) resource: Resource,
    key: Key,
}

/// Why a reference leads to no `scale`.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Unscalable {
    #[error(transparent)]
    Unknown(#[from] UnknownKind),
    #[error("{0} does not implement the scale subresource")]
    NoScale(Resource),
    /// Or else the right to make an autoscaler in one namespace would reach outside it.
    #[error("{0} are not in namespaces")]
    ClusterWide(Resource),
}

#[derive(Debug, thiserror::Error)]
#[error("no matches for kind {kind:?} in group {group:?}")]
pub(crate) struct UnknownKind {
    group: String,
    kind: String,
}

/// The group in an `apiVersion`.
pub(crate) fn group_of(api_version: &str) -> &str {
    api_version.split_once('/').map_or("", |(group, _)| group)
}

/// What serves `kind` now. The version in a reference does not count, since it may have been retired.
pub(crate) fn served<'a>(catalog: &'a Catalog, api_version: &str, kind: &str) -> Result<&'a Discovered, UnknownKind> {
    let group = group_of(api_version);
    catalog.in_group(group, kind).ok_or_else(|| UnknownKind { group: group.into(), kind: kind.into() })
}

impl Scalable {
    pub(crate) fn find(catalog: &Catalog, api_version: &str, kind: &str, key: Key) -> Result<Self, Unscalable> {
        let served = served(catalog, api_version, kind)?;
        let resource = served.resource.clone();
        match (served.scalable, resource.namespaced) {
            (true, true) => Ok(Self { resource, key }),
            (true, false) => Err(Unscalable::ClusterWide(resource)),
            (false, _) => Err(Unscalable::NoScale(resource)),
        }
    }

    pub(crate) async fn read(&self, client: &Client) -> Result<Scale, Error> {
        let url = self.resource.url(self.key.namespace(), &[self.key.name(), "scale"], &[])?;
        client.send(Method::GET, &url, None).await?.decode()
    }

    /// Sets the number of replicas, unless the object has changed since `scale` was read.
    pub(crate) fn resize(&self, mut scale: Scale, replicas: i32) -> Write {
        scale.spec.replicas = replicas;
        Write::new(self.resource.clone(), self.key.clone(), Action::Update(Arc::new(scale))).subresource("scale")
    }
}
