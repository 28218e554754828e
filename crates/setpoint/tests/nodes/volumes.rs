//! What a pod is given, and what is left of it.

use serde_json::{Value, json};
use testbed::{Cluster, Lab, eventually, pod};

use crate::{IDLE, SETPOINT, up};

fn mounting(name: &str, volumes: Value, mounts: Value) -> Value {
    let mut pod = pod(name, "only", IDLE);
    pod["spec"]["volumes"] = volumes;
    pod["spec"]["containers"][0]["volumeMounts"] = mounts;
    pod
}

fn is_warned(cluster: &Cluster, pod: &str, text: &str) {
    let tells = |event: &Value| event["involvedObject"]["name"] == pod && event["message"].to_string().contains(text);
    cluster.until("events", |events| events["items"].as_array().is_some_and(|all| all.iter().any(tells))).unwrap();
}

#[test]
#[ignore = "needs root"]
fn files_follow_their_source_across_a_crash_and_leave_no_mount() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let mut cluster = up(&host, &[]);
    let volumes =
        json!([{"name": "map", "configMap": {"name": "map"}}, {"name": "ram", "emptyDir": {"medium": "Memory"}}]);
    let mounts = json!([
        {"name": "map", "mountPath": "/map"},
        {"name": "map", "mountPath": "/first", "subPath": "colour"},
        {"name": "ram", "mountPath": "/map/ram"},
    ]);
    let map = |colour| json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "map"}, "data": {"colour": colour}});
    cluster.apply(&mounting("box", volumes, mounts)).unwrap();
    is_warned(&cluster, "box", "not found");
    cluster.apply(&map("green")).unwrap();
    let uid = cluster.ready("box").unwrap()["metadata"]["uid"].as_str().unwrap().to_owned();
    assert_eq!(cluster.sh("box", "echo kept >/map/ram/note; cat /etc/hostname").unwrap(), "box");

    cluster.up.stop("KILL").unwrap();
    drop(cluster);
    let cluster = up(&host, &[]);
    cluster.apply(&map("red")).unwrap();
    eventually("the change", || cluster.sh("box", "grep red /map/colour")).unwrap();
    cluster.kubectl("delete configmap map").unwrap();
    assert_eq!(cluster.sh("box", "grep -h . /first /map/colour /map/ram/note").unwrap(), "green\nred\nkept");

    cluster.kubectl("delete pod box").unwrap();
    let is_clean = format!("! {{ cat /proc/mounts; find /var/lib/setpoint; }} | grep {uid}");
    eventually("the clean-up", || host.sh(&is_clean)).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_volume_that_cannot_be_given_is_named() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    host.sh("mkdir /var/lib/shared; ln -s ../setpoint /var/lib/shared/link").unwrap();
    for (name, mut volume, part, cause) in [
        ("remote", json!({"nfs": {"server": "files", "path": "/"}}), "", "volume type nfs"),
        ("mistyped", json!({"hostPath": {"path": "/var/lib/shared", "type": "File"}}), "", "is not a file"),
        ("escaping", json!({"hostPath": {"path": "/var/lib/shared"}}), "link", "leads out of its volume"),
    ] {
        volume["name"] = "data".into();
        let mounts = json!([{"name": "data", "mountPath": "/data", "subPath": part}]);
        cluster.apply(&mounting(name, json!([volume]), mounts)).unwrap();
        is_warned(&cluster, name, cause);
        assert_eq!(cluster.get(&format!("pod/{name}")).unwrap()["status"]["phase"], "Pending");
    }
}

