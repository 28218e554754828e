//! What can be changed about a pod that runs.

use serde_json::json;
use testbed::{Lab, pod};

use crate::{IDLE, up};

#[test]
#[ignore = "needs root"]
fn a_running_pod_is_resized_and_debugged_with_no_restart() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    let sized =
        |cpu, memory| json!({"limits": {"cpu": cpu, "memory": memory}, "requests": {"cpu": cpu, "memory": memory}});
    let mut web = pod("web", "only", IDLE);
    web["spec"]["containers"][0]["resources"] = sized("100m", "32Mi");
    cluster.apply(&web).unwrap();
    let first = cluster.ready("web").unwrap()["status"]["containerStatuses"][0].clone();
    let patch = |subresource: &str, spec| {
        let (subresource, patch) = (format!("--subresource={subresource}"), json!({"spec": spec}).to_string());
        cluster.kubectl_with(&["patch", "pod", "web", &subresource, "--patch", &patch]).unwrap();
    };

    for (cpu, memory, bytes) in [("300m", "64Mi", "67108864"), ("50m", "16Mi", "16777216")] {
        patch("resize", json!({"containers": [{"name": "main", "resources": sized(cpu, memory)}]}));
        cluster
            .until("pod/web", |pod| pod["status"]["containerStatuses"][0]["resources"] == sized(cpu, memory))
            .unwrap();
        let limit = "cd /sys/fs/cgroup; cat memory.max 2>/dev/null || cat memory/memory.limit_in_bytes";
        assert_eq!(cluster.sh("web", limit).unwrap(), bytes);
    }

    let look = "ps -o args | grep -x 'sleep 1d' >/dev/termination-log";
    let image = format!("--image={}", first["image"].as_str().unwrap());
    let debug = ["debug", "web", "--target=main", "--profile=general", &image, "--", "sh", "-c", look];
    cluster.kubectl_with(&debug).unwrap();
    let message = "/status/ephemeralContainerStatuses/0/state/terminated/message";
    cluster.until("pod/web", |pod| pod.pointer(message).is_some_and(|message| message == "sleep 1d\n")).unwrap();
    assert_eq!(cluster.ready("web").unwrap()["status"]["containerStatuses"][0]["containerID"], first["containerID"]);
}
