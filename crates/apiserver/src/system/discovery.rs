//! What is served, in plain discovery's many documents and in aggregated discovery's two.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use http::header::VARY;
use http::{HeaderValue, StatusCode};
use setpoint_api::apidiscovery::v2::{
    APIGroupDiscovery, APIGroupDiscoveryList, APIResourceDiscovery, APISubresourceDiscovery, APIVersionDiscovery,
};
use setpoint_api::meta::v1::{
    APIGroup, APIGroupList, APIResource, APIResourceList, APIVersions, GroupVersionForDiscovery, GroupVersionKind,
    ObjectMeta, ServerAddressByClientCIDR, TypeMeta, Verbs,
};
use setpoint_api::reflect::Struct;

use super::Tagged;
use crate::aggregation::{Catalog, Registered};
use crate::bootstrap::api_services::usual_priority;
use crate::definitions::rank;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::media::{Encoding, Form, Shape};
use crate::registry::Place;
use crate::server::Shared;
use crate::{Body, Response, metrics, render};

struct Group<'a> {
    name: &'a str,
    /// The preferred one first.
    versions: Vec<Version<'a>>,
}

struct Version<'a> {
    name: GroupVersionForDiscovery,
    /// Each resource, and after it its subresources.
    places: Vec<&'a Place>,
    /// What a back end serves in their stead.
    remote: Option<Arc<Catalog>>,
    /// Its group's, and its own.
    priority: (i32, i32),
}

/// `path` starts with `api` or `apis`. `None` if nothing is there.
pub(super) fn answer(server: &Shared, path: &[&str], exchange: &Exchange) -> Result<Option<Response>, ApiError> {
    let offered = |form: Form| form.is_plain() || (path.len() == 1 && matches!(form.shape, Shape::Discovery(_)));
    let form = Form::negotiate(exchange.headers, exchange.query, offered)?;
    let mut places = server.registry.places();
    places.extend(server.definitions.places());
    places.extend_from_slice(metrics::places(server));
    let is_asked = |name: &str| match *path {
        ["apis"] => !name.is_empty(),
        ["apis", group, ..] => !group.is_empty() && name == group,
        _ => name.is_empty(),
    };
    places.retain(|place| is_asked(&place.resource.group));
    let table = server.aggregator.table();
    let groups = grouped(&places, table.all().filter(|registered| is_asked(&registered.spec.group)));
    if let Shape::Discovery(api_version) = form.shape {
        let type_meta = TypeMeta::new(api_version, "APIGroupDiscoveryList");
        let items = Some(groups.iter().map(Group::aggregated).filter(|group| !group.versions.is_empty()).collect());
        let list = APIGroupDiscoveryList { type_meta, items, ..Default::default() };
        let document = Tagged::new(render::value(&list, &list.type_meta, form)?);
        let mut response = document.reply(exchange.headers, aggregated_media_type(form.encoding));
        response.headers_mut().insert(VARY, HeaderValue::from_static("Accept"));
        return Ok(Some(response));
    }
    let document: Box<dyn Struct> = match (path, groups.first()) {
        (["apis"], _) => {
            let groups = Some(groups.iter().map(Group::plain).collect());
            Box::new(APIGroupList { type_meta: kind("APIGroupList"), groups })
        }
        (["api"], Some(core)) => Box::new(core_versions(server, core)),
        (["apis", _], Some(group)) => Box::new(APIGroup { type_meta: kind("APIGroup"), ..group.plain() }),
        (["api", name] | ["apis", _, name], Some(group)) => {
            let found = group.versions.iter().find(|it| it.name.version == *name && !it.places.is_empty());
            let Some(version) = found else { return Ok(None) };
            Box::new(version.plain(group.name.is_empty()))
        }
        _ => return Ok(None),
    };
    let bytes = render::value(&*document, &kind(document.facts().kind()), form)?;
    Ok(Some(Body::whole(bytes).reply(StatusCode::OK, form.encoding.media_type())))
}

/// The paths of the groups and versions that APIServices name, without a leading slash.
pub(super) fn registered_paths(server: &Shared) -> Vec<String> {
    let table = server.aggregator.table();
    let specs = table.all().map(|registered| &registered.spec).filter(|spec| !spec.group.is_empty());
    specs.flat_map(|spec| [format!("apis/{}", spec.group), format!("apis/{}/{}", spec.group, spec.version)]).collect()
}

/// Groups and their versions come by priority. Then groups go by name, and versions by stability and number.
fn grouped<'a>(places: &'a [Arc<Place>], registered: impl Iterator<Item = &'a Registered>) -> Vec<Group<'a>> {
    let mut all = BTreeMap::<&str, Vec<Version>>::new();
    for place in places {
        entry(&mut all, &place.resource.group, &place.resource.version).places.push(place);
    }
    for Registered { spec, backend, .. } in registered {
        let version = entry(&mut all, &spec.group, &spec.version);
        version.priority = (spec.group_priority_minimum, spec.version_priority);
        version.remote = backend.as_ref().map(|backend| backend.catalog());
    }
    let mut groups = Vec::from_iter(all.into_iter().map(|(name, mut versions)| {
        versions.sort_by_cached_key(|it| (Reverse((it.priority.1, rank(&it.name.version))), it.name.version.clone()));
        Group { name, versions }
    }));
    groups.sort_by_key(|group| Reverse(group.versions.iter().map(|version| version.priority.0).max()));
    groups
}

