//! The other objects that a node needs in order to run a pod.

use std::borrow::Cow;

use setpoint_api::core::v1::{EnvFromSource, EnvVar, PersistentVolume, Pod, PodResourceClaim, Volume, VolumeSource};

use crate::core::pod::planned;

/// The kinds that a pod can name, all in its own namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs)]
pub enum Used {
    ServiceAccount,
    Secret,
    ConfigMap,
    PersistentVolumeClaim,
    ResourceClaim,
}

/// The kind and the name of each object that `pod` uses, once for each use.
pub fn of_pod(pod: &Pod) -> Vec<(Used, Cow<'_, str>)> {
    let (spec, mut uses) = (&pod.spec, Uses::default());
    uses.add(Used::ServiceAccount, [&spec.service_account_name]);
    uses.add(Used::Secret, spec.image_pull_secrets.iter().map(|secret| &secret.name));
    planned(spec).for_each(|container| uses.add_environment(&container.env, &container.env_from));
    for container in spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common) {
        uses.add_environment(&container.env, &container.env_from);
    }
    for volume in &spec.volumes {
        uses.add_volume(&volume.volume_source);
        uses.0.extend(claim_of(pod, volume).map(|name| (Used::PersistentVolumeClaim, name)));
    }
    uses.add(Used::ResourceClaim, spec.resource_claims.iter().filter_map(|claim| resource_claim(pod, claim)));
    uses.add(Used::ResourceClaim, pod.status.extended_resource_claim_status.iter().map(|it| &it.resource_claim_name));
    uses.0
}

/// The name of the PersistentVolumeClaim behind one of the pod's volumes.
pub fn claim_of<'a>(pod: &Pod, volume: &'a Volume) -> Option<Cow<'a, str>> {
    let source = &volume.volume_source;
    let named = source.persistent_volume_claim.as_ref().map(|claim| Cow::from(&claim.claim_name));
    named.or_else(|| source.ephemeral.is_some().then(|| format!("{}-{}", pod.metadata.name, volume.name).into()))
}

/// The namespace and the name of each Secret that it takes to mount `volume`. Those for a CSI driver's controller are
/// not among them.
pub fn secrets_of_volume(volume: &PersistentVolume) -> Vec<(&str, &str)> {
    let source = &volume.spec.persistent_volume_source;
    let mut secrets = Vec::<(&str, &str)>::new();
    macro_rules! add {
        ($($driver:ident.$field:ident)*) => { $(
            let secret = source.$driver.as_ref().and_then(|driver| driver.$field.as_ref());
            secrets.extend(secret.map(|secret| (&*secret.namespace, &*secret.name)));
        )* };
    }
    add!(cephfs.secret_ref cinder.secret_ref flex_volume.secret_ref iscsi.secret_ref rbd.secret_ref);
    add!(scale_io.secret_ref storageos.secret_ref);
    add!(csi.node_publish_secret_ref csi.node_stage_secret_ref csi.node_expand_secret_ref);
    if let Some(share) = &source.azure_file {
        secrets.push((share.secret_namespace.as_deref().unwrap_or_default(), &share.secret_name));
    }
    let home = volume.spec.claim_ref.as_ref().map_or("", |claim| &claim.namespace);
    secrets.into_iter().map(|(namespace, name)| (if namespace.is_empty() { home } else { namespace }, name)).collect()
}

/// A claim that is made from a template has its name in the pod's status.
fn resource_claim<'a>(pod: &'a Pod, claim: &'a PodResourceClaim) -> Option<&'a String> {
    let made = || pod.status.resource_claim_statuses.iter().find(|status| status.name == claim.name);
    claim.resource_claim_name.as_ref().or_else(|| made()?.resource_claim_name.as_ref())
}

#[derive(Default)]
struct Uses<'a>(Vec<(Used, Cow<'a, str>)>);

impl<'a> Uses<'a> {
    fn add(&mut self, kind: Used, names: impl IntoIterator<Item = &'a String>) {
        self.0.extend(names.into_iter().filter(|name| !name.is_empty()).map(|name| (kind, name.into())));
    }

