//! What controllers have said of an object, and whether they have said anything.

use serde_json::Value;
use setpoint_api::coordination::v1::Lease;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Object, Time, json};

use super::super::world::World;
use super::super::{Cause, Finding};
use super::Verdict;
use crate::text::{brief, joined};

pub(super) const CONTROLLER_MANAGER: &str = "kube-controller-manager";
/// In seconds. A controller that runs has acted long before.
const PATIENCE: u64 = 30;

/// Of any kind.
pub(super) struct Condition {
    pub(super) type_: String,
    pub(super) status: String,
    pub(super) reason: String,
    pub(super) message: String,
    pub(super) since: Time,
    pub(super) generation: Option<i64>,
}

impl Condition {
    pub(super) fn all_of(object: &dyn Object) -> Vec<Self> {
        let whole: Value = serde_json::from_slice(&json::to_vec(object)).unwrap_or_default();
        let read = |condition: &Value| {
            let [type_, status, reason, message, since] = ["type", "status", "reason", "message", "lastTransitionTime"]
                .map(|field| condition[field].as_str().unwrap_or_default().to_owned());
            let (since, generation) = (since.parse().unwrap_or_default(), condition["observedGeneration"].as_i64());
            Self { type_, status, reason, message, since, generation }
        };
        whole["status"]["conditions"].as_array().into_iter().flatten().map(read).collect()
    }

    pub(super) fn find(object: &dyn Object, type_: &str, status: &str) -> Option<Self> {
        Self::all_of(object).into_iter().find(|it| it.type_ == type_ && it.status == status)
    }

    pub(super) fn detail(&self) -> String {
        brief(&joined(&[&self.reason, &self.message]))
    }

    pub(super) fn reported(&self) -> Vec<Finding> {
        let condition = format!("{}={}", self.type_, self.status);
        Cause::Reported { condition, message: self.detail() }.since(self.since)
    }
}

/// When anything but its status was last written.
pub(super) fn changed_at(object: &ObjectMeta) -> Time {
    let writes = object.managed_fields.iter().filter(|entry| entry.subresource != "status");
    writes.filter_map(|entry| entry.time).chain([object.creation_timestamp]).max().unwrap_or_default()
}

pub(super) fn is_overdue(world: &World, since: Time) -> bool {
    world.now.since(since).as_secs() > PATIENCE
}

/// For an object whose status is of an earlier generation.
pub(super) fn unobserved(world: &World, object: &ObjectMeta, observed: i64, controller: &str) -> Verdict {
    (observed < object.generation)
        .then(|| ("its latest change has not been seen".into(), awaited(world, controller, changed_at(object))))
}

/// For a step that `controller` takes at once, and that has been due `since` then.
pub(super) fn awaited(world: &World, controller: &str, since: Time) -> Vec<Finding> {
    if is_overdue(world, since) || has_no_leader(world, controller) {
        Cause::ControllerDown { controller: controller.into() }.since(since)
    } else {
        Cause::in_progress(&format!("{controller} has yet to act")).since(since)
    }
}

/// False for one that holds no election.
pub(super) fn has_no_leader(world: &World, controller: &str) -> bool {
    let lease = controller.starts_with("kube-").then(|| world.get::<Lease>("kube-system", controller).ok()).flatten();
    lease.and_then(|lease| lease.spec.renew_time).is_some_and(|renewed| is_overdue(world, renewed.into()))
}
