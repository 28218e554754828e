//! Which keywords a node may have, and whether its list and map markers agree with it.

use std::collections::HashSet;

use setpoint_api::apiextensions::v1::JSONSchemaProps;
use setpoint_schema::custom::RESOURCE_FIELDS;

use super::{Edge, each_alternative, each_part, forbid, item_of, require_type};
use crate::Problems;

const TYPES: [&str; 6] = ["array", "boolean", "integer", "number", "object", "string"];

/// Where a node lies.
#[derive(Clone, Copy, Default)]
struct Place {
    is_root: bool,
    /// Within some resource's `apiVersion`, `kind` or `metadata`.
    is_in_metadata: bool,
    refuses_defaults: bool,
}

pub(super) fn validate_root(root: &JSONSchemaProps, has_status: bool, at: &Problems) {
    if has_status {
        validate_root_with_status(root, at);
    }
    forbid(&[("nullable", root.nullable)], "a whole object cannot be null", at);
    validate(root, Place { is_root: true, ..Place::default() }, at);
}

/// Whether the node has something that rules out any talk of structure.
pub(super) fn defeats_structure(node: &JSONSchemaProps) -> bool {
    !node.schema.is_empty()
        || node.x_kubernetes_preserve_unknown_fields == Some(false)
        || node.ref_.as_ref().is_some_and(|target| !target.is_empty())
        || unsupported(node).iter().any(|(keyword, is_set)| *is_set && *keyword != "$ref")
}

