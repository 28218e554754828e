//! Why the API server has refused what a controller tried to create. Only its message tells.

use setpoint_api::Time;
use setpoint_api::core::v1::{PodSpec, ResourceQuota, ServiceAccount};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::scheduling::v1::PriorityClass;

use super::super::world::World;
use super::super::{Cause, Finding};
use super::{Verdict, extensions, references, status};
use crate::text::brief;

pub(super) fn judge_quota(_: &World, quota: &ResourceQuota) -> Verdict {
    let over = quota.spec.hard.iter().filter_map(|(resource, hard)| {
        let used = quota.status.used.get(resource).filter(|used| *used > hard)?;
        Some(Cause::OverQuota { resource: resource.clone(), used: used.to_string(), hard: hard.to_string() })
    });
    Some(("it is exceeded".into(), over.flat_map(|cause| cause.since(status::changed_at(&quota.metadata))).collect()))
}

/// For a controller that reports it only in an Event.
pub(super) fn in_events(world: &World, owner: &ObjectMeta, template: &PodSpec) -> Option<Vec<Finding>> {
    let event = world.warning(owner, |event| event.reason == "FailedCreate")?;
    Some(read(world, owner, template, &event.message, event.first_timestamp))
}

pub(super) fn read(world: &World, owner: &ObjectMeta, template: &PodSpec, message: &str, since: Time) -> Vec<Finding> {
    let (namespace, after) = (&owner.namespace, |phrase: &str| message.split_once(phrase).map(|(_, rest)| rest));
    if let Some((webhook, rest)) = after("failed calling webhook \"").and_then(|rest| rest.split_once('"')) {
        let message = brief(rest.trim_start_matches([':', ' ']));
        return extensions::behind_webhook(world, webhook)
            .unwrap_or_else(|| Cause::WebhookDown { webhook: webhook.into(), message }.since(since));
    }
    let quota =
        after("exceeded quota: ").or_else(|| after("failed quota: ")).and_then(|rest| rest.split_once([',', ':']));
    let (account, class) = (&template.service_account_name, &template.priority_class_name);
    let cause = match quota {
        Some((quota, rest)) => Cause::QuotaExceeded { quota: quota.into(), message: brief(rest) },
        None if world.lacks::<ServiceAccount>(namespace, account) => {
            references::missing::<ServiceAccount>(world, namespace, account)
        }
        None if world.lacks::<PriorityClass>("", class) => references::missing::<PriorityClass>(world, "", class),
        None => Cause::Refused { message: brief(after("is forbidden: ").unwrap_or(message)) },
    };
    cause.since(since)
}
