//! One policy's expressions, and what they make of a write.

use std::sync::{Arc, OnceLock};

use serde_json::Value as Json;
use setpoint_api::admissionregistration::v1::{ParamKind, ValidatingAdmissionPolicy, ValidatingAdmissionPolicySpec};
use setpoint_api::json;
use setpoint_cel::environments::Admission;
use setpoint_cel::{Bindings, Budget, EvalError, Program, Value};
use setpoint_store::Object;

use crate::admission::expressions::{Conditions, Expression, ExpressionError, Scope};
use crate::admission::matching::Criteria;
use crate::offload::Offload;

/// A longer value of a `messageExpression` is not used.
const MAX_MESSAGE_BYTES: usize = 5 << 10;
/// A longer audit annotation is cut.
const MAX_ANNOTATION_BYTES: usize = 10 << 10;

pub(super) struct Policy {
    stored: Arc<Object>,
    pub(super) criteria: Criteria,
    pub(super) param_kind: Option<ParamKind>,
    /// Whether what cannot be evaluated counts as a failure.
    pub(super) fails_closed: bool,
    expressions: OnceLock<Expressions>,
}

pub(super) struct Expressions {
    conditions: Conditions,
    variables: Vec<(String, Program)>,
    validations: Vec<Validation>,
    /// By key.
    annotations: Vec<(String, Expression)>,
    pub(super) reads_namespace: bool,
}

struct Validation {
    test: Expression,
    message: Option<Expression>,
    fallback: String,
    reason: Option<String>,
}

/// The values of `params` and `namespaceObject`.
#[derive(Clone, Copy)]
pub(super) struct Circumstances<'a> {
    pub(super) params: &'a Json,
    pub(super) namespace: &'a Json,
}

/// What a policy makes of a write, with one parameter.
#[derive(Default)]
pub(super) struct Judgment {
    /// The validations that did not hold, each by its place in the policy.
    pub(super) failures: Vec<(usize, Result<Violation, ExpressionError>)>,
    /// Keys and values for the audit log.
    pub(super) annotations: Vec<Result<(String, String), ExpressionError>>,
}

pub(super) struct Violation {
    pub(super) message: String,
    pub(super) reason: Option<String>,
}

pub(super) fn spec_of(stored: &Object) -> ValidatingAdmissionPolicySpec {
    json::from_slice::<ValidatingAdmissionPolicy>(stored.json()).unwrap_or_default().spec
}

impl Policy {
    pub(super) fn read(stored: Arc<Object>) -> Self {
        let spec = spec_of(&stored);
        Self {
            criteria: Criteria::new(&spec.match_constraints.unwrap_or_default()),
            param_kind: spec.param_kind.map(|kind| *kind),
            fails_closed: spec.failure_policy.as_deref() != Some("Ignore"),
            expressions: OnceLock::new(),
            stored,
        }
    }

    pub(super) fn name(&self) -> &str {
        self.stored.name()
    }

    pub(super) fn is_of(&self, stored: &Object) -> bool {
        self.stored.revision() == stored.revision()
    }

    /// They are compiled when a write first matches.
    pub(super) async fn expressions(&self, offload: &Offload) -> &Expressions {
        if let Some(compiled) = self.expressions.get() {
            return compiled;
        }
        // However short they are, their regular expressions may take long.
        offload.run(usize::MAX, || self.expressions.get_or_init(|| Expressions::compile(spec_of(&self.stored)))).await
    }
}

