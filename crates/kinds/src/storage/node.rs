//! CSINode: the storage drivers that run on one node.

use std::collections::BTreeMap;

use serde_json::Value;
use setpoint_api::storage::v1::{CSINode, CSINodeDriver};
use setpoint_api::{Time, names};

use crate::columns::{Column, age};
use crate::core::pod::Seen;
use crate::core::pod::volumes::drivers::validate_csi_name;
use crate::rules::Rules;
use crate::{Context, Habits, Problems};

const MAX_NODE_ID: usize = 256;

impl Rules for CSINode {
    const HABITS: Habits = Habits { delete_returns_object: true, update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::integer("Drivers", "How many drivers run on the node."), Column::AGE];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let before = BTreeMap::from_iter(old.iter().flat_map(|old| old.spec.drivers()).map(|it| (&it.name, it)));
        let mut listed = Seen::new();
        for (driver, at) in problems.at("spec.drivers").each(self.spec.drivers()) {
            validate_driver(driver, &at);
            if listed.repeats(&driver.name) {
                at.at("name").duplicate(&driver.name);
            }
            if before.get(&driver.name).is_some_and(|before| !is_same(driver, before)) {
                problems.at("spec.drivers").invalid(driver, "field is immutable; remove the driver and add it again");
            }
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.spec.drivers().len().into(), age(&self.metadata, now)]
    }
}

fn is_same(new: &CSINodeDriver, old: &CSINodeDriver) -> bool {
    (&new.node_id, new.topology_keys(), &new.allocatable) == (&old.node_id, old.topology_keys(), &old.allocatable)
}

fn validate_driver(driver: &CSINodeDriver, at: &Problems) {
    validate_csi_name(&driver.name, &at.at("name"));
    if at.at("nodeID").present(&driver.node_id) && driver.node_id.len() > MAX_NODE_ID {
        at.at("nodeID").invalid(&driver.node_id, format_args!("must have at most {MAX_NODE_ID} bytes"));
    }
    at.at("allocatable.count").non_negative(driver.allocatable.as_ref().and_then(|it| it.count).unwrap_or(0));
    let mut keys = Seen::new();
    for key in driver.topology_keys() {
        at.present(key);
        at.name(key, names::qualified_name);
        if keys.repeats(key) {
            at.duplicate(key);
        }
    }
}
