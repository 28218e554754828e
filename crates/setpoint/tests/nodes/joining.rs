//! A second machine.

use serde_json::json;
use testbed::{Cluster, Lab, eventually, pod};

use crate::{IDLE, SERVE, SETPOINT, up};

#[test]
#[ignore = "needs root"]
fn a_second_host_joins_serves_a_service_and_enforces_a_policy() {
    let lab = Lab::new().unwrap();
    let (first, second) = (lab.host("first").unwrap(), lab.host("second").unwrap());
    let cluster = up(&first, &[]);
    assert!(cluster.up.log().contains("the embedded runtime"), "{}", cluster.up.log());
    let node = cluster.join(&second, &[]).unwrap();

    for (name, host, script) in [("web", "second", SERVE), ("friend", "first", IDLE), ("stranger", "first", IDLE)] {
        cluster.apply(&pod(name, host, script)).unwrap();
    }
    assert_eq!(cluster.ready("web").unwrap()["status"]["hostIP"], second.address);
    cluster.kubectl("expose pod web --port=80 --target-port=8080").unwrap();
    let fetch = |from: &str| cluster.sh(from, "timeout 2 wget -qO- web || echo nothing");
    let comes_to = |from: &str, wanted: &str| {
        eventually(wanted, || fetch(from).and_then(|got| if got == wanted { Ok(()) } else { Err(got.into()) }))
            .unwrap();
    };
    comes_to("friend", "web");
    comes_to("stranger", "web");

    let spec = json!({
        "podSelector": {"matchLabels": {"app": "web"}},
        "ingress": [{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}],
    });
    let metadata = json!({"name": "friends"});
    let policy =
        json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": metadata, "spec": spec});
    cluster.apply(&policy).unwrap();
    comes_to("stranger", "nothing");
    comes_to("friend", "web");
    assert_eq!(fetch("stranger").unwrap(), "nothing");
    cluster.kubectl("delete networkpolicy friends").unwrap();
    comes_to("stranger", "web");

    // The API server reaches the joined node, and that node has lacked no right.
    assert_eq!(cluster.sh("web", "hostname").unwrap(), "web");
    assert!(!node.log().contains("forbidden"), "{}", node.log());
    let as_node = |line: &str| second.sh(&format!("kubectl --kubeconfig=/var/lib/setpoint/node/kubeconfig {line}"));
    assert!(as_node("auth whoami").unwrap().contains("system:node:second"));
    for line in ["get secrets --all-namespaces", "delete pod friend", "label node first a=b", "get deployments"] {
        assert!(as_node(line).unwrap_err().to_string().contains("Forbidden"), "{line}");
    }
}

#[test]
#[ignore = "needs root"]
fn reset_removes_all_of_a_node_and_nothing_else() {
    let lab = Lab::new().unwrap();
    let (first, second) = (lab.host("first").unwrap(), lab.host("second").unwrap());
    second
        .sh("nft add table inet others; ip link add others type bridge; ip route add 198.51.100.0/24 dev eth0")
        .unwrap();
    let survey = || {
        let network = "nft list tables; ip -brief link | cut -d' ' -f1; ip route";
        let rest = "cut -d' ' -f2 /proc/mounts; find /sys/fs/cgroup -type d; find /var/log -mindepth 2";
        second.sh(&format!("{network}; {rest}")).unwrap()
    };
    let before = survey();
    let cluster = up(&first, &[]);
    let mut node = cluster.join(&second, &[]).unwrap();
    cluster.apply(&pod("box", "second", "exec sleep 4242")).unwrap();
    cluster.ready("box").unwrap();

    let reset = || second.run([SETPOINT, "reset", Cluster::DATA_DIR]);
    assert!(reset().unwrap_err().to_string().contains("is running"));
    assert!(node.stop("TERM").unwrap());
    assert!(second.sh("busybox ps").unwrap().contains("sleep 4242"));
    assert!(reset().unwrap().contains("The node is gone"));
    assert_eq!(survey(), before);
    let left = second.sh("busybox ps -o stat,args | grep -v '^Z'").unwrap();
    assert!(!left.contains("sleep 4242") && !left.contains("supervis"), "{left}");
    assert!(reset().unwrap().contains("nothing to remove"));

    cluster.kubectl("delete node second").unwrap();
    let _again = cluster.join(&second, &[]).unwrap();
}

#[test]
#[ignore = "needs root"]
fn a_node_behind_a_proxy_joins_and_notices_that_its_server_lost_power() {
    let lab = Lab::new().unwrap();
    let (first, second) = (lab.host("first").unwrap(), lab.host("second").unwrap());
    let mut cluster = up(&first, &[]);
    let command = [vec!["env".into(), "HTTPS_PROXY=http://127.0.0.1:3128".into()], cluster.join_command(&[]).unwrap()];
    let mut node = second.spawn("node", command.concat()).unwrap();
    node.says("is running").unwrap();
    cluster.node_is_ready("second").unwrap();

    // The node never hears that its connections are closed, and the server's kernel soon forgets them.
    let chain = "add chain inet cut out { type filter hook output priority 0; }";
    let rule = format!("add rule inet cut out ip daddr {} drop", second.address);
    first.sh(&format!("nft 'add table inet cut; {chain}; {rule}'")).unwrap();
    first.sh("echo 1 >/proc/sys/net/ipv4/tcp_orphan_retries").unwrap();
    cluster.up.stop("KILL").unwrap();
    drop(cluster);
    eventually("their end", || first.sh(&format!("! ss -Htn dst {} | grep .", second.address))).unwrap();
    first.sh("nft delete table inet cut").unwrap();

    let cluster = up(&first, &[]);
    cluster.apply(&pod("box", "second", IDLE)).unwrap();
    cluster.ready("box").unwrap();
}

#[test]
#[ignore = "needs root"]
fn one_folder_can_go_from_simulated_nodes_by_a_missing_runtime_to_real_ones() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    Cluster::start(SETPOINT.as_ref(), &host, &["--runtime=simulated"]).unwrap().node_is_ready("simulated-1").unwrap();
    let mut cluster = Cluster::start(SETPOINT.as_ref(), &host, &["--runtime=cri", "--cni-conf-dir=/run/cni"]).unwrap();
    assert!(cluster.up.log().contains("still has simulated nodes"), "{}", cluster.up.log());
    cluster.kubectl("delete nodes --selector=simulate.setpoint.dev/node").unwrap();
    cluster.up.stop("TERM").unwrap();
    drop(cluster);

    let refusal = host.run([SETPOINT, "up", Cluster::DATA_DIR, "--runtime=embedded"]).unwrap_err();
    assert!(refusal.to_string().contains("setpoint reset"), "{refusal}");
    host.run([SETPOINT, "reset"]).unwrap();
    assert!(!up(&host, &[]).up.log().contains("simulated"));
}
