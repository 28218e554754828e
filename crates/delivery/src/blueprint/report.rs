//! What an instance's status says. No I/O.

use serde_json::{Map, Value, json};
use setpoint_api::Time;
use setpoint_api::meta::v1::Condition as Given;
use setpoint_blueprint::Evaluation;
use setpoint_reconcile::Error;

use super::cause::Cause;
use super::parts::{self, Part};
use crate::address::{Address, metadata};
use crate::condition::{Condition, Truth};

const ROLE_ADVICE: &str = "; a ClusterRole with the label setpoint.dev/aggregate-to-blueprints=true adds rights";

/// What holds an instance back. Of several, the first in this order is told.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reason {
    BlueprintInvalid,
    EvaluationFailed,
    NameTaken,
    RequestFailed,
    /// It waits, and waiting will not help.
    Stuck,
    Progressing,
}

pub(super) struct Hitch {
    pub(super) reason: Reason,
    pub(super) message: String,
    /// The object in which to look for a deeper cause.
    pub(super) suspect: Option<Address>,
}

impl Hitch {
    pub(super) fn new(reason: Reason, message: String) -> Self {
        Self { reason, message, suspect: None }
    }

    pub(super) fn of(object: &dyn std::fmt::Display, error: &Error) -> Self {
        let lacks_right = error.code() == Some(403) && error.to_string().contains(super::INSTANCES);
        Self::new(Reason::RequestFailed, format!("{object}: {error}{}", if lacks_right { ROLE_ADVICE } else { "" }))
    }

    pub(super) fn leaving(address: Address) -> Self {
        Self { reason: Reason::Progressing, message: format!("{address} is being deleted"), suspect: Some(address) }
    }

    pub(super) fn add(&mut self, cause: &Cause) {
        self.message += &format!("; {}", cause.words);
        if cause.is_final {
            self.reason = Reason::Stuck;
        }
    }
}

/// Without an `evaluation`, the Blueprint's own fields and conditions stay as they are.
pub(super) fn status(
    instance: &Value,
    parts: &[Part],
    hitch: Option<&Hitch>,
    evaluation: Option<&Evaluation>,
    now: Time,
) -> Map<String, Value> {
    let (old, generation) = (&instance["status"], instance["metadata"]["generation"].as_i64().unwrap_or_default());
    let earlier: Vec<Condition> = serde_json::from_value(old["conditions"].clone()).unwrap_or_default();
    let verdict = |hitch: Option<&Hitch>| match hitch {
        Some(hitch) => {
            Condition::ready((Truth::False, &format!("{:?}", hitch.reason), &hitch.message), generation, &earlier, now)
        }
        None => Condition::ready((Truth::True, "Converged", "all its resources are ready"), generation, &earlier, now),
    };
    let given = evaluation.map(Evaluation::status);
    // While it waits, a field may fail only for now, as one that divides by a count does.
    let failure = given.as_ref().and_then(|it| Some(Hitch::new(Reason::EvaluationFailed, it.error.clone()?)));
    let hitch = hitch.or(failure.as_ref());
    let mut ready = verdict(hitch);
    let mut has_failed = hitch.is_some_and(|hitch| hitch.reason < Reason::Stuck);
    let (status, reason, message) = (format!("{:?}", ready.status), ready.reason.clone(), ready.message.clone());
    let own = evaluation
        .and_then(|it| it.conditions(&Given { type_: "Ready".into(), status, reason, message, ..Given::default() }));
    let keeps_earlier = own.as_ref().map_or(evaluation.is_none(), |own| own.is_partial);
    if let Some(error) = own.as_ref().and_then(|own| own.error.clone()).filter(|_| !has_failed) {
        (ready, has_failed) = (verdict(Some(&Hitch::new(Reason::EvaluationFailed, error))), true);
    }
    let mut conditions = vec![ready];
    for given in own.iter().flat_map(|own| &own.found) {
        let truth = serde_json::from_value(json!(given.status)).unwrap_or_default();
        let condition = Condition::new(&given.type_, (truth, &given.reason, &given.message), generation, &earlier, now);
        match given.type_.as_str() {
            // A fault is told whatever the Blueprint says.
            "Ready" if has_failed => {}
            "Ready" => conditions[0] = condition,
            _ => conditions.push(condition),
        }
    }
    let is_missing = |old: &&Condition| keeps_earlier && conditions.iter().all(|new| new.r#type != old.r#type);
    conditions.extend(Vec::from_iter(earlier.iter().filter(is_missing).cloned()));
    let state = match hitch {
        _ if !metadata(instance, "deletionTimestamp").is_empty() => "DELETING",
        _ if has_failed => "ERROR",
        Some(_) => "IN_PROGRESS",
        None => "ACTIVE",
    };
    let mut status = given.map_or_else(|| old.as_object().cloned().unwrap_or_default(), |given| given.fields);
    let fields =
        [("state", json!(state)), ("observedGeneration", json!(generation)), ("conditions", json!(conditions))];
    status.extend(fields.into_iter().chain([(parts::FIELD, json!(parts))]).map(|(name, it)| (name.into(), it)));
    status
}

#[cfg(test)]
mod tests {
    use setpoint_blueprint::{Draft, Served};

    use super::*;

    /// Each condition of an instance whose Blueprint has these, after a visit in which its one resource was not read.
    fn conditions(expressions: &[&str], hitch: Option<Reason>) -> (Value, String) {
        let schema =
            json!({"apiVersion": "v1", "kind": "App", "spec": {"on": "string"}, "status": {"conditions": expressions}});
        let template = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}});
        let draft =
            Draft::parse(&json!({"schema": schema, "resources": [{"id": "map", "template": template}]})).unwrap();
        let graph = draft.compile(&|_, _| Some(Served { namespaced: true, schema: None })).unwrap();
        let earlier = json!({"conditions": [{"type": "Old", "status": "True"}]});
        let instance = json!({"metadata": {"name": "a"}, "spec": {"on": "True"}, "status": earlier});
        let hitch = hitch.map(|reason| Hitch::new(reason, String::new()));
        let status = status(&instance, &[], hitch.as_ref(), Some(&graph.evaluate(&instance)), Time::default());
        let each =
            status["conditions"].as_array().unwrap().iter().map(|it| format!("{}={} ", it["type"], it["status"]));
        (status["state"].clone(), String::from_iter(each).replace('"', ""))
    }

    #[test]
    fn a_blueprints_own_conditions_join_ready_and_hide_no_fault() {
        let given = |name, status| {
            format!("${{runtime.newCondition({{type: '{name}', status: {status}, reason: 'A', message: ''}})}}")
        };
        let (up, ready, late) = (given("Up", "schema.spec.on"), given("Ready", "'True'"), given("Late", "map.data.a"));
        assert_eq!(conditions(&[&up], None), ("ACTIVE".into(), "Ready=True Up=True ".into()));
        assert_eq!(conditions(&[&late], Some(Reason::Stuck)), ("IN_PROGRESS".into(), "Ready=False Old=True ".into()));
        assert_eq!(conditions(&[&ready], Some(Reason::Progressing)).1, "Ready=True ");
        assert_eq!(conditions(&[&ready], Some(Reason::NameTaken)), ("ERROR".into(), "Ready=False ".into()));
    }
}