impl Expressions {
    fn compile(spec: ValidatingAdmissionPolicySpec) -> Self {
        let base = Admission { params: spec.param_kind.is_some(), authorizer: true }.environment().stored();
        let conditions = Conditions::compile_in(&spec.match_conditions, &base);
        let (environment, variables) = base.compile_variables(&spec.variables);
        let compile = |source: &str| Expression::compile(source, &environment);
        let validations = Vec::from_iter(spec.validations.into_iter().map(|it| Validation {
            test: compile(&it.expression),
            message: (!it.message_expression.is_empty()).then(|| compile(&it.message_expression)),
            fallback: match it.message.trim() {
                "" => format!("failed expression: {}", it.expression.trim()),
                message => message.into(),
            },
            reason: it.reason,
        }));
        let annotations = spec.audit_annotations.into_iter().map(|it| (it.key, compile(&it.value_expression)));
        let annotations = Vec::from_iter(annotations);
        let of_validations = validations.iter().flat_map(|it| it.message.iter().chain([&it.test]));
        let programs = of_validations.chain(annotations.iter().map(|(_, value)| value)).flat_map(|it| &it.program);
        let reads_namespace = programs.chain(variables.iter().map(|it| &it.1)).any(|it| it.reads("namespaceObject"));
        Self { conditions, variables, validations, annotations, reads_namespace }
    }

    /// It fails if the match conditions do, or if a budget runs out.
    pub(super) fn judge(&self, scope: &Scope, circumstances: Circumstances) -> Result<Judgment, ExpressionError> {
        let mut judgment = Judgment::default();
        if !self.conditions.hold(scope.authorized_bindings().with("params", circumstances.params.into()))? {
            return Ok(judgment);
        }
        // As in Kubernetes, messages and annotations have no authorizer, not even through a variable.
        let mut for_tests = self.bind(scope.authorized_bindings(), circumstances);
        let (mut for_texts, mut budget) = (self.bind(scope.bindings(), circumstances), Budget::default());
        for (index, validation) in self.validations.iter().enumerate() {
            let failure = match within_budget(validation.test.holds(&mut for_tests, &mut budget))? {
                Ok(true) => continue,
                Ok(false) => Ok(validation.violation(&mut for_texts, &mut budget)?),
                Err(error) => Err(error),
            };
            judgment.failures.push((index, failure));
        }
        let mut budget = Budget::default();
        for (key, expression) in &self.annotations {
            let text = within_budget(annotation(expression, &mut for_texts, &mut budget))?;
            judgment.annotations.extend(text.map(|text| Some((key.clone(), text?))).transpose());
        }
        Ok(judgment)
    }

    fn bind<'a>(&'a self, bindings: Bindings<'a>, circumstances: Circumstances<'a>) -> Bindings<'a> {
        bindings
            .with("params", circumstances.params.into())
            .with("namespaceObject", circumstances.namespace.into())
            .with_variables(self.variables.iter().map(|(name, program)| (name.as_str(), program)))
    }
}

impl Validation {
    fn violation<'a>(&'a self, bindings: &mut Bindings<'a>, budget: &mut Budget) -> Result<Violation, ExpressionError> {
        let value = self.message.as_ref().map(|message| within_budget(message.evaluate(bindings, budget)));
        let value = value.transpose()?.and_then(Result::ok);
        let text = value.as_ref().and_then(Value::as_str).map(str::trim);
        let text = text.filter(|text| (1..=MAX_MESSAGE_BYTES).contains(&text.len()) && !text.contains('\n'));
        Ok(Violation { message: text.unwrap_or(&self.fallback).into(), reason: self.reason.clone() })
    }
}

/// `None` if the value is null or blank.
fn annotation<'a>(
    expression: &'a Expression,
    bindings: &mut Bindings<'a>,
    budget: &mut Budget,
) -> Result<Option<String>, ExpressionError> {
    let value = expression.evaluate(bindings, budget)?;
    let text = if matches!(value, Value::Null) { Some("") } else { value.as_str() };
    let text = text.ok_or_else(|| expression.failed(EvalError::NoOverload))?.trim();
    Ok((!text.is_empty()).then(|| text[..text.floor_char_boundary(MAX_ANNOTATION_BYTES)].into()))
}

/// Sets apart the one error that ends a whole judgment.
fn within_budget<T>(outcome: Result<T, ExpressionError>) -> Result<Result<T, ExpressionError>, ExpressionError> {
    match outcome {
        Err(ExpressionError::OutOfBudget) => Err(ExpressionError::OutOfBudget),
        outcome => Ok(outcome),
    }
}
