use serde_json::json;
use setpoint_api::json::to_value;

use super::*;
use crate::Settings;
use crate::facets::{StatusOf, Whole};
use crate::testing::{Written, merge, now, update, write};

fn create_with(spec: Value, settings: &Settings, taken: &[Claim]) -> Written<Service> {
    let mut sent = json!({"spec": {"ports": [{"port": 80}]}});
    merge(&mut sent, json!({"spec": spec}));
    write::<Whole<Service>>(None, sent, settings, taken)
}

fn create(spec: Value) -> Written<Service> {
    create_with(spec, &Settings::default(), &[])
}

/// An update on a server that knows of `old`'s claims.
fn change_with(old: &Service, spec: Value, settings: &Settings) -> Written<Service> {
    write::<Whole<Service>>(Some(old), json!({"spec": spec}), settings, &old.claims())
}

fn change(old: &Service, spec: Value) -> Written<Service> {
    change_with(old, spec, &Settings::default())
}

fn ranges(texts: &[&str]) -> Settings {
    Settings { service_ranges: texts.iter().map(|text| text.parse().unwrap()).collect(), ..Settings::default() }
}

fn address(text: &str) -> Claim {
    Claim::Address(text.parse().unwrap())
}

fn local_balancer() -> Service {
    create(json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"})).stored()
}

#[test]
fn a_bare_one_gets_its_defaults() {
    let expected = json!({"type": "ClusterIP", "clusterIP": "10.96.0.9", "clusterIPs": ["10.96.0.9"],
        "ports": [{"port": 80, "protocol": "TCP", "targetPort": 80}], "sessionAffinity": "None",
        "ipFamilies": ["IPv4"], "ipFamilyPolicy": "SingleStack", "internalTrafficPolicy": "Cluster"});
    assert_eq!(to_value(&create(json!({"clusterIP": "10.96.0.9"})).stored().spec), expected);
}

#[test]
fn each_fault_is_named_by_its_field() {
    let two = |first: Value, second: Value| json!({"type": "NodePort", "ports": [first, second]});
    for (spec, expected) in [
        (json!({"ports": []}), "spec.ports Required"),
        (json!({"ports": [], "clusterIP": "None"}), ""),
        (json!({"ports": [{"port": 80, "nodePort": 30000}]}), "spec.ports[0].nodePort Forbidden"),
        (
            json!({"ports": [{"port": 80}, {"port": 80, "name": "b"}]}),
            "spec.ports[0].name Required, spec.ports[1] Duplicate",
        ),
        (json!({"type": "NodePort", "clusterIP": "None"}), "spec.clusterIPs[0] Invalid"),
        (json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 80}]}), "spec.ports[0].nodePort Invalid"),
        (
            two(json!({"name": "a", "port": 1, "nodePort": 30000}), json!({"name": "b", "port": 2, "nodePort": 30000})),
            "spec.ports[1].nodePort Invalid",
        ),
        (json!({"type": "ExternalName", "clusterIP": "None"}), "spec.clusterIPs Forbidden, spec.externalName Required"),
        (json!({"clusterIP": "192.0.2.1"}), "spec.clusterIPs Invalid"),
        (json!({"clusterIP": "10.96.255.255"}), "spec.clusterIPs Invalid"),
        (json!({"clusterIP": "fd00::1"}), "spec.clusterIPs[0] Invalid"),
        (json!({"clusterIPs": ["10.96.0.9"]}), "spec.clusterIPs Invalid"),
        (json!({"ipFamilies": ["IPv6"]}), "spec.ipFamilies[0] Invalid"),
        (json!({"ipFamilyPolicy": "RequireDualStack"}), "spec.ipFamilyPolicy Invalid"),
        (json!({"externalIPs": ["127.0.0.1", "ff02::1"]}), "spec.externalIPs[0] Invalid, spec.externalIPs[1] Invalid"),
        (json!({"externalTrafficPolicy": "Local"}), "spec.externalTrafficPolicy Invalid"),
        (json!({"loadBalancerClass": "a"}), "spec.loadBalancerClass Forbidden"),
    ] {
        assert_eq!(create(spec.clone()).problems(), expected, "{spec}");
    }
}

#[test]
fn what_another_holds_is_refused() {
    let taken = [address("10.96.0.9"), Claim::NodePort(30009)];
    let balancer = json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local", "healthCheckNodePort": 30009});
    for (spec, expected) in [
        (json!({"clusterIP": "10.96.0.09"}), "spec.clusterIPs Invalid"),
        (json!({"type": "NodePort", "ports": [{"port": 80, "nodePort": 30009}]}), "spec.ports[0].nodePort Invalid"),
        (balancer, "spec.healthCheckNodePort Invalid"),
    ] {
        assert_eq!(create_with(spec, &Settings::default(), &taken).problems(), expected);
    }
}