    fn add_environment(&mut self, env: &'a [EnvVar], from: &'a [EnvFromSource]) {
        for source in env.iter().filter_map(|variable| variable.value_from.as_ref()) {
            self.add(Used::Secret, source.secret_key_ref.iter().map(|it| &it.local_object_reference.name));
            self.add(Used::ConfigMap, source.config_map_key_ref.iter().map(|it| &it.local_object_reference.name));
        }
        for source in from {
            self.add(Used::Secret, source.secret_ref.iter().map(|it| &it.local_object_reference.name));
            self.add(Used::ConfigMap, source.config_map_ref.iter().map(|it| &it.local_object_reference.name));
        }
    }

    fn add_volume(&mut self, source: &'a VolumeSource) {
        macro_rules! add {
            ($($driver:ident.$field:ident)*) => { $(
                self.add(Used::Secret, source.$driver.iter().flat_map(|it| &it.$field).map(|secret| &secret.name));
            )* };
        }
        add!(cephfs.secret_ref cinder.secret_ref flex_volume.secret_ref iscsi.secret_ref rbd.secret_ref);
        add!(scale_io.secret_ref storageos.secret_ref csi.node_publish_secret_ref);
        self.add(Used::Secret, source.azure_file.iter().map(|it| &it.secret_name));
        self.add(Used::Secret, source.secret.iter().map(|it| &it.secret_name));
        self.add(Used::ConfigMap, source.config_map.iter().map(|it| &it.local_object_reference.name));
        for part in source.projected.iter().flat_map(|projected| projected.sources()) {
            self.add(Used::Secret, part.secret.iter().map(|it| &it.local_object_reference.name));
            self.add(Used::ConfigMap, part.config_map.iter().map(|it| &it.local_object_reference.name));
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::from_value;

    use super::*;

    #[test]
    fn a_pod_uses_what_it_names_anywhere() {
        let named = |name: &str| json!({"name": name});
        let pod: Pod = from_value(json!({
            "metadata": named("web"),
            "spec": {
                "serviceAccountName": "a",
                "imagePullSecrets": [named("b"), named("")],
                "initContainers": [{"envFrom": [{"secretRef": named("c")}, {"configMapRef": named("d")}]}],
                "containers": [{"env": [{"valueFrom": {"secretKeyRef": named("e")}}]}],
                "ephemeralContainers": [{"env": [{"valueFrom": {"configMapKeyRef": named("f")}}]}],
                "volumes": [
                    {"projected": {"sources": [{"secret": named("g")}, {"configMap": named("h")}]}},
                    {"csi": {"nodePublishSecretRef": named("i")}},
                    {"persistentVolumeClaim": {"claimName": "j"}},
                    {"name": "k", "ephemeral": {}},
                ],
                "resourceClaims": [{"resourceClaimName": "l"}, named("made"), named("awaited")],
            },
            "status": {"resourceClaimStatuses": [
                {"name": "made", "resourceClaimName": "m"}, {"name": "stray", "resourceClaimName": "n"},
            ]},
        }))
        .unwrap();
        let found = Vec::from_iter(of_pod(&pod).iter().map(|(kind, name)| format!("{kind:?} {name}")));
        let expected = "ServiceAccount a, Secret b, Secret c, ConfigMap d, Secret e, ConfigMap f, Secret g, \
            ConfigMap h, Secret i, PersistentVolumeClaim j, PersistentVolumeClaim web-k, ResourceClaim l, \
            ResourceClaim m";
        assert_eq!(found.join(", "), expected);
    }

    #[test]
    fn a_volumes_secrets_are_beside_its_claim_unless_it_says_otherwise() {
        let volume: PersistentVolume = from_value(json!({"spec": {
            "claimRef": {"namespace": "home"},
            "rbd": {"secretRef": {"name": "a"}},
            "csi": {
                "nodeStageSecretRef": {"namespace": "driver", "name": "b"},
                "controllerPublishSecretRef": {"namespace": "driver", "name": "c"},
            },
        }}))
        .unwrap();
        assert_eq!(secrets_of_volume(&volume), [("home", "a"), ("driver", "b")]);
    }
}
