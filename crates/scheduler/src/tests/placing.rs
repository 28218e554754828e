//! Where a pod goes, and what it is told when it goes nowhere.

use super::*;

/// What becomes of one pod, without its name.
fn outcome(nodes: &[Node], spec: Value) -> String {
    let lines = Bench::with(nodes.to_vec()).put(pod("p", spec)).run();
    lines.concat().trim_start_matches("p -> ").trim_start_matches("p: ").into()
}

fn expression(key: &str, operator: &str, values: &[&str]) -> Value {
    json!({"matchExpressions": [{"key": key, "operator": operator, "values": values}]})
}

fn needing(terms: Value) -> Value {
    json!({"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}})
}

fn tainted(name: &str, effect: &str) -> Node {
    node(name, json!({"spec": {"taints": [{"key": "team", "value": "db", "effect": effect}]}}))
}

#[test]
fn requests_must_fit() {
    let nodes = [
        node("small", json!({"room": {"cpu": "1", "example.com/gpu": "1"}})),
        node("big", json!({})),
        node("crowded", json!({"room": {"cpu": "64", "memory": "1Ti", "pods": "0"}})),
    ];
    for (requests, expected) in [
        (json!({"cpu": "2"}), "big"),
        (json!({"example.com/gpu": "1"}), "small"),
        (json!({"cpu": "2001m"}), "0/3 nodes are available: 2 Insufficient cpu, 1 Too many pods."),
        (
            json!({"cpu": "2", "memory": "5Gi"}),
            "0/3 nodes are available: 2 Insufficient memory, 1 Too many pods, 1 Insufficient cpu.",
        ),
        (json!({"example.com/gpu": "2"}), "0/3 nodes are available: 3 Insufficient example.com/gpu, 1 Too many pods."),
    ] {
        assert_eq!(outcome(&nodes, asking(requests.clone())), expected, "{requests}");
    }
    assert_eq!(outcome(&[], json!({})), "no nodes available to schedule pods");
}

#[test]
fn selectors_and_required_affinity_choose_the_node() {
    let nodes = [
        node("old", json!({"labels": {"disk": "hdd", "gen": "3"}})),
        node("new", json!({"labels": {"disk": "ssd", "gen": "12"}})),
        node("bare", json!({})),
    ];
    let named = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["bare"]}]});
    let none = |why| format!("0/3 nodes are available: 3 node(s) didn't match Pod's node affinity/selector ({why}).");
    for (spec, expected) in [
        (json!({"nodeSelector": {"disk": "ssd"}}), "new".into()),
        (needing(json!([expression("gen", "Gt", &["4"])])), "new".into()),
        (needing(json!([expression("gen", "Lt", &["4"])])), "old".into()),
        (needing(json!([expression("disk", "NotIn", &["hdd", "ssd"])])), "bare".into()),
        (needing(json!([expression("disk", "DoesNotExist", &[])])), "bare".into()),
        (needing(json!([expression("gpu", "Exists", &[]), expression("disk", "In", &["ssd"])])), "new".into()),
        (needing(json!([named])), "bare".into()),
        (json!({"nodeSelector": {"disk": "tape"}}), none("disk=tape")),
        (needing(json!([{}])), none("an empty term selects no node")),
        (needing(json!([expression("gen", "Near", &["3"])])), none("\"Near\" is not an operator")),
    ] {
        assert_eq!(outcome(&nodes, spec.clone()), expected, "{spec}");
    }
}

