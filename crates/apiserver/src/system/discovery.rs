//! What is served, in plain discovery's many documents and in aggregated discovery's two.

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
use setpoint_api::table::{GroupVersion, Resource, Subresource};

use super::Tagged;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::media::{Encoding, Form, Shape};
use crate::registry::Registry;
use crate::server::Shared;
use crate::{Body, Response, render};

/// `path` starts with `api` or `apis`. `None` if nothing is there.
pub(super) fn answer(server: &Shared, path: &[&str], exchange: &Exchange) -> Result<Option<Response>, ApiError> {
    let offered = |form: Form| form.is_plain() || (path.len() == 1 && matches!(form.shape, Shape::Discovery(_)));
    let (form, registry) = (Form::negotiate(exchange.headers, exchange.query, offered)?, &server.registry);
    // A group's versions stand together, the preferred one first.
    let all =
        Vec::from_iter(registry.group_versions().filter(|it| it.group.is_empty() == (path.first() == Some(&"api"))));
    let mut groups = all.chunk_by(|one, next| one.group == next.group);
    if let Shape::Discovery(api_version) = form.shape {
        let type_meta = TypeMeta::new(api_version, "APIGroupDiscoveryList");
        let items = Some(groups.map(|versions| aggregated_group(registry, versions)).collect());
        let list = APIGroupDiscoveryList { type_meta, items, ..Default::default() };
        let document = Tagged::new(render::value(&list, &list.type_meta, form)?);
        let mut response = document.reply(exchange.headers, aggregated_media_type(form.encoding));
        response.headers_mut().insert(VARY, HeaderValue::from_static("Accept"));
        return Ok(Some(response));
    }
    let document: Option<Box<dyn Struct>> = match *path {
        ["api"] => Some(Box::new(core_versions(server, &all))),
        ["apis"] => {
            Some(Box::new(APIGroupList { type_meta: kind("APIGroupList"), groups: Some(groups.map(group).collect()) }))
        }
        ["apis", name] => groups
            .find(|versions| versions[0].group == name)
            .map(|versions| Box::new(APIGroup { type_meta: kind("APIGroup"), ..group(versions) }) as _),
        _ => {
            all.iter().find(|it| it.api_version == path[1..].join("/")).map(|it| Box::new(resources(registry, it)) as _)
        }
    };
    let Some(document) = document else { return Ok(None) };
    let bytes = render::value(&*document, &kind(document.facts().kind()), form)?;
    Ok(Some(Body::whole(bytes).reply(StatusCode::OK, form.encoding.media_type())))
}

fn kind(kind: &str) -> TypeMeta {
    TypeMeta::new("v1", kind)
}

/// The core group's documents are older than `apiVersion`, and go without.
fn bare_kind(kind: &str) -> TypeMeta {
    TypeMeta::new("", kind)
}

fn strings(words: &[&str]) -> Vec<String> {
    words.iter().map(ToString::to_string).collect()
}

fn core_versions(server: &Shared, versions: &[&GroupVersion]) -> APIVersions {
    let address = ServerAddressByClientCIDR {
        client_cidr: "0.0.0.0/0".into(),
        server_address: server.config.advertised.to_string(),
    };
    APIVersions {
        type_meta: bare_kind("APIVersions"),
        versions: Some(versions.iter().map(|version| version.version.into()).collect()),
        server_address_by_client_cidrs: Some(vec![address]),
    }
}

/// `versions` is not empty.
fn group(versions: &[&GroupVersion]) -> APIGroup {
    let describe = |version: &&GroupVersion| GroupVersionForDiscovery {
        group_version: version.api_version.into(),
        version: version.version.into(),
    };
    APIGroup {
        name: versions[0].group.into(),
        versions: Some(versions.iter().map(describe).collect()),
        preferred_version: describe(&versions[0]),
        ..APIGroup::default()
    }
}

fn resources(registry: &Registry, version: &'static GroupVersion) -> APIResourceList {
    let mut entries = Vec::new();
    for resource in registry.resources(version).map(|served| served.resource()) {
        entries.push(APIResource {
            name: resource.plural.into(),
            singular_name: resource.singular.into(),
            namespaced: resource.namespaced,
            kind: resource.kind.into(),
            verbs: Verbs { items: strings(resource.verbs) },
            short_names: strings(resource.short_names),
            categories: strings(resource.categories),
            storage_version_hash: resource.storage_hash.unwrap_or_default().into(),
            ..APIResource::default()
        });
        entries.extend(registry.subresources(resource).map(|subresource| {
            let GroupVersionKind { group, version, kind } = kind_of(subresource, resource);
            let (name, verbs) = (format!("{}/{}", resource.plural, subresource.name), strings(subresource.verbs));
            let namespaced = resource.namespaced;
            APIResource { name, namespaced, group, version, kind, verbs: Verbs { items: verbs }, ..Default::default() }
        }));
    }
    let type_meta = if version.group.is_empty() { bare_kind("APIResourceList") } else { kind("APIResourceList") };
    APIResourceList { type_meta, group_version: version.api_version.into(), resources: Some(entries) }
}

/// The group and version are left empty where they are the resource's.
fn kind_of(subresource: &Subresource, resource: &Resource) -> GroupVersionKind {
    let foreign = Some(subresource.api_version).filter(|api_version| *api_version != resource.api_version);
    let (group, version) = foreign.map_or(("", ""), |it| it.split_once('/').unwrap_or(("", it)));
    GroupVersionKind { group: group.into(), version: version.into(), kind: subresource.kind.into() }
}

fn aggregated_group(registry: &Registry, versions: &[&'static GroupVersion]) -> APIGroupDiscovery {
    let describe = |version: &&'static GroupVersion| APIVersionDiscovery {
        version: version.version.into(),
        resources: registry.resources(version).map(|served| aggregated_resource(registry, served.resource())).collect(),
        freshness: "Current".into(),
    };
    let metadata = ObjectMeta::named("", versions[0].group);
    APIGroupDiscovery { metadata, versions: versions.iter().map(describe).collect(), ..Default::default() }
}

fn aggregated_resource(registry: &Registry, resource: &'static Resource) -> APIResourceDiscovery {
    let describe = |subresource: &Subresource| APISubresourceDiscovery {
        subresource: subresource.name.into(),
        response_kind: Some(Box::new(kind_of(subresource, resource))),
        accepted_types: Vec::new(),
        verbs: Some(strings(subresource.verbs)),
    };
    APIResourceDiscovery {
        resource: resource.plural.into(),
        response_kind: Some(Box::new(GroupVersionKind { kind: resource.kind.into(), ..Default::default() })),
        scope: if resource.namespaced { "Namespaced" } else { "Cluster" }.into(),
        singular_resource: resource.singular.into(),
        verbs: Some(strings(resource.verbs)),
        short_names: strings(resource.short_names),
        categories: strings(resource.categories),
        subresources: registry.subresources(resource).map(describe).collect(),
    }
}

/// Clients tell aggregated discovery from plain by these parameters.
fn aggregated_media_type(encoding: Encoding) -> &'static str {
    match encoding {
        Encoding::Json => "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        Encoding::Yaml => "application/yaml;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
        Encoding::Protobuf => "application/vnd.kubernetes.protobuf;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList",
    }
}
