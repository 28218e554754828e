//! The `flowcontrol.apiserver.k8s.io` group.

mod flow_schema;
mod priority_level;

use std::collections::HashSet;

use setpoint_api::meta::v1::ObjectMeta;

use crate::Problems;

/// The names of the two schemas, and of the two levels, whose specs are fixed.
const EXEMPT: &str = "exempt";
const CATCH_ALL: &str = "catch-all";

/// A write of the status changes no metadata but the record of who wrote what.
fn keep_metadata(meta: &mut ObjectMeta, old: &ObjectMeta) {
    *meta = ObjectMeta { managed_fields: std::mem::take(&mut meta.managed_fields), ..old.clone() };
}

fn validate_condition_types<'a>(types: impl Iterator<Item = &'a str>, problems: &Problems) {
    let (list, mut seen) = (problems.at("status.conditions"), HashSet::new());
    for (index, type_) in types.enumerate() {
        list.index(index).at("type").present(type_);
        if !seen.insert(type_) {
            list.index(index).at("type").duplicate(type_);
        }
    }
}
