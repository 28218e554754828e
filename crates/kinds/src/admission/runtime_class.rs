//! RuntimeClass: a new pod takes on its class's overhead, node selector and tolerations.

use std::sync::Arc;

use setpoint_api::Object;
use setpoint_api::core::v1::{Pod, PodSpec, Toleration};
use setpoint_api::node::v1::RuntimeClass;

use super::{Request, Verdict, forbid};
use crate::Refusal;

/// Each toleration is compared with every other, so a longer list keeps its redundant ones.
const MAX_PRUNED: usize = 1000;
const WRONG_OVERHEAD: &str = "spec.overhead must be that of the pod's RuntimeClass; leave it out";

pub(super) fn mutate(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = sent.downcast_mut().filter(|_| request.creates()) else { return Ok(()) };
    let Some(class) = class_of(spec, request)? else { return Ok(()) };
    if let Some(overhead) = &class.overhead {
        if !spec.overhead.is_empty() && spec.overhead != overhead.pod_fixed {
            return forbid(WRONG_OVERHEAD);
        }
        spec.overhead.clone_from(&overhead.pod_fixed);
    }
    let Some(scheduling) = &class.scheduling else { return Ok(()) };
    for (key, value) in &scheduling.node_selector {
        if spec.node_selector.entry(key.clone()).or_insert_with(|| value.clone()) != value {
            return forbid(format_args!("its RuntimeClass needs spec.nodeSelector[{key}] to be {value:?}"));
        }
    }
    spec.tolerations.extend_from_slice(&scheduling.tolerations);
    if spec.tolerations.len() <= MAX_PRUNED {
        spec.tolerations = without_redundant(&spec.tolerations);
    }
    Ok(())
}

pub(super) fn validate(new: &dyn Object, request: &Request) -> Verdict {
    let Some(Pod { spec, .. }) = new.downcast_ref().filter(|_| request.creates()) else { return Ok(()) };
    let class = class_of(spec, request)?;
    let overhead = class.as_ref().and_then(|class| class.overhead.as_ref());
    let agrees = overhead.map_or(spec.overhead.is_empty(), |overhead| overhead.pod_fixed == spec.overhead);
    if agrees { Ok(()) } else { forbid(WRONG_OVERHEAD) }
}

fn class_of(spec: &PodSpec, request: &Request) -> Result<Option<Arc<RuntimeClass>>, Refusal> {
    let Some(name) = &spec.runtime_class_name else { return Ok(None) };
    match request.get("", name) {
        None => forbid(format_args!("RuntimeClass {name:?} not found")),
        found => Ok(found),
    }
}

fn without_redundant(all: &[Toleration]) -> Vec<Toleration> {
    let mut kept = Vec::new();
    for (position, one) in all.iter().enumerate() {
        let later = all.iter().skip(position + 1).filter(|later| *later != one);
        if !kept.iter().chain(later).any(|other| covers(other, one)) {
            kept.push(one.clone());
        }
    }
    kept
}

/// Whether `wide` tolerates all that `narrow` does, for at least as long.
fn covers(wide: &Toleration, narrow: &Toleration) -> bool {
    let matches = match wide.operator.as_str() {
        "Exists" => wide.key.is_empty() || wide.key == narrow.key,
        "Equal" | "" => narrow.operator == "Equal" && (&wide.key, &wide.value) == (&narrow.key, &narrow.value),
        _ => false,
    };
    let limit = wide.toleration_seconds.filter(|_| wide.effect == "NoExecute");
    let lasts = limit.is_none_or(|limit| narrow.toleration_seconds.is_some_and(|seconds| seconds <= limit));
    wide == narrow || (matches && lasts && (wide.effect.is_empty() || wide.effect == narrow.effect))
}
