use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::core::v1::{LoadBalancerIngress, Node, Service};
use setpoint_api::discovery::v1::EndpointSlice;

use super::decide::{Host, decide};
use super::service_of;
use crate::fixtures::{at, object};

#[derive(Default)]
struct World {
    nodes: Vec<Node>,
    services: Vec<Arc<Service>>,
    slices: Vec<Arc<EndpointSlice>>,
}

impl World {
    /// The ready real nodes `n1` and `n2`.
    fn new() -> Self {
        let node = |number| {
            let addresses = [format!("192.0.2.{number}"), format!("2001:db8::{number}")];
            object(json!({
                "metadata": {"name": format!("n{number}"), "labels": {"setpoint.dev/node": "real"}},
                "status": {
                    "conditions": [{"type": "Ready", "status": "True"}],
                    "addresses": addresses.map(|address| json!({"type": "InternalIP", "address": address})),
                    "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
                },
            }))
        };
        Self { nodes: vec![node(1), node(2)], ..Self::default() }
    }

    /// Adds a Service that is younger than all others, and sorts before them.
    fn add(&mut self, name: &str, ports: &[i32], more: Value) {
        let ports = Vec::from_iter(ports.iter().map(|port| json!({"port": port, "protocol": "TCP"})));
        let mut spec = json!({"type": "LoadBalancer", "ipFamilies": ["IPv4"], "ports": ports});
        spec.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let mut service: Service = object(json!({"metadata": {"namespace": "shop", "name": name}, "spec": spec}));
        service.metadata.creation_timestamp = at(self.services.len() as i64);
        self.services.insert(0, Arc::new(service));
    }

    fn slice(&mut self, namespace: &str, service: &str, endpoints: Value) {
        let metadata = json!({"namespace": namespace, "labels": {"kubernetes.io/service-name": service}});
        let slice = json!({"metadata": metadata, "endpoints": endpoints, "ports": [{"port": 6443}]});
        self.slices.push(Arc::new(object(slice)));
    }

    fn youngest(&mut self) -> &mut Service {
        Arc::make_mut(&mut self.services[0])
    }

    /// Carries out a decision, checks that the next one is empty, and tells each write's Event.
    fn settle(&mut self) -> Vec<String> {
        let told = self.turn(100);
        assert_eq!(self.turn(200), [""; 0]);
        told
    }

    fn turn(&mut self, time: i64) -> Vec<String> {
        let hosts = Vec::from_iter(self.nodes.iter().filter_map(Host::of));
        let slices_of =
            |key: &_| self.slices.iter().filter(|it| service_of(it).as_ref() == Some(key)).cloned().collect();
        let decision = decide(self.services.clone(), &hosts, slices_of, at(time));
        let tell = |write: &setpoint_reconcile::Write| {
            let written = write.object::<Service>().unwrap();
            let name = &written.metadata.name;
            *self.services.iter_mut().find(|it| it.metadata.name == *name).unwrap() = Arc::new(written.clone());
            format!("{name}: {}", write.success_note().map_or("withdrawn", |note| &note.message))
        };
        decision.writes().map(tell).collect()
    }
}

#[test]
fn a_service_follows_the_nodes_that_take_traffic() {
    let mut world = World::new();
    world.add("web", &[80], json!({}));
    assert_eq!(world.settle(), ["web: Served at 192.0.2.1, 192.0.2.2"]);
    assert_eq!(world.youngest().status.load_balancer.ingress[1].ip_mode.as_deref(), Some("VIP"));
    world.nodes[0].status.conditions[0].status = "Unknown".into();
    assert_eq!(world.settle(), ["web: Served at 192.0.2.2"]);
    let excluded = "node.kubernetes.io/exclude-from-external-load-balancers";
    world.nodes[1].metadata.labels.insert(excluded.into(), String::new());
    assert!(world.settle()[0].starts_with("web: No node that is ready"));
    assert!(world.youngest().status.load_balancer.ingress.is_empty());
}

#[test]
fn without_a_real_node_or_the_type_nothing_of_ours_is_left() {
    let mut world = World::new();
    world.add("web", &[80], json!({}));
    let nodes = std::mem::take(&mut world.nodes);
    assert_eq!(world.settle(), [""; 0]);
    let changes: [fn(&mut World); 2] = [|it| it.nodes.clear(), |it| it.youngest().spec.type_ = "ClusterIP".into()];
    for change in changes {
        world.nodes.clone_from(&nodes);
        world.settle();
        change(&mut world);
        assert_eq!(world.settle(), ["web: withdrawn"]);
        assert!(world.youngest().status == Default::default());
    }
}

#[test]
fn the_older_service_keeps_a_port_and_a_loser_holds_none() {
    let mut world = World::new();
    world.add("old", &[80], json!({"loadBalancerIP": "192.0.2.2"}));
    world.add("both", &[443, 80], json!({}));
    world.add("secure", &[443], json!({}));
    world.add("six", &[80], json!({"ipFamilies": ["IPv6"]}));
    let expected = [
        "old: Served at 192.0.2.2",
        "both: Port 80/TCP of the nodes' addresses is taken by the older Service shop/old",
        "secure: Served at 192.0.2.1, 192.0.2.2",
        "six: Served at 2001:db8::1, 2001:db8::2",
    ];
    assert_eq!(world.settle(), expected);
    world.services.pop();
    assert_eq!(world.settle()[0], "both: Served at 192.0.2.1, 192.0.2.2");
}

#[test]
fn the_clusters_own_ports_are_not_given_away() {
    let mut world = World::new();
    world.slice("default", "kubernetes", json!([{"addresses": ["192.0.2.1"]}]));
    world.add("a", &[6443], json!({}));
    world.add("b", &[10250], json!({}));
    let told = world.settle();
    assert!(told[0].ends_with("taken by the API server") && told[1].ends_with("the nodes' agents"), "{told:?}");
}

#[test]
fn a_local_service_gets_only_nodes_with_a_serving_endpoint() {
    let mut world = World::new();
    world.add("web", &[80], json!({"externalTrafficPolicy": "Local"}));
    assert_eq!(world.settle(), ["web: The traffic policy is Local, and no node has a ready endpoint"]);
    world.slice("shop", "web", json!([{"nodeName": "n1", "conditions": {"ready": false}}, {"nodeName": "n2"}]));
    assert_eq!(world.settle(), ["web: Served at 192.0.2.2"]);
}

#[test]
fn another_balancers_services_are_left_to_it() {
    let mut world = World::new();
    world.add("classed", &[80], json!({"loadBalancerClass": "example.com/other"}));
    world.add("cloud", &[80], json!({}));
    world.youngest().metadata.finalizers.push("service.kubernetes.io/load-balancer-cleanup".into());
    world.add("web", &[80], json!({}));
    assert_eq!(world.settle(), ["web: Served at 192.0.2.1, 192.0.2.2"]);

    let theirs = vec![LoadBalancerIngress { ip: "198.51.100.7".into(), ..LoadBalancerIngress::default() }];
    world.youngest().status.load_balancer.ingress.clone_from(&theirs);
    assert_eq!(world.settle(), ["web: withdrawn"]);
    assert!(world.youngest().status.load_balancer.ingress == theirs);
}

#[test]
fn a_service_made_in_the_same_second_does_not_take_a_port_that_is_served() {
    let mut world = World::new();
    world.add("z", &[80], json!({}));
    world.settle();
    world.add("a", &[80], json!({}));
    world.youngest().metadata.creation_timestamp = at(0);
    assert_eq!(world.settle(), ["a: Port 80/TCP of the nodes' addresses is taken by the older Service shop/z"]);
}
