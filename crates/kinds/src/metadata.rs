//! The rules for the metadata that every object has.

use std::collections::HashSet;

use setpoint_api::meta::v1::{Condition, LabelSelector, ObjectMeta, OwnerReference};
use setpoint_api::names::{self, NameRule};
use setpoint_api::{Map, Time, json};

use crate::Problems;

const MAX_ANNOTATION_BYTES: usize = 256 * 1024;
/// The longest name of a field manager.
pub const MAX_MANAGER_BYTES: usize = 128;
const MAX_SUBRESOURCE_BYTES: usize = 256;
/// The finalizers that need no domain.
const STANDARD_FINALIZERS: [&str; 3] = ["kubernetes", ObjectMeta::ORPHAN, ObjectMeta::FOREGROUND_DELETION];

/// Removes each owner reference that repeats an earlier one exactly, and gives a warning if there was any.
pub fn drop_repeated_owners(meta: &mut ObjectMeta) -> Option<String> {
    let (owners, mut seen) = (&mut meta.owner_references, HashSet::new());
    let count = Some(owners.len()).filter(|count| *count > 1)?;
    owners.retain(|owner| seen.insert(json::to_vec(owner)));
    (owners.len() < count).then(|| "metadata.ownerReferences: repeated entries were dropped".into())
}

/// Overwrites what only the server may say about a new object.
pub(crate) fn prepare_create(meta: &mut ObjectMeta, now: Time) {
    meta.creation_timestamp = now;
    meta.deletion_timestamp = None;
    meta.deletion_grace_period_seconds = None;
    meta.self_link.clear();
}

/// Carries over what only the server may change.
pub(crate) fn prepare_update(meta: &mut ObjectMeta, old: &ObjectMeta) {
    meta.generation = old.generation;
    meta.creation_timestamp = old.creation_timestamp;
    meta.deletion_timestamp = old.deletion_timestamp.or(meta.deletion_timestamp);
    meta.deletion_grace_period_seconds = meta.deletion_grace_period_seconds.or(old.deletion_grace_period_seconds);
    meta.self_link.clear();
    if meta.uid.is_empty() {
        meta.uid.clone_from(&old.uid);
    }
}

/// Undoes what a write of the status did to the metadata, for the kinds that allow no such change.
pub(crate) fn keep_for_status(meta: &mut ObjectMeta, old: &ObjectMeta) {
    meta.labels.clone_from(&old.labels);
    meta.annotations.clone_from(&old.annotations);
    meta.finalizers.clone_from(&old.finalizers);
    meta.owner_references.clone_from(&old.owner_references);
}

pub(crate) fn validate(meta: &ObjectMeta, name_rule: NameRule, namespaced: bool, at: &Problems) {
    validate_name(meta, name_rule, at);
    if namespaced && at.at("namespace").present(&meta.namespace) {
        at.at("namespace").name(&meta.namespace, names::dns_label);
    }
    at.at("generation").non_negative(meta.generation);
    validate_labels(&meta.labels, &at.at("labels"));
    validate_annotations(&meta.annotations, &at.at("annotations"));
    validate_owners(&meta.owner_references, &at.at("ownerReferences"));
    validate_finalizers(meta, &at.at("finalizers"));
    for (entry, at) in at.at("managedFields").each(&meta.managed_fields) {
        validate_manager(&entry.manager, &at.at("manager"));
        if entry.subresource.len() > MAX_SUBRESOURCE_BYTES {
            at.at("subresource").too_long(MAX_SUBRESOURCE_BYTES);
        }
    }
}

/// Checks the name of a field manager.
pub fn validate_manager(manager: &str, at: &Problems) {
    if manager.len() > MAX_MANAGER_BYTES {
        at.too_long(MAX_MANAGER_BYTES);
    }
    if manager.contains(|letter: char| letter.is_control() || (letter.is_whitespace() && letter != ' ')) {
        at.invalid(manager, "must be printable");
    }
}

pub(crate) fn validate_name(meta: &ObjectMeta, name_rule: NameRule, at: &Problems) {
    if !meta.generate_name.is_empty() {
        // A prefix may end in a dash, since more follows.
        let whole = meta.generate_name.strip_suffix('-').filter(|stem| !stem.is_empty()).map(|stem| format!("{stem}a"));
        if let Err(why) = name_rule(whole.as_deref().unwrap_or(&meta.generate_name)) {
            at.at("generateName").invalid(&meta.generate_name, why);
        }
    }
    if meta.name.is_empty() {
        at.at("name").required("give a name or a generateName");
    } else {
        at.at("name").name(&meta.name, name_rule);
    }
}

