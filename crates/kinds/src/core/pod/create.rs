//! What the server writes into a pod once, when it is created.

use setpoint_api::core::v1::{Pod, PodAffinityTerm, PodCondition, PodSpec, PodStatus, WeightedPodAffinityTerm};
use setpoint_api::meta::v1::{LabelSelector, LabelSelectorRequirement};
use setpoint_api::{Map, Time};

use super::{amounts, annotations, gates};

pub(super) fn prepare(pod: &mut Pod, now: Time) {
    pod.metadata.generation = 1;
    gates::drop_disabled(&mut pod.spec);
    pod.status =
        PodStatus { phase: "Pending".into(), qos_class: amounts::qos_class(&pod.spec).into(), ..PodStatus::default() };
    if !pod.spec.scheduling_gates.is_empty() {
        pod.status.conditions.push(PodCondition {
            type_: "PodScheduled".into(),
            status: "False".into(),
            reason: "SchedulingGated".into(),
            message: "The pod is not scheduled until its scheduling gates are removed".into(),
            last_transition_time: now,
            ..PodCondition::default()
        });
    }
    resolve_label_keys(&mut pod.spec, &pod.metadata.labels);
    annotations::adopt_app_armor(pod);
}

/// Turns `matchLabelKeys` and `mismatchLabelKeys` into requirements on the values that the pod's own labels have.
fn resolve_label_keys(spec: &mut PodSpec, labels: &Map<String>) {
    let require = |selector: &mut Option<Box<LabelSelector>>, operator: &str, keys: &[String]| {
        let Some(selector) = selector else { return };
        let own = keys.iter().filter_map(|key| labels.get_key_value(key));
        selector.match_expressions.extend(own.map(|(key, value)| LabelSelectorRequirement {
            key: key.clone(),
            operator: operator.into(),
            values: vec![value.clone()],
        }));
    };
    let resolve = |required: &mut [PodAffinityTerm], preferred: &mut [WeightedPodAffinityTerm]| {
        for term in required.iter_mut().chain(preferred.iter_mut().map(|weighted| &mut weighted.pod_affinity_term)) {
            require(&mut term.label_selector, "In", &term.match_label_keys);
            require(&mut term.label_selector, "NotIn", &term.mismatch_label_keys);
        }
    };
    if let Some(near) = spec.affinity.as_mut().and_then(|affinity| affinity.pod_affinity.as_deref_mut()) {
        resolve(
            &mut near.required_during_scheduling_ignored_during_execution,
            &mut near.preferred_during_scheduling_ignored_during_execution,
        );
    }
    if let Some(apart) = spec.affinity.as_mut().and_then(|affinity| affinity.pod_anti_affinity.as_deref_mut()) {
        resolve(
            &mut apart.required_during_scheduling_ignored_during_execution,
            &mut apart.preferred_during_scheduling_ignored_during_execution,
        );
    }
    for spread in &mut spec.topology_spread_constraints {
        require(&mut spread.label_selector, "In", &spread.match_label_keys);
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::to_value;

    use super::super::testing::pod;

    #[test]
    fn a_gated_pod_says_why_it_waits() {
        let status = pod(json!({"schedulingGates": [{"name": "hold"}]})).stored().status;
        assert_eq!((&*status.phase, &*status.conditions[0].reason), ("Pending", "SchedulingGated"));
    }

    #[test]
    fn label_keys_become_requirements_if_the_pod_has_those_labels() {
        let term = json!({"topologyKey": "zone", "labelSelector": {}, "mismatchLabelKeys": ["app", "absent"]});
        let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]});
        let spec = to_value(&pod(json!({"affinity": {"podAntiAffinity": terms}})).stored().spec);
        let term = &spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"][0];
        let expected = json!({"matchExpressions": [{"key": "app", "operator": "NotIn", "values": ["shop"]}]});
        assert_eq!(term["labelSelector"], expected);
    }
}
