//! What the policies' judgments lead to: a refusal, warnings, and annotations in the audit log.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::mem;

use http::StatusCode;
use serde::Serialize;

use super::policy::{Judgment, Violation};
use super::{Binding, Policy};
use crate::admission::expressions::ExpressionError;
use crate::error::{About, ApiError};
use crate::notes::Notes;

const FAILURE_ANNOTATION: &str = "validation.policy.admission.k8s.io/validation_failure";
/// How many different values the bindings and parameters of a policy can give to one of its annotations.
const MAX_ANNOTATION_VALUES: usize = 32;

pub(super) struct Report<'a> {
    notes: &'a Notes,
    /// The first one. Later policies still run, for their warnings and annotations.
    denial: Option<Violation>,
    /// Those of the present policy.
    annotations: BTreeMap<String, Vec<String>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct AuditedFailure<'a> {
    message: &'a str,
    policy: &'a str,
    binding: &'a str,
    expression_index: usize,
    validation_actions: &'a [String],
}

impl From<ExpressionError> for Violation {
    fn from(error: ExpressionError) -> Self {
        Self { message: error.to_string(), reason: None }
    }
}

impl<'a> Report<'a> {
    pub(super) fn new(notes: &'a Notes) -> Self {
        Self { notes, denial: None, annotations: BTreeMap::new() }
    }

    /// A policy or binding that cannot be applied denies, whatever the binding's actions are.
    pub(super) fn unusable(&mut self, policy: &Policy, binding: Option<&Binding>, cause: impl Display) {
        if policy.fails_closed {
            let message = format!("failed to configure {}: {cause}", binding.map_or("policy", |_| "binding"));
            self.deny(policy, binding, &Violation { message, reason: None });
        }
    }

    pub(super) fn add(&mut self, policy: &Policy, binding: &Binding, judgment: Result<Judgment, ExpressionError>) {
        let as_failure = |error| Judgment { failures: vec![(0, Err(error))], annotations: Vec::new() };
        let Judgment { failures, annotations } = judgment.unwrap_or_else(as_failure);
        for (index, failure) in failures {
            match failure {
                Ok(violation) => self.act(policy, binding, index, &violation),
                Err(error) if policy.fails_closed => self.act(policy, binding, index, &error.into()),
                Err(_) => {}
            }
        }
        for annotation in annotations {
            match annotation {
                Ok((key, value)) => {
                    let values = self.annotations.entry(key).or_default();
                    if values.len() < MAX_ANNOTATION_VALUES && !values.contains(&value) {
                        values.push(value);
                    }
                }
                Err(error) if policy.fails_closed => self.deny(policy, Some(binding), &error.into()),
                Err(_) => {}
            }
        }
    }

    fn act(&mut self, policy: &Policy, binding: &Binding, expression_index: usize, violation: &Violation) {
        let message = &violation.message;
        for action in &binding.actions {
            match action.as_str() {
                "Warn" => self.notes.warn(format!("Validation failed for {}: {message}", names(policy, Some(binding)))),
                "Audit" => {
                    let (policy, validation_actions, binding) = (policy.name(), &binding.actions, &binding.name);
                    let failure = AuditedFailure { message, policy, binding, expression_index, validation_actions };
                    self.notes.annotate(FAILURE_ANNOTATION, serde_json::to_string(&[failure]).unwrap_or_default());
                }
                _ => self.deny(policy, Some(binding), violation),
            }
        }
    }

    fn deny(&mut self, policy: &Policy, binding: Option<&Binding>, Violation { message, reason }: &Violation) {
        self.denial.get_or_insert_with(|| Violation {
            message: format!("{} denied request: {message}", names(policy, binding)),
            reason: reason.clone(),
        });
    }

    /// Once all of a policy's bindings have had their turn.
    pub(super) fn publish_annotations(&mut self, policy: &Policy) {
        for (key, values) in mem::take(&mut self.annotations) {
            self.notes.annotate(&format!("{}/{key}", policy.name()), values.join(", "));
        }
    }

    pub(super) fn verdict(self, about: About) -> Result<(), ApiError> {
        let Some(Violation { message, reason }) = self.denial else { return Ok(()) };
        let reason = reason.unwrap_or_else(|| "Invalid".into());
        let code = match reason.as_str() {
            "Forbidden" => StatusCode::FORBIDDEN,
            "RequestEntityTooLarge" => StatusCode::PAYLOAD_TOO_LARGE,
            _ => StatusCode::UNPROCESSABLE_ENTITY,
        };
        let mut error = ApiError::forbidden(about, &message).because("", "", &message);
        (error.0.code, error.0.reason) = (code.as_u16().into(), reason);
        Err(error)
    }
}

/// Tools parse this to find out who refused or warned.
fn names(policy: &Policy, binding: Option<&Binding>) -> String {
    let binding = binding.map(|binding| format!(" with binding '{}'", binding.name)).unwrap_or_default();
    format!("ValidatingAdmissionPolicy '{}'{binding}", policy.name())
}