pub(crate) fn validate_update(meta: &ObjectMeta, old: &ObjectMeta, at: &Problems) {
    if old.is_deleting() {
        let held: HashSet<&String> = old.finalizers.iter().collect();
        if let Some(added) = meta.finalizers.iter().find(|finalizer| !held.contains(finalizer)) {
            at.at("finalizers").forbidden(format_args!("{added:?} cannot be added, since the object is being deleted"));
        }
    }
    at.at("name").immutable(&meta.name, &old.name);
    at.at("namespace").immutable(&meta.namespace, &old.namespace);
    at.at("uid").immutable(&meta.uid, &old.uid);
    at.at("deletionTimestamp").immutable(&meta.deletion_timestamp, &old.deletion_timestamp);
    at.at("deletionGracePeriodSeconds")
        .immutable(&meta.deletion_grace_period_seconds, &old.deletion_grace_period_seconds);
}

pub(crate) fn validate_labels(labels: &Map<String>, at: &Problems) {
    for (key, value) in labels {
        at.name(key, names::qualified_name);
        at.name(value, names::label_value);
    }
}

pub(crate) fn validate_annotations(annotations: &Map<String>, at: &Problems) {
    for key in annotations.keys() {
        // Unlike a label's key, an annotation's may have capitals in its domain.
        if let Err(why) = names::qualified_name(key).or_else(|_| names::qualified_name(&key.to_lowercase())) {
            at.invalid(key, why);
        }
    }
    if annotations.iter().map(|(key, value)| key.len() + value.len()).sum::<usize>() > MAX_ANNOTATION_BYTES {
        at.too_long(MAX_ANNOTATION_BYTES);
    }
}

pub(crate) fn validate_selector(selector: &LabelSelector, at: &Problems) {
    validate_labels(&selector.match_labels, &at.at("matchLabels"));
    for (expression, at) in at.at("matchExpressions").each(&selector.match_expressions) {
        let (operator, values) = (expression.operator.as_str(), at.at("values"));
        match operator {
            "In" | "NotIn" if expression.values.is_empty() => values.required(format_args!("{operator} needs values")),
            "Exists" | "DoesNotExist" if !expression.values.is_empty() => {
                values.forbidden(format_args!("{operator} takes no values"));
            }
            "In" | "NotIn" | "Exists" | "DoesNotExist" => {}
            _ => at.at("operator").invalid(operator, "must be In, NotIn, Exists or DoesNotExist"),
        }
        at.at("key").name(&expression.key, names::qualified_name);
        values.each(&expression.values).for_each(|(value, at)| at.name(value, names::label_value));
    }
}

/// Checks conditions of the standard type.
pub(crate) fn validate_conditions(conditions: &[Condition], list: &Problems) {
    list.distinct(conditions.iter().map(|condition| &condition.type_), "type");
    for (condition, at) in list.each(conditions) {
        at.at("type").name(&condition.type_, names::qualified_name);
        at.at("status").one_of(&condition.status, &["False", "True", "Unknown"]);
        at.at("observedGeneration").non_negative(condition.observed_generation);
        if condition.last_transition_time.is_unset() {
            at.at("lastTransitionTime").required("");
        }
        let reason = condition.reason.as_str();
        let is_word = reason.starts_with(|first: char| first.is_ascii_alphabetic())
            && !reason.ends_with([',', ':'])
            && reason.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_,:".contains(&byte));
        if at.at("reason").present(reason) && !is_word {
            at.at("reason").invalid(reason, "must be a word such as NotReady, of letters, digits, '_', ',' and ':'");
        }
        for (field, text, limit) in [("reason", reason, 1024), ("message", &condition.message, 32 * 1024)] {
            if text.len() > limit {
                at.at(field).too_long(limit);
            }
        }
    }
}

