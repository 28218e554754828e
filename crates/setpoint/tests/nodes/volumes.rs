//! What a pod is given, and what is left of it.

use serde_json::{Value, json};
use testbed::{Cluster, Lab, eventually, pod};

use crate::{IDLE, up};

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
