//! `pods/eviction`: a deletion that a PodDisruptionBudget can refuse.
//!
//! A disruption is taken from the budget's status by compare-and-swap before the pod is deleted, so evictions that
//! race cannot overspend it. The budget's controller gives back one whose pod was not deleted after all.

use http::StatusCode;
use setpoint_api::core::v1::{Pod, PodCondition};
use setpoint_api::meta::v1::{Condition, DeleteOptions, Preconditions};
use setpoint_api::policy::v1::{Eviction, PodDisruptionBudget};
use setpoint_api::{Object, Selector, Time, json};
use setpoint_telemetry::trace;

use super::Ask;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::media::Form;
use crate::route::Verb;
use crate::server::Call;
use crate::write::{self, Write};
use crate::{Response, render};

/// A budget whose controller has not confirmed this many evictions takes no more.
const MAX_UNCONFIRMED: usize = 2000;
/// How often an eviction starts over because its pod or its budget has changed.
const TRIES: usize = 20;
const ALLOWED: &str = "DisruptionAllowed";

/// On what terms a pod may go.
#[derive(Debug, PartialEq)]
enum Terms<'a> {
    /// Whatever becomes of it meanwhile.
    Free,
    /// Only as it was read, since it would count if it became ready.
    WhileUnhealthy,
    Spend(&'a PodDisruptionBudget),
}

pub(super) async fn evict(ask: Ask, mut exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let form = Form::negotiate(exchange.headers, exchange.query, Form::is_plain)?;
    let (eviction, _): (Eviction, _) = ask.read(&mut exchange, &["policy/v1beta1"]).await?;
    if eviction.metadata.name != ask.name {
        return Err(ApiError::bad_request("the Eviction must have the name of the pod in the URL"));
    }
    let mut options = eviction.delete_options.map(|options| *options).unwrap_or_default();
    options.dry_run.extend(exchange.query.all("dryRun").map(Into::into));
    write::validate_delete_options(&options)?;
    // A task of its own, so that a client that hangs up cannot spend the budget and leave the pod.
    let eviction = async move { keep_trying(&ask, &options).await };
    tokio::spawn(trace::within(trace::current(), eviction)).await.map_err(ApiError::internal)??;
    let mut done = render::success(None);
    done.code = StatusCode::CREATED.as_u16().into();
    Ok(render::status(&done, StatusCode::CREATED, form))
}

/// Those that lose a race line up, so that a node's worth of evictions at once do not starve each other.
async fn keep_trying(ask: &Ask, options: &DeleteOptions) -> Result<(), ApiError> {
    if attempt(ask, options).await? {
        return Ok(());
    }
    let _turn = ask.server.evictions.lock().await;
    for _ in 1..TRIES {
        if attempt(ask, options).await? {
            return Ok(());
        }
    }
    Err(ApiError::too_many_requests("the pod or its disruption budget keeps changing"))
}

/// False if something that it read has changed.
async fn attempt(ask: &Ask, options: &DeleteOptions) -> Result<bool, ApiError> {
    let (server, pod) = (&ask.server, ask.find::<Pod>(&ask.name)?);
    let stored = server.registry.of::<PodDisruptionBudget>().collection().snapshot().range(Some(&ask.namespace), None);
    let budgets: Result<Vec<_>, _> = stored.map(|budget| json::from_slice(budget.json())).collect();
    let budgets = budgets.map_err(ApiError::internal)?;
    let terms = terms(&pod, &budgets)?;

    let call = Call::internal(server, server.registry.of::<Pod>(), &ask.namespace, &ask.name);
    call.notes.credit_to(ask.user.name());
    write::check_preconditions(&call, options, &pod.metadata)?;
    let mut pinned = Preconditions { uid: Some(pod.metadata.uid.clone()), resource_version: None };
    if terms == Terms::WhileUnhealthy || options.preconditions.as_ref().is_some_and(|it| it.resource_version.is_some())
    {
        pinned.resource_version = Some(pod.metadata.resource_version.clone());
    }
    if let (Terms::Spend(budget), true) = (terms, options.dry_run.is_empty()) {
        let status = server.registry.part_of::<PodDisruptionBudget>("status");
        let call = Call::internal(server, status, &ask.namespace, &budget.metadata.name);
        let write = Write::internal(Verb::Update, &spent(budget, &ask.name, Time::now()));
        match write.run(&call).await {
            Err(error) if [StatusCode::CONFLICT, StatusCode::NOT_FOUND].contains(&error.code()) => return Ok(false),
            other => drop(other?),
        }
    }
    let options = DeleteOptions { preconditions: Some(pinned.into()), ..options.clone() };
    match write::delete_noting(&call, &options, note_eviction).await {
        Err(error) if error.code() == StatusCode::CONFLICT => Ok(false),
        other => other.map(|()| true),
    }
}

