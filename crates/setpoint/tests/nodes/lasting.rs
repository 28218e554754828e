//! What outlives `setpoint up`, and a pod.

use serde_json::json;
use testbed::{Lab, eventually, pod};

use crate::{IDLE, up};

#[test]
#[ignore = "needs root"]
fn containers_their_logs_and_their_exit_codes_outlive_a_crash() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let mut cluster = up(&host, &[]);
    let mut brief = pod("brief", "only", "echo before; until [ -e /host/go ]; do sleep 0.1; done; echo after; exit 7");
    brief["spec"]["restartPolicy"] = "Never".into();
    brief["spec"]["volumes"] = json!([{"name": "host", "hostPath": {"path": "/var/lib"}}]);
    brief["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "host", "mountPath": "/host"}]);
    cluster.apply(&brief).unwrap();
    cluster.apply(&pod("steady", "only", IDLE)).unwrap();
    cluster.ready("brief").unwrap();
    let before = cluster.ready("steady").unwrap();

    cluster.up.stop("KILL").unwrap();
    drop(cluster);
    host.sh("touch /var/lib/go").unwrap();
    eventually("the container's end", || host.sh("! busybox ps | grep -q '[e]cho after'")).unwrap();
    let cluster = up(&host, &[]);

    let ended = cluster.until("pod/brief", |pod| pod["status"]["phase"] == "Failed").unwrap();
    assert_eq!(ended["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"], 7);
    assert_eq!(cluster.kubectl("logs brief").unwrap(), "before\nafter");
    assert_eq!(cluster.sh("steady", "hostname").unwrap(), "steady");
    assert_eq!(cluster.ready("steady").unwrap()["status"], before["status"]);
}

#[test]
#[ignore = "needs root"]
fn a_stateful_set_keeps_its_data_with_nothing_set_up() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    let mut template = pod("db", "only", &format!("echo run >>/data/runs; {IDLE}"));
    template["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": "/data"}]);
    let claim = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    let spec = json!({
        "selector": {"matchLabels": {"app": "db"}},
        "template": {"metadata": template["metadata"], "spec": template["spec"]},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": claim}],
    });
    cluster
        .apply(&json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec}))
        .unwrap();
    eventually("the first run", || cluster.sh("db-0", "grep run /data/runs")).unwrap();
    cluster.kubectl("delete pod db-0").unwrap();
    eventually("the second run", || cluster.sh("db-0", "test $(wc -l </data/runs) = 2")).unwrap();
    assert!(eventually("its usage", || cluster.kubectl("top pod db-0")).unwrap().contains("Mi"));

    cluster.kubectl("delete statefulset/db persistentvolumeclaim/data-db-0").unwrap();
    cluster.until("persistentvolumes", |list| list["items"] == json!([])).unwrap();
    assert_eq!(host.sh("find /var/lib/setpoint -name runs").unwrap(), "");
}
