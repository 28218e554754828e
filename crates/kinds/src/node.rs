//! The `node.k8s.io` group.

use std::collections::HashSet;

use serde_json::Value;
use setpoint_api::node::v1::{RuntimeClass, Scheduling};
use setpoint_api::{Time, names};

use crate::columns::{Column, age};
use crate::core::pod;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, metadata};

impl Rules for RuntimeClass {
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = Habits { create_on_update: true, update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("Handler", "What the container runtime calls this configuration."), Column::AGE];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        problems.at("handler").name(&self.handler, names::dns_label);
        if let Some(old) = old {
            problems.at("handler").immutable(&self.handler, &old.handler);
        }
        if let Some(overhead) = &self.overhead {
            pod::validate_overhead(&overhead.pod_fixed, &problems.at("overhead"));
        }
        if let Some(scheduling) = &self.scheduling {
            validate_scheduling(scheduling, &problems.at("scheduling"));
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.handler.as_str().into(), age(&self.metadata, now)]
    }
}

fn validate_scheduling(scheduling: &Scheduling, at: &Problems) {
    let (selector, list) = (at.at("nodeSelector"), at.at("tolerations"));
    metadata::validate_labels(&scheduling.node_selector, &selector);
    scheduling.node_selector.keys().for_each(|label| pod::warn_of_node_label(label, &selector.key(label)));
    // Kubernetes names the list twice in these paths.
    pod::validate_tolerations(&scheduling.tolerations, &list.at("tolerations"));
    let mut seen = HashSet::new();
    for (toleration, at) in list.each(&scheduling.tolerations) {
        if !seen.insert((&toleration.key, &toleration.operator, &toleration.value, &toleration.effect)) {
            at.duplicate(&toleration.key);
        }
    }
}