#[test]
fn the_first_address_is_the_api_servers_even_when_the_rest_are_gone() {
    let settings = ranges(&["10.0.0.0/30"]);
    assert_eq!(create_with(json!({}), &settings, &[]).stored().claims(), [address("10.0.0.2")]);
    let full = create_with(json!({}), &settings, &[address("10.0.0.2")]);
    assert!(matches!(full.object, Err(Refusal::Exhausted(_))));
    assert_eq!(create_with(json!({"clusterIP": "10.0.0.1"}), &settings, &[]).problems(), "spec.clusterIPs Invalid");

    let sent = json!({"metadata": {"name": "kubernetes"}, "spec": {"ports": [{"port": 443}]}});
    assert_eq!(write::<Whole<Service>>(None, sent, &settings, &[]).stored().spec.cluster_ip, "10.0.0.1");
}

#[test]
fn the_protocols_of_one_port_share_a_node_port() {
    let ports =
        json!([{"name": "a", "port": 53}, {"name": "b", "port": 53, "protocol": "UDP"}, {"name": "c", "port": 1}]);
    let stored = create(json!({"type": "NodePort", "ports": ports})).stored();
    let given = Vec::from_iter(stored.spec.node_ports());
    assert!(given[0] == given[1] && given[1] != given[2] && given.iter().all(|port| *port >= 30086), "{given:?}");
    assert_eq!(stored.claims().len(), 3);
}

#[test]
fn sending_the_manifest_again_changes_nothing() {
    let stored = local_balancer();
    let manifest = json!({"ports": [{"port": 80}], "clusterIP": null, "clusterIPs": null, "ipFamilies": null,
        "ipFamilyPolicy": null, "healthCheckNodePort": null});
    assert_eq!(change(&stored, manifest).stored(), stored);
}

#[test]
fn a_change_of_type_releases_what_is_no_longer_needed() {
    let stored = local_balancer();
    assert_eq!(stored.claims().len(), 3);
    for (spec, kept) in [
        (json!({"externalTrafficPolicy": "Cluster"}), 2),
        (json!({"type": "NodePort"}), 2),
        (json!({"type": "ClusterIP"}), 1),
        (json!({"type": "ExternalName", "externalName": "example.com."}), 0),
    ] {
        let changed = change(&stored, spec).stored();
        assert_eq!(changed.claims().len(), kept);
        assert!(changed.claims().iter().all(|claim| stored.claims().contains(claim)));
        let back = change(&changed, json!({"type": "LoadBalancer", "externalTrafficPolicy": "Local"})).stored();
        assert_eq!(back.claims().len(), 3);
    }
}

#[test]
fn what_was_allocated_cannot_be_swapped() {
    let stored = local_balancer();
    for (spec, expected) in [
        (json!({"clusterIP": "10.96.0.9"}), "spec.clusterIPs[0] Invalid"),
        (
            json!({"type": "ExternalName", "externalName": "a", "clusterIP": "10.96.0.9", "clusterIPs": null}),
            "spec.clusterIPs Forbidden",
        ),
        (json!({"healthCheckNodePort": -1}), "spec.healthCheckNodePort Forbidden, spec.healthCheckNodePort Invalid"),
        (json!({"healthCheckNodePort": 30001}), "spec.healthCheckNodePort Forbidden"),
        (json!({"loadBalancerClass": "a"}), "spec.loadBalancerClass Invalid"),
    ] {
        assert_eq!(change(&stored, spec).problems(), expected);
    }
}

#[test]
fn the_policy_adds_and_removes_the_second_family() {
    let settings = ranges(&["fd00::/108", "10.0.0.0/24"]);
    let single = create_with(json!({}), &settings, &[]).stored();
    let dual = change_with(&single, json!({"ipFamilyPolicy": "PreferDualStack"}), &settings).stored();
    assert_eq!(dual.spec.ip_families, ["IPv6", "IPv4"]);
    assert_eq!((&dual.spec.cluster_ip, dual.claims().len()), (&single.spec.cluster_ip, 2));
    assert_eq!(change_with(&dual, json!({"ipFamilyPolicy": "SingleStack"}), &settings).stored(), single);
    let shortened = change_with(&dual, json!({"ipFamilies": ["IPv6"]}), &settings);
    assert_eq!(shortened.problems(), "spec.ipFamilyPolicy Invalid");
}

#[test]
fn a_headless_one_without_a_selector_has_both_families_in_any_cluster() {
    let stored = create(json!({"clusterIP": "None"})).stored();
    assert_eq!(stored.spec.ip_families, ["IPv4", "IPv6"]);
    assert_eq!(stored.claims(), []);
}

#[test]
fn a_balancer_is_pending_until_its_status_has_an_ingress() {
    let stored = local_balancer();
    assert_eq!(stored.cells(now())[3], "<pending>");
    let set =
        |old: &_, point| update::<StatusOf<Service>>(old, json!({"status": {"loadBalancer": {"ingress": [point]}}}));
    let exposed = set(&stored, json!({"ip": "192.0.2.9"})).stored();
    assert_eq!(exposed.cells(now())[3], "192.0.2.9");
    assert_eq!(
        set(&stored, json!({"hostname": "192.0.2.9"})).problems(),
        "status.loadBalancer.ingress[0].hostname Invalid"
    );

    let inner = change(&exposed, json!({"type": "ClusterIP"})).stored();
    assert_eq!(inner.cells(now())[3], "<none>");
    assert_eq!(set(&inner, json!({"hostname": "a"})).problems(), "status.loadBalancer.ingress Forbidden");
}
