//! Evaluating CEL over a request: match conditions, and the expressions of policies.
//!
//! An evaluation is synchronous and has no effects, so it can be repeated. It is, when it turns out to be long and
//! must leave the runtime's thread, and when it has asked the authorizer something that took a webhook to answer.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde_json::Value as Json;
use setpoint_api::admissionregistration::v1::MatchCondition;
use setpoint_cel::environments::Admission;
use setpoint_cel::{AccessCheck, Bindings, Budget, CompileError, Decision, Environment, EvalError, Program, Value};
use setpoint_kinds::rbac::Access;

use super::Request;
use crate::User;
use crate::authz::{Question, Verdict};
use crate::server::Shared;

/// What all the match conditions of one webhook or policy may cost.
const CONDITIONS_BUDGET: u64 = 2_500_000;
/// The steps that an evaluation may take on the runtime's thread: a millisecond or two.
const PATIENCE: u64 = 200_000;
/// What it takes to set an evaluation up, however short it is.
const STEPS_PER_RUN: u64 = 2000;
/// How often one evaluation may wait for the authorizer. The cost budgets pay for fewer questions than this.
const MAX_WAITS: usize = 64;

/// The values of `object`, `oldObject` and `request`. An object that is absent is `null`.
#[derive(Clone, Copy)]
pub(crate) struct Inputs<'a> {
    pub(crate) object: &'a Json,
    pub(crate) old_object: &'a Json,
    /// The AdmissionRequest, which needs neither its objects nor its `uid`.
    pub(crate) request: &'a Json,
}

/// A stored expression. One that no longer compiles is an error wherever it is evaluated.
pub(super) struct Expression {
    pub(super) source: String,
    pub(super) program: Result<Program, CompileError>,
}

/// Why an expression gave no answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum ExpressionError {
    #[error("compilation error: {0}")]
    Compile(CompileError),
    #[error("expression '{0}' resulted in error: {1}")]
    Evaluate(String, EvalError),
    #[error("validation failed due to running out of cost budget")]
    OutOfBudget,
}

impl Expression {
    pub(super) fn compile(source: &str, environment: &Environment) -> Self {
        Self { source: source.trim().into(), program: environment.compile(source.trim()) }
    }

    pub(super) fn evaluate<'a>(
        &'a self,
        bindings: &mut Bindings<'a>,
        budget: &mut Budget,
    ) -> Result<Value<'a>, ExpressionError> {
        let program = self.program.as_ref().map_err(|error| ExpressionError::Compile(error.clone()))?;
        program.evaluate(bindings, budget).map_err(|error| self.failed(error))
    }

    pub(super) fn holds<'a>(
        &'a self,
        bindings: &mut Bindings<'a>,
        budget: &mut Budget,
    ) -> Result<bool, ExpressionError> {
        self.evaluate(bindings, budget)?.as_bool().ok_or_else(|| self.failed(EvalError::NoOverload))
    }

    pub(super) fn failed(&self, error: EvalError) -> ExpressionError {
        match error {
            EvalError::OutOfBudget => ExpressionError::OutOfBudget,
            error => ExpressionError::Evaluate(self.source.clone(), error),
        }
    }
}

/// The `matchConditions` of a webhook or a policy.
pub(crate) struct Conditions(Vec<Expression>);

impl Conditions {
    /// A webhook's conditions.
    pub(crate) fn compile(conditions: &[MatchCondition]) -> Self {
        Self::compile_in(conditions, &Admission { params: false, authorizer: true }.environment().stored())
    }

    pub(super) fn compile_in(conditions: &[MatchCondition], environment: &Environment) -> Self {
        Self(conditions.iter().map(|condition| Expression::compile(&condition.expression, environment)).collect())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether all hold. One that does not overrules errors in the others. An error is for the failure policy.
    pub(crate) async fn are_met(&self, request: &Request<'_>, inputs: Inputs<'_>) -> Result<bool, ExpressionError> {
        Evaluator::new(request).run(inputs, |scope| self.hold(scope.authorized_bindings())).await
    }

    pub(super) fn hold<'a>(&'a self, mut bindings: Bindings<'a>) -> Result<bool, ExpressionError> {
        let (mut budget, mut outcome) = (Budget::new(CONDITIONS_BUDGET), Ok(true));
        for condition in &self.0 {
            match condition.holds(&mut bindings, &mut budget) {
                Ok(true) => {}
                Err(ExpressionError::OutOfBudget) => return Err(ExpressionError::OutOfBudget),
                Ok(false) => outcome = Ok(false),
                Err(error) if matches!(outcome, Ok(true)) => outcome = Err(error),
                Err(_) => {}
            }
        }
        outcome
    }
}

