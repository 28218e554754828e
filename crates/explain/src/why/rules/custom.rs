//! Any other kind, by the conventions of conditions and ownership.

use serde_json::Value;
use setpoint_api::{Object, Untyped};
use setpoint_convergence::conditions::{BAD, GOOD};
use setpoint_reconcile::Key;

use super::super::world::World;
use super::super::{Cause, Finding};
use super::status::{Condition, awaited, changed_at, unobserved};
use super::{Verdict, explain, some, trouble, worst};
use crate::text::brief;

/// The reasons of Setpoint's own controllers that only a person can end.
const FINAL: [&str; 17] = [
    "BlueprintInvalid",
    "BreakingChange",
    "Drifted",
    "EvaluationFailed",
    "InstancesRemain",
    "InvalidCommit",
    "InvalidInputs",
    "InvalidSpec",
    "KindTaken",
    "NameTaken",
    "NamespaceDeleted",
    "NoClusters",
    "RolledBack",
    "ServiceAccountMissing",
    "Stuck",
    "Suspended",
    "WaitingForApproval",
];

pub(super) fn judge(world: &World, object: &Untyped) -> Verdict {
    let (conditions, status) = (Condition::all_of(object), object.content.get("status").unwrap_or(&Value::Null));
    let main = GOOD.iter().find_map(|name| conditions.iter().find(|it| it.type_ == *name));
    let observed = status["observedGeneration"].as_i64().or(main.and_then(|it| it.generation));
    let controller = format!("the controller of {}", object.type_meta.kind);
    if let Some(verdict) = observed.and_then(|observed| unobserved(world, &object.metadata, observed, &controller)) {
        return Some(verdict);
    }
    let is_bad = |it: &&Condition| {
        (BAD.contains(&&*it.type_) && it.status == "True") || (GOOD.contains(&&*it.type_) && it.status == "False")
    };
    let bad = conditions.iter().find(is_bad);
    let reported = bad.or(main.filter(|it| it.status != "True")).map(|it| reported(object, it)).or_else(|| {
        let phase =
            status["phase"].as_str().filter(|phase| main.is_none() && (*phase == "Pending" || BAD.contains(phase)))?;
        let message = brief(status["message"].as_str().unwrap_or_default());
        Some(Cause::Reported { condition: format!("the phase {phase}"), message }.since(changed_at(&object.metadata)))
    });
    let parts = || worst(parts_of(world, object).into_iter().flat_map(|part| explain(world, part)).collect());
    match reported {
        Some(reported) => Some(("it is not ready".into(), some(trouble(parts())).unwrap_or(reported))),
        // Its controller knows best which of its parts matter.
        None if main.is_some() => None,
        None if status.is_null() && others_have_a_status(world, object) => {
            Some(("it has no status".into(), awaited(world, &controller, object.metadata.creation_timestamp)))
        }
        None => Some(("not all of its parts have converged".into(), parts())),
    }
}

pub(super) fn reported(object: &Untyped, condition: &Condition) -> Vec<Finding> {
    let is_instance = object.content.get("status").is_some_and(|status| status["blueprintParts"].is_array());
    match &*condition.reason {
        reason if (is_own(object) || is_instance) && FINAL.contains(&reason) => {
            Cause::NeedsChange { message: condition.detail() }.since(condition.since)
        }
        // Not for an instance, which can wait for ever on a `readyWhen` that never holds.
        "Progressing" if is_own(object) => Cause::AtWork { message: brief(&condition.message) }.since(condition.since),
        _ => condition.reported(),
    }
}

fn is_own(object: &Untyped) -> bool {
    object.type_meta.api_version.starts_with("setpoint.dev/")
}

/// What it owns. Setpoint's own kinds, and those of Blueprints, also name what they cannot own.
pub(super) fn parts_of<'a>(world: &'a World, object: &Untyped) -> Vec<&'a dyn Object> {
    let is_own = is_own(object);
    let list = object.content.get("status").map(|status| &status[if is_own { "waitingFor" } else { "blueprintParts" }]);
    let named = list.and_then(Value::as_array).into_iter().flatten();
    let find = |it: &Value| {
        let [api_version, kind, namespace, name] =
            ["apiVersion", "kind", "namespace", "name"].map(|field| it[field].as_str().unwrap_or_default());
        world.get_any(world.discovery.find(api_version, kind)?, &Key::new(namespace, name)).ok()
    };
    let (mut parts, uid) = (world.all_owned(&object.metadata), &object.metadata.uid);
    let is_owned = |part: &&dyn Object| part.metadata().owner_references.iter().any(|owner| owner.uid == *uid);
    let is_ownable = |it: &&Value| {
        !is_own && ["", it["namespace"].as_str().unwrap_or_default()].contains(&&*object.metadata.namespace)
    };
    parts.extend(named.filter(|it| !is_ownable(it)).filter_map(find).filter(|part| !is_owned(part)));
    parts
}

/// Many kinds never get one, even if their definition allows it.
fn others_have_a_status(world: &World, object: &Untyped) -> bool {
    let kind = world.discovery.find(&object.type_meta.api_version, &object.type_meta.kind);
    let others = kind.and_then(|kind| world.list_any(kind, &object.metadata.namespace)).unwrap_or_default();
    others.iter().filter_map(|it| it.downcast_ref::<Untyped>()).any(|it| it.content.contains_key("status"))
}
