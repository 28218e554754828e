//! Priority: a pod's priority and preemption policy come from its class, and only one class is the default.

use std::sync::Arc;

use setpoint_api::Object;
use setpoint_api::core::v1::Pod;
use setpoint_api::scheduling::v1::PriorityClass;

use super::{Request, Verdict, forbid};

pub(super) fn mutate(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = sent.downcast_mut().filter(|_| request.is_whole()) else { return Ok(()) };
    if let Some(old) = request.old::<Pod>() {
        spec.priority = spec.priority.or(old.spec.priority);
        spec.preemption_policy = spec.preemption_policy.take().or_else(|| old.spec.preemption_policy.clone());
        return Ok(());
    }
    let class = match spec.priority_class_name.as_str() {
        "" => default_class(request),
        name => match request.get::<PriorityClass>("", name) {
            None => return forbid(format_args!("no PriorityClass with name {name} was found")),
            found => found,
        },
    };
    let value = class.as_ref().map_or(0, |class| class.value);
    let policy = class.as_ref().and_then(|class| class.preemption_policy.as_deref()).unwrap_or("PreemptLowerPriority");
    if let Some(given) = spec.priority.filter(|given| *given != value) {
        return forbid(format_args!("spec.priority is {given}, but priorityClassName makes it {value}; leave it out"));
    }
    if let Some(given) = spec.preemption_policy.as_ref().filter(|given| *given != policy) {
        return forbid(format_args!("spec.preemptionPolicy is {given:?}, but priorityClassName makes it {policy}"));
    }
    (spec.priority, spec.preemption_policy) = (Some(value), Some(policy.into()));
    spec.priority_class_name = class.map(|class| class.metadata.name.clone()).unwrap_or_default();
    Ok(())
}

pub(super) fn validate(new: &dyn Object, request: &Request) -> Verdict {
    let Some(new) = new.downcast_ref::<PriorityClass>().filter(|class| class.global_default) else { return Ok(()) };
    match default_class(request).filter(|other| request.creates() || other.metadata.name != new.metadata.name) {
        Some(other) => forbid(format_args!("the PriorityClass {} is the default already", other.metadata.name)),
        None => Ok(()),
    }
}

/// Two classes that are written at once can both become the default. The lower one then counts.
fn default_class(request: &Request) -> Option<Arc<PriorityClass>> {
    request.list::<PriorityClass>("").filter(|class| class.global_default).min_by_key(|class| class.value)
}
