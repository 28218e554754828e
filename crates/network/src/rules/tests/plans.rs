//! The rules as text.

use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::json::from_value;
use setpoint_reconcile::Key;

use super::{config, endpoint, node, object, service, slice, with};
use crate::rules::groups::Member;
use crate::rules::nodes::Site;
use crate::rules::table::{Owner, Piece, Table};
use crate::rules::{base, policy, services};

pub(super) fn site() -> Site {
    Site::new(&config("".as_ref()), Some(&from_value(node("here", 1)).unwrap()))
}

fn put(table: &mut Table, service: &Value, endpoints: &[Value]) {
    let name = service["metadata"]["name"].as_str().unwrap();
    let slices = [Arc::new(from_value(slice(name, endpoints)).unwrap())];
    let piece = services::plan(&from_value(service.clone()).unwrap(), &slices, &site(), &Default::default()).piece;
    table.put(Owner::Service(Key::cluster(name)), piece);
}

fn script(table: &mut Table) -> String {
    table.take_difference().script.replace(" inet setpoint", "")
}

fn script_of(piece: Piece) -> String {
    let mut table = Table::default();
    table.put(Owner::Base, piece);
    script(&mut table)
}

/// An IPv4 Service with one port.
fn plain(name: &str, number: u8, spec: Value) -> Value {
    let ips = [format!("10.96.0.{number}")];
    service(name, number, with(json!({"clusterIPs": ips, "ports": [{"name": "tcp", "port": 80}]}), spec))
}

/// The last numbers of the addresses that a Service leads to.
fn targets(spec: Value, endpoints: &[Value]) -> String {
    let mut table = Table::default();
    put(&mut table, &plain("web", 1, spec), endpoints);
    let script = script(&mut table);
    script.lines().filter_map(|line| line.strip_suffix(":8080")?.rsplit('.').next()).collect()
}

#[test]
fn one_endpoints_change_is_a_few_lines_whatever_the_number_of_services() {
    let mut table = Table::default();
    for number in 0..200 {
        put(&mut table, &plain(&format!("s{number}"), number, json!({})), &[endpoint("10.244.2.2")]);
    }
    table.take_whole();
    put(&mut table, &plain("s7", 7, json!({})), &[endpoint("10.244.2.2")]);
    assert_eq!(script(&mut table), "");
    put(&mut table, &plain("s7", 7, json!({})), &[endpoint("10.244.2.2"), endpoint("10.244.1.3")]);
    let expected = "\
flush chain service/default/s7/tcp/80/v4/cluster
add rule service/default/s7/tcp/80/v4/cluster numgen random mod 2 0 meta l4proto tcp dnat ip to 10.244.1.3:8080
add rule service/default/s7/tcp/80/v4/cluster meta l4proto tcp dnat ip to 10.244.2.2:8080
add element hairpins/v4 { 10.244.1.3 . 10.244.1.3 }
";
    assert_eq!(script(&mut table), expected);
}

#[test]
fn ready_endpoints_come_first_and_terminating_ones_are_a_fallback() {
    let state = |address, ready, serving, terminating| {
        with(endpoint(address), json!({"conditions": {"ready": ready, "serving": serving, "terminating": terminating}}))
    };
    let all = [
        state("10.244.2.1", true, true, false),
        state("10.244.1.2", false, true, true),
        state("10.244.1.3", false, false, true),
        state("10.244.1.4", false, false, false),
    ];
    assert_eq!([0, 1, 2].map(|from| targets(json!({}), &all[from..])), ["1", "2", ""]);
    assert_eq!(targets(json!({"internalTrafficPolicy": "Local"}), &all), "2");
}

#[test]
fn hints_count_only_if_all_endpoints_have_them_and_some_point_here() {
    let zone = |name: &str| json!({"forZones": [{"name": name}]});
    let both = |name: &str, node: &str| with(zone(name), json!({"forNodes": [{"name": node}]}));
    for (hints, expected) in [
        ([zone("east"), zone("west")], "1"),
        ([zone("east"), json!({})], "12"),
        ([zone("west"), zone("west")], "12"),
        ([both("east", "there"), both("east", "here")], "2"),
        ([both("east", "there"), both("west", "there")], "1"),
    ] {
        let hinted = |(n, hints)| with(endpoint(&format!("10.244.2.{n}")), json!({"hints": hints}));
        assert_eq!(targets(json!({}), &(1..).zip(hints).map(hinted).collect::<Vec<_>>()), expected);
    }
}

