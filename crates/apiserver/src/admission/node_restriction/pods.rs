//! A node reports on its own pods and removes them. It creates only mirror pods.

use setpoint_api::core::v1::{Node, Pod, Volume};
use setpoint_kinds::{is_mirror, uses};

use super::{Verdict, Write};
use crate::admission::Operation;

pub(super) fn check(write: &Write) -> Verdict {
    let request = write.request;
    match (request.place.subresource, request.operation, write.old(), write.sent()) {
        ("", Operation::Create(_), _, Some(sent)) => check_new(write, sent),
        ("", Operation::Delete(_), Some(old), _) => check_own(write, old),
        ("status", Operation::Update(_), Some(old), Some(sent)) => check_status(write, old, sent),
        ("eviction", Operation::Create(_), ..) => check_own(write, &write.find(request.name)?),
        _ => Err(write.refuse("may only create, delete and evict pods, and write their status")),
    }
}

pub(super) fn check_own(write: &Write, pod: &Pod) -> Verdict {
    write.require(pod.spec.node_name == write.node, "may only act for pods that have its name as spec.nodeName")
}

/// Labels would draw a Service's traffic, and the names of claims would let the node read those claims.
fn check_status(write: &Write, old: &Pod, sent: &Pod) -> Verdict {
    check_own(write, old)?;
    write.require(sent.metadata.labels == old.metadata.labels, "cannot update labels through pod status")?;
    let keeps_claims = sent.status.resource_claim_statuses == old.status.resource_claim_statuses
        && sent.status.extended_resource_claim_status == old.status.extended_resource_claim_status;
    write.require(keeps_claims, "cannot change which resource claims a pod has")
}

fn check_new(write: &Write, pod: &Pod) -> Verdict {
    let otherwise = "can only create mirror pods, with the annotation kubernetes.io/config.mirror";
    write.require(is_mirror(&pod.metadata), otherwise)?;
    check_own(write, pod)?;
    let [owner] = &pod.metadata.owner_references[..] else {
        return Err(write.refuse("must be the one owner of its mirror pods"));
    };
    let is_node = (&*owner.api_version, &*owner.kind, &*owner.name) == ("v1", "Node", write.node);
    write.require(is_node && owner.controller == Some(true), "must be the controller of its mirror pods")?;
    write.require(owner.block_owner_deletion != Some(true), "must not set blockOwnerDeletion")?;
    let node: Node = write.find(write.node)?;
    write.require(owner.uid == node.metadata.uid, "has another uid than the pod's owner")?;

    if let Some((kind, name)) = uses::of_pod(pod).first() {
        return Err(write.refuse(format_args!("cannot create a pod that uses the {kind:?} {name:?}")));
    }
    write.require(pod.spec.resource_claims.is_empty(), "cannot create a pod that has resource claims")?;
    match pod.spec.volumes.iter().find(|volume| needs_the_api(volume)) {
        Some(Volume { name, .. }) => {
            Err(write.refuse(format_args!("cannot create a pod whose volume {name:?} needs the API")))
        }
        None => Ok(()),
    }
}

fn needs_the_api(Volume { volume_source: source, .. }: &Volume) -> bool {
    macro_rules! is_any {
        ($($kind:ident)*) => { $(source.$kind.is_some())||* };
    }
    is_any!(config_map secret csi glusterfs persistent_volume_claim ephemeral azure_file)
        || source.projected.iter().flat_map(|it| it.sources()).any(|part| part.downward_api.is_none())
}
