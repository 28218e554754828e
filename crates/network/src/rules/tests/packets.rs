//! Where packets go.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream, UdpSocket};

use serde_json::{Value, json};
use setpoint_runtime::{HostPort, PodRules, Protocol};

use super::lab::{self, Lab, ask, ask_udp, becomes, eventually, serve, sh};
use super::{endpoint, object, service, slice, with};

fn endpoints(lab: &Lab, service: &str, addresses: &[&str]) {
    lab.api
        .put("endpointslices", slice(service, &addresses.iter().map(|address| endpoint(address)).collect::<Vec<_>>()));
}

fn balancer(name: &str, number: u8, spec: Value) -> Value {
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.11"}]}}});
    with(service(name, number, with(json!({"type": "LoadBalancer"}), spec)), status)
}

fn policy(lab: &Lab, selects: &str, spec: Value) {
    let spec = with(json!({"podSelector": {"matchLabels": {"app": selects}}}), spec);
    lab.api.put("networkpolicies", object("policy", json!({"spec": spec})));
}

#[test]
fn only_what_leaves_the_cluster_is_masqueraded_and_no_source_can_be_forged() {
    let Some(lab) = Lab::start() else { return };
    let (a, _far) = (lab.pod("a", 1, 2, &[]), lab.pod("far", 2, 2, &[]));
    assert_eq!(a.ask("192.0.2.99:8080"), "outside 10.244.1.1");
    becomes(|| a.ask("[2001:db8::99]:8080"), "outside 2001:db8::11");
    assert_eq!(a.ask("10.244.2.2:8080"), "far 10.244.1.2");
    lab.outside.run(|| sh("ip address add 192.0.2.12 dev eth0"));
    assert_eq!(a.ask("192.0.2.12:8080"), "outside 10.244.1.2");

    let node = UdpSocket::bind("192.0.2.11:9").unwrap();
    a.run(|| {
        sh("ip address add 10.244.2.2 dev lo");
        for from in ["10.244.2.2:0", "10.244.1.2:0"] {
            UdpSocket::bind(from).unwrap().send_to(b"!", "192.0.2.11:9").unwrap();
        }
    });
    assert_eq!(node.recv_from(&mut [0]).unwrap().1.ip().to_string(), "10.244.1.2");
}

#[test]
fn a_cluster_ip_follows_its_endpoints_from_pods_the_node_and_an_endpoint_itself() {
    let Some(lab) = Lab::start() else { return };
    let (client, a, _far) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]), lab.pod("far", 2, 2, &[]));
    lab.api.put("services", service("web", 1, json!({})));
    becomes(|| client.ask("10.96.0.1:80"), "refused");
    assert_eq!([ask("10.96.0.1:80"), lab.outside.ask("192.0.2.11:30001")], ["refused", "refused"]);

    endpoints(&lab, "web", &["10.244.1.2", "fd00:1::2"]);
    becomes(|| client.ask("10.96.0.1:80"), "a 10.244.1.9");
    becomes(|| client.ask("[fd96::1]:80"), "a fd00:1::9");
    becomes(|| lab.outside.ask("[2001:db8::11]:30001"), "a 2001:db8::11");
    assert_eq!([a.ask("10.96.0.1:80"), ask("10.96.0.1:80")], ["a 10.244.1.1", "a 10.244.1.1"]);
    assert_eq!([client.ask("10.96.0.1:81"), ask("127.0.0.1:30001")], ["refused", "refused"]);

    endpoints(&lab, "web", &["10.244.1.2", "10.244.2.2"]);
    becomes(|| client.survey("10.96.0.1:80"), "a far");

    let many: Vec<_> = (10..20).map(|number| format!("10.244.2.{number}")).collect();
    many.iter()
        .cloned()
        .for_each(|address| drop(lab.outside.run(move || sh(&format!("ip address add {address} dev lo")))));
    endpoints(&lab, "web", &many.iter().map(String::as_str).collect::<Vec<_>>());
    becomes(|| client.survey("10.96.0.1:80"), "outside");
}

