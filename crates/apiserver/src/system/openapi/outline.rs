//! What each document is made from. Finding that out reads no schema.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use setpoint_api::table;
use setpoint_schema::openapi::{BuiltIn, Discovery, Served};

use crate::definitions::Defined;
use crate::server::Shared;
use crate::system::hash;

/// Tells this program from others, whose documents may differ. It is the same after a restart, so clients' caches last.
static PROGRAM: LazyLock<String> = LazyLock::new(|| {
    let file = std::env::current_exe().and_then(std::fs::metadata).ok();
    format!("{} {:?}", env!("CARGO_PKG_VERSION"), file.map(|file| (file.len(), file.modified().ok())))
});

pub(super) struct Outline {
    /// The document's path below `/openapi/v3`; empty for v2.
    path: String,
    built_in: BuiltIn,
    /// What has been added to the server.
    custom: Vec<Source>,
}

/// What one part of a document is made from.
#[derive(Clone)]
pub(super) struct Source {
    /// Equal only for sources that give the same part.
    pub(super) key: String,
    pub(super) subject: Subject,
}

#[derive(Clone)]
pub(super) enum Subject {
    BuiltIn(Arc<BuiltIn>),
    /// With the one version to describe, or none for all.
    Custom(Arc<Defined>, Option<String>),
    /// The v2 documents of back ends, each with its group and version, and what they must not define again.
    Remote(Arc<[(String, Bytes)]>, Arc<BuiltIn>),
}

/// The one document of v2.
pub(super) fn whole(server: &Shared) -> Outline {
    let mut built_in = BuiltIn { for_custom_kinds: true, for_custom_scale: true, ..BuiltIn::default() };
    for outline in built_in_outlines(server).into_values() {
        built_in.endpoints.extend(outline.built_in.endpoints);
        built_in.resources.extend(outline.built_in.resources);
    }
    let mut custom = Vec::from_iter(server.definitions.all().iter().map(|defined| Source::custom(defined, None)));
    custom.extend(Source::remote(server, &built_in));
    Outline { path: String::new(), built_in, custom }
}

/// The documents of v3.
pub(super) fn by_path(server: &Shared) -> BTreeMap<String, Outline> {
    let mut outlines = built_in_outlines(server);
    for defined in server.definitions.all() {
        for served in &defined.served {
            let outline = at(&mut outlines, format!("apis/{}", served.resource().api_version));
            outline.built_in.for_custom_kinds = true;
            outline.built_in.for_custom_scale |= served.place.subresource == "scale";
            if served.place.subresource.is_empty() {
                outline.custom.push(Source::custom(&defined, Some(served.resource().version.clone())));
            }
        }
    }
    outlines
}

fn built_in_outlines(server: &Shared) -> BTreeMap<String, Outline> {
    let mut outlines = BTreeMap::new();
    for (path, endpoint) in [("api", Discovery::Core), ("apis", Discovery::Groups), ("version", Discovery::Version)] {
        at(&mut outlines, path.into()).built_in.endpoints = vec![endpoint];
    }
    for resource in table::resources().filter(|resource| server.registry.serves(resource, "")) {
        let root = if resource.group.is_empty() { "api" } else { "apis" };
        let parts = resource.subresources.iter().filter(|part| server.registry.serves(resource, part.name));
        let served = Served { resource, subresources: parts.collect() };
        at(&mut outlines, format!("{root}/{}", resource.api_version)).built_in.resources.push(served);
        if !resource.group.is_empty() {
            at(&mut outlines, format!("apis/{}", resource.group)).built_in.endpoints =
                vec![Discovery::Group(resource.group)];
        }
    }
    outlines
}

fn at(outlines: &mut BTreeMap<String, Outline>, path: String) -> &mut Outline {
    let empty = |path: &String| Outline { path: path.clone(), built_in: BuiltIn::default(), custom: Vec::new() };
    outlines.entry(path).or_insert_with_key(empty)
}

impl Outline {
    pub(super) fn hash(&self) -> String {
        let keys = [&*PROGRAM, &self.path].into_iter().chain(self.custom.iter().map(|source| &source.key));
        hash(Vec::from_iter(keys.map(String::as_str)).join("\n").as_bytes())
    }

    pub(super) fn into_sources(self) -> Vec<Source> {
        let BuiltIn { endpoints, resources, for_custom_kinds, for_custom_scale } = &self.built_in;
        // Documents that have only custom kinds share this part.
        let owner = if endpoints.is_empty() && resources.is_empty() { "shared" } else { &self.path };
        let key = format!("{owner} {for_custom_kinds} {for_custom_scale}");
        [Source { key, subject: Subject::BuiltIn(self.built_in.into()) }].into_iter().chain(self.custom).collect()
    }
}

impl Source {
    /// All back ends make one part, since they may share definitions.
    fn remote(server: &Shared, built_in: &BuiltIn) -> Option<Self> {
        let table = server.aggregator.table();
        let described = table.backends().filter_map(|(_, it)| Some((&it.group_version, it.catalog().swagger.clone()?)));
        let (hashes, documents): (String, Vec<_>) =
            described.map(|(name, it)| (format!("{name} {}\n", it.hash), (name.clone(), it.json))).unzip();
        let subject = (!documents.is_empty()).then(|| Subject::Remote(documents.into(), built_in.clone().into()))?;
        Some(Self { key: hash(hashes.as_bytes()), subject })
    }

    fn custom(defined: &Arc<Defined>, version: Option<String>) -> Self {
        // Names are accepted in the status, which the generation does not count.
        let (metadata, names) = (&defined.outline.metadata, &defined.outline.status.accepted_names);
        let key = format!("{} {} {} {} {version:?}", metadata.uid, metadata.generation, names.kind, names.list_kind);
        Self { key, subject: Subject::Custom(defined.clone(), version) }
    }
}
