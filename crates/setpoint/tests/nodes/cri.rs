//! containerd as the runtime. The pods are on the host's network, so no CNI plugin is needed.

use serde_json::{Value, json};
use testbed::{Cluster, Lab, PAUSE_IMAGE, eventually, pod, program};

use crate::{IDLE, SETPOINT, up};

fn settings() -> String {
    format!(
        r#"
        version = 2
        debug = {{ level = "warn" }}
        disabled_plugins = ["io.containerd.internal.v1.opt"]
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{PAUSE_IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        cni = {{ conf_dir = "/run/networks" }}
        "#
    )
}

fn once(name: &str, script: &str) -> Value {
    let mut pod = pod(name, "only", script);
    pod["spec"]["hostNetwork"] = true.into();
    pod["spec"]["restartPolicy"] = "Never".into();
    pod["spec"]["volumes"] = json!([{"name": "host", "hostPath": {"path": "/var/lib"}}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "host", "mountPath": "/host"}]);
    pod
}

/// The reason and the exit code of a pod's container, once the pod has failed.
fn end(cluster: &Cluster, name: &str) -> Value {
    let pod = cluster.until(&format!("pod/{name}"), |pod| pod["status"]["phase"] == "Failed").unwrap();
    let end = &pod["status"]["containerStatuses"][0]["state"]["terminated"];
    json!([end["reason"], end["exitCode"]])
}

#[test]
#[ignore = "needs root, containerd and runc"]
fn pods_outlive_a_restart_of_containerd_and_no_exit_is_missed() {
    let containerd = program("containerd").unwrap().display().to_string();
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let command = [containerd, "--config".into(), host.write("containerd.toml", settings()).unwrap()];
    let mut runtime = host.spawn("containerd", &command).unwrap();
    let mut cluster = up(&host, &["--runtime=cri", "--cni-conf-dir=/run/networks"]);

    let mut broken = once("broken", "");
    broken["spec"]["containers"][0]["command"] = json!(["/missing"]);
    let waiting =
        ["during", "after"].map(|name| once(name, &format!("until [ -e /host/{name} ]; do sleep 0.1; done; exit 7")));
    for pod in waiting.iter().chain([&broken, &once("steady", IDLE)]) {
        cluster.apply(pod).unwrap();
    }
    assert_eq!(end(&cluster, "broken"), json!(["StartError", 128]));
    let [_, _, steady] = ["during", "after", "steady"].map(|name| cluster.ready(name).unwrap());

    runtime.stop("KILL").unwrap();
    drop(runtime);
    host.sh("touch /var/lib/during").unwrap();
    eventually("the container's end", || host.sh("! busybox ps | grep -q '/host/[d]uring'")).unwrap();
    let _runtime = host.spawn("containerd", &command).unwrap();
    assert_eq!(end(&cluster, "during"), json!(["Error", 7]));
    host.sh("touch /var/lib/after").unwrap();
    assert_eq!(end(&cluster, "after"), json!(["Error", 7]));
    assert_eq!(cluster.sh("steady", "echo here").unwrap(), "here");
    assert_eq!(cluster.ready("steady").unwrap()["status"]["containerStatuses"], steady["status"]["containerStatuses"]);

    cluster.up.stop("TERM").unwrap();
    // As after an agent's death before it started a sandbox, and a user's deleting the node's files.
    host.sh("top=/sys/fs/cgroup/cpu; [ -d $top ] || top=/sys/fs/cgroup; mkdir $top/kubepods/podlost").unwrap();
    host.sh("rm /var/lib/setpoint/node/node.json").unwrap();
    host.run([SETPOINT, "reset", Cluster::DATA_DIR]).unwrap();
    assert_eq!(host.sh("busybox ps | grep '[s]leep 1d' || find /sys/fs/cgroup -name '*pod*'").unwrap(), "");
}
