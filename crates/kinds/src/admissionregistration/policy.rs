//! ValidatingAdmissionPolicy, with its `status`.

use serde_json::Value;
use setpoint_api::admissionregistration::v1::{
    AuditAnnotation, ParamKind, ValidatingAdmissionPolicy, ValidatingAdmissionPolicySpec,
    ValidatingAdmissionPolicyStatus, Validation,
};
use setpoint_api::{Time, names};
use setpoint_cel::environments::Admission;
use setpoint_cel::{Environment, Type};

use super::{FAILURE_POLICIES, compile, matching};
use crate::columns::{Column, age};
use crate::facets::StatusRules;
use crate::formats::is_identifier;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal, metadata};

const MAX_ANNOTATIONS: usize = 20;
const MAX_ANNOTATION_EXPRESSION_BYTES: usize = 5 * 1024;
/// Each variable's environment holds all before it, so the work grows with the square of their number.
const MAX_VARIABLES: usize = 1000;
const REASONS: [&str; 3] = ["Forbidden", "Invalid", "RequestEntityTooLarge"];
const RESERVED_WORDS: &str = "as break const continue else false for function if import in let loop namespace null \
                              package return true var void while";

impl Rules for ValidatingAdmissionPolicy {
    const BARE_FINALIZERS: bool = true;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::integer("Validations", "How many checks it makes."),
        Column::text("ParamKind", "The kind of the objects that hold its parameters."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        self.spec.failure_policy.get_or_insert_with(|| "Fail".into());
        self.spec.match_constraints.iter_mut().for_each(|matched| matching::default_resources(matched));
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        (self.status, self.metadata.generation) = (ValidatingAdmissionPolicyStatus::default(), 1);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at) = (&self.spec, problems.at("spec"));
        at.at("failurePolicy").optional_choice(spec.failure_policy.as_deref(), &FAILURE_POLICIES);
        spec.param_kind.iter().for_each(|kind| validate_param_kind(kind, &at.at("paramKind")));
        match &spec.match_constraints {
            None => at.at("matchConstraints").required(""),
            Some(matched) => {
                matching::validate_resources(matched, &at.at("matchConstraints"));
                if matched.resource_rules.is_empty() {
                    at.at("matchConstraints.resourceRules").required("");
                }
            }
        }
        if spec.validations.is_empty() && spec.audit_annotations.is_empty() {
            for field in ["validations", "auditAnnotations"] {
                at.at(field).required("a policy needs validations or auditAnnotations");
            }
        }
        validate_expressions(spec, &self.metadata.name, &at);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let params = self.spec.param_kind.as_ref().map(|params| format!("{}/{}", params.api_version, params.kind));
        let (name, params) = (self.metadata.name.as_str(), params.as_deref().unwrap_or("<unset>"));
        vec![name.into(), self.spec.validations.len().into(), params.into(), age(&self.metadata, now)]
    }
}

impl StatusRules for ValidatingAdmissionPolicy {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
        metadata::keep_for_status(&mut self.metadata, &old.metadata);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let warnings = self.status.type_checking.as_ref().map_or(&[][..], |checking| &checking.expression_warnings);
        for (warning, at) in problems.at("status.typeChecking.expressionWarnings").each(warnings) {
            at.all_present(&[("fieldRef", warning.field_ref.trim()), ("warning", &warning.warning)]);
            if warning.field_ref.matches('[').count() != warning.field_ref.matches(']').count() {
                at.at("fieldRef").invalid(&warning.field_ref, "must be a path such as spec.validations[0].expression");
            }
        }
        metadata::validate_conditions(&self.status.conditions, &problems.at("status.conditions"));
    }
}

fn validate_param_kind(params: &ParamKind, at: &Problems) {
    let at_version = at.at("apiVersion");
    if at_version.present(&params.api_version) {
        let (group, version) = params.api_version.split_once('/').unwrap_or(("", &params.api_version));
        at_version.optional_name(group, names::dns_subdomain);
        at_version.name(version, names::dns_1035_label);
    }
    at.at("kind").required_name(&params.kind.to_lowercase(), names::dns_1035_label);
}

fn validate_expressions(spec: &ValidatingAdmissionPolicySpec, policy: &str, at: &Problems) {
    let params = spec.param_kind.is_some();
    matching::validate_conditions(&spec.match_conditions, params, &at.at("matchConditions"));

    let (list, mut variables) = (at.at("variables"), Vec::new());
    if !list.at_most(spec.variables.len(), MAX_VARIABLES) {
        return;
    }
    let base = Admission { params, authorizer: true }.environment();
    for (variable, at) in list.each(&spec.variables) {
        let name = variable.name.as_str();
        if at.at("name").present(name.trim())
            && (!is_identifier(name) || RESERVED_WORDS.split(' ').any(|it| it == name))
        {
            at.at("name").invalid(name, "must be a CEL identifier");
        }
        let environment = base.clone().with_variables(variables.iter().cloned());
        let found = compile(&variable.expression, &environment, &[], &at.at("expression"));
        if !variable.expression.trim().is_empty() {
            variables.retain(|(earlier, _)| *earlier != name);
            variables.push((name, found));
        }
    }
    let for_messages = Admission { params, authorizer: false }.environment().with_variables(variables.iter().cloned());
    let environment = base.with_variables(variables);

    for (validation, at) in at.at("validations").each(&spec.validations) {
        compile(&validation.expression, &environment, &[Type::Bool], &at.at("expression"));
        validate_refusal(validation, &for_messages, &at);
    }
    validate_annotations(&spec.audit_annotations, policy, &environment, &at.at("auditAnnotations"));
}

/// Checks what a client is told when `validation` fails.
fn validate_refusal(validation: &Validation, environment: &Environment, at: &Problems) {
    let (message, expression) = (&validation.message, &validation.message_expression);
    for (field, text) in [("message", message), ("messageExpression", expression)] {
        if !text.is_empty() && text.trim().is_empty() {
            at.at(field).invalid(text, "must not be blank");
        }
    }
    if message.trim().contains(['\n', '\r']) {
        at.at("message").invalid(message, "must be one line");
    }
    if !expression.trim().is_empty() {
        compile(expression, environment, &[Type::String], &at.at("messageExpression"));
    }
    at.at("reason").optional_choice(validation.reason.as_deref(), &REASONS);
}

fn validate_annotations(annotations: &[AuditAnnotation], policy: &str, environment: &Environment, list: &Problems) {
    if annotations.len() > MAX_ANNOTATIONS {
        list.invalid(annotations.len(), format_args!("the limit is {MAX_ANNOTATIONS} annotations"));
    }
    list.distinct(annotations.iter().map(|annotation| &annotation.key), "key");
    for (annotation, at) in list.each(annotations) {
        at.at("key").name(&format!("{policy}/{}", annotation.key), names::qualified_name);
        let (source, at) = (&annotation.value_expression, at.at("valueExpression"));
        if source.trim().len() > MAX_ANNOTATION_EXPRESSION_BYTES {
            at.required(format_args!("the limit is {MAX_ANNOTATION_EXPRESSION_BYTES} bytes"));
        } else {
            compile(source, environment, &[Type::String, Type::Null], &at);
        }
    }
}
