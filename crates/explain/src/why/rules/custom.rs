//! Any other kind, by the conventions of conditions and ownership.

use serde_json::Value;
use setpoint_api::Untyped;

use super::super::Cause;
use super::super::world::World;
use super::status::{Condition, changed_at, unobserved};
use super::{Verdict, explain, some, trouble, worst};
use crate::text::brief;

/// The first of these that an object has says whether it is well.
const GOOD: [&str; 7] = ["Ready", "Available", "Healthy", "Succeeded", "Programmed", "Accepted", "Synced"];
const BAD: [&str; 4] = ["Stalled", "Degraded", "Failed", "Error"];

pub(super) fn judge(world: &World, object: &Untyped) -> Verdict {
    let (conditions, status) = (Condition::all_of(object), object.content.get("status").unwrap_or(&Value::Null));
    let main = GOOD.iter().find_map(|name| conditions.iter().find(|it| it.type_ == *name));
    let observed = status["observedGeneration"].as_i64().or(main.and_then(|it| it.generation));
    let controller = format!("the controller of {}", object.type_meta.kind);
    if let Some(verdict) = observed.and_then(|observed| unobserved(world, &object.metadata, observed, &controller)) {
        return Some(verdict);
    }
    let bad = conditions.iter().find(|it| BAD.contains(&&*it.type_) && it.status == "True");
    let reported = bad.or(main.filter(|it| it.status != "True")).map(Condition::reported).or_else(|| {
        let phase =
            status["phase"].as_str().filter(|phase| main.is_none() && (*phase == "Pending" || BAD.contains(phase)))?;
        let message = brief(status["message"].as_str().unwrap_or_default());
        Some(Cause::Reported { condition: format!("the phase {phase}"), message }.since(changed_at(&object.metadata)))
    });
    let parts = || worst(world.all_owned(&object.metadata).into_iter().flat_map(|part| explain(world, part)).collect());
    match reported {
        Some(reported) => Some(("it is not ready".into(), some(trouble(parts())).unwrap_or(reported))),
        // Its controller knows best which of its parts matter.
        None if main.is_some() => None,
        None => Some(("not all of its parts have converged".into(), parts())),
    }
}
