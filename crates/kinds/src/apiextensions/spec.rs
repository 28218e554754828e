//! The checks on a definition's names and conversion.

use std::collections::HashSet;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use setpoint_api::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionNames, CustomResourceDefinitionSpec, WebhookClientConfig,
};
use setpoint_api::names;

use super::versions;
use crate::Problems;
use crate::custom::Format;

const APPROVAL: &str = "api-approved.kubernetes.io";

pub(super) fn validate(new: &CustomResourceDefinition, old: Option<&CustomResourceDefinition>, root: &Problems) {
    let (spec, at) = (&new.spec, root.at("spec"));
    if at.at("group").present(&spec.group) {
        at.at("group").name(&spec.group, names::dns_subdomain);
        if !spec.group.contains('.') {
            at.at("group").invalid(&spec.group, "must be a domain with at least one dot");
        }
    }
    if at.at("scope").present(&spec.scope) {
        at.at("scope").one_of(&spec.scope, &["Cluster", "Namespaced"]);
    }
    let CustomResourceDefinitionNames { plural, singular, kind, list_kind, .. } = &spec.names;
    at.at("names").all_present(&[("plural", plural), ("singular", singular), ("kind", kind), ("listKind", list_kind)]);
    validate_names(&spec.names, &at.at("names"));
    // One that was made as `v1beta1` may stay as it is.
    let legacy = old.map(|old| &old.spec).filter(|old| old.preserve_unknown_fields && spec.preserve_unknown_fields);
    if spec.preserve_unknown_fields && legacy.is_none() {
        at.at("preserveUnknownFields").invalid(true, "set x-kubernetes-preserve-unknown-fields in the schema instead");
    }
    if legacy.is_none_or(|old| old.versions != spec.versions) {
        versions::validate(spec, old.map(|old| &old.spec), &at);
    }
    validate_conversion(spec, &at.at("conversion"));
    validate_stored_versions(new, &root.at("status.storedVersions"));
    validate_approval(new, old, &root.at("metadata.annotations").key(APPROVAL));
    match old {
        Some(old) => validate_update(spec, old, &at),
        None => validate_name(new, &root.at("metadata")),
    }
}

fn validate_name(definition: &CustomResourceDefinition, at: &Problems) {
    let (meta, spec) = (&definition.metadata, &definition.spec);
    let expected = format!("{}.{}", spec.names.plural, spec.group);
    for (field, given) in [("name", &meta.name), ("generateName", &meta.generate_name)] {
        if !given.is_empty() && *given != expected {
            at.at(field).invalid(given, "must be spec.names.plural, a dot and spec.group");
        }
    }
}

fn validate_update(spec: &CustomResourceDefinitionSpec, old: &CustomResourceDefinition, at: &Problems) {
    at.at("group").immutable(&spec.group, &old.spec.group);
    at.at("names.plural").immutable(&spec.names.plural, &old.spec.names.plural);
    if old.status.conditions().iter().any(|condition| condition.type_ == "Established" && condition.status == "True") {
        at.at("scope").immutable(&spec.scope, &old.spec.scope);
        at.at("names.kind").immutable(&spec.names.kind, &old.spec.names.kind);
        // A new definition may carry a placeholder for something else to fill in. One that works must keep working.
        if has_unusable_bundle(spec) && !has_unusable_bundle(&old.spec) {
            at.at("conversion.webhookClientConfig.caBundle").invalid("", "must hold a certificate in PEM");
        }
    }
}

/// The form of whichever names are given.
pub(super) fn validate_names(given: &CustomResourceDefinitionNames, at: &Problems) {
    let (kind, list_kind) = (given.kind.to_lowercase(), given.list_kind.to_lowercase());
    for (field, name) in
        [("plural", &given.plural), ("singular", &given.singular), ("kind", &kind), ("listKind", &list_kind)]
    {
        if !name.is_empty() {
            at.at(field).name(name, names::dns_1035_label);
        }
    }
    if !given.kind.is_empty() && given.kind == given.list_kind {
        at.at("listKind").invalid(&given.list_kind, "must differ from the kind");
    }
    for (field, list) in [("shortNames", &given.short_names), ("categories", &given.categories)] {
        at.at(field).each(list).for_each(|(name, at)| at.name(name, names::dns_1035_label));
    }
}

