use serde_json::Value;
use setpoint_api::core::v1::ConfigMap;
use setpoint_api::{Time, names};

use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Problems};

/// The most data that a ConfigMap or Secret holds.
pub(super) const MAX_BYTES: usize = 1024 * 1024;

impl Rules for ConfigMap {
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::text("Data", "How many keys it has."), Column::AGE];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (data, binary_data) = (problems.at("data"), problems.at("binaryData"));
        for key in self.data.keys() {
            data.key(key).name(key, names::config_key);
            if self.binary_data.contains_key(key) {
                data.key(key).invalid(key, "is also a key of binaryData");
            }
        }
        self.binary_data.keys().for_each(|key| binary_data.key(key).name(key, names::config_key));
        let sizes = self.data.values().map(String::len).chain(self.binary_data.values().map(|bytes| bytes.0.len()));
        if sizes.sum::<usize>() > MAX_BYTES {
            problems.at("[]").too_long(MAX_BYTES);
        }

        if let Some(old) = old {
            let changes = [("data", self.data != old.data), ("binaryData", self.binary_data != old.binary_data)];
            validate_frozen(self.immutable, old.immutable, &changes, problems);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let keys = self.data.len() + self.binary_data.len();
        vec![self.metadata.name.as_str().into(), keys.into(), age(&self.metadata, now)]
    }
}

/// Refuses `changes`, which say for each field whether it differs, in a ConfigMap or Secret that `was` immutable.
pub(super) fn validate_frozen(is: Option<bool>, was: Option<bool>, changes: &[(&str, bool)], problems: &Problems) {
    if was == Some(true) {
        for (field, _) in [("immutable", is != was)].iter().chain(changes).filter(|(_, changed)| *changed) {
            problems.at(field).forbidden("field is immutable when `immutable` is set");
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::{create, update};

    #[test]
    fn keys_and_size_are_checked() {
        for (sent, expected) in [
            (json!({"data": {"a/b": ""}}), "data[a/b] Invalid"),
            (json!({"data": {"k": ""}, "binaryData": {"k": ""}}), "data[k] Invalid"),
            (json!({"data": {"k": "x".repeat(MAX_BYTES)}, "binaryData": {"b": "eA=="}}), "[] TooLong"),
        ] {
            assert_eq!(create::<Whole<ConfigMap>>(sent).problems(), expected);
        }
    }

    #[test]
    fn an_immutable_one_keeps_its_data_but_not_its_labels() {
        let stored = create::<Whole<ConfigMap>>(json!({"immutable": true, "data": {"k": "v"}})).stored();
        for (change, expected) in [
            (json!({"data": {"k": "w"}}), "data Forbidden"),
            (json!({"immutable": false}), "immutable Forbidden"),
            (json!({"metadata": {"labels": {"k": "v"}}}), ""),
        ] {
            assert_eq!(update::<Whole<ConfigMap>>(&stored, change).problems(), expected);
        }
    }
}
