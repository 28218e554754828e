//! What is filled in when a pod or a template leaves it out.

use setpoint_api::core::v1::{
    Container, DownwardAPIVolumeFile, HTTPGetAction, ObjectFieldSelector, Pod, PodIP, PodSpec, PodStatus,
    PodTemplateSpec, Probe, ResourceRequirements, VolumeSource,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Map, Quantity};

use super::volumes::drivers;
use super::{amounts, image, walk};
use crate::core::volume::claim_spec;

const FILE_MODE: i32 = 0o644;
const TOKEN_SECONDS: i64 = 3600;
/// Where init containers were kept before they had a field. They are discarded.
const RETIRED_ANNOTATIONS: [&str; 4] = [
    "pod.alpha.kubernetes.io/init-containers",
    "pod.alpha.kubernetes.io/init-container-statuses",
    "pod.beta.kubernetes.io/init-containers",
    "pod.beta.kubernetes.io/init-container-statuses",
];

/// Fills in a workload's template. It gets fewer defaults than the pods made from it.
pub(crate) fn apply_to_template(template: &mut PodTemplateSpec) {
    apply_to_spec(&mut template.metadata, &mut template.spec);
}

pub(super) fn apply_to_pod(pod: &mut Pod) {
    let spec = &mut pod.spec;
    apply_to_spec(&mut pod.metadata, spec);
    spec.enable_service_links.get_or_insert(true);
    if spec.termination_grace_period_seconds < Some(0) {
        spec.termination_grace_period_seconds = Some(1);
    }
    let host_network = spec.host_network;
    for container in walk::planned_mut(spec) {
        request_limits(&mut container.resources, |_| true);
        for port in container.ports.iter_mut().filter(|port| host_network && port.host_port == 0) {
            port.host_port = port.container_port;
        }
    }
    if let Some(mut own) = spec.resources.take() {
        complete_pod_resources(&mut own, spec);
        spec.resources = Some(own);
    }
    apply_to_status(&mut pod.status);
}

/// Sets `text` if it is empty.
pub(crate) fn fill(text: &mut String, default: &str) {
    if text.is_empty() {
        default.clone_into(text);
    }
}

/// Rounds each amount up to thousandths.
pub(crate) fn round(list: &mut Map<Quantity>) {
    list.values_mut().for_each(|amount| *amount = amount.rounded_to_millis());
}

fn round_both(resources: &mut ResourceRequirements) {
    round(&mut resources.limits);
    round(&mut resources.requests);
}

fn apply_to_spec(meta: &mut ObjectMeta, spec: &mut PodSpec) {
    meta.annotations.retain(|key, _| !RETIRED_ANNOTATIONS.contains(&key.as_str()));
    fill(&mut spec.dns_policy, "ClusterFirst");
    fill(&mut spec.restart_policy, "Always");
    fill(&mut spec.scheduler_name, "default-scheduler");
    // `serviceAccount` is the older name of the same setting.
    fill(&mut spec.service_account_name, &spec.service_account);
    spec.service_account.clone_from(&spec.service_account_name);
    spec.security_context.get_or_insert_default();
    spec.termination_grace_period_seconds.get_or_insert(30);
    round(&mut spec.overhead);
    spec.resources.iter_mut().for_each(|resources| round_both(resources));
    walk::change(spec, apply_to_container);
    spec.volumes.iter_mut().for_each(|volume| apply_to_volume(&mut volume.volume_source));
}

fn apply_to_container(container: &mut Container) {
    if container.image_pull_policy.is_empty() {
        container.image_pull_policy = if image::is_latest(&container.image) { "Always" } else { "IfNotPresent" }.into();
    }
    fill(&mut container.termination_message_path, "/dev/termination-log");
    fill(&mut container.termination_message_policy, "File");
    round_both(&mut container.resources);
    container.ports.iter_mut().for_each(|port| fill(&mut port.protocol, "TCP"));
    for source in container.env.iter_mut().filter_map(|variable| variable.value_from.as_mut()) {
        apply_to_field_ref(&mut source.field_ref);
    }
    let probes = [&mut container.liveness_probe, &mut container.readiness_probe, &mut container.startup_probe];
    probes.into_iter().flatten().for_each(|probe| apply_to_probe(probe));
    if let Some(lifecycle) = &mut container.lifecycle {
        let hooks = [&mut lifecycle.post_start, &mut lifecycle.pre_stop];
        hooks.into_iter().flatten().for_each(|hook| apply_to_http(&mut hook.http_get));
    }
}

