//! The fields of features that Kubernetes 1.34 has switched off by default. They are dropped, never stored.

use std::collections::BTreeSet;

use setpoint_api::core::v1::{PodSpec, PodStatus};

use super::walk;

/// Drops them from a pod's or a template's spec.
pub(crate) fn drop_disabled(spec: &mut PodSpec) {
    spec.hostname_override = None;
    let images = spec.volumes.extract_if(.., |volume| volume.volume_source.image.is_some());
    let images: BTreeSet<String> = images.map(|volume| volume.name).collect();
    for volume in &mut spec.volumes {
        for part in volume.volume_source.projected.iter_mut().flat_map(|projected| projected.sources_mut()) {
            part.cluster_trust_bundle = None;
            part.pod_certificate = None;
        }
    }
    // Only a sidecar keeps a restart policy of its own.
    spec.containers_mut().iter_mut().for_each(|container| container.restart_policy = None);
    spec.ephemeral_containers.iter_mut().for_each(|it| it.ephemeral_container_common.restart_policy = None);
    walk::change(spec, |container| {
        container.restart_policy.take_if(|policy| policy != "Always");
        container.volume_mounts.retain(|mount| !images.contains(&mount.name));
        container.restart_policy_rules.clear();
        for source in container.env.iter_mut().filter_map(|variable| variable.value_from.as_mut()) {
            source.file_key_ref = None;
        }
        container.lifecycle.take_if(|hooks| {
            hooks.stop_signal.take().is_some() && hooks.post_start.is_none() && hooks.pre_stop.is_none()
        });
    });
}

pub(super) fn drop_disabled_status(status: &mut PodStatus) {
    status.extended_resource_claim_status = None;
    walk::statuses_mut(status).for_each(|container| container.allocated_resources_status.clear());
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::testing::{app, pod};

    #[test]
    fn a_pod_is_stored_as_if_they_were_not_sent() {
        let plain = pod(json!({})).stored();
        let mounting = app(json!({"volumeMounts": [{"name": "v", "mountPath": "/v"}]}));
        for spec in [
            json!({"hostnameOverride": "other"}),
            app(json!({"lifecycle": {"stopSignal": "SIGINT"}})),
            app(json!({"restartPolicyRules": [{"action": "Restart"}], "restartPolicy": "Always"})),
            json!({"volumes": [{"name": "v", "image": {}}], "containers": mounting["containers"]}),
        ] {
            assert_eq!(pod(spec).stored(), plain);
        }
    }
}
