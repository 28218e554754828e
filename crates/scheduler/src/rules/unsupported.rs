//! The scheduling fields that no rule evaluates. None of them is passed over in silence.

use setpoint_api::core::v1::PodSpec;

/// The fields with a demand that might be broken on any node. A pod that sets one is not placed.
pub(crate) fn demands(spec: &PodSpec) -> Vec<&'static str> {
    let affinity = spec.affinity.as_deref();
    let (near, apart) =
        (affinity.and_then(|a| a.pod_affinity.as_ref()), affinity.and_then(|a| a.pod_anti_affinity.as_ref()));
    let volumes = || spec.volumes.iter().map(|volume| &volume.volume_source);
    those_set([
        (
            "spec.affinity.podAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            near.is_some_and(|near| !near.required_during_scheduling_ignored_during_execution.is_empty()),
        ),
        (
            "spec.affinity.podAntiAffinity.requiredDuringSchedulingIgnoredDuringExecution",
            apart.is_some_and(|apart| !apart.required_during_scheduling_ignored_during_execution.is_empty()),
        ),
        ("spec.topologySpreadConstraints with DoNotSchedule", spreads(spec, "DoNotSchedule")),
        ("spec.volumes[].persistentVolumeClaim", volumes().any(|source| source.persistent_volume_claim.is_some())),
        ("spec.volumes[].ephemeral", volumes().any(|source| source.ephemeral.is_some())),
        // Two pods on one node may not both write to such a disk.
        ("spec.volumes[].awsElasticBlockStore", volumes().any(|source| source.aws_elastic_block_store.is_some())),
        ("spec.volumes[].gcePersistentDisk", volumes().any(|source| source.gce_persistent_disk.is_some())),
        ("spec.volumes[].iscsi", volumes().any(|source| source.iscsi.is_some())),
        ("spec.volumes[].rbd", volumes().any(|source| source.rbd.is_some())),
        ("spec.resourceClaims", !spec.resource_claims.is_empty()),
    ])
}

/// The fields with a wish that any node may leave unmet. A pod that sets one is placed, with a warning.
pub(crate) fn wishes(spec: &PodSpec) -> Vec<&'static str> {
    let affinity = spec.affinity.as_deref();
    those_set([
        (
            "spec.affinity.podAffinity.preferredDuringSchedulingIgnoredDuringExecution",
            affinity
                .and_then(|affinity| affinity.pod_affinity.as_ref())
                .is_some_and(|near| !near.preferred_during_scheduling_ignored_during_execution.is_empty()),
        ),
        (
            "spec.affinity.podAntiAffinity.preferredDuringSchedulingIgnoredDuringExecution",
            affinity
                .and_then(|affinity| affinity.pod_anti_affinity.as_ref())
                .is_some_and(|apart| !apart.preferred_during_scheduling_ignored_during_execution.is_empty()),
        ),
        ("spec.topologySpreadConstraints with ScheduleAnyway", spreads(spec, "ScheduleAnyway")),
    ])
}

fn spreads(spec: &PodSpec, when_unsatisfiable: &str) -> bool {
    spec.topology_spread_constraints.iter().any(|constraint| constraint.when_unsatisfiable == when_unsatisfiable)
}

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(field, set)| set.then_some(field)).collect()
}
