use serde_json::{Value, json};

use super::super::fixtures::{apply, lines, service};
use super::*;
use crate::fixtures::object;

fn source(subsets: Value) -> Endpoints {
    let annotations = json!({"kept": "yes", TRIGGER_TIME: "x", LAST_APPLIED: "x"});
    let metadata =
        json!({"namespace": "shop", "name": "web", "uid": "e", "labels": {"a": "b"}, "annotations": annotations});
    object(json!({"metadata": metadata, "subsets": subsets}))
}

fn subset(port: i32, ready: &[&str], unready: &[&str]) -> Value {
    let [ready, unready] = [ready, unready].map(|list| Vec::from_iter(list.iter().map(|ip| json!({"ip": ip}))));
    json!({"ports": [{"port": port}], "addresses": ready, "notReadyAddresses": unready})
}

#[test]
fn subsets_become_slices_by_ports_and_family_within_the_limit() {
    let plain = service(json!({"selector": {}}));
    for (subsets, expected, reasons) in [
        (vec![], vec![], vec![]),
        (
            vec![subset(1, &["010.0.0.1", "fd00::01"], &["10.0.0.2"])],
            vec!["IPv4 [1] 10.0.0.1 !10.0.0.2", "IPv6 [1] fd00::1"],
            vec![],
        ),
        (
            vec![
                subset(1, &["10.0.0.1", "10.0.0.2"], &[]),
                subset(2, &["10.0.0.1"], &[]),
                subset(1, &[], &["10.0.0.1"]),
            ],
            vec!["IPv4 [1] 10.0.0.2 !10.0.0.1", "IPv4 [2] 10.0.0.1"],
            vec![],
        ),
        (
            vec![subset(1, &["nonsense", "10.0.0.3", "10.0.0.4"], &["10.0.0.1", "10.0.0.2"])],
            vec!["IPv4 [1] 10.0.0.3 10.0.0.4 !10.0.0.1"],
            vec!["InvalidIPAddress", "TooManyAddressesToMirror"],
        ),
    ] {
        let (source, mut held) = (source(json!(subsets)), Vec::new());
        let decision = decide(Some(&plain), Some(&source), &held, 3);
        apply(&decision, &mut held);
        assert_eq!(lines(&held), expected);
        assert_eq!(Vec::from_iter(decision.notes().iter().map(|note| note.reason)), reasons);
        assert!(decide(Some(&plain), Some(&source), &held, 3).summary().is_empty());
    }
}

fn named(ports: &[i32], addresses: &[&str]) -> Value {
    let mut subset = subset(0, addresses, &[]);
    subset["ports"] = ports.iter().map(|port| json!({"name": format!("p{port}"), "port": port})).collect();
    subset
}

#[test]
fn ports_share_a_slice_if_they_have_the_same_addresses_and_other_names() {
    let (one, other) = (&["10.0.0.1"], &["10.0.0.2"]);
    for (subsets, expected) in [
        ([named(&[1], one), named(&[2], one)], vec!["IPv4 [1, 2] 10.0.0.1"]),
        ([named(&[1, 2], one), named(&[1], other)], vec!["IPv4 [1] 10.0.0.1 10.0.0.2", "IPv4 [2] 10.0.0.1"]),
        ([named(&[], one), named(&[1], one)], vec!["IPv4 [1] 10.0.0.1"]),
        ([named(&[], one), named(&[1], other)], vec!["IPv4 [1] 10.0.0.2", "IPv4 [] 10.0.0.1"]),
        ([subset(1, one, &[]), subset(2, one, &[])], vec!["IPv4 [1] 10.0.0.1", "IPv4 [2] 10.0.0.1"]),
    ] {
        let mut held = Vec::new();
        apply(&decide(Some(&service(json!({"selector": {}}))), Some(&source(json!(subsets))), &held, 3), &mut held);
        let mut found = lines(&held);
        found.sort();
        assert_eq!(found, expected);
    }
}

#[test]
fn subsets_that_multiply_cost_bounded_work() {
    let ips = Vec::from_iter((0..1000).map(|number| format!("fd00::{number}")));
    let (ips, ports) = (Vec::from_iter(ips.iter().map(String::as_str)), Vec::from_iter(1..=300));
    let overlapping = ports.iter().map(|port| named(&[*port], &[&format!("fd01::{port}")]));
    let mut namesakes = named(&ports, &ips);
    namesakes["ports"] = ports.iter().map(|port| json!({"port": port})).collect();
    for subsets in [overlapping.chain([named(&ports, &ips)]).collect(), json!([namesakes])] {
        let source = source(subsets);
        let Regrouped { subsets, unread, .. } = regroup(&source.subsets);
        let kept: usize = subsets.iter().map(|(_, addresses)| addresses.len()).sum();
        assert!(kept <= MOST_ADDRESSES && kept + unread >= 300_000, "{kept} {unread}");
    }
}

#[test]
fn slices_follow_the_metadata_and_go_when_mirroring_ends() {
    let (plain, mut source, mut held) =
        (service(json!({"selector": {}})), source(json!([subset(1, &["10.0.0.1"], &[])])), Vec::new());
    apply(&decide(Some(&plain), Some(&source), &held, 3), &mut held);
    assert_eq!((json!(held[0].metadata.annotations), &*held[0].metadata.labels["a"]), (json!({"kept": "yes"}), "b"));
    assert_eq!(held[0].metadata.controller().unwrap().kind, "Endpoints");
    source.metadata.annotations.clear();
    assert_eq!(apply(&decide(Some(&plain), Some(&source), &held, 3), &mut held), "u");

    let (selecting, mut skipped, mut lock) = (service(json!({})), source.clone(), source.clone());
    skipped.metadata.labels.insert(SKIP.into(), "true".into());
    lock.metadata.annotations.insert(LEADER.into(), String::new());
    for (service, source) in [
        (None, Some(&source)),
        (Some(&plain), None),
        (Some(&selecting), Some(&source)),
        (Some(&plain), Some(&skipped)),
        (Some(&plain), Some(&lock)),
    ] {
        assert_eq!(decide(service, source, &held, 3).summary(), ["delete endpointslices shop/web-0"]);
    }
}
