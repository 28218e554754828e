//! Servers that die, and machines whose addresses change.

use std::time::Duration;

use serde_json::{Value, json};
use testbed::{Cluster, Host, IMAGE, Lab, eventually, pod};

use crate::{IDLE, SERVE, SETPOINT, up};

fn start_etcd<'a>(hosts: &[&'a Host]) -> (Vec<testbed::Daemon<'a>>, String) {
    let each = |form: fn(&Host) -> String| Vec::from_iter(hosts.iter().map(|host| form(host))).join(",");
    let peers = each(|host| format!("{}=http://{}:2380", host.name, host.address));
    let members = hosts.iter().map(|host| {
        let [client, peer] = [2379, 2380].map(|port| format!("http://{}:{port}", host.address));
        let line = format!(
            "etcd --name={} --data-dir=/var/lib/etcd --initial-cluster={peers} --listen-client-urls={client} \
             --advertise-client-urls={client} --listen-peer-urls={peer} --initial-advertise-peer-urls={peer}",
            host.name
        );
        host.spawn("etcd", line.split(' ')).unwrap()
    });
    (members.collect(), each(|host| format!("http://{}:2379", host.address)))
}

#[test]
#[ignore = "needs root and etcd"]
fn the_server_that_all_nodes_joined_dies_for_good_during_a_rollout() {
    let lab = Lab::new().unwrap();
    let [first, second, third, left, right] =
        ["first", "second", "third", "left", "right"].map(|it| lab.host(it).unwrap());
    let (mut members, urls) = start_etcd(&[&first, &second, &third]);
    let roles = ["--runtime=none", "--allocate-node-cidrs", "--cluster-cidr=10.244.0.0/16"];
    let own = [format!("--etcd-servers={urls}"), format!("--advertise-address={}", first.address)];
    let mut cluster = Cluster::start(SETPOINT.as_ref(), &first, &[&roles[..], &[&own[0], &own[1]]].concat()).unwrap();
    let nodes = [&left, &right].map(|host| cluster.join(host, &[]).unwrap());
    let command = [cluster.join_command(&["--server"]).unwrap(), vec!["--runtime=none".into()]].concat();
    let _servers = [&second, &third].map(|host| {
        let mut server = host.spawn("up", &command).unwrap();
        server.says("export KUBECONFIG=").unwrap();
        server
    });
    cluster.until("endpointslice/kubernetes", |slice| slice["endpoints"].as_array().unwrap().len() == 3).unwrap();

    let admin = first.sh(&format!("cat {}", Cluster::KUBECONFIG)).unwrap().replace("127.0.0.1", &first.address);
    let mut connect =
        left.spawn("connect", [SETPOINT, "connect", "--kubeconfig", &left.write("admin", admin).unwrap()]).unwrap();
    connect.says("export KUBECONFIG=").unwrap();
    let through = connect.log().split("KUBECONFIG=").nth(1).unwrap().trim().to_owned();
    let kubectl = |line: &str| left.sh(&format!("kubectl --kubeconfig={through} {line}"));
    let web = |version: &str| {
        let container = json!({"name": "main", "image": IMAGE, "command": ["sh", "-c", IDLE, version]});
        let template = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}});
        let strategy = json!({"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}});
        let spec = json!({"replicas": 4, "minReadySeconds": 1, "strategy": strategy, "selector": {"matchLabels": {"app": "web"}}, "template": template});
        let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "web"}, "spec": spec});
        kubectl(&format!("apply --filename={}", left.write("web.json", web.to_string()).unwrap())).unwrap();
    };
    web("1");
    kubectl("rollout status deployment/web --timeout=3m").unwrap();
    let readiness =
        || kubectl(r#"get nodes '--output=jsonpath={..conditions[?(@.type=="Ready")].lastTransitionTime}'"#).unwrap();
    let before = readiness();
    web("2");
    let updated = || kubectl("get deployment web --output=jsonpath={.status.updatedReplicas}").unwrap();
    eventually("a new pod", || updated().parse::<u8>().ok().filter(|it| *it < 4).ok_or("none yet".into())).unwrap();

    // The cable first, so that no connection is closed.
    first.sh("ip link set eth0 down").unwrap();
    cluster.up.stop("KILL").unwrap();
    members[0].stop("KILL").unwrap();
    assert_ne!(updated(), "4");
    kubectl("rollout status deployment/web --timeout=3m").unwrap();
    kubectl("exec deployment/web -- true").unwrap();
    // Past the time that a new leader gives a silent node.
    std::thread::sleep(Duration::from_secs(55));
    assert_eq!(
        (readiness(), kubectl("get events --field-selector=reason=NodeNotReady --output=name").unwrap()),
        (before, String::new())
    );
    let endpoints = kubectl("get endpointslice kubernetes --output=jsonpath={..addresses[0]}").unwrap();
    assert_eq!(endpoints, format!("{} {}", second.address, third.address));
    assert!(nodes.iter().all(|node| node.log().contains("moving to")));
}

#[test]
#[ignore = "needs root"]
fn a_single_machine_and_its_pods_follow_a_new_address() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &[&format!("--advertise-address={}", host.address)]);
    for (name, script) in [("web", SERVE), ("client", IDLE)] {
        cluster.apply(&pod(name, "only", script)).unwrap();
    }
    let container = |pod: &Value| pod["status"]["containerStatuses"][0]["containerID"].clone();
    let before = container(&cluster.ready("web").unwrap());
    cluster.kubectl("expose pod web --port=80 --target-port=8080").unwrap();
    let works_at = |cluster: &Cluster, address: &str| {
        cluster.until("node/only", |node| node["status"]["addresses"][0]["address"] == address).unwrap();
        cluster.until("endpointslice/kubernetes", |slice| slice["endpoints"][0]["addresses"][0] == address).unwrap();
        assert_eq!(container(&cluster.until("pod/web", |pod| pod["status"]["hostIP"] == address).unwrap()), before);
        let calls = "timeout 2 wget -qO- web; echo hello | timeout 2 nc kubernetes 443 | grep HTTPS";
        eventually("a Service and the API server", || cluster.sh("client", calls)).unwrap();
        cluster.kubectl(&format!("--server=https://{address}:6443 get nodes")).unwrap();
    };
    let move_to = |address: &str| {
        host.sh(&format!(
            "ip -4 address flush dev eth0; ip address add {address}/24 dev eth0; ip route add default via 192.0.2.1"
        ))
        .unwrap();
    };
    works_at(&cluster, &host.address);
    move_to("192.0.2.77");
    works_at(&cluster, "192.0.2.77");

    // Also if it happens while the program is not running, and its flag still names the first.
    drop(cluster);
    move_to("192.0.2.78");
    let cluster =
        Cluster::start(SETPOINT.as_ref(), &host, &[&format!("--advertise-address={}", host.address)]).unwrap();
    works_at(&cluster, "192.0.2.78");
}
