//! ValidatingAdmissionPolicyBinding.

use serde_json::Value;
use setpoint_api::admissionregistration::v1::{ParamRef, ValidatingAdmissionPolicyBinding};
use setpoint_api::{Selector, Time, names};

use super::matching;
use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal, metadata};

impl Rules for ValidatingAdmissionPolicyBinding {
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("PolicyName", "The policy that it puts into force."),
        Column::text("ParamRef", "The objects that hold the policy's parameters."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        self.spec.match_resources.iter_mut().for_each(|matched| matching::default_resources(matched));
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation = 1;
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("policyName").required_name(&spec.policy_name, names::dns_subdomain);
        spec.param_ref.iter().for_each(|params| validate_params(params, &at.at("paramRef")));
        spec.match_resources.iter().for_each(|matched| matching::validate_resources(matched, &at.at("matchResources")));

        let (actions, list) = (&spec.validation_actions, at.at("validationActions"));
        list.each(actions).for_each(|(action, at)| at.one_of(action, &["Audit", "Deny", "Warn"]));
        list.distinct(actions, "");
        if actions.is_empty() {
            list.required("");
        } else if ["Deny", "Warn"].iter().all(|wanted| actions.iter().any(|action| action == wanted)) {
            list.invalid(actions, "Deny and Warn together would report each failure twice");
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let params = match self.spec.param_ref.as_deref() {
            None => "<unset>".into(),
            Some(ParamRef { selector: Some(selector), .. }) => {
                Selector::try_from(&**selector).map(|selector| selector.to_string()).unwrap_or_default()
            }
            Some(ParamRef { namespace, name, .. }) if namespace.is_empty() => format!("*/{name}"),
            Some(ParamRef { namespace, name, .. }) => format!("{namespace}/{name}"),
        };
        let (name, policy) = (self.metadata.name.as_str(), self.spec.policy_name.as_str());
        vec![name.into(), policy.into(), params.into(), age(&self.metadata, now)]
    }
}

fn validate_params(params: &ParamRef, at: &Problems) {
    at.at("name").name(&params.name, names::path_segment);
    params.selector.iter().for_each(|selector| metadata::validate_selector(selector, &at.at("selector")));
    match (params.name.is_empty(), &params.selector) {
        (true, None) => at.required("give a name or a selector"),
        (false, Some(_)) => at.none_set(&[("name", true), ("selector", true)], "give only a name or only a selector"),
        _ => {}
    }
    let action = params.parameter_not_found_action.as_deref().unwrap_or_default();
    at.at("parameterNotFoundAction").required_choice(action, &["Allow", "Deny"]);
}
