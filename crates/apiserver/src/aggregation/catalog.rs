//! What a back end says that it serves.

use std::collections::BTreeMap;

use bytes::Bytes;
use http::header::{ETAG, IF_NONE_MATCH};
use http::{HeaderMap, HeaderValue, Response, StatusCode};
use serde_json::Value;
use setpoint_api::apidiscovery::v2::{APIGroupDiscoveryList, APIResourceDiscovery, APISubresourceDiscovery};
use setpoint_api::json;
use setpoint_api::meta::v1::{APIResourceList, GroupVersionKind};

use super::Backend;
use crate::media::JSON;
use crate::outbound::successful;
use crate::system;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";

#[derive(Clone, Default)]
pub(crate) struct Catalog {
    /// `None` while it does not answer.
    pub(crate) resources: Option<Vec<APIResourceDiscovery>>,
    /// Its OpenAPI v3 documents for its own group and version: each path below `/openapi/v3`, with its hash.
    pub(crate) documents: BTreeMap<String, String>,
    pub(crate) swagger: Option<Swagger>,
}

/// A back end's OpenAPI v2 document.
#[derive(Clone)]
pub(crate) struct Swagger {
    pub(crate) json: Bytes,
    pub(crate) hash: String,
    tag: Option<HeaderValue>,
}

impl Swagger {
    async fn fetch(backend: &Backend, address: &str) -> Option<Self> {
        let held = backend.catalog().swagger.clone();
        let unless_held = held.iter().filter_map(|held| Some((IF_NONE_MATCH, held.tag.clone()?))).collect();
        match backend.ask(address, "/openapi/v2", JSON, unless_held).await.map(Response::into_parts) {
            Ok((mut head, json)) if head.status == StatusCode::OK => {
                Some(Self { hash: system::hash(&json), json, tag: head.headers.remove(ETAG) })
            }
            Ok((head, _)) if head.status == StatusCode::NOT_FOUND => None,
            _ => held,
        }
    }
}

impl Catalog {
    /// `plain` is its reply at `/apis/GROUP/VERSION`, which counts unless it has aggregated discovery.
    pub(super) async fn fetch(backend: &Backend, address: &str, plain: &[u8]) -> Self {
        let get = async |path, accept| -> Option<Bytes> {
            Some(backend.ask(address, path, accept, HeaderMap::new()).await.and_then(successful).ok()?.into_body())
        };
        let (aggregated, index, swagger) =
            tokio::join!(get("/apis", AGGREGATED), get("/openapi/v3", JSON), Swagger::fetch(backend, address));
        let (group, version) = (&backend.spec.group, &backend.spec.version);
        let aggregated = aggregated.and_then(|document| in_aggregated(&document, group, version));
        Self {
            resources: aggregated.or_else(|| in_plain(plain)),
            documents: in_index(&index.unwrap_or_default(), group, version),
            swagger,
        }
    }
}

fn in_aggregated(document: &[u8], group: &str, version: &str) -> Option<Vec<APIResourceDiscovery>> {
    let groups = json::from_slice::<APIGroupDiscoveryList>(document).ok()?.items?;
    let mut versions = groups.into_iter().filter(|it| it.metadata.name == group).flat_map(|it| it.versions);
    versions.find(|it| it.version == version && it.freshness != "Stale").map(|it| it.resources)
}

fn in_plain(document: &[u8]) -> Option<Vec<APIResourceDiscovery>> {
    let list = json::from_slice::<APIResourceList>(document).ok()?;
    if !matches!(&*list.type_meta.kind, "" | "APIResourceList") {
        return None;
    }
    let (mut resources, mut positions) = (Vec::<APIResourceDiscovery>::new(), BTreeMap::new());
    for listed in list.resources.unwrap_or_default() {
        let (plural, part) = listed.name.split_once('/').unwrap_or((&listed.name, ""));
        // A subresource may come before its resource, or without one.
        let position = *positions.entry(plural.to_owned()).or_insert_with(|| {
            let scope = if listed.namespaced { "Namespaced" } else { "Cluster" }.into();
            let (resource, response_kind) = (plural.into(), Some(Box::default()));
            resources.push(APIResourceDiscovery { resource, scope, response_kind, ..Default::default() });
            resources.len() - 1
        });
        let entry = &mut resources[position];
        let kind = GroupVersionKind { group: listed.group, version: listed.version, kind: listed.kind };
        let (response_kind, verbs) = (Some(Box::new(kind)), Some(listed.verbs.items));
        if part.is_empty() {
            (entry.response_kind, entry.verbs, entry.singular_resource) = (response_kind, verbs, listed.singular_name);
            (entry.short_names, entry.categories) = (listed.short_names, listed.categories);
        } else {
            let (subresource, accepted_types) = (part.into(), Vec::new());
            entry.subresources.push(APISubresourceDiscovery { subresource, accepted_types, response_kind, verbs });
        }
    }
    Some(resources)
}

/// A back end has no say about any other group.
fn in_index(index: &[u8], group: &str, version: &str) -> BTreeMap<String, String> {
    let index = serde_json::from_slice::<Value>(index).unwrap_or_default();
    let with_hash = |path: String| {
        let url = index["paths"][&path]["serverRelativeURL"].as_str()?;
        let mut query = form_urlencoded::parse(url.split_once('?').unwrap_or_default().1.as_bytes());
        let hash = query.find(|(name, _)| name == "hash").unwrap_or_default().1;
        Some((path, form_urlencoded::byte_serialize(hash.as_bytes()).collect()))
    };
    [format!("apis/{group}"), format!("apis/{group}/{version}")].into_iter().filter_map(with_hash).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_subresource_joins_its_resource_wherever_that_is_listed() {
        let listed = |name, kind| json!({"name": name, "kind": kind, "namespaced": true, "verbs": ["get"]});
        let plain = json!({"resources": [listed("a/status", "A"), listed("a", "A"), listed("b/scale", "Scale")]});
        let resources = in_plain(plain.to_string().as_bytes()).unwrap();
        let outline = resources.iter().map(|it| {
            (&*it.resource, &*it.response_kind.as_ref().unwrap().kind, &*it.subresources[0].subresource, it.verbs())
        });
        assert_eq!(Vec::from_iter(outline), [("a", "A", "status", &["get".into()][..]), ("b", "", "scale", &[])]);
    }

    #[test]
    fn what_is_not_discovery_gives_no_resources() {
        for document in ["", "<html>", "[]", r#"{"kind": "Status"}"#, r#"{"resources": 1}"#] {
            assert_eq!(in_plain(document.as_bytes()), None, "{document}");
            assert_eq!(in_aggregated(document.as_bytes(), "g", "v1"), None, "{document}");
            assert!(in_index(document.as_bytes(), "g", "v1").is_empty(), "{document}");
        }
    }

    #[test]
    fn only_its_own_documents_count_and_only_their_hashes() {
        let link = |url| json!({"serverRelativeURL": url});
        let paths = json!({"apis/g/v1": link("//elsewhere?a=b&hash=A%26B"), "apis/g": link(""), "api/v1": link("")});
        let found = in_index(json!({"paths": paths}).to_string().as_bytes(), "g", "v1");
        assert_eq!(found, [("apis/g".into(), String::new()), ("apis/g/v1".into(), "A%26B".into())].into());
    }
}
