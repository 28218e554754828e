//! StorageClass and VolumeAttributesClass: a driver, and the parameters to hand it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;
use setpoint_api::core::v1::TopologySelectorTerm;
use setpoint_api::storage::v1::{StorageClass, VolumeAttributesClass};
use setpoint_api::{Map, Time, names};

use super::validate_size;
use crate::columns::{Column, age};
use crate::core::pod::warn_of_node_label;
use crate::rules::Rules;
use crate::{Context, Habits, Problems};

const MAX_PARAMETERS: usize = 512;
const DEFAULT_ANNOTATIONS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];
const FIXED: &str = "cannot be changed, since volumes were made with it; create another class";

impl Rules for StorageClass {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Provisioner", "The driver that makes its volumes."),
        Column::text("ReclaimPolicy", "What happens to a volume when its claim is deleted."),
        Column::text("VolumeBindingMode", "When a claim gets its volume."),
        Column::text("AllowVolumeExpansion", "Whether its volumes can grow."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        self.reclaim_policy.get_or_insert_with(|| "Delete".into());
        self.volume_binding_mode.get_or_insert_with(|| "Immediate".into());
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_driver(&self.provisioner, &problems.at("provisioner"));
        validate_parameters(&self.parameters, &problems.at("parameters"));
        let policy = self.reclaim_policy.as_deref().filter(|policy| !policy.is_empty());
        problems.at("reclaimPolicy").optional_choice(policy, &["Delete", "Retain"]);
        let at_mode = problems.at("volumeBindingMode");
        at_mode.optional_choice(self.volume_binding_mode.as_deref(), &["Immediate", "WaitForFirstConsumer"]);
        validate_topologies(&self.allowed_topologies, &problems.at("allowedTopologies"));
        if let Some(old) = old {
            let changed = [
                ("parameters", self.parameters != old.parameters),
                ("provisioner", self.provisioner != old.provisioner),
                ("reclaimPolicy", self.reclaim_policy != old.reclaim_policy),
            ];
            problems.none_set(&changed, FIXED);
            at_mode.immutable(&self.volume_binding_mode, &old.volume_binding_mode);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let meta = &self.metadata;
        let is_default = DEFAULT_ANNOTATIONS.iter().any(|key| meta.annotations.get(key).is_some_and(|it| it == "true"));
        vec![
            format!("{}{}", meta.name, if is_default { " (default)" } else { "" }).into(),
            self.provisioner.as_str().into(),
            self.reclaim_policy.as_deref().into(),
            self.volume_binding_mode.as_deref().into(),
            self.allow_volume_expansion.unwrap_or(false).into(),
            age(meta, now),
        ]
    }
}

impl Rules for VolumeAttributesClass {
    const HABITS: Habits = StorageClass::HABITS;
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("DriverName", "The driver that applies the attributes."), Column::AGE];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_driver(&self.driver_name, &problems.at("driverName"));
        validate_parameters(&self.parameters, &problems.at("parameters"));
        if self.parameters.is_empty() {
            problems.at("parameters").required("give at least one");
        }
        if let Some(old) = old {
            let driver = ("driverName", self.driver_name != old.driver_name);
            problems.none_set(&[driver, ("parameters", self.parameters != old.parameters)], FIXED);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.driver_name.as_str().into(), age(&self.metadata, now)]
    }
}

fn validate_driver(name: &str, at: &Problems) {
    at.required_name(&name.to_lowercase(), names::qualified_name);
}

fn validate_parameters(parameters: &Map<String>, at: &Problems) {
    if parameters.len() > MAX_PARAMETERS {
        return at.too_long(MAX_PARAMETERS);
    }
    if parameters.contains_key("") {
        at.invalid("", "a parameter needs a name");
    }
    validate_size(parameters, at);
}

fn validate_topologies(terms: &[TopologySelectorTerm], list: &Problems) {
    let mut earlier = BTreeSet::new();
    for (index, term) in terms.iter().enumerate() {
        let at_term = list.index(index);
        let (mut labels, at) = (BTreeMap::new(), at_term.at("matchLabelExpressions"));
        for (index, expression) in term.match_label_expressions.iter().enumerate() {
            let (mut values, at) = (BTreeSet::new(), at.index(index));
            if expression.values().is_empty() {
                at.at("values").required("");
            }
            for (index, value) in expression.values().iter().enumerate().filter(|(_, value)| !values.insert(*value)) {
                at.at("values").index(index).duplicate(value);
            }
            at.at("key").name(&expression.key, names::qualified_name);
            warn_of_node_label(&expression.key, &at.at("key"));
            if labels.insert(&expression.key, values).is_some() {
                at.at("key").duplicate(&expression.key);
            }
        }
        // Kubernetes reports a term that asks for nothing as a repeat too.
        if labels.is_empty() || !earlier.insert(labels) {
            at.duplicate(&term.match_label_expressions);
        }
    }
}