/// Runs evaluations for one request, and asks the authorizer each question once.
pub(super) struct Evaluator<'a> {
    server: &'a Arc<Shared>,
    user: &'a User,
    answers: Vec<(AccessCheck, Decision)>,
    /// The first question of this run whose answer was not ready.
    unanswered: Option<(AccessCheck, BoxFuture<'a, Decision>)>,
    /// Taken since other tasks last had their turn.
    steps: u64,
}

/// What one run of an evaluation may read.
pub(super) struct Scope<'a> {
    inputs: Inputs<'a>,
    authorize: &'a dyn Fn(&AccessCheck) -> Decision,
    patience: &'a Cell<u64>,
}

impl<'a> Scope<'a> {
    /// `object`, `oldObject` and `request`, with `namespaceObject` as `null`.
    pub(super) fn bindings(&self) -> Bindings<'a> {
        Bindings::default()
            .with_patience(self.patience)
            .with("object", self.inputs.object.into())
            .with("oldObject", self.inputs.old_object.into())
            .with("request", self.inputs.request.into())
            .with("namespaceObject", Value::Null)
    }

    /// The same, and `authorizer`.
    pub(super) fn authorized_bindings(&self) -> Bindings<'a> {
        let request = self.inputs.request;
        let text = |json: &Json| json.as_str().unwrap_or_default().to_owned();
        let requested = AccessCheck {
            group: text(&request["requestResource"]["group"]),
            resource: text(&request["requestResource"]["resource"]),
            subresource: text(&request["requestSubResource"]),
            namespace: text(&request["namespace"]),
            name: text(&request["name"]),
            ..AccessCheck::default()
        };
        self.bindings().with_authorizer(self.authorize, requested)
    }
}

impl<'a> Evaluator<'a> {
    pub(super) fn new(request: &Request<'a>) -> Self {
        Self { server: request.server, user: request.user, answers: Vec::new(), unanswered: None, steps: 0 }
    }

    /// The result of the first run of `work` that was not cut short and had all its answers.
    pub(super) async fn run<T>(
        &mut self,
        inputs: Inputs<'_>,
        work: impl Fn(&Scope) -> Result<T, ExpressionError>,
    ) -> Result<T, ExpressionError> {
        let (server, mut is_long) = (self.server, false);
        for _ in 0..=MAX_WAITS {
            // Many short evaluations add up.
            if self.steps >= PATIENCE {
                self.steps = 0;
                tokio::task::yield_now().await;
            }
            let outcome = match is_long {
                false => self.run_once(inputs, PATIENCE, &work),
                true => server.offload.run(usize::MAX, || self.run_once(inputs, u64::MAX, &work)).await,
            };
            match (self.unanswered.take(), outcome) {
                (Some((check, answer)), _) => self.answers.push((check, answer.await)),
                (None, Some(outcome)) => return outcome,
                (None, None) => is_long = true,
            }
        }
        Err(ExpressionError::OutOfBudget)
    }

    /// `None` if it takes more steps than `patience`.
    fn run_once<T>(&mut self, inputs: Inputs, patience: u64, work: &impl Fn(&Scope) -> T) -> Option<T> {
        let (this, left) = (RefCell::new(&mut *self), Cell::new(patience));
        let outcome = work(&Scope { inputs, authorize: &|check| this.borrow_mut().answer(check), patience: &left });
        self.steps += STEPS_PER_RUN + (patience - left.get()).min(PATIENCE);
        (left.get() > 0).then_some(outcome)
    }

    /// Once an answer is missing the run is void, so it asks nothing more: later questions may rest on that one.
    fn answer(&mut self, check: &AccessCheck) -> Decision {
        if let Some((_, known)) = self.answers.iter().find(|(asked, _)| asked == check) {
            return known.clone();
        }
        if self.unanswered.is_none() {
            let mut answer = ask(self.server, self.user, check.clone()).boxed();
            match (&mut answer).now_or_never() {
                Some(decision) => {
                    self.answers.push((check.clone(), decision.clone()));
                    return decision;
                }
                None => self.unanswered = Some((check.clone(), answer)),
            }
        }
        Decision::default()
    }
}

async fn ask(server: &Shared, user: &User, check: AccessCheck) -> Decision {
    let AccessCheck { verb, group, resource, subresource, name, field_selector, label_selector, .. } = &check;
    let account = check.service_account.as_ref().map(|(namespace, name)| User::service_account(namespace, name));
    let access = match &check.path {
        Some(path) => Access::Path { verb, path },
        None => Access::Resource { verb, group, resource, subresource, name },
    };
    let question = Question::new(account.as_ref().unwrap_or(user), &check.namespace, access);
    let decision = Question { field_selector, label_selector, wants_reason: true, ..question }.decide(server).await;
    let error = Some(decision.error).filter(|error| !error.is_empty());
    Decision { allowed: decision.verdict == Verdict::Allow, reason: decision.reason, error }
}
