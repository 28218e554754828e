//! Aggregated discovery, as kubectl asks for it.

use bytes::Bytes;
use serde::Deserialize;

use crate::Result;
use crate::api::Api;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct Groups {
    items: Vec<Group>,
}

#[derive(Deserialize)]
struct Group {
    #[serde(default)]
    metadata: Metadata,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
struct Metadata {
    name: Option<String>,
}

#[derive(Deserialize)]
struct Version {
    version: String,
    #[serde(default)]
    resources: Vec<Resource>,
}

#[derive(Deserialize)]
struct Resource {
    resource: String,
    verbs: Vec<String>,
}

pub(crate) async fn fetch(api: &Api) -> Result<[Bytes; 2]> {
    Ok([api.fetch("/api", AGGREGATED).await?, api.fetch("/apis", AGGREGATED).await?])
}

pub(crate) async fn resources(api: &Api) -> Result<Vec<String>> {
    paths(&fetch(api).await?)
}

/// The path of each resource that can be listed and watched, in the best version that has it.
pub(crate) fn paths(documents: &[Bytes]) -> Result<Vec<String>> {
    let mut paths = Vec::new();
    for document in documents {
        for Group { metadata, versions } in serde_json::from_slice::<Groups>(document)?.items {
            let prefix =
                metadata.name.filter(|name| !name.is_empty()).map_or("/api".into(), |name| format!("/apis/{name}"));
            let mut seen = std::collections::HashSet::new();
            for Version { version, resources } in versions {
                let stored = resources.into_iter().filter(|resource| resource.verbs.iter().any(|verb| verb == "watch"));
                let new = stored.filter(|resource| seen.insert(resource.resource.clone()));
                paths.extend(new.map(|resource| format!("{prefix}/{version}/{}", resource.resource)));
            }
        }
    }
    Ok(paths)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_stored_resource_has_one_path() {
        let stored = |name| json!({"resource": name, "verbs": ["list", "watch"]});
        let core =
            json!([{"version": "v1", "resources": [stored("pods"), {"resource": "bindings", "verbs": ["create"]}]}]);
        let shop = json!([
            {"version": "v2", "resources": [stored("carts")]},
            {"version": "v1", "resources": [stored("carts"), stored("tills")]},
        ]);
        let groups =
            json!({"items": [{"metadata": {}, "versions": core}, {"metadata": {"name": "shop"}, "versions": shop}]});
        assert_eq!(
            paths(&[groups.to_string().into()]).unwrap(),
            ["/api/v1/pods", "/apis/shop/v2/carts", "/apis/shop/v1/tills"]
        );
    }
}