#[test]
fn a_client_with_affinity_stays_until_its_endpoint_goes() {
    let Some(lab) = Lab::start() else { return };
    let (client, _a, _b) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]), lab.pod("b", 1, 3, &[]));
    lab.api.put("services", service("web", 1, json!({"sessionAffinity": "ClientIP"})));
    endpoints(&lab, "web", &["10.244.1.2"]);
    becomes(|| client.ask("10.96.0.1:80"), "a 10.244.1.9");
    endpoints(&lab, "web", &["10.244.1.2", "10.244.1.3"]);
    eventually(|| lab::listing().contains("10.244.1.3:8080"));
    assert_eq!(client.survey("10.96.0.1:80"), "a");
    endpoints(&lab, "web", &["10.244.1.3"]);
    becomes(|| client.survey("10.96.0.1:80"), "b");
}

#[test]
fn the_external_policy_local_keeps_the_source_and_reports_its_endpoints() {
    let Some(lab) = Lab::start() else { return };
    let (client, _a, _far) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]), lab.pod("far", 2, 2, &[]));
    let health = || {
        let mut reply = String::new();
        if let Ok(mut stream) = TcpStream::connect("192.0.2.11:32000") {
            let _ = stream.write_all(b"GET / HTTP/1.1\r\n\r\n").and_then(|()| stream.read_to_string(&mut reply));
        }
        reply
    };
    lab.api
        .put("services", balancer("web", 1, json!({"externalTrafficPolicy": "Local", "healthCheckNodePort": 32000})));
    endpoints(&lab, "web", &["10.244.2.2"]);
    becomes(|| client.ask("192.0.2.11:80"), "far 10.244.1.9");
    assert_eq!([lab.outside.ask("192.0.2.11:30001"), ask("192.0.2.11:30001")], ["silence", "far 10.244.1.1"]);
    eventually(|| health().starts_with("HTTP/1.1 503"));

    endpoints(&lab, "web", &["10.244.1.2", "10.244.2.2"]);
    becomes(|| lab.outside.ask("192.0.2.11:80"), "a 192.0.2.99");
    assert_eq!(lab.outside.survey("192.0.2.11:30001"), "a");
    assert!(health().starts_with("HTTP/1.1 200") && health().contains("\"localEndpoints\":1"));
    lab.api.delete("services", "web");
    eventually(|| health().is_empty());
}

#[test]
fn a_load_balancer_honours_source_ranges_and_spares_the_agents_port() {
    let Some(lab) = Lab::start() else { return };
    let (client, _a) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]));
    serve("agent", 10250);
    let ports = [80, 10250].map(|port| json!({"name": "tcp", "port": port}));
    lab.api.put("services", balancer("web", 1, json!({"ports": ports, "loadBalancerSourceRanges": [" 192.0.2.0/24"]})));
    endpoints(&lab, "web", &["10.244.1.2"]);
    becomes(|| lab.outside.ask("192.0.2.11:80"), "a 10.244.1.1");
    assert_eq!(client.ask("192.0.2.11:80"), "silence");
    assert_eq!(lab.outside.ask("192.0.2.11:10250"), "agent 192.0.2.99");
}

#[test]
fn a_chosen_address_takes_no_port_of_a_hosts_program_of_another_node_or_of_a_node_port() {
    let Some(lab) = Lab::start() else { return };
    let (client, _a, _b) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]), lab.pod("b", 1, 3, &[]));
    lab.outside.run(|| (sh("ip address add 192.0.2.12 dev eth0"), serve("their-sshd", 22)));
    serve("sshd", 22);
    lab.api.put("services", service("plain", 2, json!({})));
    endpoints(&lab, "plain", &["10.244.1.3"]);
    let ports = [22, 80, 30002].map(|port| json!({"name": "tcp", "port": port}));
    lab.api.put("services", balancer("web", 1, json!({"ports": ports, "externalIPs": ["192.0.2.12"]})));
    endpoints(&lab, "web", &["10.244.1.2"]);
    becomes(|| lab.outside.ask("192.0.2.11:80"), "a 10.244.1.1");
    assert_eq!(
        ["192.0.2.11:22", "192.0.2.11:30002"].map(|at| lab.outside.ask(at)),
        ["sshd 192.0.2.99", "b 10.244.1.1"]
    );
    assert_eq!([ask("192.0.2.11:22"), client.ask("192.0.2.12:22")], ["sshd 192.0.2.11", "their-sshd 10.244.1.9"]);

    // As after a boot, the program may come second.
    let late = TcpListener::bind("0.0.0.0:80").unwrap();
    eventually(|| !lab::listing().contains("192.0.2.11 . tcp . 80 "));
    drop(late);
    becomes(|| lab.outside.ask("192.0.2.11:80"), "a 10.244.1.1");
}