fn validate_stored_versions(definition: &CustomResourceDefinition, at: &Problems) {
    let (stored, versions) = (definition.status.stored_versions(), definition.spec.versions());
    // An entry vouches for only the first version of its name.
    let mut unclaimed = HashSet::<&String>::from_iter(stored);
    if stored.is_empty() || versions.iter().any(|version| !unclaimed.remove(&version.name) && version.storage) {
        at.invalid(stored, "must include the storage version");
    }
    let defined = HashSet::<&String>::from_iter(versions.iter().map(|version| &version.name));
    for (name, at) in at.each(stored).filter(|(name, _)| !defined.contains(name)) {
        at.invalid(name, "must stay in spec.versions until its objects are rewritten and it is taken off this list");
    }
}

/// The paths are those of Kubernetes' internal type, which has no `webhook` in between.
fn validate_conversion(spec: &CustomResourceDefinitionSpec, at: &Problems) {
    let Some(conversion) = &spec.conversion else { return };
    if at.at("strategy").present(&conversion.strategy) {
        at.at("strategy").one_of(&conversion.strategy, &["None", "Webhook"]);
    }
    if spec.preserve_unknown_fields && conversion.strategy != "None" {
        at.at("strategy").invalid(&conversion.strategy, "must be None with spec.preserveUnknownFields");
    }
    let reviews = conversion.webhook.as_ref().map(|webhook| webhook.conversion_review_versions()).unwrap_or_default();
    let (client_at, reviews_at) = (at.at("webhookClientConfig"), at.at("conversionReviewVersions"));
    if conversion.strategy != "Webhook" {
        let given = [(client_at, client(spec).is_some()), (reviews_at, !reviews.is_empty())];
        return given
            .iter()
            .filter(|(_, is_set)| *is_set)
            .for_each(|(at, _)| at.forbidden("needs the strategy Webhook"));
    }
    match client(spec).map(|client| (&client.url, &client.service)) {
        Some((Some(url), None)) => client_at.at("url").webhook_url(url),
        Some((None, Some(service))) => {
            client_at.at("service").webhook_service(
                &service.namespace,
                &service.name,
                service.port,
                service.path.as_deref(),
            );
        }
        _ => client_at.required("give either a url or a service"),
    }
    reviews_at.review_versions(reviews);
}

fn client(spec: &CustomResourceDefinitionSpec) -> Option<&WebhookClientConfig> {
    spec.conversion.as_ref()?.webhook.as_ref()?.client_config.as_deref()
}

fn has_unusable_bundle(spec: &CustomResourceDefinitionSpec) -> bool {
    client(spec).map(|client| &client.ca_bundle.0).is_some_and(|bundle| {
        let certificates = CertificateDer::pem_slice_iter(bundle).flatten();
        !bundle.is_empty() && rustls::RootCertStore::empty().add_parsable_certificates(certificates).0 == 0
    })
}

/// The Kubernetes project's own groups need a note of where the API was approved.
fn validate_approval(new: &CustomResourceDefinition, old: Option<&CustomResourceDefinition>, at: &Problems) {
    let is_sound = |definition: &CustomResourceDefinition| {
        let note = definition.metadata.annotations.get(APPROVAL).filter(|note| !note.is_empty())?;
        let is_url = note.split_once("://").is_some_and(|(_, rest)| !rest.is_empty() && !rest.starts_with('/'));
        Some(note.starts_with("unapproved") || (is_url && Format::named("uri").is_some_and(|uri| uri.allows(note))))
    };
    let dotted = format!(".{}", new.spec.group);
    let is_reserved = [".k8s.io", ".kubernetes.io"].iter().any(|domain| dotted.ends_with(domain));
    let why = "this group needs the URL at which its API was approved, or a reason that starts with \"unapproved\"";
    match is_sound(new) {
        state if !is_reserved || old.is_some_and(|old| is_sound(old) == state) => {}
        Some(true) => {}
        Some(false) => at.invalid(new.metadata.annotations.get(APPROVAL).map_or("", String::as_str), why),
        None => at.required(why),
    }
}