fn unsupported(node: &JSONSchemaProps) -> [(&'static str, bool); 7] {
    [
        ("id", !node.id.is_empty()),
        ("$ref", node.ref_.is_some()),
        ("additionalItems", node.additional_items.is_some()),
        ("patternProperties", !node.pattern_properties.is_empty()),
        ("definitions", !node.definitions.is_empty()),
        ("dependencies", !node.dependencies.is_empty()),
        ("items", node.items.as_ref().is_some_and(|items| !items.json_schemas.is_empty())),
    ]
}

/// A write of the status is checked against `properties.status` alone, so the root may say little else.
fn validate_root_with_status(root: &JSONSchemaProps, at: &Problems) {
    let is_reference = !root.id.is_empty() || !root.schema.is_empty() || root.ref_.is_some();
    let says_more = [
        root.nullable || root.default.is_some() || !root.enum_.is_empty(),
        root.max_properties.is_some() || root.min_properties.is_some() || root.additional_properties.is_some(),
        root.not.is_some() || [&root.all_of, &root.any_of, &root.one_of].iter().any(|nodes| !nodes.is_empty()),
        unsupported(root).iter().any(|(keyword, is_set)| *is_set && *keyword != "items"),
        root.x_kubernetes_embedded_resource || root.x_kubernetes_int_or_string || root.x_kubernetes_map_type.is_some(),
        root.x_kubernetes_list_type.is_some() || !root.x_kubernetes_list_map_keys.is_empty(),
    ];
    if !is_reference && !matches!(root.type_.as_str(), "" | "object") {
        at.at("type").invalid(&root.type_, "must be object with the status subresource");
    } else if is_reference || says_more.contains(&true) {
        at.invalid("", "with the status subresource, the root can constrain its fields only one by one");
    }
}

fn validate(node: &JSONSchemaProps, place: Place, at: &Problems) {
    if !node.type_.is_empty() {
        at.at("type").one_of(&node.type_, &TYPES);
    }
    forbid(&unsupported(node), "is not supported in this form", at);
    forbid(&[("type", node.type_ == "null")], "use nullable instead of the type null", at);
    forbid(&[("uniqueItems", node.unique_items)], "use x-kubernetes-list-type: set instead", at);
    let embeds = place.is_in_metadata && node.x_kubernetes_embedded_resource;
    let defaults = place.refuses_defaults && node.default.is_some();
    forbid(&[("default", defaults), ("x-kubernetes-embedded-resource", embeds)], "cannot be used in metadata", at);
    let limits_others = node.additional_properties.as_ref().is_some_and(|it| !it.allows || it.schema.is_some());
    let is_both = limits_others && !node.properties.is_empty();
    forbid(&[("additionalProperties", is_both)], "cannot be used together with properties", at);
    if node.x_kubernetes_preserve_unknown_fields == Some(false) {
        at.at("x-kubernetes-preserve-unknown-fields").invalid(false, "must be true, or left out");
    }
    if let Some(map_type) = &node.x_kubernetes_map_type {
        require_type(node, "object", "x-kubernetes-map-type", at);
        at.at("x-kubernetes-map-type").one_of(map_type, &["atomic", "granular"]);
    }
    validate_list(node, at);

    let below = Place { is_root: false, ..place };
    each_alternative(node, at, |_, inner, at| validate(inner, below, at));
    each_part(node, at, |edge, part, at| {
        let is_resource = place.is_root || node.x_kubernetes_embedded_resource;
        let place = match edge {
            Edge::Field(name) if is_resource && RESOURCE_FIELDS.contains(&name) => {
                Place { is_in_metadata: true, refuses_defaults: place.refuses_defaults || place.is_root, ..below }
            }
            Edge::Others => Place { refuses_defaults: place.refuses_defaults || place.is_in_metadata, ..below },
            Edge::Field(_) | Edge::Item => below,
        };
        validate(part, place, at);
    });
}

fn validate_list(node: &JSONSchemaProps, at: &Problems) {
    let (marker, has_keys) = (at.at("x-kubernetes-list-type"), !node.x_kubernetes_list_map_keys.is_empty());
    let why = "must be map with x-kubernetes-list-map-keys";
    let Some(list_type) = node.x_kubernetes_list_type.as_deref() else {
        return if has_keys {
            marker.required(why)
        };
    };
    require_type(node, "array", "x-kubernetes-list-type", at);
    marker.one_of(list_type, &["atomic", "set", "map"]);
    if list_type == "map" {
        validate_map_list(node, at);
    } else if has_keys {
        marker.invalid(list_type, why);
    }
    let Some(item) = item_of(node).filter(|_| matches!(list_type, "set" | "map")) else { return };
    forbid(&[("items.nullable", item.nullable)], "an item of a set or a map list cannot be null", at);
    let (keyword, given) = match item.type_.as_str() {
        "array" => ("items.x-kubernetes-list-type", item.x_kubernetes_list_type.as_deref().unwrap_or("atomic")),
        "object" => ("items.x-kubernetes-map-type", item.x_kubernetes_map_type.as_deref().unwrap_or("granular")),
        _ => return,
    };
    if list_type == "set" && node.type_ == "array" && given != "atomic" {
        at.at(keyword).invalid(given, "an item of a set must be atomic");
    }
}

fn validate_map_list(node: &JSONSchemaProps, at: &Problems) {
    let (keys, keys_at) = (&node.x_kubernetes_list_map_keys, at.at("x-kubernetes-list-map-keys"));
    if keys.is_empty() {
        keys_at.required("a map list needs keys");
    }
    let item = match (item_of(node), &node.items) {
        (Some(item), _) => item,
        (None, Some(_)) => return at.at("items").invalid("", "a map list needs one schema for all its items"),
        (None, None) => return at.at("items").required("a map list needs a schema for its items"),
    };
    let is_object = item.type_ == "object";
    if !is_object {
        at.at("items.type").invalid(&item.type_, "an item of a map list must be an object");
    }
    let (required, mut seen, fields) =
        (HashSet::<&String>::from_iter(&item.required), HashSet::new(), at.at("items.properties"));
    for key in keys {
        if is_object && !(seen.insert(key) && item.properties.contains_key(key)) {
            keys_at.invalid(keys, "each must name a different property of the items");
        }
        let (Some(field), at) = (item.properties.get(key), fields.key(key)) else { continue };
        if is_object && matches!(field.type_.as_str(), "array" | "object") {
            at.at("type").invalid(&field.type_, "a key of a map list must be a scalar");
        }
        if field.default.is_none() && !required.contains(key) {
            at.at("default").required("a key of a map list must be required, or have a default");
        }
        forbid(&[("nullable", field.nullable)], "a key of a map list cannot be null", &at);
    }
}
