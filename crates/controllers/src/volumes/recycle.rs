//! The reclaim policy `Recycle`: a pod empties a released volume, which is then offered again.

use setpoint_api::core::v1::{
    Affinity, Container, NodeAffinity, PersistentVolume, Pod, PodSpec, Volume, VolumeMount, VolumeSource,
};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_placement::volumes::capacity;
use setpoint_reconcile::{Decision, Key, Note, Turn, Write};

use super::reclaim::{fail, unbound};

pub(super) const FAILED: &str = "VolumeFailedRecycle";
const NAMESPACE: &str = "default";
const PREFIX: &str = "recycler-for-";
/// The one that Kubernetes uses, so that a mirror of its images has it.
const IMAGE: &str = "registry.k8s.io/build-image/debian-base:bookworm-v1.0.6";
/// On the pod: which release it follows. Its success says nothing about a later one.
const RELEASE: &str = "setpoint.dev/recycles";
/// The least time from one attempt to the next. Until then a failed pod stays, with its log.
const RETRY_SECONDS: i64 = 300;

pub(super) fn pod_key(volume: &str) -> Key {
    Key::new(NAMESPACE, &[PREFIX, volume].concat())
}

/// The volume whose recycler would have this pod's name.
pub(super) fn volume_of(pod: &Pod) -> Option<Key> {
    pod.metadata.name.strip_prefix(PREFIX).filter(|_| pod.metadata.namespace == NAMESPACE).map(Key::cluster)
}

/// For a released `volume`, and the `pod` at its `pod_key`.
pub(super) fn decide(volume: &PersistentVolume, pod: Option<&Pod>, turn: &Turn) -> Decision {
    let Some(pod) = pod else {
        let started = Note::normal(volume, "RecyclerPod", format!("Started the pod {NAMESPACE}/"));
        let failed = Note::warning(volume, FAILED, "Cannot start a pod to empty it: ");
        return Decision::new([Write::create(recycler(volume)).on_success_with_name(started).on_failure(failed)]);
    };
    let wait = turn.until(pod.metadata.creation_timestamp.plus_seconds(RETRY_SECONDS));
    match pod.status.phase.as_str() {
        _ if pod.metadata.is_deleting() => Decision::default(),
        _ if pod.metadata.annotations.get(RELEASE) != Some(&release(volume)) => Decision::new([Write::delete(pod)]),
        "Succeeded" => {
            let recycled = Note::normal(volume, "VolumeRecycled", "Volume recycled");
            Decision::new([Write::update(unbound(volume)).on_success(recycled)])
        }
        "Failed" if volume.status.phase != "Failed" => {
            fail(volume, FAILED, format!("The pod {} could not empty it. Another will try", Key::of(pod)))
        }
        "Failed" if wait.is_zero() => Decision::new([Write::delete(pod)]),
        "Failed" => Decision::default().wake_after(wait),
        _ => Decision::default(),
    }
}

/// Removes the recycler of a volume that needs none, as when someone has taken it back into use.
pub(super) fn dismiss(pod: &Pod) -> Option<Write> {
    (pod.metadata.annotations.contains_key(RELEASE) && !pod.metadata.is_deleting()).then(|| Write::delete(pod))
}

fn release(volume: &PersistentVolume) -> String {
    format!("{}/{}", volume.metadata.uid, volume.spec.claim_ref.as_ref().map_or("", |claim| &claim.uid))
}

fn recycler(volume: &PersistentVolume) -> Pod {
    let (key, source) = (pod_key(&volume.metadata.name), &volume.spec.persistent_volume_source);
    let mut metadata = ObjectMeta::named(key.namespace(), key.name());
    metadata.annotations.insert(RELEASE.into(), release(volume));
    let container = Container {
        name: "pv-recycler".into(),
        image: IMAGE.into(),
        command: ["find", "/scrub", "-mindepth", "1", "-delete"].map(Into::into).into(),
        volume_mounts: vec![VolumeMount { name: "vol".into(), mount_path: "/scrub".into(), ..VolumeMount::default() }],
        ..Container::default()
    };
    let volume_source =
        VolumeSource { host_path: source.host_path.clone(), nfs: source.nfs.clone(), ..Default::default() };
    // On any other node, a host's path is another folder.
    let affinity = volume.spec.node_affinity.as_ref().map(|reach| {
        let required_during_scheduling_ignored_during_execution = reach.required.clone();
        let nodes = NodeAffinity { required_during_scheduling_ignored_during_execution, ..NodeAffinity::default() };
        Box::new(Affinity { node_affinity: Some(Box::new(nodes)), ..Affinity::default() })
    });
    let (least, for_size) = (if source.nfs.is_some() { 300 } else { 60 }, (capacity(volume).units() >> 30) * 30);
    let spec = PodSpec {
        containers: Some(vec![container]),
        volumes: vec![Volume { name: "vol".into(), volume_source }],
        affinity,
        restart_policy: "Never".into(),
        active_deadline_seconds: Some(for_size.clamp(least, i32::MAX.into())),
        // `find` has nothing to finish, and as process 1 it ignores the request to stop.
        termination_grace_period_seconds: Some(1),
        automount_service_account_token: Some(false),
        ..PodSpec::default()
    };
    Pod { metadata, spec, ..Pod::default() }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::{at, bodies};
    use crate::volumes::fixtures::kept;

    #[test]
    fn only_the_success_of_this_releases_pod_frees_the_volume() {
        let released = |claim: &str, phase: &str| kept(claim, json!({"status": {"phase": phase}}));
        let (deleted, freed) = ("delete pods default/recycler-for-disk", "update persistentvolumes disk");
        for (follows, pod_phase, phase, now, expected, wake) in [
            ("1", "Running", "Released", 999, "", None),
            ("1", "Succeeded", "Released", 1, freed, None),
            ("1", "Succeeded", "Failed", 1, freed, None),
            ("0", "Succeeded", "Released", 1, deleted, None),
            ("1", "Failed", "Released", 999, "update persistentvolumes/status disk", None),
            ("1", "Failed", "Failed", 100, "", Some(200)),
            ("1", "Failed", "Failed", 300, deleted, None),
        ] {
            let mut pod = recycler(&released(follows, phase));
            (pod.metadata.creation_timestamp, pod.status.phase) = (at(0), pod_phase.into());
            let decision = decide(&released("1", phase), Some(&pod), &Turn::at(at(now)));
            let found = (decision.summary().concat(), decision.wake().map(|wait| wait.as_secs()));
            assert_eq!(found, (expected.into(), wake), "{follows} {pod_phase} {phase} {now}");
        }
    }

    #[test]
    fn the_pod_runs_where_the_volume_is_for_as_long_as_its_size_needs() {
        let nodes = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": "disk", "operator": "Exists"}]}]});
        for (size, seconds) in [("1Gi", 60), ("10Gi", 300), ("7Ei", i32::MAX)] {
            let spec =
                json!({"capacity": {"storage": size}, "hostPath": {"path": "/a"}, "nodeAffinity": {"required": nodes}});
            let pod = &bodies(&decide(&kept("1", json!({"spec": spec})), None, &Turn::at(at(0))))[0]["spec"];
            assert_eq!(pod["activeDeadlineSeconds"], seconds);
            assert_eq!(pod["volumes"][0]["hostPath"]["path"], "/a");
            assert_eq!(pod["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"], nodes);
        }
    }
}