#[test]
fn taints_and_cordons_repel_pods_that_do_not_tolerate_them() {
    let nodes =
        [tainted("a", "NoSchedule"), tainted("b", "NoExecute"), node("c", json!({"spec": {"unschedulable": true}}))];
    let refusal = "0/3 nodes are available: 2 node(s) had untolerated taint {team: db}, 1 node(s) were unschedulable.";
    for (toleration, expected) in [
        (json!({"key": "team", "value": "web"}), refusal),
        (json!({"key": "team", "value": "db", "effect": "NoExecute"}), "b"),
        (json!({"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}), "c"),
    ] {
        assert_eq!(outcome(&nodes, json!({"tolerations": [toleration]})), expected, "{toleration}");
    }
    assert_eq!(outcome(&[tainted("shy", "PreferNoSchedule"), node("plain", json!({}))], json!({})), "plain");
    assert_eq!(outcome(&[tainted("shy", "PreferNoSchedule")], json!({})), "shy");
}

#[test]
fn a_preferred_node_is_used_until_it_is_full() {
    let liked = node("liked", json!({"labels": {"disk": "ssd"}, "room": {"pods": "2"}}));
    let mut bench = Bench::with([node("other", json!({})), liked]);
    let wish = json!({"weight": 1, "preference": expression("disk", "In", &["ssd"])});
    for name in ["a", "b", "c"] {
        bench.put(pod(name, json!({"affinity": {"nodeAffinity": {PREFERRED: [wish]}}})));
    }
    assert_eq!(bench.run(), ["a -> liked", "b -> liked", "c -> other"]);
}

#[test]
fn a_host_port_is_given_out_once_for_each_protocol_and_address() {
    let listening = |protocol: &str, address: &str| {
        let port = json!({"hostPort": 80, "protocol": protocol, "hostIP": address});
        json!({"containers": [{"ports": [port]}]})
    };
    let taken = "b: 0/1 nodes are available: 1 node(s) didn't have free ports for the requested pod ports (80/TCP).";
    for (first, second, expected) in [
        (listening("TCP", ""), listening("TCP", ""), taken),
        (listening("TCP", "10.0.0.1"), listening("TCP", "0.0.0.0"), taken),
        (listening("TCP", ""), listening("UDP", ""), "b -> n"),
        (listening("TCP", "10.0.0.1"), listening("TCP", "10.0.0.2"), "b -> n"),
    ] {
        let lines = Bench::with([node("n", json!({}))]).put(pod("a", first)).put(pod("b", second)).run();
        assert_eq!(lines, ["a -> n", expected]);
    }
}

#[test]
fn load_spreads_evenly_even_where_only_some_nodes_are_compared() {
    let mut bench = Bench::with((0..300).map(|number| node(&format!("n{number}"), json!({}))));
    for number in 0..600 {
        bench.put(pod(&format!("p{number}"), json!({})));
    }
    bench.run();
    let on = |number| bench.placements.iter().filter(|placed| placed.node == format!("n{number}")).count();
    assert!((0..300).all(|number| on(number) == 2));
}

#[test]
fn replicas_keep_apart_even_if_one_node_is_much_emptier() {
    let mut bench = Bench::with([node("huge", json!({"room": {"cpu": "64"}})), node("small", json!({}))]);
    for name in ["a", "b"] {
        let mut replica = pod(name, cpu("1"));
        replica.metadata.owner_references =
            vec![from_value(json!({"kind": "ReplicaSet", "uid": "web", "controller": true})).unwrap()];
        bench.put(replica);
    }
    assert_eq!(bench.run(), ["a -> huge", "b -> small"]);
}

#[test]
fn a_demand_that_no_rule_evaluates_keeps_the_pod_pending_and_is_named() {
    for (spec, field) in [
        (json!({"affinity": {"podAntiAffinity": {REQUIRED: vec![json!({}); 257]}}}), "more than 256 terms"),
        (json!({"resourceClaims": [{"name": "gpu"}]}), "spec.resourceClaims"),
    ] {
        let told = outcome(&[node("n", json!({}))], spec);
        assert!(told.contains("cannot honour") && told.contains(field), "{told}");
    }
}

#[test]
fn the_anti_affinity_of_a_bound_pod_keeps_others_out_of_its_domain() {
    let mut bench = Bench::with(["a", "b"].map(|name| node(name, json!({"labels": {"zone": "east"}}))));
    let term = json!({"labelSelector": {"matchLabels": {"app": "web"}}, "topologyKey": "zone"});
    bench.put(pod("loner", json!({"nodeName": "a", "affinity": {"podAntiAffinity": {REQUIRED: [term]}}})));
    assert_eq!(bench.put(pod("unrelated", json!({}))).run(), ["unrelated -> b"]);
    let mut web = pod("web", json!({}));
    web.metadata.labels.insert("app".into(), "web".into());
    assert_eq!(
        bench.put(web.clone()).run(),
        ["web: 0/2 nodes are available: 2 node(s) didn't satisfy existing pods anti-affinity rules (app=web by zone)."]
    );
    web.metadata.namespace = "elsewhere".into();
    assert_eq!(bench.put(web).run(), ["web -> a"]);
    assert_eq!(bench.delete("loner").run(), ["web -> a"]);
}

#[test]
fn an_explanation_stays_short_however_many_reasons_there_are() {
    let taint = |number| json!({"spec": {"taints": [{"key": format!("k{number}"), "effect": "NoSchedule"}]}});
    let nodes: Vec<_> = (0..50).map(|number| node(&format!("n{number}"), taint(number))).collect();
    assert!(outcome(&nodes, json!({})).ends_with(", and 42 more reason(s)."));
}