fn validate_owners(owners: &[OwnerReference], at: &Problems) {
    for owner in owners {
        let version = owner.api_version.split_once('/').map_or(owner.api_version.as_str(), |(_, version)| version);
        if version.is_empty() || version.contains('/') {
            at.at("apiVersion").invalid(&owner.api_version, "must be VERSION or GROUP/VERSION");
        }
        for (field, value) in [("kind", &owner.kind), ("name", &owner.name), ("uid", &owner.uid)] {
            if value.is_empty() {
                at.at(field).invalid(value, "must not be empty");
            }
        }
        if owner.api_version == "v1" && owner.kind == "Event" {
            at.invalid(owner, "an Event cannot be an owner");
        }
    }
    let mut controllers = owners.iter().filter(|owner| owner.controller == Some(true));
    if let (Some(first), Some(second)) = (controllers.next(), controllers.next()) {
        at.invalid([&first.name, &second.name], "only one owner can be the controller");
    }
}

fn validate_finalizers(meta: &ObjectMeta, at: &Problems) {
    meta.finalizers.iter().for_each(|finalizer| at.name(finalizer, names::qualified_name));
    if meta.has_finalizer(ObjectMeta::ORPHAN) && meta.has_finalizer(ObjectMeta::FOREGROUND_DELETION) {
        at.invalid(&meta.finalizers, "dependents cannot be both orphaned and deleted first");
    }
}

pub(crate) fn validate_finalizer_domains(meta: &ObjectMeta, at: &Problems) {
    at.at("finalizers").each(&meta.finalizers).for_each(|(finalizer, at)| validate_finalizer_domain(finalizer, &at));
}

pub(crate) fn validate_finalizer_domain(finalizer: &str, at: &Problems) {
    if !finalizer.contains('/') && !STANDARD_FINALIZERS.contains(&finalizer) {
        at.invalid(finalizer, "must start with a domain, as in example.com/cleanup");
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::core::v1::ConfigMap;

    use crate::facets::Whole;
    use crate::testing::{create, update};

    #[test]
    fn each_fault_is_named_by_its_field() {
        let owner = |name| json!({"apiVersion": "v1", "kind": "Pod", "name": name, "uid": name, "controller": true});
        for (metadata, expected) in [
            (json!({"generateName": "web-"}), ""),
            (json!({"generateName": "Web-"}), "metadata.generateName Invalid"),
            (json!({"name": "Not_A_Name"}), "metadata.name Invalid"),
            (json!({"name": ""}), "metadata.name Required"),
            (json!({"labels": {"a": "b c"}}), "metadata.labels Invalid"),
            (json!({"annotations": {"Example.com/a": "b c"}}), ""),
            (json!({"annotations": {"a": "x".repeat(256 * 1024)}}), "metadata.annotations TooLong"),
            (json!({"ownerReferences": [owner("a"), owner("b")]}), "metadata.ownerReferences Invalid"),
            (json!({"finalizers": ["hold"]}), "metadata.finalizers[0] Invalid"),
            (json!({"finalizers": ["orphan", "foregroundDeletion"]}), "metadata.finalizers Invalid"),
        ] {
            assert_eq!(create::<Whole<ConfigMap>>(json!({"metadata": metadata})).problems(), expected, "{metadata}");
        }
    }

    #[test]
    fn only_an_exact_repeat_of_an_owner_is_dropped() {
        let owners = json!([{"uid": "a"}, {"uid": "a", "controller": true}, {"uid": "a"}]);
        let mut meta = setpoint_api::json::from_value(json!({"ownerReferences": owners})).unwrap();
        assert!(super::drop_repeated_owners(&mut meta).is_some());
        assert_eq!((super::drop_repeated_owners(&mut meta), meta.owner_references.len()), (None, 2));
    }

    #[test]
    fn only_the_server_starts_a_deletion_and_nothing_can_prolong_it() {
        let deleting = json!({"metadata": {"deletionTimestamp": "2030-01-01T00:00:00Z"}});
        let mut stored = create::<Whole<ConfigMap>>(deleting.clone()).stored();
        assert!(!stored.metadata.is_deleting());
        assert_eq!(update::<Whole<ConfigMap>>(&stored, deleting).problems(), "metadata.deletionTimestamp Invalid");

        stored.metadata.deletion_timestamp = Some(crate::testing::now());
        let late = json!({"metadata": {"finalizers": ["example.com/late"]}});
        assert_eq!(update::<Whole<ConfigMap>>(&stored, late).problems(), "metadata.finalizers Forbidden");
    }
}