#[test]
fn source_ranges_hold_for_an_endpoint_on_the_hosts_network() {
    let Some(lab) = Lab::start() else { return };
    serve("pod", 8080);
    let ports = [json!({"name": "tcp", "port": 8080})];
    lab.api.put("services", balancer("web", 1, json!({"ports": ports, "loadBalancerSourceRanges": ["10.0.0.0/8"]})));
    endpoints(&lab, "web", &["192.0.2.11"]);
    becomes(|| lab.outside.ask("192.0.2.11:8080"), "silence");
}

#[test]
fn an_address_that_no_service_has_stays_on_the_node_unless_nodes_are_in_its_range() {
    let Some(lab) = Lab::start() else { return };
    let client = lab.pod("client", 1, 9, &[]);
    lab.outside.run(|| sh("ip address add 10.96.0.7 dev lo"));
    assert_eq!(client.ask("10.96.0.7:8080"), "outside 10.244.1.1");
    for (name, range) in [("mistake", "192.0.2.0/24"), ("kubernetes", "10.96.0.0/16")] {
        lab.api.put("servicecidrs", json!({"metadata": {"name": name}, "spec": {"cidrs": [range]}}));
    }
    becomes(|| client.ask("10.96.0.7:8080"), "silence");
    assert_eq!([ask("10.96.0.7:8080"), client.ask("192.0.2.99:8080")], ["silence", "outside 10.244.1.1"]);
    lab.api.put("services", service("web", 7, json!({})));
    endpoints(&lab, "web", &["10.244.1.9"]);
    becomes(|| ask("10.96.0.7:80"), "client 10.244.1.1");
}

#[test]
fn a_udp_flow_follows_its_service_from_before_it_exists_until_it_is_gone() {
    let Some(lab) = Lab::start() else { return };
    let (client, _a, _b) = (lab.pod("client", 1, 9, &[]), lab.pod("a", 1, 2, &[]), lab.pod("b", 1, 3, &[]));
    let flows = ["10.96.0.1:80", "[fd96::1]:80", "192.0.2.11:30001"].map(|to| {
        let socket = client.run(|| UdpSocket::bind("[::]:0").unwrap());
        socket.connect(to).unwrap();
        socket
    });
    let all_answer = |name: &str| flows.iter().all(|flow| ask_udp(flow).starts_with(name));
    let none_answers = || flows.iter().all(|flow| !ask_udp(flow).contains(' '));
    assert!(none_answers());
    lab.api.put("services", service("web", 1, json!({})));
    endpoints(&lab, "web", &["10.244.1.2", "fd00:1::2"]);
    eventually(|| all_answer("a "));
    endpoints(&lab, "web", &["10.244.1.3", "fd00:1::3"]);
    eventually(|| all_answer("b "));
    lab.api.delete("services", "web");
    eventually(none_answers);
}

#[test]
fn a_host_port_is_open_from_admission_to_release() {
    let Some(lab) = Lab::start() else { return };
    let port = |host_port, address: &str| HostPort {
        protocol: Protocol::Tcp,
        host_address: address.parse().ok(),
        host_port,
        container_port: 8080,
    };
    let a =
        lab.pod("a", 1, 2, &[port(90, ""), port(91, "127.0.0.1"), port(92, "192.0.2.11"), port(8080, "192.0.2.99")]);
    assert_eq!([90, 91, 92].map(|port| ask(&format!("127.0.0.1:{port}"))), ["a 10.244.1.1", "a 10.244.1.1", "refused"]);
    let from_outside = ["192.0.2.11:90", "192.0.2.11:91", "192.0.2.11:92"].map(|at| lab.outside.ask(at));
    assert_eq!(from_outside, ["a 192.0.2.99", "refused", "a 192.0.2.99"]);
    becomes(|| lab.outside.ask("[2001:db8::11]:90"), "a 2001:db8::99");
    assert_eq!([a.ask("192.0.2.11:90"), ask("192.0.2.99:8080")], ["a 10.244.1.1", "outside 10.244.1.1"]);
    lab.block_on(lab.rules().release("a"));
    assert_eq!(lab.outside.ask("192.0.2.11:90"), "refused");
}

