//! The scheduling fields that no rule evaluates. None of them is passed over in silence.

use setpoint_api::core::v1::PodSpec;

use crate::cluster::Term;

/// Each term and constraint costs an attempt some time and memory for each node.
const MAX_TERMS: usize = 256;

/// The fields with a demand that might be broken on any node. A pod that sets one is not placed.
pub(crate) fn demands(spec: &PodSpec) -> Vec<&'static str> {
    let volumes = || spec.volumes.iter().map(|volume| &volume.volume_source);
    those_set([
        ("spec.volumes[].persistentVolumeClaim", volumes().any(|source| source.persistent_volume_claim.is_some())),
        ("spec.volumes[].ephemeral", volumes().any(|source| source.ephemeral.is_some())),
        // Two pods on one node may not both write to such a disk.
        ("spec.volumes[].awsElasticBlockStore", volumes().any(|source| source.aws_elastic_block_store.is_some())),
        ("spec.volumes[].gcePersistentDisk", volumes().any(|source| source.gce_persistent_disk.is_some())),
        ("spec.volumes[].iscsi", volumes().any(|source| source.iscsi.is_some())),
        ("spec.volumes[].rbd", volumes().any(|source| source.rbd.is_some())),
        ("spec.resourceClaims", !spec.resource_claims.is_empty()),
        ("more than 256 terms in spec.affinity about other pods", Term::written_in(spec).count() > MAX_TERMS),
        ("more than 256 spec.topologySpreadConstraints", spec.topology_spread_constraints.len() > MAX_TERMS),
    ])
}

fn those_set<const N: usize>(fields: [(&'static str, bool); N]) -> Vec<&'static str> {
    fields.into_iter().filter_map(|(field, set)| set.then_some(field)).collect()
}
