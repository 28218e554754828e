//! `/openapi/v3`: an index, and a document for each path in it.

use std::collections::BTreeMap;
use std::sync::OnceLock;

use http::HeaderValue;
use http::header::CACHE_CONTROL;
use serde_json::json;
use setpoint_api::table::{self, GroupVersion};
use setpoint_schema::openapi::{self, Discovery, Served, Server};

use super::{MINOR, Tagged};
use crate::Response;
use crate::dispatch::Exchange;
use crate::media::JSON;
use crate::registry::Registry;
use crate::write::PATCH_TYPES;

/// The documents by their path below `/openapi/v3`. They are built on first use, which an idle server never pays for.
#[derive(Default)]
pub(crate) struct OpenApi(OnceLock<BTreeMap<String, Tagged>>);

enum Subject {
    Discovery(Discovery<'static>),
    GroupVersion(&'static GroupVersion),
}

impl OpenApi {
    pub(super) fn answer(&self, registry: &Registry, path: &[&str], exchange: &Exchange) -> Option<Response> {
        let document = self.0.get_or_init(|| build(registry)).get(&path.join("/"))?;
        let mut response = document.reply(exchange.headers, JSON);
        if exchange.query.text("hash") == document.hash {
            let forever = HeaderValue::from_static("public, max-age=31536000, immutable");
            response.headers_mut().insert(CACHE_CONTROL, forever);
        }
        Some(response)
    }
}

/// The paths that have a document, without a leading slash.
pub(super) fn paths(registry: &Registry) -> Vec<String> {
    subjects(registry).into_keys().collect()
}

fn subjects(registry: &Registry) -> BTreeMap<String, Subject> {
    let fixed = [("api", Discovery::Core), ("apis", Discovery::Groups), ("version", Discovery::Version)];
    let mut subjects = BTreeMap::from(fixed.map(|(path, endpoint)| (path.into(), Subject::Discovery(endpoint))));
    let is_served = |version: &&GroupVersion| version.resources.iter().any(|resource| registry.serves(resource, ""));
    for version in table::group_versions().iter().filter(is_served) {
        let root = if version.group.is_empty() { "api" } else { "apis" };
        subjects.insert(format!("{root}/{}", version.api_version), Subject::GroupVersion(version));
        if !version.group.is_empty() {
            subjects.insert(format!("apis/{}", version.group), Subject::Discovery(Discovery::Group(version.group)));
        }
    }
    subjects
}

fn build(registry: &Registry) -> BTreeMap<String, Tagged> {
    let server = Server { version: &format!("1.{MINOR}"), patch_types: PATCH_TYPES };
    let describe = |subject| match subject {
        Subject::Discovery(endpoint) => openapi::v3_discovery_document(endpoint, server),
        Subject::GroupVersion(version) => {
            let resources = version.resources.iter().copied().filter(|resource| registry.serves(resource, ""));
            let served = resources.map(|resource| Served {
                resource,
                subresources: resource
                    .subresources
                    .iter()
                    .filter(|part| registry.serves(resource, part.name))
                    .collect(),
            });
            openapi::v3_document(version, &Vec::from_iter(served), server)
        }
    };
    let documents = subjects(registry).into_iter().map(|(path, subject)| (path, Tagged::new(describe(subject).into())));
    let mut documents = BTreeMap::from_iter(documents);
    let link = |(path, document): (&String, &Tagged)| {
        (path.clone(), json!({"serverRelativeURL": format!("/openapi/v3/{path}?hash={}", document.hash)}))
    };
    let index = json!({"paths": BTreeMap::from_iter(documents.iter().map(link))});
    documents.insert(String::new(), Tagged::new(index.to_string().into()));
    documents
}
