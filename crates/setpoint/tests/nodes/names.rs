//! How a Service is found: by name from a pod, and at the node's address from outside.

use serde_json::{Value, json};
use testbed::{Lab, eventually, pod};

use crate::{SERVE, up};

#[test]
#[ignore = "needs root"]
fn a_load_balancer_has_a_name_and_the_nodes_address_and_its_port_passes_to_the_next() {
    let lab = Lab::new().unwrap();
    let host = lab.host("only").unwrap();
    let cluster = up(&host, &["--cluster-domain=edge.test"]);
    cluster.apply(&pod("web", "only", SERVE)).unwrap();
    let address = cluster.ready("web").unwrap()["status"]["hostIP"].as_str().unwrap().to_owned();
    let expose = |name: &str| {
        let ports = json!([{"port": 81, "targetPort": 8080}]);
        let spec = json!({"type": "LoadBalancer", "selector": {"app": "web"}, "ports": ports});
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}))
    };
    let is_served = |service: &Value| service["status"]["loadBalancer"]["ingress"][0]["ip"] == *address;

    expose("first").unwrap();
    cluster.until("service/first", is_served).unwrap();
    let outside = || host.sh(&format!("timeout 3 busybox wget -qO- {address}:81"));
    assert_eq!(eventually("the node's address", outside).unwrap(), "web");
    let inside = || cluster.sh("web", "timeout 3 wget -qO- first.default.svc.edge.test:81");
    assert_eq!(eventually("the name", inside).unwrap(), "web");

    expose("second").unwrap();
    cluster.until("service/second", |service| service["status"]["conditions"][0]["reason"] == "PortInUse").unwrap();
    cluster.kubectl("delete service first").unwrap();
    cluster.until("service/second", is_served).unwrap();
}
