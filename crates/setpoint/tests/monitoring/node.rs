//! `/metrics` on the port of a real node.

use testbed::{Cluster, Lab};

use crate::shipped;

#[test]
#[ignore = "needs root"]
fn a_node_shows_its_metrics_to_the_shipped_account_and_nothing_else() {
    let lab = Lab::new().unwrap();
    let (first, second) = (lab.host("first").unwrap(), lab.host("second").unwrap());
    let cluster = Cluster::start(env!("CARGO_BIN_EXE_setpoint").as_ref(), &first, &[]).unwrap();
    let _node = cluster.join(&second, &[]).unwrap();
    shipped::yaml(&shipped::path("rbac.yaml")).iter().for_each(|object| cluster.apply(object).unwrap());

    let get = |account: &str, path: &str| {
        let token = cluster.kubectl(&format!("create token {account}")).unwrap();
        let server = format!("--server=https://{}:10250 --insecure-skip-tls-verify", second.address);
        first.sh(&format!("kubectl {server} --token={token} get --raw {path}")).map_err(|error| error.to_string())
    };
    let monitor = "prometheus --namespace=kube-system";
    let text = get(monitor, "/metrics").unwrap();
    assert!(text.contains("\nrest_client_requests_total{") && text.contains("\nprocess_open_fds "), "{text}");
    assert!(get(monitor, "/pods").unwrap_err().contains("may not get nodes/pods"));
    assert!(get("default", "/metrics").unwrap_err().contains("may not get nodes/metrics"));
}
