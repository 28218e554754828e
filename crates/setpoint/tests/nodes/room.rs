//! How a node keeps room on its disk.

use serde_json::{Value, json};
use testbed::{Cluster, Lab, eventually, pod};

use crate::{IDLE, up};

/// A pod that writes to an emptyDir, and then waits.
fn filler(name: &str, mebibytes: u32, folder: Value) -> Value {
    let mut pod = pod(name, "only", &format!("dd if=/dev/zero of=/scratch/fill bs=1M count={mebibytes}; {IDLE}"));
    pod["spec"]["volumes"] = json!([{"name": "scratch", "emptyDir": folder}]);
    pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "scratch", "mountPath": "/scratch"}]);
    pod
}

/// Waits for a pod's eviction, and returns the message.
fn evicted(cluster: &Cluster, name: &str) -> String {
    let pod = cluster.until(&format!("pod/{name}"), |pod| pod["status"]["phase"] == "Failed").unwrap();
    assert_eq!(pod["status"]["reason"], "Evicted");
    pod["status"]["message"].as_str().unwrap().into()
}

fn has_room(node: &Value) -> bool {
    let conditions = node["status"]["conditions"].as_array().unwrap();
    conditions.iter().any(|condition| condition["type"] == "DiskPressure" && condition["status"] == "False")
}

#[test]
#[ignore = "needs root"]
fn a_pod_that_takes_too_much_is_evicted_and_its_neighbour_stays() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let free: u64 = host.sh("df -m --output=avail /var/lib | tail -1").unwrap().trim().parse().unwrap();
    let threshold = format!("--eviction-hard=nodefs.available<{}Mi", free - 100);
    let flags = [&*threshold, "--eviction-pressure-transition-period=0"];
    let mut cluster = up(&host, &flags);
    cluster.apply(&pod("modest", "only", IDLE)).unwrap();
    cluster.ready("modest").unwrap();

    // What a finished pod left goes before any pod does, even if the node starts with a full disk.
    let mut finished = pod("finished", "only", "dd if=/dev/zero of=/fill bs=1M count=70 2>/dev/null; echo filled");
    finished["spec"]["restartPolicy"] = "Never".into();
    cluster.apply(&finished).unwrap();
    let finished = cluster.until("pod/finished", |pod| pod["status"]["phase"] == "Succeeded").unwrap();
    cluster.up.stop("KILL").unwrap();
    drop(cluster);
    host.sh("dd if=/dev/zero of=/var/lib/fill bs=1M count=50").unwrap();
    let cluster = up(&host, &flags);
    let told = "events --field-selector=reason=NodeHasDiskPressure";
    cluster.until(told, |events| events["items"][0]["involvedObject"]["name"] == "only").unwrap();
    cluster.until("node/only", has_room).unwrap();
    host.sh("rm /var/lib/fill").unwrap();
    assert_eq!(cluster.get("pod/finished").unwrap()["status"], finished["status"]);
    assert_eq!(cluster.kubectl("logs finished").unwrap(), "filled");

    cluster.apply(&filler("limited", 2, json!({"sizeLimit": "1Mi"}))).unwrap();
    assert!(evicted(&cluster, "limited").contains("EmptyDir volume \"scratch\""));
    cluster.apply(&filler("greedy", 150, json!({}))).unwrap();
    assert!(evicted(&cluster, "greedy").contains("low on resource: ephemeral-storage"));

    cluster.until("node/only", has_room).unwrap();
    cluster.ready("modest").unwrap();
}

#[test]
#[ignore = "needs root"]
fn logs_are_rotated_with_no_line_lost_and_are_linked_while_they_exist() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &["--container-log-max-size=1Ki", "--container-log-max-files=3"]);
    let count = "trap exit TERM; i=0; while [ ! -e /tmp/stop ]; do echo $((i += 1)); sleep 0.01; done";
    cluster.apply(&pod("counter", "only", &format!("{count}; touch /tmp/stopped; {IDLE}"))).unwrap();
    let in_folder = |script: &str| host.sh(&format!("cd /var/log/pods/default_counter_*/* && {script}"));
    eventually("the first part's removal", || in_folder("test $(ls | wc -l) = 3 && ! grep -q ' F 1$' *")).unwrap();
    cluster.sh("counter", "touch /tmp/stop; until [ -e /tmp/stopped ]; do sleep 0.1; done").unwrap();

    let settled = "test $(stat -c %s 0.log) -lt 1024 && test $(ls | wc -l) = 3 && cut -d' ' -f4 0.log.* 0.log";
    let lines = eventually("the last rotation", || in_folder(settled)).unwrap();
    let numbers: Vec<u32> = lines.lines().map(|line| line.parse().unwrap()).collect();
    assert!(numbers.len() > 20 && numbers.windows(2).all(|pair| pair[1] == pair[0] + 1), "{numbers:?}");

    in_folder("test /var/log/containers/counter_default_*.log -ef 0.log").unwrap();
    cluster.kubectl("delete pod counter").unwrap();
    eventually("the link's removal", || host.sh("test -z \"$(ls /var/log/containers)\"")).unwrap();
}
