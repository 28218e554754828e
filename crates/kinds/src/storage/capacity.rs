//! CSIStorageCapacity: how much room a class of storage has left for some nodes.

use serde_json::Value;
use setpoint_api::storage::v1::CSIStorageCapacity;
use setpoint_api::{Time, names};

use crate::core::pod::warn_of_node_label;
use crate::rules::Rules;
use crate::{Column, Context, Habits, Problems, metadata};

impl Rules for CSIStorageCapacity {
    const HABITS: Habits = Habits { update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::new("Created At", "date", "When it was created.")];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (at_nodes, at_class) = (problems.at("nodeTopology"), problems.at("storageClassName"));
        if let Some(nodes) = &self.node_topology {
            metadata::validate_selector(nodes, &at_nodes);
            let labels = nodes.match_labels.keys().chain(nodes.match_expressions.iter().map(|it| &it.key));
            labels.for_each(|label| warn_of_node_label(label, &at_nodes));
        }
        at_class.name(&self.storage_class_name, names::dns_subdomain);
        self.capacity.iter().for_each(|capacity| problems.at("capacity").non_negative_quantity(capacity));
        if let Some(old) = old {
            at_nodes.immutable(&self.node_topology, &old.node_topology);
            at_class.immutable(&self.storage_class_name, &old.storage_class_name);
        }
    }

    fn cells(&self, _: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.metadata.creation_timestamp.to_string().into()]
    }
}
