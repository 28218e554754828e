//! The OpenAPI documents: v2 and v3, in JSON and protobuf.
//!
//! A document is a [`Frame`] around [`Part`]s: one for what is [`BuiltIn`], and one for each [`custom`] kind. Parts are
//! encoded on their own and only put side by side, so a change to one definition leaves the others' bytes as they are.

mod custom;
mod foreign;
mod messages;
mod operation;
mod paths;
mod protobuf;
mod schemas;
mod swagger;

use std::collections::HashMap;

pub use custom::custom;
pub use foreign::foreign;
use paths::Collection;
use schemas::Components;
pub use schemas::ORDINARY_KIND;
use serde_json::{Map, Value, json};
use setpoint_api::table::{self, Resource, Subresource};

/// Which OpenAPI.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Dialect {
    /// Swagger 2.0, with all of the API in one document.
    V2,
    /// OpenAPI 3.0, with a document for each group version.
    V3,
}

/// How a document is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Format {
    /// Its version of OpenAPI.
    pub dialect: Dialect,
    /// Whether it is in protobuf, and not JSON.
    pub protobuf: bool,
}

/// What all parts of a document have in common.
#[derive(Clone, Copy, Debug)]
pub struct Style<'a> {
    /// How they are written.
    pub format: Format,
    /// The media types that PATCH accepts for a built-in kind.
    pub patch_types: &'a [&'a str],
    /// What built-in types and their fields mean, by `OPENAPI-NAME` and by `OPENAPI-NAME/FIELD`.
    pub descriptions: &'a HashMap<&'a str, &'a str>,
}

/// A resource that the server serves.
#[derive(Clone, Debug)]
pub struct Served {
    /// It is described with all its verbs, and the `/watch/` paths if it can be watched.
    pub resource: &'static Resource,
    /// Those of its subresources that are served too.
    pub subresources: Vec<&'static Subresource>,
}