fn apply_to_probe(probe: &mut Probe) {
    for (setting, default) in [
        (&mut probe.timeout_seconds, 1),
        (&mut probe.period_seconds, 10),
        (&mut probe.success_threshold, 1),
        (&mut probe.failure_threshold, 3),
    ] {
        if *setting == 0 {
            *setting = default;
        }
    }
    apply_to_http(&mut probe.probe_handler.http_get);
    if let Some(grpc) = &mut probe.probe_handler.grpc {
        grpc.service.get_or_insert_default();
    }
}

fn apply_to_http(get: &mut Option<Box<HTTPGetAction>>) {
    if let Some(get) = get {
        fill(&mut get.path, "/");
        fill(&mut get.scheme, "HTTP");
    }
}

fn apply_to_field_ref(field: &mut Option<Box<ObjectFieldSelector>>) {
    if let Some(field) = field {
        fill(&mut field.api_version, "v1");
    }
}

fn apply_to_files(files: &mut [DownwardAPIVolumeFile]) {
    files.iter_mut().for_each(|file| apply_to_field_ref(&mut file.field_ref));
}

fn apply_to_volume(source: &mut VolumeSource) {
    if *source == VolumeSource::default() {
        source.empty_dir = Some(Box::default());
    }
    if let Some(host_path) = &mut source.host_path {
        host_path.type_.get_or_insert_default();
    }
    if let Some(secret) = &mut source.secret {
        secret.default_mode.get_or_insert(FILE_MODE);
    }
    if let Some(config_map) = &mut source.config_map {
        config_map.default_mode.get_or_insert(FILE_MODE);
    }
    if let Some(downward) = &mut source.downward_api {
        downward.default_mode.get_or_insert(FILE_MODE);
        apply_to_files(&mut downward.items);
    }
    if let Some(projected) = &mut source.projected {
        projected.default_mode.get_or_insert(FILE_MODE);
        for part in projected.sources_mut() {
            part.downward_api.iter_mut().for_each(|downward| apply_to_files(&mut downward.items));
            if let Some(token) = &mut part.service_account_token {
                token.expiration_seconds.get_or_insert(TOKEN_SECONDS);
            }
        }
    }
    if let Some(claim) = source.ephemeral.as_mut().and_then(|ephemeral| ephemeral.volume_claim_template.as_mut()) {
        claim_spec::apply_defaults(&mut claim.spec);
    }
    apply_to_drivers(source);
}

fn apply_to_drivers(source: &mut VolumeSource) {
    if let Some(iscsi) = &mut source.iscsi {
        fill(&mut iscsi.iscsi_interface, "default");
    }
    if let Some(rbd) = &mut source.rbd {
        drivers::default_rbd(&mut rbd.pool, &mut rbd.user, &mut rbd.keyring);
    }
    if let Some(disk) = &mut source.azure_disk {
        drivers::default_azure_disk(disk);
    }
    if let Some(scale_io) = &mut source.scale_io {
        drivers::default_scale_io(&mut scale_io.storage_mode, &mut scale_io.fs_type);
    }
}

/// A limit without a request is the request as well.
fn request_limits(resources: &mut ResourceRequirements, applies: fn(&str) -> bool) {
    for (name, limit) in &resources.limits {
        if applies(name) && !resources.requests.contains_key(name) {
            resources.requests.insert(name.clone(), *limit);
        }
    }
}

