//! The checks that Kubernetes adds to OpenAPI's: items that must differ, and objects within objects.

use std::collections::HashMap;
use std::hash::Hash;

use serde_json::Value;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::reflect::Room;
use setpoint_api::{json, names};

use super::{Constraints, ListType, key_of};
use crate::{Problems, metadata};

impl Constraints {
    /// Reports the items that repeat another in a set, or another's keys in a map list.
    pub(crate) fn check_uniqueness(&self, value: &Value, at: &Problems) {
        self.visit(value, at, &|node, value, at| match (node.list(), value) {
            (ListType::Set, Value::Array(items)) => report_repeats(items, |item| item, Value::to_string, at),
            (ListType::Map(keys), Value::Array(items)) => {
                if let Some((item, at)) = at.each(items).find(|(item, _)| !item.is_object() && !item.is_null()) {
                    return at.invalid(format_args!("{item}"), "an item of a map list must be an object");
                }
                let describe = |item: &Value| {
                    Value::from_iter(keys.iter().filter_map(|key| Some((key.as_str(), item.get(key)?.clone()))))
                        .to_string()
                };
                report_repeats(items, |item| key_of(keys, item), describe, at);
            }
            _ => {}
        });
    }

    /// Checks the `apiVersion`, `kind` and `metadata` of each embedded resource.
    pub(crate) fn check_embedded(&self, value: &Value, at: &Problems) {
        self.visit(value, at, &|node, value, at| {
            if node.is_resource {
                Self::check_resource(value, at);
            }
        });
    }

    /// [`Self::check_embedded`] for one object.
    pub(crate) fn check_resource(value: &Value, at: &Problems) {
        let Value::Object(fields) = value else { return };
        let is_version = |text: &str| !text.is_empty() && text.matches('/').count() < 2;
        let is_kind = |text: &str| names::dns_1035_label(&text.to_lowercase()).is_ok();
        for (name, is_valid, why) in [
            ("apiVersion", is_version as fn(&str) -> bool, "must be VERSION or GROUP/VERSION"),
            ("kind", is_kind, "must start with a letter, and hold only letters, digits and dashes"),
        ] {
            match fields.get(name) {
                None => at.at(name).required(""),
                Some(given) if given.as_str().is_some_and(is_valid) => {}
                Some(given) => at.at(name).invalid(format_args!("{given}"), why),
            }
        }
        let (Some(given), mut meta, at) = (fields.get("metadata"), ObjectMeta::default(), at.at("metadata")) else {
            return;
        };
        if let Err(why) = json::decode_value(given, &mut meta, Room::REQUEST) {
            return at.invalid(format_args!("{given}"), why);
        }
        if meta.name.is_empty() {
            // A template needs no name.
            meta.name = "unnamed".into();
        }
        if matches!(meta.generate_name.as_str(), "." | "..") {
            // Only a whole name may not be one of these.
            meta.generate_name.clear();
        }
        metadata::validate(&meta, names::path_segment, !meta.namespace.is_empty(), &at);
    }

    fn visit(&self, value: &Value, at: &Problems, check: &dyn Fn(&Self, &Value, &Problems)) {
        if !self.has_identities {
            return;
        }
        check(self, value, at);
        match (value, self.item()) {
            (Value::Array(items), Some(node)) => at.each(items).for_each(|(item, at)| node.visit(item, &at, check)),
            (Value::Object(fields), _) => {
                for (name, value) in fields {
                    match (self.field(name), self.others()) {
                        (Some(node), _) => node.visit(value, &at.at(name), check),
                        (None, Some(node)) => node.visit(value, &at.key(name), check),
                        (None, None) => {}
                    }
                }
            }
            _ => {}
        }
    }
}

/// Each identity is reported once, at its first repeat.
fn report_repeats<'a, K: Eq + Hash>(
    items: &'a [Value],
    identify: impl Fn(&'a Value) -> K,
    describe: impl Fn(&Value) -> String,
    at: &Problems,
) {
    let mut counts = HashMap::with_capacity(items.len());
    for (index, item) in items.iter().enumerate() {
        if *counts.entry(identify(item)).and_modify(|count| *count += 1).or_insert(1_usize) == 2 {
            at.index(index).duplicate(format_args!("{}", describe(item)));
        }
    }
}
