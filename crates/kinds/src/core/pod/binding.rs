//! Assigning a pod to a node.

use setpoint_api::Kind;
use setpoint_api::core::v1::{Binding, ObjectReference, Pod, PodCondition};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::table::Resource;

use crate::facets::Facet;
use crate::{Context, Problems, Refusal};

/// The `binding` subresource.
pub(crate) type PodBinding = Bind<false>;
/// The `bindings` resource, which does the same to the pod that its body names.
pub(crate) type Bindings = Bind<true>;

pub(crate) struct Bind<const OWN_RESOURCE: bool>;

impl<const OWN_RESOURCE: bool> Facet for Bind<OWN_RESOURCE> {
    type Stored = Pod;
    type Shown = Binding;
    const RESOURCE: &'static Resource = if OWN_RESOURCE { Binding::RESOURCE } else { Pod::RESOURCE };
    const SUBRESOURCE: &'static str = if OWN_RESOURCE { "" } else { "binding" };

    fn show(pod: Pod) -> Binding {
        Binding {
            metadata: ObjectMeta::named(&pod.metadata.namespace, &pod.metadata.name),
            target: ObjectReference { kind: "Node".into(), name: pod.spec.node_name, ..ObjectReference::default() },
            ..Binding::default()
        }
    }

    fn accept(sent: Binding, old: Option<&Pod>, context: &Context) -> Result<Pod, Refusal> {
        Refusal::unless_valid(|problems| {
            if !sent.target.kind.is_empty() {
                problems.at("target.kind").one_of(&sent.target.kind, &["Node"]);
            }
            problems.at("target.name").present(&sent.target.name);
        })?;
        let old = old.ok_or(Refusal::Missing)?;
        if let Some(why) = obstacle(&sent.metadata, old) {
            return Err(Refusal::Conflict(format!("pod {} {why}", old.metadata.name)));
        }
        let mut pod = old.clone();
        pod.spec.node_name = sent.target.name;
        pod.metadata.annotations.extend(sent.metadata.annotations);
        pod.status.set_condition(PodCondition {
            type_: "PodScheduled".into(),
            status: "True".into(),
            last_transition_time: context.now,
            ..PodCondition::default()
        });
        Ok(pod)
    }

    /// A binding changes only what `accept` has checked, and the metadata.
    fn validate(_: &Pod, _: Option<&Pod>, _: &Context, _: &Problems) {}
}

fn obstacle(binding: &ObjectMeta, pod: &Pod) -> Option<String> {
    Some(if binding.uid != pod.metadata.uid {
        format!("has the uid {}, not the one in the binding", pod.metadata.uid)
    } else if pod.metadata.is_deleting() {
        "is being deleted".into()
    } else if !pod.spec.node_name.is_empty() {
        format!("is already assigned to node {:?}", pod.spec.node_name)
    } else if !pod.spec.scheduling_gates.is_empty() {
        "still has scheduling gates".into()
    } else {
        return None;
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::pod;
    use super::*;
    use crate::testing::{now, update};

    #[test]
    fn it_sets_the_node_the_annotations_and_the_condition() {
        let binding = json!({"metadata": {"annotations": {"k": "v"}}, "target": {"name": "one"}});
        let bound = update::<Bindings>(&pod(json!({})).stored(), binding).stored();
        assert_eq!((&*bound.spec.node_name, &*bound.metadata.annotations["k"]), ("one", "v"));
        assert!(bound.status.holds("PodScheduled"));
        assert_eq!(bound.metadata.generation, 1);
    }

    #[test]
    fn only_a_free_pod_can_be_bound() {
        let (free, to_one) = (pod(json!({})).stored(), json!({"target": {"name": "one"}}));
        let mut deleted = free.clone();
        deleted.metadata.deletion_timestamp = Some(now());
        let other = json!({"metadata": {"uid": "other"}, "target": {"name": "one"}});
        for (old, binding, expected) in [
            (pod(json!({"nodeName": "two"})).stored(), &to_one, "refused: pod a is already assigned to node \"two\""),
            (
                pod(json!({"schedulingGates": [{"name": "g"}]})).stored(),
                &to_one,
                "refused: pod a still has scheduling gates",
            ),
            (deleted, &to_one, "refused: pod a is being deleted"),
            (free.clone(), &other, "refused: pod a has the uid uid-a, not the one in the binding"),
            (free, &json!({"target": {"kind": "Pod"}}), "target.kind NotSupported, target.name Required"),
        ] {
            assert_eq!(update::<PodBinding>(&old, binding.clone()).problems(), expected);
        }
    }
}
