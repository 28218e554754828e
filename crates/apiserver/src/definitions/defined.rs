//! One definition, as the table holds it.

use std::sync::Arc;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use ring::digest;
use setpoint_api::apiextensions::v1::{CustomResourceDefinition, CustomResourceDefinitionVersion, JSONSchemaProps};
use setpoint_api::json::{self, DecodeError};
use setpoint_api::meta::v1::TypeMeta;
use setpoint_kinds::custom::{Definition, Part};
use setpoint_store::{Collection, Failure, Object};

use super::convert::{Custom, Era};
use super::status;
use crate::outbound::Webhook;
use crate::registry::{JsonCodec, Names, Place, Served, Storage};

const VERBS: &[&str] = &["delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"];
const SUBRESOURCE_VERBS: &[&str] = &["get", "patch", "update"];

/// It costs little beyond the stored record, which it shares.
pub(crate) struct Defined {
    /// The stored CustomResourceDefinition.
    pub(crate) record: Arc<Object>,
    /// The same without its large parts: schemas, field ownership and most annotations.
    pub(crate) outline: CustomResourceDefinition,
    pub(super) era: Arc<Era>,
    /// Empty until it is established.
    pub(crate) served: Vec<Arc<Served>>,
    /// The storage version's own endpoint, whether or not that is served.
    pub(super) storage: Option<Arc<Served>>,
    /// Why its objects could not be loaded.
    pub(super) unloaded: Option<Failure>,
}

impl Defined {
    /// Serves nothing yet. `earlier` is the entry that it replaces.
    pub(super) fn read(record: Arc<Object>, earlier: Option<&Self>) -> Result<Self, DecodeError> {
        let mut outline: CustomResourceDefinition = json::from_slice(record.json())?;
        let era = match earlier {
            Some(earlier) if earlier.means_the_same(&mut outline)? => earlier.era.clone(),
            _ => Arc::new(Era::new(record.revision())),
        };
        outline.spec.versions_mut().iter_mut().for_each(|version| version.schema = None);
        outline.metadata.managed_fields = Vec::new();
        outline.metadata.annotations.retain(|key, _| key == status::APPROVAL);
        Ok(Self { record, outline, era, served: Vec::new(), storage: None, unloaded: None })
    }

    /// Whether objects look the same under `later`, whose descriptions this may erase.
    fn means_the_same(&self, later: &mut CustomResourceDefinition) -> Result<bool, DecodeError> {
        let (ours, theirs) = (&self.outline, &*later);
        if ours.metadata.uid != theirs.metadata.uid || ours.status.accepted_names != theirs.status.accepted_names {
            return Ok(false);
        }
        if ours.metadata.generation == theirs.metadata.generation {
            return Ok(true);
        }
        let mut earlier: CustomResourceDefinition = json::from_slice(self.record.json())?;
        for version in [&mut earlier, &mut *later].into_iter().flat_map(|it| it.spec.versions_mut()) {
            version.schema.iter_mut().flat_map(|it| &mut it.open_api_v3_schema).for_each(|it| erase_descriptions(it));
        }
        Ok(earlier.spec == later.spec)
    }

    /// Makes its endpoints.
    pub(super) fn serve(&mut self, collection: &Collection, codec: &Arc<JsonCodec>) {
        let spec = &self.outline.spec;
        let Some(stored) = spec.versions().iter().find(|version| version.storage) else { return };
        let conversion =
            spec.conversion.as_ref().filter(|it| it.strategy == "Webhook").and_then(|it| it.webhook.as_ref());
        let custom = Arc::new(Custom {
            rules: Definition::new(self.record.json().clone()),
            record: self.record.clone(),
            era: self.era.clone(),
            storage_version: format!("{}/{}", spec.group, stored.name),
            versions: Vec::from_iter(spec.versions().iter().map(|version| {
                (
                    format!("{}/{}", spec.group, version.name),
                    version.subresources.as_deref().cloned().unwrap_or_default(),
                )
            })),
            is_terminating: self.outline.metadata.is_deleting(),
            webhook: conversion.map(|it| {
                let version =
                    it.conversion_review_versions().iter().find(|name| matches!(name.as_str(), "v1" | "v1beta1"));
                let review = format!("apiextensions.k8s.io/{}", version.map_or("v1", String::as_str));
                (Webhook::from(&*it.client_config.clone().unwrap_or_default()), review)
            }),
        });
        for version in spec.versions().iter().filter(|version| version.served || version.storage) {
            let names = Arc::new(names(&self.outline, version, &custom.storage_version));
            let storage = Storage { resource: names.clone(), collection: collection.clone(), codec: codec.clone() };
            let parts = version.subresources.as_deref().cloned().unwrap_or_default();
            let parts = [Some(Part::Whole), parts.status.map(|_| Part::Status), parts.scale.map(|_| Part::Scale)];
            for part in parts.into_iter().flatten() {
                let endpoint = custom.rules.endpoint(&version.name, part);
                let served = Served::new(Arc::new(place(&names, part)), endpoint, storage.clone());
                let served = Arc::new(Served { custom: Some(custom.clone()), ..served });
                if version.storage && part == Part::Whole {
                    self.storage = Some(served.clone());
                }
                self.served.extend(version.served.then_some(served));
            }
        }
    }
}

fn erase_descriptions(schema: &mut JSONSchemaProps) {
    schema.description.clear();
    let items = schema.items.iter_mut().flat_map(|items| items.schema.as_deref_mut());
    let others = schema.additional_properties.iter_mut().flat_map(|others| others.schema.as_deref_mut());
    schema.properties.values_mut().chain(items).chain(others).for_each(erase_descriptions);
}

fn names(definition: &CustomResourceDefinition, version: &CustomResourceDefinitionVersion, stored: &str) -> Names {
    let (group, accepted) = (&definition.spec.group, definition.status.accepted_names.clone());
    let api_version = format!("{group}/{}", version.name);
    let usual_warning = || format!("{api_version} {} is deprecated", accepted.kind);
    let hash = digest::digest(&digest::SHA256, format!("{stored}/{}", accepted.kind).as_bytes());
    Names {
        deprecation: version.deprecated.then(|| version.deprecation_warning.clone().unwrap_or_else(usual_warning)),
        api_version,
        group: group.clone(),
        version: version.name.clone(),
        plural: accepted.plural,
        singular: accepted.singular,
        kind: accepted.kind,
        list_kind: accepted.list_kind,
        namespaced: definition.spec.scope != "Cluster",
        short_names: accepted.short_names,
        categories: accepted.categories,
        storage_hash: STANDARD.encode(&hash.as_ref()[..8]),
        is_custom: true,
    }
}

fn place(names: &Arc<Names>, part: Part) -> Place {
    let own_kind = || TypeMeta::new(&names.api_version, &names.kind);
    let (subresource, verbs, shown) = match part {
        Part::Whole => ("", VERBS, own_kind()),
        Part::Status => ("status", SUBRESOURCE_VERBS, own_kind()),
        Part::Scale => ("scale", SUBRESOURCE_VERBS, TypeMeta::new("autoscaling/v1", "Scale")),
    };
    Place { resource: names.clone(), subresource, verbs, shown }
}
