//! Claims find volumes, and pods follow them. The tests play the provisioner.

use serde_json::{Value, json};
use setpoint_reconcile::Method;

use crate::api::{Api, PODS};
use crate::process::{Home, eventually};

const VOLUMES: &str = "/api/v1/persistentvolumes";
const CLAIMS: &str = "/api/v1/namespaces/default/persistentvolumeclaims";
const CLASSES: &str = "/apis/storage.k8s.io/v1/storageclasses";
const SELECTED_NODE: &str = "/metadata/annotations/volume.kubernetes.io~1selected-node";

fn volume(name: &str, class: &str) -> Value {
    json!({"metadata": {"name": name}, "spec": {
        "storageClassName": class,
        "accessModes": ["ReadWriteOnce"],
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "disks.example.com", "volumeHandle": name},
    }})
}

fn claim_spec(class: &str) -> Value {
    json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}})
}

/// Waits until the object has a text at `field`.
async fn text_at(api: &Api, path: &str, field: &str) -> String {
    let read = async || Some(api.send(Method::GET, path, None).await.ok()?.pointer(field)?.as_str()?.to_owned());
    eventually(&format!("{field} of {path}"), read).await
}

async fn wait_for_phases(api: &Api, path: &str, phase: &str, count: usize) {
    let has_them = async || {
        (api.column(path, "/status/phase").await.iter().filter(|found| *found == phase).count() == count).then_some(())
    };
    eventually(&format!("{count} of {path} to be {phase}"), has_them).await;
}

#[tokio::test]
async fn more_claims_than_volumes_get_one_each_and_release_them() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    for number in 0..24 {
        api.create(CLAIMS, json!({"metadata": {"name": format!("claim-{number}")}, "spec": claim_spec("pool")})).await;
    }
    for number in 0..20 {
        api.create(VOLUMES, volume(&format!("disk-{number}"), "pool")).await;
    }
    wait_for_phases(&api, CLAIMS, "Bound", 20).await;
    let pairs = async |path: &str, claim: &str, volume: &str| {
        let mut pairs = Vec::from_iter(api.column(path, claim).await.into_iter().zip(api.column(path, volume).await));
        pairs.retain(|(_, volume)| !volume.is_empty());
        pairs.sort();
        pairs
    };
    assert_eq!(
        pairs(CLAIMS, "/metadata/name", "/spec/volumeName").await,
        pairs(VOLUMES, "/spec/claimRef/name", "/metadata/name").await
    );

    api.send(Method::DELETE, CLAIMS, None).await.unwrap();
    wait_for_phases(&api, VOLUMES, "Released", 20).await;
}

#[tokio::test]
async fn an_ephemeral_volume_is_provisioned_for_the_pods_node_and_released_with_the_pod() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=simulated").await;
    let (provisioner, mode) = ("disks.example.com", "WaitForFirstConsumer");
    api.create(CLASSES, json!({"metadata": {"name": "late"}, "provisioner": provisioner, "volumeBindingMode": mode}))
        .await;
    let volumes = json!([{"name": "tmp", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec("late")}}}]);
    let spec = json!({"volumes": volumes, "containers": [{"name": "main", "image": "app"}]});
    api.create(PODS, json!({"metadata": {"name": "web"}, "spec": spec})).await;

    let (pod, claim) = (format!("{PODS}/web"), format!("{CLAIMS}/web-tmp"));
    let asked = "/metadata/annotations/volume.kubernetes.io~1storage-provisioner";
    assert_eq!(text_at(&api, &claim, asked).await, provisioner);
    // A refusal, which the scheduler answers by choosing again.
    api.merge(&claim, json!({"metadata": {"annotations": {"volume.kubernetes.io/selected-node": null}}})).await;
    let node = text_at(&api, &claim, SELECTED_NODE).await;
    assert_eq!(api.get(&pod).await["spec"]["nodeName"], Value::Null);

    let (mut made, uid) = (volume("made", "late"), text_at(&api, &claim, "/metadata/uid").await);
    made["spec"]["claimRef"] = json!({"namespace": "default", "name": "web-tmp", "uid": uid});
    api.create(VOLUMES, made).await;
    assert_eq!(text_at(&api, &pod, "/spec/nodeName").await, node);

    api.send(Method::DELETE, &pod, None).await.unwrap();
    wait_for_phases(&api, VOLUMES, "Released", 1).await;
}

#[tokio::test]
async fn a_recycled_volume_serves_the_next_claim_once_a_pod_has_emptied_it() {
    let home = Home::new();
    let (_cluster, api) = home.up("--runtime=none").await;
    let mut disk = volume("disk", "pool");
    disk["spec"]["csi"] = Value::Null;
    disk["spec"]["hostPath"] = json!({"path": "/data/disk"});
    disk["spec"]["persistentVolumeReclaimPolicy"] = json!("Recycle");
    api.create(VOLUMES, disk).await;
    let (recycler, claim) = (format!("{PODS}/recycler-for-disk"), format!("{CLAIMS}/data"));
    // The second time, a user takes the volume back while the pod is at work.
    let endings = [
        (format!("{recycler}/status"), json!({"status": {"phase": "Succeeded"}})),
        (format!("{VOLUMES}/disk"), json!({"spec": {"claimRef": null}})),
    ];
    for (path, ending) in endings {
        api.create(CLAIMS, json!({"metadata": {"name": "data"}, "spec": claim_spec("pool")})).await;
        wait_for_phases(&api, CLAIMS, "Bound", 1).await;
        api.send(Method::DELETE, &claim, None).await.unwrap();
        assert_eq!(text_at(&api, &recycler, "/spec/volumes/0/hostPath/path").await, "/data/disk");
        assert_eq!(api.column(VOLUMES, "/status/phase").await, ["Released"]);
        api.merge(&path, ending).await;
        wait_for_phases(&api, VOLUMES, "Available", 1).await;
        api.wait_for_items(PODS, 0).await;
    }
}
