//! ValidatingWebhookConfiguration and MutatingWebhookConfiguration.

use std::collections::HashSet;

use serde_json::Value;
use setpoint_api::admissionregistration::v1::{
    MutatingWebhook, MutatingWebhookConfiguration, ValidatingWebhook, ValidatingWebhookConfiguration,
    WebhookClientConfig,
};
use setpoint_api::{Time, names};

use super::{FAILURE_POLICIES, matching};
use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

/// What only one sort of webhook has.
trait Extras {
    fn default_extras(&mut self) {}
    fn validate_extras(&self, _at: &Problems) {}
}

impl Extras for ValidatingWebhook {}

impl Extras for MutatingWebhook {
    fn default_extras(&mut self) {
        self.reinvocation_policy.get_or_insert_with(|| "Never".into());
    }

    fn validate_extras(&self, at: &Problems) {
        at.at("reinvocationPolicy").optional_choice(self.reinvocation_policy.as_deref(), &["IfNeeded", "Never"]);
    }
}

/// The two kinds have the same fields, in types that share no trait.
macro_rules! configuration_rules {
    ($kind:ty) => {
        impl Rules for $kind {
            const BARE_FINALIZERS: bool = true;
            const HABITS: Habits = super::HABITS;
            const COLUMNS: &'static [Column] =
                &[Column::NAME, Column::integer("Webhooks", "How many webhooks it has."), Column::AGE];

            fn apply_defaults(&mut self) {
                for hook in &mut self.webhooks {
                    hook.failure_policy.get_or_insert_with(|| "Fail".into());
                    hook.timeout_seconds.get_or_insert(10);
                    hook.client_config.service.iter_mut().for_each(|service| _ = service.port.get_or_insert(443));
                    let selectors = [&mut hook.namespace_selector, &mut hook.object_selector];
                    matching::default_filters(&mut hook.match_policy, selectors);
                    hook.rules.iter_mut().for_each(matching::default_rule);
                    hook.default_extras();
                }
            }

            fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
                self.metadata.generation = 1;
                Ok(())
            }

            fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
                self.metadata.generation += i64::from(self.webhooks != old.webhooks);
                Ok(())
            }

            fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
                let mut seen = HashSet::new();
                for (hook, at) in problems.at("webhooks").each(&self.webhooks) {
                    validate_name(&hook.name, &mut seen, &at.at("name"));
                    validate_client(&hook.client_config, &at.at("clientConfig"));
                    at.at("admissionReviewVersions").review_versions(hook.admission_review_versions());
                    at.at("failurePolicy").optional_choice(hook.failure_policy.as_deref(), &FAILURE_POLICIES);
                    at.at("timeoutSeconds").within(hook.timeout_seconds.unwrap_or_default(), 1..=30);
                    match &hook.side_effects {
                        Some(effects) => at.at("sideEffects").one_of(effects, &["None", "NoneOnDryRun"]),
                        None => at.at("sideEffects").required("must be None or NoneOnDryRun"),
                    }
                    let policy = hook.match_policy.as_deref();
                    matching::validate_filters(policy, &hook.namespace_selector, &hook.object_selector, &at);
                    at.at("rules").each(&hook.rules).for_each(|(rule, at)| matching::validate_rule(rule, &at));
                    matching::validate_conditions(&hook.match_conditions, false, &at.at("matchConditions"));
                    hook.validate_extras(&at);
                }
            }

            fn cells(&self, now: Time) -> Vec<Value> {
                vec![self.metadata.name.as_str().into(), self.webhooks.len().into(), age(&self.metadata, now)]
            }
        }
    };
}

configuration_rules!(MutatingWebhookConfiguration);
configuration_rules!(ValidatingWebhookConfiguration);

fn validate_name<'a>(name: &'a str, seen: &mut HashSet<&'a str>, at: &Problems) {
    if !at.present(name) {
        return;
    }
    if at.passes(|| at.name(name, names::dns_subdomain)) && name.split('.').count() < 3 {
        at.invalid(name, "must have at least three parts, as in check.example.com");
    }
    if !seen.insert(name) {
        at.duplicate(name);
    }
}

fn validate_client(client: &WebhookClientConfig, at: &Problems) {
    match (&client.url, &client.service) {
        (Some(url), None) => at.at("url").webhook_url(url),
        (None, Some(service)) => {
            at.at("service").webhook_service(&service.namespace, &service.name, service.port, service.path.as_deref());
        }
        _ => at.required("give either a url or a service"),
    }
}