/// An endpoint outside any group version.
#[derive(Clone, Copy, Debug)]
pub enum Discovery {
    /// `api`
    Core,
    /// `apis`
    Groups,
    /// `apis/GROUP`
    Group(&'static str),
    /// `version`
    Version,
}

/// What a document has besides custom kinds.
#[derive(Clone, Debug, Default)]
pub struct BuiltIn {
    /// Its discovery endpoints.
    pub endpoints: Vec<Discovery>,
    /// Its resources. The root of each one's group version is described too.
    pub resources: Vec<Served>,
    /// Whether to describe the types that every custom kind refers to.
    pub for_custom_kinds: bool,
    /// Whether to describe the type that a custom kind's `scale` refers to.
    pub for_custom_scale: bool,
}

/// Entries for the two sections of a document: paths, and then schemas. Either may be empty.
pub type Part = [Vec<u8>; 2];

/// What turns parts into a document: for each section its opening and all entries, and then the end.
#[derive(Debug)]
pub struct Frame {
    /// What comes before each section.
    pub openings: [Vec<u8>; 2],
    /// What stands between the entries of two parts.
    pub separator: &'static [u8],
    /// What comes last.
    pub end: &'static [u8],
}

impl Frame {
    /// `version` is that of the API, such as `1.34`.
    pub fn new(format: Format, version: &str) -> Self {
        let info = json!({"title": "Kubernetes", "version": version});
        let schemes = json!({"BearerToken": {"type": "apiKey", "name": "authorization", "in": "header"}});
        let (head, schemas, end): (_, _, &[u8]) = match format.dialect {
            Dialect::V2 => (
                json!({"swagger": "2.0", "info": info, "securityDefinitions": schemes, "security": [{"BearerToken": []}]}),
                r#"},"definitions":{"#.into(),
                b"}}",
            ),
            Dialect::V3 => (
                json!({"openapi": "3.0.0", "info": info}),
                format!(r#"}},"components":{{"securitySchemes":{schemes},"schemas":{{"#),
                b"}}}",
            ),
        };
        if format.protobuf {
            let rest = json!({"components": {"securitySchemes": schemes}});
            let openings = [head, rest].map(|fields| protobuf::document(format.dialect, &fields));
            return Self { openings, separator: b"", end: b"" };
        }
        Self { openings: [[b"{", &*entries(&head), br#","paths":{"#].concat(), schemas.into()], separator: b",", end }
    }
}

impl BuiltIn {
    /// Its paths, and each type that they or the custom kinds refer to.
    pub fn describe(&self, style: Style<'_>) -> Part {
        let (paths, schemas) = self.entries(style);
        encode(style.format, paths, schemas)
    }

    fn entries(&self, style: Style<'_>) -> (Map<String, Value>, Map<String, Value>) {
        let mut builder = Builder::new(style);
        self.endpoints.iter().for_each(|endpoint| builder.add_endpoint(*endpoint));
        for served in &self.resources {
            let root = builder.add_collection(&Collection::of(served));
            builder.add_discovery(&root, &format!("get{}APIResources", builder.scope), "meta/v1.APIResourceList");
        }
        let common = custom::COMMON_TYPES.iter().filter(|_| self.for_custom_kinds);
        let wanted = common.chain(self.for_custom_scale.then_some(&custom::SCALE));
        for facts in wanted.filter_map(|name| table::type_named(name)) {
            builder.components.reference(facts);
        }
        (builder.paths, builder.components.finish())
    }
}

struct Builder<'a> {
    style: Style<'a>,
    /// Such as `rbacAuthorization_v1`. Client generators make a class for each tag.
    tag: String,
    /// Such as `RbacAuthorizationV1`: the part of each operation's ID that follows the verb.
    scope: String,
    paths: Map<String, Value>,
    components: Components<'a>,
}

impl<'a> Builder<'a> {
    fn new(style: Style<'a>) -> Self {
        let components = Components::new(style);
        Self { style, tag: String::new(), scope: String::new(), paths: Map::new(), components }
    }

    /// Names the operations that are added from now on.
    fn enter(&mut self, names: &[&str]) {
        let camel_case = |name: &&str| match name.split_once(WORD_BREAKS) {
            Some((first, rest)) => format!("{first}{}", pascal_case(rest)),
            None => name.to_string(),
        };
        self.tag = names.iter().map(camel_case).collect::<Vec<_>>().join("_");
        self.scope = names.iter().copied().map(pascal_case).collect();
    }

    /// Gives the root of its group version.
    fn add_collection(&mut self, collection: &Collection<'_>) -> String {
        let api_version = collection.own.api_version;
        let (group, version) = split(api_version);
        self.enter(&[group_name(group), version]);
        let root = format!("/{}/{api_version}", if group.is_empty() { "api" } else { "apis" });
        for (path, operations) in collection.paths() {
            self.add_path(format!("{root}{path}"), &operations);
        }
        root
    }

    fn add_endpoint(&mut self, endpoint: Discovery) {
        let (tag, path, id, reply) = match endpoint {
            Discovery::Core => ("core", "/api".into(), "getCoreAPIVersions".into(), "meta/v1.APIVersions"),
            Discovery::Groups => ("apis", "/apis".into(), "getAPIVersions".into(), "meta/v1.APIGroupList"),
            Discovery::Version => ("version", "/version".into(), "getCodeVersion".into(), "version.Info"),
            Discovery::Group(group) => {
                let name = group_name(group);
                (name, format!("/apis/{group}"), format!("get{}APIGroup", pascal_case(name)), "meta/v1.APIGroup")
            }
        };
        self.enter(&[tag]);
        self.add_discovery(&path, &id, reply);
    }

    /// `item` is in the form of v3.
    fn insert_path(&mut self, path: String, mut item: Value) {
        if self.style.format.dialect == Dialect::V2 {
            swagger::convert_path(&mut item);
        }
        self.paths.insert(path, item);
    }
}

fn encode(format: Format, paths: Map<String, Value>, schemas: Map<String, Value>) -> Part {
    if !format.protobuf {
        return [paths, schemas].map(|section| entries(&section.into()));
    }
    // To a protobuf reader, a series of documents is one document with the entries of all.
    let within = |key: &str, value: Value| Value::from_iter([(key, value)]);
    let schemas = match format.dialect {
        Dialect::V2 => within("definitions", schemas.into()),
        Dialect::V3 => within("components", within("schemas", schemas.into())),
    };
    [within("paths", paths.into()), schemas].map(|fields| protobuf::document(format.dialect, &fields))
}

/// An object's JSON without its braces.
fn entries(object: &Value) -> Vec<u8> {
    let text = object.to_string();
    text.get(1..text.len() - 1).unwrap_or_default().into()
}

fn group_name(group: &str) -> &str {
    if group.is_empty() { "core" } else { group.strip_suffix(".k8s.io").unwrap_or(group) }
}

const WORD_BREAKS: [char; 2] = ['.', '-'];

/// `rbac.authorization` becomes `RbacAuthorization`.
fn pascal_case(name: &str) -> String {
    let mut out = String::new();
    for mut letters in name.split(WORD_BREAKS).map(str::chars) {
        out.extend(letters.next().map(|first| first.to_ascii_uppercase()));
        out.extend(letters);
    }
    out
}

fn split(api_version: &str) -> (&str, &str) {
    api_version.split_once('/').unwrap_or(("", api_version))
}

fn group_version_kind(api_version: &str, kind: &str) -> Value {
    let (group, version) = split(api_version);
    json!({"group": group, "version": version, "kind": kind})
}

#[cfg(test)]
mod tests;
