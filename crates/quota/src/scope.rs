//! The scopes that narrow a quota to some pods or volume claims.

use std::borrow::Cow;
use std::collections::BTreeSet;

use setpoint_api::core::v1::{
    Affinity, PersistentVolumeClaim, Pod, PodAffinityTerm, ResourceQuotaSpec, ScopedResourceSelectorRequirement,
    WeightedPodAffinityTerm,
};

/// The names of all scopes.
pub const SCOPES: [&str; 7] = [
    "BestEffort",
    "NotBestEffort",
    "Terminating",
    "NotTerminating",
    "CrossNamespacePodAffinity",
    "PriorityClass",
    "VolumeAttributesClass",
];

/// All that an object must meet to count against `quota`, whether written in `scopes` or in `scopeSelector`.
pub fn scopes_of(quota: &ResourceQuotaSpec) -> impl Iterator<Item = Cow<'_, ScopedResourceSelectorRequirement>> {
    let plain = quota.scopes.iter().map(|name| ScopedResourceSelectorRequirement {
        scope_name: name.clone(),
        operator: "Exists".into(),
        values: Vec::new(),
    });
    let selected = quota.scope_selector.iter().flat_map(|selector| &selector.match_expressions);
    plain.map(Cow::Owned).chain(selected.map(Cow::Borrowed))
}

/// What scopes ask about an object.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Traits {
    Pod {
        has_deadline: bool,
        is_best_effort: bool,
        crosses_namespaces: bool,
        priority_class: String,
    },
    /// While a claim moves between attributes classes, it is in each of them.
    VolumeClaim {
        classes: BTreeSet<String>,
    },
    /// Other kinds are in no scope.
    None,
}

impl Traits {
    pub(crate) fn of_pod(pod: &Pod) -> Self {
        Self::Pod {
            has_deadline: pod.spec.active_deadline_seconds.is_some_and(|seconds| seconds >= 0),
            is_best_effort: pod.status.qos_class == "BestEffort",
            crosses_namespaces: pod.spec.affinity.as_deref().is_some_and(crosses_namespaces),
            priority_class: pod.spec.priority_class_name.clone(),
        }
    }

    pub(crate) fn of_volume_claim(claim: &PersistentVolumeClaim) -> Self {
        let (spec, status) = (&claim.spec, &claim.status);
        let target = status.modify_volume_status.as_ref().map(|change| &change.target_volume_attributes_class_name);
        let named = spec.volume_attributes_class_name.iter().chain(&status.current_volume_attributes_class_name);
        Self::VolumeClaim { classes: named.chain(target).filter(|name| !name.is_empty()).cloned().collect() }
    }

    pub(crate) fn meet(&self, scope: &ScopedResourceSelectorRequirement) -> bool {
        match (self, &*scope.scope_name) {
            (Self::Pod { has_deadline, .. }, "Terminating") => *has_deadline,
            (Self::Pod { has_deadline, .. }, "NotTerminating") => !has_deadline,
            (Self::Pod { is_best_effort, .. }, "BestEffort") => *is_best_effort,
            (Self::Pod { is_best_effort, .. }, "NotBestEffort") => !is_best_effort,
            (Self::Pod { crosses_namespaces, .. }, "CrossNamespacePodAffinity") => *crosses_namespaces,
            (Self::Pod { priority_class, .. }, "PriorityClass") => selects(scope, priority_class),
            (Self::VolumeClaim { classes }, "VolumeAttributesClass") if classes.is_empty() => selects(scope, ""),
            (Self::VolumeClaim { classes }, "VolumeAttributesClass") => classes.iter().any(|it| selects(scope, it)),
            _ => false,
        }
    }
}

/// `class` is empty for none.
fn selects(scope: &ScopedResourceSelectorRequirement, class: &str) -> bool {
    let is_listed = !class.is_empty() && scope.values.iter().any(|value| value == class);
    match &*scope.operator {
        "In" => is_listed,
        "NotIn" => !is_listed,
        "Exists" => !class.is_empty(),
        "DoesNotExist" => class.is_empty(),
        _ => false,
    }
}

fn crosses_namespaces(affinity: &Affinity) -> bool {
    let any = |required: &[PodAffinityTerm], preferred: &[WeightedPodAffinityTerm]| {
        let mut terms = required.iter().chain(preferred.iter().map(|weighted| &weighted.pod_affinity_term));
        terms.any(|term| !term.namespaces.is_empty() || term.namespace_selector.is_some())
    };
    affinity.pod_affinity.as_ref().is_some_and(|it| {
        any(
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    }) || affinity.pod_anti_affinity.as_ref().is_some_and(|it| {
        any(
            &it.required_during_scheduling_ignored_during_execution,
            &it.preferred_during_scheduling_ignored_during_execution,
        )
    })
}
