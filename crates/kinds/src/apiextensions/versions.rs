//! The checks on a definition's versions.
//!
//! Kubernetes holds a part that is the same in all versions once, directly under `spec`, and reports its problems
//! there: a shared schema is `spec.validation`.

use std::collections::HashSet;

use setpoint_api::apiextensions::v1::{
    CustomResourceColumnDefinition, CustomResourceDefinitionSpec, CustomResourceDefinitionVersion as Version,
    CustomResourceSubresourceScale, JSONSchemaProps, SelectableField,
};
use setpoint_api::names;

use super::schema;
use crate::Problems;

const MAX_WARNING_BYTES: usize = 256;
const MAX_SELECTABLE_FIELDS: usize = 8;
/// Scaling makes the objects along its path, and a stored object can nest only so deep.
const MAX_PATH_STEPS: usize = 100;
const COLUMN_TYPES: [&str; 5] = ["boolean", "date", "integer", "number", "string"];
const COLUMN_FORMATS: [&str; 8] = ["byte", "date", "date-time", "double", "float", "int32", "int64", "password"];

pub(super) fn validate(spec: &CustomResourceDefinitionSpec, old: Option<&CustomResourceDefinitionSpec>, at: &Problems) {
    let (versions, list) = (spec.versions(), at.at("versions"));
    validate_list(versions, at);

    let earlier: Vec<_> = old.iter().flat_map(|old| old.versions()).filter_map(schema_of).collect();
    let shares_schema = is_shared(versions, |version| &version.schema);
    for (version, version_at) in list.each(versions).take(if shares_schema { 1 } else { usize::MAX }) {
        let users = if shares_schema { versions } else { std::slice::from_ref(version) };
        let has_status = users.iter().any(|user| user.subresources.as_ref().is_some_and(|it| it.status.is_some()));
        let holder = if shares_schema { at.at("validation") } else { version_at.at("schema") };
        if let Some(root) = schema_of(version) {
            schema::validate(root, has_status, &earlier, &holder.at("openAPIV3Schema"));
        }
    }
    schema::warn_of_new_formats(spec, old, at);

    for (subresources, _, at) in each_distinct(versions, |version| &version.subresources, at, &list) {
        if let Some(scale) = subresources.as_ref().and_then(|subresources| subresources.scale.as_ref()) {
            validate_scale(scale, &at.at("subresources.scale"));
        }
    }
    for (columns, _, at) in each_distinct(versions, |version| &version.additional_printer_columns, at, &list) {
        at.at("additionalPrinterColumns").each(columns).for_each(|(column, at)| validate_column(column, &at));
    }
    let shares_fields = is_shared(versions, |version| &version.selectable_fields);
    for (fields, version, at) in each_distinct(versions, |version| &version.selectable_fields, at, &list) {
        let at = at.at("selectableFields");
        match schema_of(version) {
            _ if fields.is_empty() => {}
            Some(root) if shares_fields == shares_schema => validate_selectable(fields, root, &at),
            _ => at.invalid("", "needs a schema, and must be the same in all versions exactly when that is"),
        }
    }
}

pub(super) fn schema_of(version: &Version) -> Option<&JSONSchemaProps> {
    version.schema.as_ref()?.open_api_v3_schema.as_deref()
}

fn is_shared<T: PartialEq>(versions: &[Version], part: fn(&Version) -> &T) -> bool {
    versions.iter().zip(versions.iter().skip(1)).all(|(one, next)| part(one) == part(next))
}

/// A part of each version, or of only the first if all share it, with the place that holds it.
fn each_distinct<'a, T: PartialEq + 'a>(
    versions: &'a [Version],
    part: fn(&Version) -> &T,
    spec: &'a Problems<'a>,
    list: &'a Problems<'a>,
) -> impl Iterator<Item = (&'a T, &'a Version, Problems<'a>)> {
    let is_shared = is_shared(versions, part);
    let distinct = list.each(versions).take(if is_shared { 1 } else { usize::MAX });
    distinct.map(move |(version, at)| (part(version), version, if is_shared { *spec } else { at }))
}

