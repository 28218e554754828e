//! Pod, and the pod templates of workloads.

mod amounts;
mod binding;
mod columns;
mod create;
mod defaults;
mod gates;
mod image;
mod status;
#[cfg(test)]
mod testing;
mod walk;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{Pod, PodTemplateSpec};
use setpoint_api::meta::v1::TableRowCondition;

pub(crate) use self::binding::{Bindings, PodBinding};
pub(crate) use self::defaults::apply_to_template as default_template;
pub(crate) use self::gates::drop_disabled;
use crate::rules::{Rules, SelectableField};
use crate::{Column, Context, Habits, Problems, Refusal, metadata};

impl Rules for Pod {
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = columns::COLUMNS;
    const FIELDS: &'static [SelectableField<Self>] = &[
        ("spec.nodeName", |pod| (&pod.spec.node_name).into()),
        ("spec.restartPolicy", |pod| (&pod.spec.restart_policy).into()),
        ("spec.schedulerName", |pod| (&pod.spec.scheduler_name).into()),
        ("spec.serviceAccountName", |pod| (&pod.spec.service_account_name).into()),
        ("spec.hostNetwork", |pod| if pod.spec.host_network { "true" } else { "false" }.into()),
        ("status.phase", |pod| (&pod.status.phase).into()),
        ("status.podIP", |pod| (&pod.status.pod_ip).into()),
        ("status.nominatedNodeName", |pod| (&pod.status.nominated_node_name).into()),
    ];

    fn apply_defaults(&mut self) {
        defaults::apply_to_pod(self);
    }

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        create::prepare(self, context.now);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        drop_disabled(&mut self.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        validate_spec(&self.spec, &problems.at("spec"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        columns::cells(self, now)
    }

    fn row_conditions(&self) -> Vec<TableRowCondition> {
        columns::row_conditions(self)
    }

    fn grace_period(&self, requested: Option<i64>) -> Option<i64> {
        // No node has anything to shut down.
        if self.spec.node_name.is_empty() || self.is_finished() {
            return Some(0);
        }
        let seconds = requested.or(self.spec.termination_grace_period_seconds).unwrap_or(0);
        Some(if seconds < 0 { 1 } else { seconds })
    }
}

/// Checks a workload's template.
pub(crate) fn validate_template(template: &PodTemplateSpec, _: &Context, at: &Problems) {
    metadata::validate_labels(&template.metadata.labels, &at.at("labels"));
    metadata::validate_annotations(&template.metadata.annotations, &at.at("annotations"));
    validate_spec(&template.spec, &at.at("spec"));
}

fn validate_spec(spec: &setpoint_api::core::v1::PodSpec, at: &Problems) {
    if spec.containers().is_empty() {
        at.at("containers").required("");
    }
    walk::visit(spec, at, |container, at| {
        at.at("name").name(&container.name, setpoint_api::names::dns_label);
        at.at("image").present(&container.image);
    });
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::testing::pod;
    use super::*;

    #[test]
    fn only_a_pod_that_may_be_running_gets_time_to_stop() {
        assert_eq!(pod(json!({})).stored().grace_period(Some(9)), Some(0));
        let mut bound = pod(json!({"nodeName": "one"})).stored();
        assert_eq!([None, Some(9), Some(-9)].map(|asked| bound.grace_period(asked)), [Some(30), Some(9), Some(1)]);
        bound.status.phase = "Succeeded".into();
        assert_eq!(bound.grace_period(None), Some(0));
    }
}
