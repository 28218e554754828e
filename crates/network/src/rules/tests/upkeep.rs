//! How the kernel's table keeps up with the model.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::json;
use setpoint_api::json::from_value;
use setpoint_reconcile::Key;
use setpoint_runtime::{HostPort, PodRules, Protocol};

use super::lab::{Lab, becomes, eventually, listing, sh};
use super::plans::site;
use super::{config, endpoint, node, object, service, slice, with};
use crate::rules::groups::Member;
use crate::rules::nft::Nft;
use crate::rules::table::{Owner, Piece, Table};
use crate::rules::{base, nodes, policy, reset, services};

/// The handles of the table and all in it. Whatever is written again gets a new one.
fn generation() -> String {
    sh("nft --handle list table inet setpoint").lines().filter(|line| line.contains("handle")).collect()
}

#[test]
fn rules_hold_across_a_restart_and_come_back_after_a_flush() {
    let Some(mut lab) = Lab::start() else { return };
    let port = HostPort { protocol: Protocol::Tcp, host_address: None, host_port: 90, container_port: 8080 };
    let (a, _gone) =
        (lab.pod("a", 1, 2, std::slice::from_ref(&port)), lab.pod("gone", 1, 3, &[HostPort { host_port: 91, ..port }]));
    lab.api.put("networkpolicies", object("shut", json!({"spec": {"policyTypes": ["Egress"]}})));
    becomes(|| a.ask("192.0.2.99:8080"), "silence");

    lab.stop();
    lab.api.delete("pods", "gone");
    lab.restart(&lab.api.clone());
    assert_eq!(lab.rules().trouble(), None);
    becomes(|| lab.outside.ask("192.0.2.11:91"), "refused");
    assert_eq!([lab.outside.ask("192.0.2.11:90"), a.ask("192.0.2.99:8080")], ["a 192.0.2.99", "silence"]);

    let whole = listing();
    for damage in ["flush ruleset", "flush chain inet setpoint egress"] {
        sh(&format!("nft {damage}"));
        eventually(|| listing() == whole);
    }
}

#[test]
fn nothing_is_written_for_a_plain_pod_or_for_anothers_table_and_reset_takes_only_ours() {
    let Some(mut lab) = Lab::start() else { return };
    let before = generation();
    sh("nft add table inet other; nft add table ip setpoint");
    sh("(echo add chain inet other c; seq 2000 | sed 's/^/add rule inet other c tcp dport /') | nft -f -");
    lab.pod("a", 1, 2, &[]);
    lab.block_on(lab.rules().release("a"));
    lab.block_on(lab.rules().0.as_ref().unwrap().written()).unwrap();
    assert_eq!(generation(), before);

    lab.stop();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    assert_eq!([(); 2].map(|()| runtime.block_on(reset()).unwrap().len()), [1, 0]);
    assert_eq!(sh("nft list tables"), "table inet other\ntable ip setpoint\n");
}

#[test]
fn any_series_of_differences_ends_in_the_same_table_as_writing_it_whole() {
    let Some(mut lab) = Lab::start() else { return };
    lab.stop();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let apply = |script: String| {
        runtime.block_on(Nft::find().unwrap().apply(&script)).unwrap_or_else(|error| panic!("{error}\n{script}"));
    };
    // The kernel lists things in the order in which they came.
    let contents = || {
        let words = |block: &str| {
            let mut words: Vec<_> = block.split([' ', '\t', '\n', ',', '}']).filter(|word| !word.is_empty()).collect();
            if !block.contains("\tchain ") {
                words.sort_unstable();
            }
            words.join(" ")
        };
        listing().split_once('\n').unwrap().1.split("\n\n").map(words).collect::<BTreeSet<_>>()
    };
    let mut table = Table::default();
    table.put(Owner::Base, base::piece(&config("".as_ref())));
    table.put(Owner::Nodes, nodes::piece(&site(), &[Arc::new(from_value(node("here", 1)).unwrap())], &[]));
    apply(table.take_whole().script);
    let mut random = fastrand::Rng::with_seed(3);
    for round in 1..=60 {
        for _ in 0..random.u8(1..4) {
            let number = random.u8(1..5);
            table.put(Owner::Service(Key::cluster(&number.to_string())), any_service(&mut random, number));
        }
        table.put(Owner::Policies, any_policy(&mut random));
        apply(table.take_difference().script);
        if round % 15 == 0 {
            let reached = contents();
            apply(table.take_whole().script);
            assert_eq!(reached, contents());
        }
    }
}

fn any_service(random: &mut fastrand::Rng, number: u8) -> Piece {
    let name = ["web", "a b; flush ruleset", "", "\"}\n", "tcp"][usize::from(number)];
    let mut pick = |choices: &[&'static str]| choices[random.usize(..choices.len())];
    let spec = json!({
        "type": pick(&["LoadBalancer", "LoadBalancer", "ClusterIP", "ExternalName"]),
        "sessionAffinity": pick(&["None", "ClientIP"]),
        "internalTrafficPolicy": pick(&["Cluster", "Local"]),
        "externalTrafficPolicy": pick(&["Cluster", "Local"]),
        "externalIPs": [pick(&["198.51.100.1", "10.96.0.1", "2001:db8::5", "::1.2.3.4", "nonsense"])],
        "loadBalancerSourceRanges": [pick(&["10.0.0.1/8", "0.0.0.0/0", "::/0"]), pick(&["10.1.0.0/16", "11.0.0.0/8", "x"])],
    });
    let status = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.11"}, {"ip": "2001:db8::11"}]}}});
    let service = from_value(with(service(name, number, spec), status)).unwrap();
    let addresses = (0..random.u8(..14)).map(|n| (random.u8(1..3), n));
    let addresses = addresses.flat_map(|(range, n)| [format!("10.244.{range}.{n}"), format!("fd00:{range}::{n}")]);
    let slice = from_value(slice(name, &addresses.map(|address| endpoint(&address)).collect::<Vec<_>>())).unwrap();
    services::plan(&service, &[Arc::new(slice)], &site(), &Default::default()).piece
}

fn any_policy(random: &mut fastrand::Rng) -> Piece {
    let peers = [
        json!({"podSelector": {}}),
        json!({"namespaceSelector": {}}),
        json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["10.0.0.0/8", "10.1.0.0/16", "172.16.0.1/12"]}}),
        json!({"ipBlock": {"cidr": "::/0", "except": ["fd00::/8"]}}),
    ];
    let ports =
        [json!({"port": "http"}), json!({"port": "a\"b"}), json!({"protocol": "SCTP", "port": 1, "endPort": 9})];
    let peers: Vec<_> = peers.into_iter().filter(|_| random.bool()).collect();
    let ports: Vec<_> = ports.into_iter().filter(|_| random.bool()).collect();
    let spec = json!({
        "policyTypes": ["Ingress", "Egress"],
        "ingress": [{"from": peers, "ports": ports}],
        "egress": [{"to": peers, "ports": ports}],
    });
    let policy = Arc::new(from_value(object(&"long.".repeat(50), json!({"spec": spec}))).unwrap());
    let pod = Member {
        namespace: "default".into(),
        addresses: vec![[10, 244, 1, random.u8(2..4)].into(), "fd00:1::2".parse().unwrap()],
        named_ports: vec![("http".into(), Protocol::Tcp, 8080)],
        ..Member::default()
    };
    let pods = [("uid", pod)];
    let (mut piece, groups) = policy::plan(&[policy][..random.usize(..2)], &pods);
    groups.enrol(&mut piece, &pods[0].1, None);
    piece
}
