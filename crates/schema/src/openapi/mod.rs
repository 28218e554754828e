//! The OpenAPI v3 documents under `/openapi/v3`. Each is built when asked for, and returned as JSON text.

mod operation;
mod paths;
mod schemas;

use serde_json::{Map, Value, json};
use setpoint_api::table::{GroupVersion, Resource, Subresource};

use schemas::Components;

/// What the documents say about the server as a whole.
#[derive(Clone, Copy, Debug)]
pub struct Server<'a> {
    /// The version of the API, such as `1.34`.
    pub version: &'a str,
    /// The media types that PATCH accepts.
    pub patch_types: &'a [&'a str],
}

/// A resource that the server serves.
#[derive(Clone, Debug)]
pub struct Served {
    /// It is described with all its verbs, and the `/watch/` paths if it can be watched.
    pub resource: &'static Resource,
    /// Those of its subresources that are served too.
    pub subresources: Vec<&'static Subresource>,
}

/// An endpoint outside any group version, which has a document of its own.
#[derive(Clone, Copy, Debug)]
pub enum Discovery<'a> {
    /// `api`
    Core,
    /// `apis`
    Groups,
    /// `apis/GROUP`
    Group(&'a str),
    /// `version`
    Version,
}

/// The document for `api/v1` or `apis/GROUP/VERSION`. Resources of other group versions in `served` are passed over.
pub fn v3_document(group_version: &GroupVersion, served: &[Served], server: Server<'_>) -> Vec<u8> {
    let mut document = Document::new(server, &[group_name(group_version.group), group_version.version]);
    let root = match group_version.group {
        "" => format!("/api/{}", group_version.version),
        _ => format!("/apis/{}", group_version.api_version),
    };
    let id = format!("get{}APIResources", document.scope);
    document.add_discovery(&root, &id, "meta/v1.APIResourceList");
    for served in served.iter().filter(|served| served.resource.api_version == group_version.api_version) {
        for (path, operations) in paths::of(served) {
            document.add_path(format!("{root}{path}"), &operations);
        }
    }
    document.finish()
}

/// The document for a discovery endpoint.
pub fn v3_discovery_document(endpoint: Discovery<'_>, server: Server<'_>) -> Vec<u8> {
    let (tag, path, id, reply) = match endpoint {
        Discovery::Core => ("core", "/api".into(), "getCoreAPIVersions".into(), "meta/v1.APIVersions"),
        Discovery::Groups => ("apis", "/apis".into(), "getAPIVersions".into(), "meta/v1.APIGroupList"),
        Discovery::Version => ("version", "/version".into(), "getCodeVersion".into(), "version.Info"),
        Discovery::Group(group) => {
            let name = group_name(group);
            (name, format!("/apis/{group}"), format!("get{}APIGroup", pascal_case(name)), "meta/v1.APIGroup")
        }
    };
    let mut document = Document::new(server, &[tag]);
    document.add_discovery(&path, &id, reply);
    document.finish()
}

struct Document<'a> {
    server: Server<'a>,
    /// Such as `rbacAuthorization_v1`. Client generators make a class for each tag.
    tag: String,
    /// Such as `RbacAuthorizationV1`: the part of each operation's ID that follows the verb.
    scope: String,
    paths: Map<String, Value>,
    components: Components,
}

impl<'a> Document<'a> {
    fn new(server: Server<'a>, names: &[&str]) -> Self {
        let camel_case = |name: &&str| match name.split_once('.') {
            Some((first, rest)) => format!("{first}{}", pascal_case(rest)),
            None => name.to_string(),
        };
        Self {
            server,
            tag: names.iter().map(camel_case).collect::<Vec<_>>().join("_"),
            scope: names.iter().copied().map(pascal_case).collect(),
            paths: Map::new(),
            components: Components::default(),
        }
    }

    fn finish(self) -> Vec<u8> {
        let mut document = json!({
            "openapi": "3.0.0",
            "info": {"title": "Kubernetes", "version": self.server.version},
            "components": {"securitySchemes": {"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}}},
        });
        document["paths"] = self.paths.into();
        document["components"]["schemas"] = self.components.finish();
        document.to_string().into_bytes()
    }
}

fn group_name(group: &str) -> &str {
    if group.is_empty() { "core" } else { group.strip_suffix(".k8s.io").unwrap_or(group) }
}

/// `rbac.authorization` becomes `RbacAuthorization`.
fn pascal_case(name: &str) -> String {
    let mut out = String::new();
    for mut letters in name.split('.').map(str::chars) {
        out.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        out.extend(letters);
    }
    out
}

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    json!({"group": group, "version": version, "kind": kind})
}

#[cfg(test)]
mod tests;
