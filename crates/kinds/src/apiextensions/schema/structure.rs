//! What makes a schema structural: the shape of every value is known without looking into `allOf`, `anyOf`, `oneOf`
//! or `not`, which may only narrow it.

use setpoint_api::apiextensions::v1::JSONSchemaProps;

use super::{Edge, each_alternative, each_part, forbid, item_of, require_type};
use crate::Problems;
use crate::custom::Pattern;

pub(super) fn validate(root: &JSONSchemaProps, at: &Problems) {
    validate_node(root, at);
    if !matches!(root.type_.as_str(), "" | "object") {
        at.at("type").invalid(&root.type_, "must be object at the root");
    }
    forbid(&[("additionalProperties", root.additional_properties.is_some())], "cannot be used at the root", at);
    validate_resource_fields(root, at);
    if root.properties.get("metadata").is_some_and(says_more_than_names) {
        at.at("properties").key("metadata").forbidden("can describe only name and generateName");
    }
    require_declared(root, Some(root), at);
}

fn validate_node(node: &JSONSchemaProps, at: &Problems) {
    let (preserves, embeds) =
        (node.x_kubernetes_preserve_unknown_fields == Some(true), node.x_kubernetes_embedded_resource);
    if node.type_ == "array" && item_of(node).is_none() {
        at.at("items").required("a list needs a schema for its items");
    }
    if node.x_kubernetes_int_or_string {
        let markers = [("x-kubernetes-preserve-unknown-fields", preserves), ("x-kubernetes-embedded-resource", embeds)];
        for (marker, _) in markers.iter().filter(|(_, is_set)| *is_set) {
            at.at(marker).invalid(true, "cannot be used with x-kubernetes-int-or-string");
        }
    }
    if embeds {
        require_type(node, "object", "x-kubernetes-embedded-resource", at);
        let is_map = node.additional_properties.is_some();
        forbid(&[("additionalProperties", is_map)], "cannot be used in an embedded resource", at);
        if node.properties.is_empty() && !preserves {
            at.at("properties").required("an embedded resource needs properties, or to preserve unknown fields");
        }
        validate_resource_fields(node, at);
    } else if node.type_.is_empty() && !node.x_kubernetes_int_or_string && !preserves {
        at.at("type").required("a structural schema gives the type of every value");
    }
    validate_pattern(node, at);
    each_alternative(node, at, |keyword, inner, at| match keyword {
        "anyOf" if spells_int_or_string(node) => {}
        "allOf"
            if node.all_of.first().is_some_and(|first| std::ptr::eq(first, inner)) && spells_int_or_string(inner) =>
        {
            validate_narrowing(&JSONSchemaProps { any_of: Vec::new(), ..inner.clone() }, at);
        }
        _ => validate_narrowing(inner, at),
    });
    each_part(node, at, |_, part, at| validate_node(part, at));
}

fn validate_pattern(node: &JSONSchemaProps, at: &Problems) {
    if !node.pattern.is_empty()
        && let Err(why) = Pattern::check(&node.pattern)
    {
        at.at("pattern").invalid(&node.pattern, format_args!("must be a regular expression in RE2's syntax: {why}"));
    }
}

fn validate_resource_fields(node: &JSONSchemaProps, at: &Problems) {
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        if let Some(field) = node.properties.get(name).filter(|field| field.type_ != wanted) {
            at.at("properties").key(name).at("type").invalid(&field.type_, format_args!("must be {wanted}"));
        }
    }
}

fn says_more_than_names(metadata: &JSONSchemaProps) -> bool {
    let mut rest = JSONSchemaProps { default: None, example: None, external_docs: None, ..metadata.clone() };
    rest.type_.clear();
    rest.properties.retain(|name, _| !matches!(name.as_str(), "name" | "generateName"));
    rest != JSONSchemaProps::default()
}

/// The one `anyOf` that may name types.
fn spells_int_or_string(node: &JSONSchemaProps) -> bool {
    let only = |type_: &str| JSONSchemaProps { type_: type_.into(), ..JSONSchemaProps::default() };
    node.any_of.len() == 2 && node.any_of == [only("integer"), only("string")]
}

/// A node within `allOf`, `anyOf`, `oneOf` or `not`.
fn validate_narrowing(node: &JSONSchemaProps, at: &Problems) {
    let shaping = [
        ("type", !node.type_.is_empty()),
        (
            "additionalProperties",
            node.additional_properties.as_ref().is_some_and(|it| it.allows || it.schema.is_some()),
        ),
        ("default", node.default.is_some()),
        ("title", !node.title.is_empty()),
        ("description", !node.description.is_empty()),
        ("nullable", node.nullable),
        ("x-kubernetes-preserve-unknown-fields", node.x_kubernetes_preserve_unknown_fields.is_some()),
        ("x-kubernetes-embedded-resource", node.x_kubernetes_embedded_resource),
        ("x-kubernetes-int-or-string", node.x_kubernetes_int_or_string),
        ("x-kubernetes-list-map-keys", !node.x_kubernetes_list_map_keys.is_empty()),
        ("x-kubernetes-list-type", node.x_kubernetes_list_type.is_some()),
        ("x-kubernetes-map-type", node.x_kubernetes_map_type.is_some()),
        ("x-kubernetes-validations", !node.x_kubernetes_validations.is_empty()),
        ("properties[metadata]", node.properties.contains_key("metadata")),
    ];
    forbid(&shaping, "a structural schema cannot have this within allOf, anyOf, oneOf or not", at);
    validate_pattern(node, at);
    each_alternative(node, at, |_, inner, at| validate_narrowing(inner, at));
    each_part(node, at, |edge, part, at| {
        if edge != Edge::Others {
            validate_narrowing(part, at);
        }
    });
}

/// Whatever the root's alternatives speak of must be declared outside them. Kubernetes asks this only of the root's.
fn require_declared(speaker: &JSONSchemaProps, declared: Option<&JSONSchemaProps>, at: &Problems) {
    let Some(declared) = declared else { return at.required("allOf, anyOf, oneOf or not speaks of it") };
    each_alternative(speaker, at, |_, inner, _| require_declared(inner, Some(declared), at));
    if !std::ptr::eq(speaker, declared) {
        each_part(speaker, at, |edge, part, at| match edge {
            Edge::Field(name) => require_declared(part, declared.properties.get(name), at),
            Edge::Item => require_declared(part, item_of(declared), at),
            Edge::Others => {}
        });
    }
}
