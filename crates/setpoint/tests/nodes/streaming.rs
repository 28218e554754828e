//! Logs, commands and proxies, through the API server to the node and back.

use testbed::{Lab, eventually, pod};

use crate::{SERVE, up};

const PODS: &str = "/api/v1/namespaces/default/pods";

#[test]
#[ignore = "needs root"]
fn a_followed_log_is_whole_across_rotations_and_ends_with_its_container() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &["--container-log-max-size=100Ki", "--container-log-max-files=50"]);
    // It waits until its log is open twice: once for writing, and once for the follower.
    let wait = "until [ $(ls -l /proc/*/fd 2>/dev/null | grep -c 'loud.*0.log') -ge 2 ]; do sleep 0.1; done";
    let talk = "for i in $(seq 0 9); do seq $((i * 3000 + 1)) $((i * 3000 + 3000)); sleep 0.2; done";
    let mut loud = pod("loud", "only", &format!("{wait}; {talk}"));
    loud["spec"]["restartPolicy"] = "Never".into();
    loud["spec"]["hostPID"] = true.into();
    loud["spec"]["containers"][0]["securityContext"] = serde_json::json!({"privileged": true});
    cluster.apply(&loud).unwrap();
    cluster.ready("loud").unwrap();

    let followed = cluster.kubectl("logs --follow loud").unwrap();
    assert!(followed.lines().eq((1..=30_000).map(|number| number.to_string())));
    host.sh("ls /var/log/pods/*loud*/*/0.log.*").unwrap();
    assert!(cluster.kubectl("logs --previous loud").unwrap_err().to_string().contains("previous terminated"));
}

#[test]
#[ignore = "needs root"]
fn commands_and_proxies_reach_a_pod() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[]);
    cluster.apply(&pod("web", "only", &format!("echo '<a href=/there>' >/tmp/page.html; {SERVE}"))).unwrap();
    cluster.ready("web").unwrap();
    cluster.kubectl("expose pod web --port=80 --target-port=8080").unwrap();

    assert_eq!(cluster.sh("web", "head -c 5000000 /dev/zero | tr '\\0' x").unwrap().len(), 5_000_000);
    assert!(cluster.sh("web", "exit 7").unwrap_err().to_string().contains("exit code 7"));

    let get = |path: &str| eventually(path, || cluster.kubectl(&format!("get --raw {path}"))).unwrap();
    assert_eq!(get("/api/v1/namespaces/default/services/web:80/proxy"), "web");
    assert_eq!(get(&format!("{PODS}/web:8080/proxy/?timeout=never")), "web");
    assert_eq!(get(&format!("{PODS}/web:8080/proxy/page.html")), format!("<a href={PODS}/web:8080/proxy/there>"));
    assert!(get("/api/v1/nodes/only/proxy/pods").contains(r#""name":"web""#));
    assert!(cluster.kubectl(&format!("get --raw {PODS}/web:1/proxy/")).unwrap_err().to_string().contains("refused"));
}
