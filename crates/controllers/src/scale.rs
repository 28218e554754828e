//! The `scale` subresource, through which any kind tells and changes its number of pods.

use std::sync::Arc;

use setpoint_api::autoscaling::v1::Scale;
use setpoint_reconcile::{Action, Client, Discovered, Error, Key, Method, Resource, Write};

use crate::inventory::Catalog;

/// How often a new size is sent while the object keeps changing in other ways, as in its status.
const TRIES: usize = 5;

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

    /// Sets the number of replicas, unless someone has resized or replaced the object since `scale` was read.
    pub(crate) async fn resize(&self, client: &Client, mut scale: Scale, replicas: i32) -> Result<(), Error> {
        let (uid, from, mut tries) = (scale.metadata.uid.clone(), scale.spec.replicas, 0);
        loop {
            (scale.spec.replicas, tries) = (replicas, tries + 1);
            let write = Write::new(self.resource.clone(), self.key.clone(), Action::Update(Arc::new(scale)));
            let conflict = match client.write(&write.subresource("scale")).await {
                Err(error) if error.is_conflict() && tries < TRIES => error,
                outcome => return outcome.map(drop),
            };
            scale = self.read(client).await?;
            if scale.metadata.uid != uid || scale.spec.replicas != from {
                return Err(conflict);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;
    use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

    use http::{Request, Response};
    use serde_json::json;
    use setpoint_api::apps::v1::Deployment;
    use setpoint_reconcile::RequestBody;

    use super::*;
    use crate::fixtures::object;

    #[tokio::test]
    async fn a_conflict_is_retried_unless_the_object_was_resized_or_replaced() {
        let scale = |uid: &str, size: i32| json!({"metadata": {"uid": uid}, "spec": {"replicas": size}});
        for (conflicts, current, expected_writes, succeeds) in [
            (2, scale("u", 3), 3, true),
            (usize::MAX, scale("u", 3), TRIES, false),
            (1, scale("u", 4), 1, false),
            (1, scale("successor", 3), 1, false),
        ] {
            let writes = Arc::new(AtomicUsize::new(0));
            let (counter, stored) = (Arc::clone(&writes), current.to_string());
            let service = tower::service_fn(move |request: Request<RequestBody>| {
                let is_refused = request.method() == Method::PUT && counter.fetch_add(1, Relaxed) < conflicts;
                let (code, body) = if is_refused { (409, String::new()) } else { (200, stored.clone()) };
                let response = Response::builder().status(code).body(RequestBody::from(body.into_bytes())).unwrap();
                async move { Ok::<_, Infallible>(response) }
            });
            let target = Scalable { resource: Resource::of::<Deployment>(), key: Key::new("shop", "web") };
            let outcome = target.resize(&Client::in_process(service, "test"), object(scale("u", 3)), 6).await;
            assert_eq!((writes.load(Relaxed), outcome.is_ok()), (expected_writes, succeeds), "{current}");
        }
    }
}