fn validate_list(versions: &[Version], spec: &Problems) {
    let (list, names) = (spec.at("versions"), Vec::from_iter(versions.iter().map(|version| &version.name)));
    if names.iter().collect::<HashSet<_>>().len() < names.len() {
        list.invalid(&names, "each must have a name of its own");
    }
    if versions.iter().filter(|version| version.storage).count() != 1 {
        list.invalid(&names, "exactly one must be the storage version");
    }
    if let Some(first) = names.first().filter(|name| !name.is_empty()) {
        spec.at("version").name(first, names::dns_1035_label);
    }
    for (version, at) in list.each(versions) {
        at.at("name").name(&version.name, names::dns_1035_label);
        if schema_of(version).is_none() {
            at.at("schema.openAPIV3Schema").required("each version needs a schema");
        }
        let Some(warning) = &version.deprecation_warning else { continue };
        let is_printable = |letter: char| letter == ' ' || !(letter.is_control() || letter.is_whitespace());
        if !version.deprecated {
            at.at("deprecationWarning").invalid(warning, "is only for a deprecated version");
        } else if !(1..=MAX_WARNING_BYTES).contains(&warning.len()) || !warning.chars().all(is_printable) {
            let why = format_args!("must be printable text of 1 to {MAX_WARNING_BYTES} bytes");
            at.at("deprecationWarning").invalid(warning, why);
        }
    }
}

fn validate_scale(scale: &CustomResourceSubresourceScale, at: &Problems) {
    let selector = scale.label_selector_path.as_deref().filter(|path| !path.is_empty());
    for (field, path, starts) in [
        ("specReplicasPath", Some(scale.spec_replicas_path.as_str()), [".spec."].as_slice()),
        ("statusReplicasPath", Some(&scale.status_replicas_path), &[".status."]),
        ("labelSelectorPath", selector, &[".spec.", ".status."]),
    ] {
        let Some(path) = path.filter(|path| at.at(field).present(path)) else { continue };
        if !starts.iter().any(|start| path.starts_with(start)) {
            at.at(field).invalid(path, format_args!("must start with {}", starts.join(" or ")));
        } else if path.matches('.').count() > MAX_PATH_STEPS {
            at.at(field).invalid(path, format_args!("may name {MAX_PATH_STEPS} fields at most"));
        }
    }
}

fn validate_column(column: &CustomResourceColumnDefinition, at: &Problems) {
    at.all_present(&[("name", &column.name), ("type", &column.type_), ("JSONPath", &column.json_path)]);
    for (field, given, known) in
        [("type", &column.type_, COLUMN_TYPES.as_slice()), ("format", &column.format, &COLUMN_FORMATS)]
    {
        if !given.is_empty() && !known.contains(&given.as_str()) {
            at.at(field).invalid(given, format_args!("must be one of {}", known.join(", ")));
        }
    }
    if !column.json_path.is_empty() && !column.json_path.starts_with('.') {
        at.at("JSONPath").invalid(&column.json_path, "must start with a dot");
    }
}

fn validate_selectable(fields: &[SelectableField], root: &JSONSchemaProps, list: &Problems) {
    let mut seen = HashSet::new();
    for (SelectableField { json_path: path }, at) in list.each(fields) {
        let at = at.at("jsonPath");
        let names = path.strip_prefix('.').filter(|names| !names.contains(['[', ']']) && !names.ends_with('.'));
        let found = names.and_then(|names| {
            names.split('.').try_fold(root, |node, name| {
                if node.properties.is_empty() { schema::others_of(node) } else { node.properties.get(name) }
            })
        });
        let Some(found) = found else {
            if at.present(path) {
                at.invalid(path, "must name a field of the schema, as in .spec.colour");
            }
            continue;
        };
        if path.starts_with(".metadata.") || !matches!(found.type_.as_str(), "string" | "integer" | "boolean") {
            at.invalid(path, "must name a string, an integer or a boolean outside the metadata");
        }
        if !seen.insert(path) {
            at.duplicate(path);
        }
    }
    list.at_most(seen.len(), MAX_SELECTABLE_FIELDS);
}
