//! ControllerRevision: one past state of a StatefulSet or DaemonSet.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apps::v1::ControllerRevision;

use crate::columns::{Column, age, or_none};
use crate::rules::Rules;
use crate::{Context, Problems};

impl Rules for ControllerRevision {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Controller", "The object whose state it records."),
        Column::text("Revision", "Its place in that object's history."),
        Column::AGE,
    ];

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        problems.at("revision").non_negative(self.revision);
        let at = problems.at("data");
        if !self.data.as_str().starts_with('{') {
            at.required("must be a JSON object");
        }
        if let Some(old) = old.filter(|old| old.data != self.data) {
            // A client that decodes the object and sends it back may put the keys in another order.
            let [new, old] = [self, old].map(|it| serde_json::from_str::<Value>(it.data.as_str()).ok());
            if new.is_none() || new != old {
                at.invalid(&self.data, "field is immutable");
            }
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let controller = self.metadata.controller().map(|owner| {
            let group = owner.api_version.split_once('/').map(|(group, _)| format!(".{group}"));
            format!("{}{}/{}", owner.kind.to_lowercase(), group.unwrap_or_default(), owner.name)
        });
        let (name, controller) = (self.metadata.name.as_str(), controller.unwrap_or_default());
        vec![name.into(), or_none(&controller), self.revision.into(), age(&self.metadata, now)]
    }
}