fn entry<'a, 'b>(all: &'b mut BTreeMap<&'a str, Vec<Version<'a>>>, group: &'a str, name: &str) -> &'b mut Version<'a> {
    let versions = all.entry(group).or_default();
    let position = versions.iter().position(|it| it.name.version == name).unwrap_or_else(|| {
        let group_version = if group.is_empty() { name.into() } else { format!("{group}/{name}") };
        let priority = usual_priority(group, name);
        let name = GroupVersionForDiscovery { group_version, version: name.into() };
        versions.push(Version { name, places: Vec::new(), remote: None, priority });
        versions.len() - 1
    });
    &mut versions[position]
}

impl Group<'_> {
    fn plain(&self) -> APIGroup {
        let versions = Vec::from_iter(self.versions.iter().map(|version| version.name.clone()));
        let preferred_version = versions.first().cloned().unwrap_or_default();
        APIGroup { name: self.name.into(), versions: Some(versions), preferred_version, ..APIGroup::default() }
    }

    fn aggregated(&self) -> APIGroupDiscovery {
        let served = self.versions.iter().filter(|it| it.remote.is_some() || !it.places.is_empty());
        let versions = served.map(Version::aggregated).collect();
        APIGroupDiscovery { metadata: ObjectMeta::named("", self.name), versions, ..Default::default() }
    }
}

impl Version<'_> {
    fn plain(&self, is_core: bool) -> APIResourceList {
        APIResourceList {
            type_meta: if is_core { bare_kind("APIResourceList") } else { kind("APIResourceList") },
            group_version: self.name.group_version.clone(),
            resources: Some(self.places.iter().map(|place| plain_resource(place)).collect()),
        }
    }

    fn aggregated(&self) -> APIVersionDiscovery {
        let version = self.name.version.clone();
        if let Some(Catalog { resources, .. }) = self.remote.as_deref() {
            let freshness = if resources.is_some() { "Current" } else { "Stale" }.into();
            return APIVersionDiscovery { version, resources: resources.clone().unwrap_or_default(), freshness };
        }
        let mut resources = Vec::<APIResourceDiscovery>::new();
        for place in &self.places {
            let (response_kind, verbs) = (Some(Box::new(kind_at(place))), Some(verbs(place)));
            match resources.last_mut().filter(|_| !place.subresource.is_empty()) {
                Some(parent) => parent.subresources.push(APISubresourceDiscovery {
                    subresource: place.subresource.into(),
                    accepted_types: Vec::new(),
                    response_kind,
                    verbs,
                }),
                None => resources.push(APIResourceDiscovery {
                    resource: place.resource.plural.clone(),
                    scope: if place.resource.namespaced { "Namespaced" } else { "Cluster" }.into(),
                    singular_resource: place.resource.singular.clone(),
                    short_names: place.resource.short_names.clone(),
                    categories: place.resource.categories.clone(),
                    subresources: Vec::new(),
                    response_kind,
                    verbs,
                }),
            }
        }
        APIVersionDiscovery { version, resources, freshness: "Current".into() }
    }
}

fn plain_resource(place: &Place) -> APIResource {
    let (names, verbs) = (&place.resource, Verbs { items: verbs(place) });
    let common =
        APIResource { namespaced: names.namespaced, kind: place.shown.kind.clone(), verbs, ..Default::default() };
    if place.subresource.is_empty() {
        return APIResource {
            name: names.plural.clone(),
            singular_name: names.singular.clone(),
            short_names: names.short_names.clone(),
            categories: names.categories.clone(),
            storage_version_hash: names.storage_hash.clone(),
            ..common
        };
    }
    let GroupVersionKind { group, version, .. } = foreign_kind(place).unwrap_or_default();
    APIResource { name: format!("{}/{}", names.plural, place.subresource), group, version, ..common }
}

/// The group and version are left empty where they are those of a built-in resource.
fn kind_at(place: &Place) -> GroupVersionKind {
    let names = &place.resource;
    let (group, version) =
        if names.is_custom { (names.group.clone(), names.version.clone()) } else { Default::default() };
    foreign_kind(place).unwrap_or_else(|| GroupVersionKind { group, version, kind: place.shown.kind.clone() })
}

/// The kind shown, if it is from another group version.
fn foreign_kind(place: &Place) -> Option<GroupVersionKind> {
    let api_version = Some(&place.shown.api_version).filter(|shown| **shown != place.resource.api_version)?;
    let (group, version) = api_version.split_once('/').unwrap_or(("", api_version));
    Some(GroupVersionKind { group: group.into(), version: version.into(), kind: place.shown.kind.clone() })
}

fn verbs(place: &Place) -> Vec<String> {
    place.verbs.iter().map(ToString::to_string).collect()
}

fn core_versions(server: &Shared, core: &Group) -> APIVersions {
    let server_address = server.config.advertised.to_string();
    let address = ServerAddressByClientCIDR { client_cidr: "0.0.0.0/0".into(), server_address };
    APIVersions {
        type_meta: bare_kind("APIVersions"),
        versions: Some(core.versions.iter().map(|version| version.name.version.clone()).collect()),
        server_address_by_client_cidrs: Some(vec![address]),
    }
}

fn kind(kind: &str) -> TypeMeta {
    TypeMeta::new("v1", kind)
}

/// The core group's documents are older than `apiVersion`, and go without.
fn bare_kind(kind: &str) -> TypeMeta {
    TypeMeta::new("", kind)
}

/// Clients tell aggregated discovery from plain by these parameters.
fn aggregated_media_type(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Json => "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        Encoding::Yaml => "application/yaml;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    }
}
