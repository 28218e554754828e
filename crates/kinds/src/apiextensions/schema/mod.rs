//! The checks on a version's `openAPIV3Schema`.

mod defaults;
mod keywords;
mod structure;
mod validations;

use std::collections::BTreeSet;

use setpoint_api::apiextensions::v1::{CustomResourceDefinitionSpec, JSONSchemaProps};

use super::versions::schema_of;
use crate::Problems;
use crate::custom::Format;

/// `has_status` if some version with this schema has the `status` subresource. `earlier` has the stored schemas.
pub(super) fn validate(root: &JSONSchemaProps, has_status: bool, earlier: &[&JSONSchemaProps], at: &Problems) {
    let mut is_structured = true;
    each_node(root, &mut |node| is_structured &= !keywords::defeats_structure(node));
    let is_faultless = at.passes(|| {
        keywords::validate_root(root, has_status, at);
        let is_sound =
            is_structured && at.passes(|| structure::validate(root, at)) && at.passes(|| defaults::validate(root, at));
        validations::validate(root, is_sound, earlier, at);
    });
    if is_faultless && !is_structured {
        at.invalid("", "must not use $schema, or other keywords that a structural schema lacks");
    }
}

/// A format that is not known checks nothing, so its author should hear of it, once.
pub(super) fn warn_of_new_formats(
    spec: &CustomResourceDefinitionSpec,
    old: Option<&CustomResourceDefinitionSpec>,
    at: &Problems,
) {
    let unknown = unknown_formats(spec);
    let earlier = old.filter(|_| !unknown.is_empty()).map(unknown_formats).unwrap_or_default();
    unknown.difference(&earlier).for_each(|format| at.warn(format_args!("unrecognized format {format:?}")));
}

fn unknown_formats(spec: &CustomResourceDefinitionSpec) -> BTreeSet<String> {
    let mut found = BTreeSet::new();
    for root in spec.versions().iter().filter_map(schema_of) {
        each_node(root, &mut |node| {
            if node.type_ == "string" && !node.format.is_empty() && Format::named(&node.format).is_none() {
                found.insert(node.format.clone());
            }
        });
    }
    found
}

fn item_of(node: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    node.items.as_ref()?.schema.as_deref()
}

pub(super) fn others_of(node: &JSONSchemaProps) -> Option<&JSONSchemaProps> {
    node.additional_properties.as_ref()?.schema.as_deref()
}

/// How a node is reached from its parent.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Edge<'a> {
    Field(&'a str),
    Item,
    Others,
}

/// The nodes that describe the parts of `node`'s value.
fn each_part(node: &JSONSchemaProps, at: &Problems, mut visit: impl FnMut(Edge, &JSONSchemaProps, &Problems)) {
    let properties = at.at("properties");
    node.properties.iter().for_each(|(name, field)| visit(Edge::Field(name), field, &properties.key(name)));
    item_of(node).into_iter().for_each(|item| visit(Edge::Item, item, &at.at("items")));
    others_of(node).into_iter().for_each(|others| visit(Edge::Others, others, &at.at("additionalProperties")));
}

/// The nodes that say more about `node`'s own value, each with its keyword.
fn each_alternative(node: &JSONSchemaProps, at: &Problems, mut visit: impl FnMut(&str, &JSONSchemaProps, &Problems)) {
    for (keyword, nodes) in [("allOf", &node.all_of), ("anyOf", &node.any_of), ("oneOf", &node.one_of)] {
        at.at(keyword).each(nodes).for_each(|(inner, at)| visit(keyword, inner, &at));
    }
    node.not.iter().for_each(|inner| visit("not", inner, &at.at("not")));
}

fn each_node(node: &JSONSchemaProps, visit: &mut dyn FnMut(&JSONSchemaProps)) {
    visit(node);
    let parts = node.properties.values().chain(item_of(node)).chain(others_of(node));
    let alternatives = node.all_of.iter().chain(&node.any_of).chain(&node.one_of).chain(node.not.as_deref());
    parts.chain(alternatives).for_each(|inner| each_node(inner, visit));
}

/// For a keyword that only one `type` can have.
fn require_type(node: &JSONSchemaProps, wanted: &str, keyword: &str, at: &Problems) {
    let why = format_args!("must be {wanted} with {keyword}");
    match node.type_.as_str() {
        "" => at.at("type").required(why),
        given if given != wanted => at.at("type").invalid(given, why),
        _ => {}
    }
}

/// Forbids each keyword that is set.
fn forbid(keywords: &[(&str, bool)], why: &str, at: &Problems) {
    keywords.iter().filter(|(_, is_set)| *is_set).for_each(|(keyword, _)| at.at(keyword).forbidden(why));
}