#[test]
fn headless_services_another_proxys_and_proxied_addresses_get_no_rules() {
    let mut table = Table::default();
    let label = json!({"metadata": {"labels": {"service.kubernetes.io/service-proxy-name": "other"}}});
    put(&mut table, &with(plain("other", 1, json!({})), label), &[endpoint("10.244.1.2")]);
    put(&mut table, &plain("headless", 2, json!({"clusterIPs": ["None"]})), &[endpoint("10.244.1.2")]);
    assert_eq!(script(&mut table), "");
    let ingress = json!([{"ip": "198.51.100.1", "ipMode": "Proxy"}, {"ip": "127.0.0.1"}, {"hostname": "example.com"}]);
    let status = json!({"status": {"loadBalancer": {"ingress": ingress}}});
    put(&mut table, &with(plain("web", 3, json!({"type": "LoadBalancer"})), status), &[]);
    assert!(!script(&mut table).contains("external"));
}

#[test]
fn a_contested_address_goes_to_the_api_server_then_a_cluster_ip_then_the_older_service() {
    let wants = |name, number, year: u16, address: &str, port: u16| {
        let spec = json!({"externalIPs": [address], "ports": [{"name": "tcp", "port": port}]});
        with(plain(name, number, spec), json!({"metadata": {"creationTimestamp": format!("{year}-01-01T00:00:00Z")}}))
    };
    let mut table = Table::default();
    put(&mut table, &plain("kubernetes", 1, json!({})), &[endpoint("192.0.2.11")]);
    put(&mut table, &wants("api-port", 2, 2000, "192.0.2.11", 8080), &[]);
    put(&mut table, &wants("cluster-ip", 3, 2000, "10.96.0.1", 80), &[]);
    put(&mut table, &wants("newer", 4, 2002, "198.51.100.1", 80), &[]);
    put(&mut table, &wants("older", 5, 2001, "198.51.100.1", 80), &[]);
    let whole = script(&mut table);
    for element in [
        "192.0.2.11 . tcp . 8080 : accept",
        "10.96.0.1 . tcp . 80 : goto service/default/kubernetes/",
        "198.51.100.1 . tcp . 80 : goto service/default/older/",
    ] {
        assert!(whole.contains(element), "{element}\n{whole}");
    }
    table.put(Owner::Service(Key::cluster("older")), Piece::default());
    assert!(script(&mut table).contains("198.51.100.1 . tcp . 80 : goto service/default/newer/"));
}

#[test]
fn a_part_that_is_off_has_no_hook() {
    let mut config = config("".as_ref());
    let parts = &mut config.parts;
    (parts.pods, parts.services, parts.host_ports, parts.policy) = (false, false, false, false);
    let script = script_of(base::piece(&config));
    let hooks: Vec<_> = script.lines().filter(|line| line.contains("hook")).collect();
    assert_eq!(hooks, ["add chain sources { type nat hook postrouting priority 100; }"]);
}

#[test]
fn a_policy_reaches_only_its_namespace_and_what_is_faulty_in_it_allows_nothing() {
    let ingress = json!([
        {"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["nonsense"]}}, {}]},
        {"ports": [{"port": 90, "endPort": 80}, {"port": 70000}, {"protocol": "UDP"}]},
    ]);
    let policy = from_value(object("p", json!({"spec": {"policyTypes": ["Ingress"], "ingress": ingress}}))).unwrap();
    let pod = |namespace: &str, number| Member {
        namespace: namespace.into(),
        addresses: vec![[10, 244, 1, number].into()],
        ..Member::default()
    };
    let (piece, _) = policy::plan(&[Arc::new(policy)], &[("a", pod("default", 2)), ("b", pod("other", 3))]);
    let expected = "\
add rule pod/a/ingress jump policy/default/p/ingress
add rule pod/a/ingress drop
add rule policy/default/p/ingress jump policy/default/p/ingress/1
add rule policy/default/p/ingress/1 meta l4proto udp accept
add element ingress/v4 { 10.244.1.2 : goto pod/a/ingress }
";
    let script = script_of(piece);
    assert!(script.ends_with(expected), "{script}");
}