#[test]
fn ingress_follows_labels_and_a_new_pod_is_guarded_once_admitted() {
    let Some(lab) = Lab::start() else { return };
    let (friend, other, far) = (lab.pod("friend", 1, 8, &[]), lab.pod("other", 1, 9, &[]), lab.pod("far", 2, 2, &[]));
    let watches = lab.api.watches();
    let from = json!([
        {"podSelector": {"matchLabels": {"app": "friend"}}},
        {"namespaceSelector": {"matchLabels": {"team": "ours"}}, "podSelector": {"matchLabels": {"app": "far"}}},
    ]);
    policy(&lab, "a", json!({"policyTypes": ["Ingress"], "ingress": [{"from": from, "ports": [{"port": "http"}]}]}));
    eventually(|| lab.api.watches() == watches + 2);
    let a = lab.pod("a", 1, 2, &[]);
    a.run(|| serve("second", 8081));
    assert_eq!([&other, &far, &friend].map(|from| from.ask("10.244.1.2:8080")), ["silence", "silence", "a 10.244.1.8"]);
    becomes(|| friend.ask("[fd00:1::2]:8080"), "a fd00:1::8");
    assert_eq!([other.ask("[fd00:1::2]:8080"), friend.ask("10.244.1.2:8081")], ["silence", "silence"]);
    assert_eq!([ask("10.244.1.2:8081"), a.ask("10.244.1.9:8080")], ["second 10.244.1.1", "other 10.244.1.2"]);

    lab.api.put("services", service("web", 1, json!({})));
    endpoints(&lab, "web", &["10.244.1.2"]);
    becomes(|| friend.ask("10.96.0.1:80"), "a 10.244.1.8");
    assert_eq!([other.ask("10.96.0.1:80"), a.ask("10.96.0.1:80")], ["silence", "a 10.244.1.1"]);

    lab.api.put("namespaces", json!({"metadata": {"name": "default", "labels": {"team": "ours"}}}));
    becomes(|| far.ask("10.244.1.2:8080"), "a 10.244.2.2");
    for (host, name, range, number) in [(&far, "far", 2, 2), (&friend, "friend", 1, 8)] {
        lab.api.put("pods", with(lab::pod(name, range, number), json!({"metadata": {"labels": {"app": "stranger"}}})));
        becomes(|| host.ask("10.244.1.2:8080"), "silence");
    }
    lab.api.delete("networkpolicies", "policy");
    becomes(|| other.ask("10.244.1.2:8080"), "a 10.244.1.9");
    eventually(|| lab.api.watches() == watches);
}

#[test]
fn egress_covers_blocks_port_ranges_names_and_the_node_but_not_dns() {
    let Some(lab) = Lab::start() else { return };
    let (a, b, _far) = (lab.pod("a", 1, 2, &[]), lab.pod("b", 1, 3, &[]), lab.pod("far", 2, 2, &[]));
    sh("ip address add 169.254.20.10 dev lo");
    serve("node", 8080);
    serve("dns", 53);
    let block = json!({"ipBlock": {"cidr": "192.0.2.0/24", "except": ["192.0.2.0/28", "192.0.2.8/29"]}});
    let egress = json!([
        {"to": [block], "ports": [{"port": 8000, "endPort": 8100}, {"protocol": "SCTP"}]},
        {"to": [{"podSelector": {"matchLabels": {"app": "far"}}}], "ports": [{"port": "http"}]},
    ]);
    policy(&lab, "a", json!({"policyTypes": ["Egress"], "egress": egress}));
    becomes(|| a.ask("10.244.1.3:8080"), "silence");
    assert_eq!(["192.0.2.11:8080", "192.0.2.99:8101"].map(|at| a.ask(at)), ["silence", "silence"]);
    let allowed = ["192.0.2.99:8080", "10.244.2.2:8080", "169.254.20.10:53"].map(|at| a.ask(at));
    assert_eq!(allowed, ["outside 10.244.1.1", "far 10.244.1.2", "dns 10.244.1.2"]);
    assert_eq!(b.ask("10.244.1.2:8080"), "a 10.244.1.3");
    becomes(|| b.ask("[fd00:1::2]:8080"), "a fd00:1::3");
}