/// Completes a partly given `spec.resources` from what the containers need.
fn complete_pod_resources(own: &mut ResourceRequirements, spec: &PodSpec) {
    if own.limits.is_empty() && own.requests.is_empty() {
        return;
    }
    for (name, peak) in amounts::peaks(spec, |it| &it.limits) {
        if amounts::is_huge_pages(name) && !own.requests.contains_key(name) {
            own.limits.entry(name.into()).or_insert(peak);
        }
    }
    if own.limits.is_empty() {
        return;
    }
    for (name, peak) in amounts::peaks(spec, |it| &it.requests) {
        if amounts::COMPUTE.contains(&name) {
            own.requests.entry(name.into()).or_insert(peak);
        }
    }
    request_limits(own, amounts::is_pod_level);
}

fn apply_to_status(status: &mut PodStatus) {
    // `podIP` is the first of `podIPs`, and wins if they disagree, since older clients know only it.
    match status.pod_ips.first() {
        Some(first) if status.pod_ip.is_empty() || status.pod_ip == first.ip => fill(&mut status.pod_ip, &first.ip),
        None if status.pod_ip.is_empty() => {}
        _ => status.pod_ips = vec![PodIP { ip: status.pod_ip.clone() }],
    }
    for container in walk::statuses_mut(status) {
        round(&mut container.allocated_resources);
        container.resources.iter_mut().for_each(|resources| round_both(resources));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::{from_value, to_value};

    use super::super::testing::{app, pod};
    use super::*;

    #[test]
    fn each_gap_is_filled_once() {
        let on_host =
            json!({"hostNetwork": true, "containers": [{"name": "a", "image": "a", "ports": [{"containerPort": 80}]}]});
        let token = json!({"name": "v", "projected": {"sources": [{"serviceAccountToken": {"path": "t"}}]}});
        let probe = app(json!({"livenessProbe": {"httpGet": {"port": 80}}}));
        let mut shared = app(json!({"resources": {"requests": {"cpu": "1"}}}));
        shared["resources"] = json!({"limits": {"cpu": "2", "memory": "1Gi"}});
        for (spec, pointer, expected) in [
            (json!({}), "/containers/0/imagePullPolicy", json!("IfNotPresent")),
            (app(json!({"image": "app"})), "/containers/0/imagePullPolicy", json!("Always")),
            (json!({"serviceAccount": "old"}), "/serviceAccountName", json!("old")),
            (json!({"serviceAccount": "old", "serviceAccountName": "new"}), "/serviceAccount", json!("new")),
            (json!({"terminationGracePeriodSeconds": -5}), "/terminationGracePeriodSeconds", json!(1)),
            (on_host, "/containers/0/ports/0", json!({"containerPort": 80, "hostPort": 80, "protocol": "TCP"})),
            (
                app(json!({"resources": {"limits": {"cpu": "0.0001"}}})),
                "/containers/0/resources/requests/cpu",
                json!("1m"),
            ),
            (probe, "/containers/0/livenessProbe/httpGet", json!({"path": "/", "port": 80, "scheme": "HTTP"})),
            (shared, "/resources/requests", json!({"cpu": "1", "memory": "1Gi"})),
            (json!({"volumes": [{"name": "v"}]}), "/volumes/0/emptyDir", json!({})),
            (
                json!({"serviceAccountName": "a", "volumes": [token]}),
                "/volumes/0/projected/sources/0/serviceAccountToken/expirationSeconds",
                json!(3600),
            ),
        ] {
            let stored = pod(spec).stored();
            assert_eq!(to_value(&stored.spec).pointer(pointer), Some(&expected), "{pointer}");
            let mut again = stored.clone();
            apply_to_pod(&mut again);
            assert_eq!(again, stored);
        }
    }

    #[test]
    fn a_template_leaves_requests_and_service_links_to_its_pods() {
        let mut template = from_value(json!({"spec": app(json!({"resources": {"limits": {"cpu": "1"}}}))})).unwrap();
        apply_to_template(&mut template);
        assert_eq!((&*template.spec.restart_policy, template.spec.enable_service_links), ("Always", None));
        assert!(template.spec.containers()[0].resources.requests.is_empty());
    }
}