#[test]
#[ignore = "needs root"]
fn a_joined_node_gives_each_type_and_keeps_a_claims_data_as_long_as_the_claim() {
    let lab = Lab::new().unwrap();
    let (first, host) = (lab.host("first").unwrap(), lab.host("only").unwrap());
    let cluster = up(&first, &[]);
    let mut node = cluster.join(&host, &[]).unwrap();
    cluster.kubectl("create configmap map --from-literal=note=map").unwrap();
    cluster.kubectl("create secret generic login --from-literal=note=secret").unwrap();
    host.sh("mkdir -p /var/lib/files/real; cd /var/lib/files; ln -s $PWD/real link; echo host >real/note").unwrap();
    let size = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim =
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": size});
    cluster.apply(&claim).unwrap();
    let volumes = json!([
        {"name": "map", "configMap": {"name": "map"}},
        {"name": "secret", "secret": {"secretName": "login"}},
        {"name": "own", "downwardAPI": {"items": [{"path": "note", "fieldRef": {"fieldPath": "metadata.name"}}]}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "note"}}]}},
        {"name": "empty", "emptyDir": {}},
        {"name": "brief", "ephemeral": {"volumeClaimTemplate": {"spec": size}}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "host", "hostPath": {"path": "/var/lib/files"}},
    ]);
    let mount = |volume: &Value| {
        let part = if volume["name"] == "host" { "link" } else { "" };
        json!({"name": volume["name"], "mountPath": volume["name"], "subPath": part})
    };
    let mut pod = mounting("box", volumes.clone(), volumes.as_array().unwrap().iter().map(mount).collect());
    pod["spec"]["securityContext"] = json!({"runAsUser": 5, "fsGroup": 6});
    cluster.apply(&pod).unwrap();
    cluster.ready("box").unwrap();
    let read = "grep -q . /token/note; grep -h . /map/note /secret/note /own/note /host/note";
    assert_eq!(cluster.sh("box", read).unwrap(), "map\nsecret\nbox\nhost");
    let write = "echo kept | tee /empty/note /brief/note >/data/note; stat -c %g /empty/note /brief/note /data/note";
    assert_eq!(cluster.sh("box", write).unwrap(), "6\n6\n6");

    let comes_to = |count: usize| {
        cluster
            .until("persistentvolumes", |list| list["items"].as_array().is_some_and(|it| it.len() == count))
            .unwrap();
        assert_eq!(host.sh("ls /var/lib/setpoint/node/volumes").unwrap().lines().count(), count);
    };
    cluster.kubectl("delete pod box").unwrap();
    comes_to(1);
    assert!(node.stop("TERM").unwrap());
    host.run([SETPOINT, "reset", Cluster::DATA_DIR]).unwrap();
    cluster.kubectl("delete node only").unwrap();
    let mut node = cluster.join(&host, &[]).unwrap();
    cluster.apply(&pod).unwrap();
    cluster.ready("box").unwrap();
    assert_eq!(cluster.sh("box", "cat /data/note; ls /empty; echo /brief/*").unwrap(), "kept\n/brief/*");

    // A claim that is deleted while its node is down waits for that node.
    cluster.kubectl("delete pod box").unwrap();
    comes_to(1);
    assert!(node.stop("TERM").unwrap());
    cluster.kubectl("delete persistentvolumeclaim data").unwrap();
    cluster.until("persistentvolumes", |list| list["items"][0]["status"]["phase"] == "Released").unwrap();
    comes_to(1);
    let _node = cluster.join(&host, &[]).unwrap();
    comes_to(0);
}

#[test]
#[ignore = "needs root"]
fn mounts_travel_and_are_read_only_as_far_as_was_asked() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    host.sh("mkdir -p /var/lib/files; cd /var/lib/files; mkdir old host both down; mount -t tmpfs tmpfs old").unwrap();
    let mounts = json!([
        {"name": "host", "mountPath": "/both", "mountPropagation": "Bidirectional"},
        {"name": "host", "mountPath": "/down", "mountPropagation": "HostToContainer"},
        {"name": "host", "mountPath": "/top", "readOnly": true},
        {"name": "host", "mountPath": "/all", "readOnly": true, "recursiveReadOnly": "Enabled"},
    ]);
    let mut pod = mounting("box", json!([{"name": "host", "hostPath": {"path": "/var/lib/files"}}]), mounts);
    pod["spec"]["containers"][0]["securityContext"] = json!({"privileged": true});
    cluster.apply(&pod).unwrap();
    cluster.ready("box").unwrap();
    host.sh("cd /var/lib/files; mount -t tmpfs tmpfs host; touch host/file").unwrap();
    cluster.sh("box", "for at in /both/both /down/down; do mount -t tmpfs tmpfs $at; touch $at/file; done").unwrap();
    assert_eq!(host.sh("cd /var/lib/files; echo */file").unwrap(), "both/file host/file");
    assert_eq!(
        cluster.sh("box", "cd /down; echo */file /top/*/file").unwrap(),
        "both/file down/file host/file /top/*/file"
    );
    let writable = "for at in /top /top/old /all /all/old; do if touch $at/new; then echo $at; fi; done";
    assert_eq!(cluster.sh("box", writable).unwrap(), "/top/old");
}