fn terms<'a>(pod: &Pod, budgets: &'a [PodDisruptionBudget]) -> Result<Terms<'a>, ApiError> {
    if pod.is_finished() || pod.metadata.is_deleting() {
        return Ok(Terms::Free);
    }
    if pod.status.phase == "Pending" {
        return Ok(Terms::WhileUnhealthy);
    }
    let mut covering = budgets.iter().filter(|budget| {
        let selector = budget.spec.selector.as_deref().and_then(|selector| Selector::try_from(selector).ok());
        selector.is_some_and(|selector| selector.matches(&pod.metadata.labels))
    });
    let Some(budget) = covering.next() else { return Ok(Terms::Free) };
    let (name, status) = (&budget.metadata.name, &budget.status);
    if let Some(other) = covering.next() {
        let other = &other.metadata.name;
        let why =
            format_args!("the pod has more than one PodDisruptionBudget ({name} and {other}), so it cannot be evicted");
        return Err(ApiError::new(StatusCode::INTERNAL_SERVER_ERROR, "", why));
    }
    let is_met = status.desired_healthy > 0 && status.current_healthy >= status.desired_healthy;
    if !pod.is_ready() && (is_met || budget.spec.unhealthy_pod_eviction_policy.as_deref() == Some("AlwaysAllow")) {
        return Ok(Terms::WhileUnhealthy);
    }
    if status.observed_generation < budget.metadata.generation {
        let error = over_budget(&format!("the status of the budget {name} is behind its spec"));
        return Err(error.detailed(|details| details.retry_after_seconds = 10));
    }
    if status.disrupted_pods.len() > MAX_UNCONFIRMED {
        let why = format_args!("its controller has yet to confirm over {MAX_UNCONFIRMED} evictions");
        return Err(ApiError::forbidden(About { group: "policy", kind: "poddisruptionbudget", name }, why));
    }
    if status.disruptions_allowed <= 0 {
        let (needed, healthy) = (status.desired_healthy, status.current_healthy);
        return Err(over_budget(&format!("the budget {name} needs {needed} healthy pods, and has {healthy}")));
    }
    Ok(Terms::Spend(budget))
}

/// Tools that drain nodes match on the sentence and on the cause.
fn over_budget(cause: &str) -> ApiError {
    let message = "Cannot evict pod as it would violate the pod's disruption budget.";
    ApiError::new(StatusCode::TOO_MANY_REQUESTS, "TooManyRequests", message).because("DisruptionBudget", "", cause)
}

fn spent(budget: &PodDisruptionBudget, pod: &str, now: Time) -> PodDisruptionBudget {
    let mut budget = budget.clone();
    let status = &mut budget.status;
    status.disruptions_allowed -= 1;
    status.disrupted_pods.insert(pod.into(), now);
    if status.disruptions_allowed == 0 {
        let earlier = status.conditions.extract_if(.., |condition| condition.type_ == ALLOWED).last();
        status.conditions.push(Condition {
            type_: ALLOWED.into(),
            status: "False".into(),
            observed_generation: status.observed_generation,
            last_transition_time: earlier.filter(|it| it.status == "False").map_or(now, |it| it.last_transition_time),
            reason: "InsufficientPods".into(),
            message: String::new(),
        });
    }
    budget
}

/// Tells a Job's failure policy, among others, that the pod did not fail of itself.
fn note_eviction(object: &mut dyn Object) {
    if let Some(pod) = object.downcast_mut::<Pod>() {
        pod.status.set_condition(PodCondition {
            type_: "DisruptionTarget".into(),
            status: "True".into(),
            last_transition_time: Time::now(),
            reason: "EvictionByEvictionAPI".into(),
            message: "The pod was evicted through the API".into(),
            ..PodCondition::default()
        });
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn outcome(phase: &str, is_ready: bool, budgets: &[Value]) -> String {
        let conditions = json!([{"type": "Ready", "status": if is_ready { "True" } else { "False" }}]);
        let pod = json::from_value(json!({"status": {"phase": phase, "conditions": conditions}})).unwrap();
        match terms(&pod, &json::from_value::<Vec<_>>(budgets.into()).unwrap()) {
            Ok(Terms::Spend(_)) => "Spend".into(),
            Ok(other) => format!("{other:?}"),
            Err(error) => format!("{} {:?}", error.code().as_u16(), error.retry_after()),
        }
    }

    #[test]
    fn only_a_pod_that_counts_needs_the_budget() {
        let budget = |allowed: i32, healthy: i32, policy: &str| {
            let status = json!({"disruptionsAllowed": allowed, "currentHealthy": healthy, "desiredHealthy": 2});
            json!({"spec": {"selector": {}, "unhealthyPodEvictionPolicy": policy}, "status": status})
        };
        let [roomy, exact, short] =
            [(1, 3), (0, 2), (0, 1)].map(|(left, healthy)| budget(left, healthy, "IfHealthyBudget"));
        let stale =
            json!({"metadata": {"generation": 2}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 1}});
        let others = [json!({}), json!({"spec": {"selector": {"matchLabels": {"app": "other"}}}})];
        for (phase, is_ready, budgets, expected) in [
            ("Running", true, others.to_vec(), "Free"),
            ("Running", true, vec![roomy.clone()], "Spend"),
            ("Running", true, vec![exact.clone()], "429 None"),
            ("Running", true, vec![stale], "429 Some(10)"),
            ("Running", true, vec![roomy.clone(), roomy], "500 None"),
            ("Running", false, vec![exact], "WhileUnhealthy"),
            ("Running", false, vec![short.clone()], "429 None"),
            ("Running", false, vec![budget(0, 1, "AlwaysAllow")], "WhileUnhealthy"),
            ("Running", true, vec![budget(0, 1, "AlwaysAllow")], "429 None"),
            ("Pending", false, vec![short.clone()], "WhileUnhealthy"),
            ("Failed", false, vec![short], "Free"),
        ] {
            assert_eq!(outcome(phase, is_ready, &budgets), expected, "{phase} {is_ready} {budgets:?}");
        }
    }
}
