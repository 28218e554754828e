//! `kubectl top`, across two machines.

use serde_json::json;
use testbed::{Lab, eventually, pod};

use crate::up;

#[test]
#[ignore = "needs root"]
fn a_joined_node_is_measured_at_once_and_left_out_when_it_is_down() {
    let lab = Lab::new().unwrap();
    let (first, second) = (lab.host("first").unwrap(), lab.host("second").unwrap());
    let cluster = up(&first, &[]);
    let mut node = cluster.join(&second, &[]).unwrap();
    let mut busy = pod("busy", "second", "yes >/dev/null");
    busy["spec"]["containers"][0]["resources"] = json!({"limits": {"cpu": "100m"}});
    cluster.apply(&busy).unwrap();
    cluster.ready("busy").unwrap();

    let row = cluster.kubectl("top pod busy --no-headers").unwrap();
    let millis: u32 = row.split_whitespace().nth(1).unwrap().trim_end_matches('m').parse().unwrap();
    assert!((1..200).contains(&millis), "{row}");
    let measured = || cluster.kubectl("get nodes.metrics.k8s.io --output=jsonpath={.items[*].metadata.name}");
    assert_eq!(measured().unwrap(), "first second");

    node.stop("KILL").unwrap();
    let only_first = |names: String| if names == "first" { Ok(()) } else { Err(names.into()) };
    eventually("the end of its last answer", || measured().and_then(only_first)).unwrap();
}
