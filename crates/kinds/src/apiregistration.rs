//! The `apiregistration.k8s.io` group.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::apiregistration::v1::{APIService, APIServiceCondition, APIServiceSpec};
use setpoint_api::names::{self, NameRule};

use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal, metadata};

const AVAILABLE: &str = "Available";

impl Rules for APIService {
    const NAME: NameRule = names::path_segment;
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = Habits { update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Service", "The Service behind the group's version, or Local."),
        Column::text("Available", "Whether requests can be served."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        if let Some(service) = &mut self.spec.service {
            service.port.get_or_insert(443);
        }
    }

    fn prepare_create(&mut self, context: &Context) -> Result<(), Refusal> {
        let local = self.spec.service.is_none().then(|| APIServiceCondition {
            type_: AVAILABLE.into(),
            status: "True".into(),
            last_transition_time: context.now,
            reason: "Local".into(),
            message: "This server answers for it".into(),
        });
        self.status.conditions = Vec::from_iter(local);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (meta, expected) = (&self.metadata, format!("{}.{}", self.spec.version, self.spec.group));
        for (field, name) in [("metadata.name", &meta.name), ("metadata.generateName", &meta.generate_name)] {
            if !name.is_empty() && *name != expected {
                problems
                    .at(field)
                    .invalid(name, format_args!("must be spec.version, a dot and spec.group: {expected}"));
            }
        }
        validate_spec(&self.spec, &problems.at("spec"));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let service = self.spec.service.as_ref().map(|service| format!("{}/{}", service.namespace, service.name));
        let available = match self.status.conditions.iter().find(|condition| condition.type_ == AVAILABLE) {
            None => "Unknown".into(),
            Some(condition) if condition.status == "True" || condition.reason.is_empty() => condition.status.clone(),
            Some(condition) => format!("{} ({})", condition.status, condition.reason),
        };
        let (name, service) = (self.metadata.name.as_str(), service.as_deref().unwrap_or("Local"));
        vec![name.into(), service.into(), available.into(), age(&self.metadata, now)]
    }
}

impl StatusRules for APIService {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        metadata::keep_for_status(&mut self.metadata, &old.metadata);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        for (condition, at) in problems.at("status.conditions").each(&self.status.conditions) {
            at.at("status").one_of(&condition.status, &["True", "False", "Unknown"]);
        }
    }
}

fn validate_spec(spec: &APIServiceSpec, at: &Problems) {
    if spec.group.is_empty() && spec.version != "v1" {
        at.at("group").required("only v1 has no group");
    }
    at.at("group").optional_name(&spec.group, names::dns_subdomain);
    at.at("version").name(&spec.version, names::dns_1035_label);
    at.at("groupPriorityMinimum").within(spec.group_priority_minimum, 1..=20_000);
    at.at("versionPriority").within(spec.version_priority, 1..=1000);
    let has_bundle = !spec.ca_bundle.0.is_empty();
    match &spec.service {
        Some(service) => {
            at.at("service").all_present(&[("namespace", &service.namespace), ("name", &service.name)]);
            at.at("service.port").port_number(service.port.unwrap_or_default());
        }
        None if has_bundle => at.at("caBundle").invalid(&spec.ca_bundle, "needs a service"),
        None => {}
    }
    if spec.insecure_skip_tls_verify && (has_bundle || spec.service.is_none()) {
        at.at("insecureSkipTLSVerify").invalid(true, "needs a service, and no caBundle");
    }
}
