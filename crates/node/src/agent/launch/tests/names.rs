use std::convert::Infallible;

use serde_json::{Value, json};

use super::{assert_names, pod};
use crate::agent::launch::resolver::Resolver;
use crate::agent::launch::{Settings, hosts};

const HOST: &str =
    "\u{feff}nameserver 192.0.2.53 # ours\r\n; old\r\nsearch old\r\nsearch lan. .\r\noptions ndots:1 edns0\r\n";
const CLUSTER: &str = "search shop.svc.k8s svc.k8s k8s lan\nnameserver 10.0.0.10\noptions ndots:5\n";
const INHERITED: &str = "search lan\nnameserver 192.0.2.53\noptions ndots:1 edns0\n";

fn resolv_conf(spec: Value, servers: &[&str]) -> (String, Vec<&'static str>) {
    let cluster_dns = servers.iter().map(|server| server.parse().unwrap()).collect();
    let settings = Settings { cluster_dns, cluster_domain: "k8s".into(), ..Settings::default() };
    let (resolver, warnings) = Resolver::of_pod(&pod(spec), &settings, Resolver::parse(HOST));
    (resolver.to_string(), warnings.into_iter().map(|(reason, _)| reason).collect())
}

#[test]
fn each_policy_has_its_servers() {
    let config = json!({"nameservers": ["10.0.0.10", "10.0.0.11"], "searches": ["lan", "more"], "options": [{"name": "ndots", "value": "2"}, {"name": "rotate"}]});
    let merged = "search shop.svc.k8s svc.k8s k8s lan more\nnameserver 10.0.0.10\nnameserver 10.0.0.11\noptions ndots:2 rotate\n";
    for (spec, expected) in [
        (json!({"dnsPolicy": "ClusterFirst"}), CLUSTER),
        (json!({"dnsPolicy": "ClusterFirstWithHostNet", "hostNetwork": true}), CLUSTER),
        (json!({"dnsPolicy": "ClusterFirst", "hostNetwork": true}), INHERITED),
        (json!({"dnsPolicy": "Default"}), INHERITED),
        (json!({"dnsPolicy": "None", "dnsConfig": {"nameservers": ["127.0.0.1"]}}), "nameserver 127.0.0.1\n"),
        (json!({"dnsPolicy": "ClusterFirst", "dnsConfig": config}), merged),
    ] {
        assert_eq!(resolv_conf(spec.clone(), &["10.0.0.10"]), (expected.into(), vec![]), "{spec}");
    }
    assert_eq!(resolv_conf(json!({"dnsPolicy": "ClusterFirst"}), &[]), (INHERITED.into(), vec!["MissingClusterDNS"]));
}

#[test]
fn what_does_not_fit_is_left_out_with_a_warning() {
    let searches = Vec::from_iter((0..32).map(|number| format!("{number}.{}", "x".repeat(100))));
    let config = json!({"nameservers": ["10.0.0.1", "10.0.0.2", "10.0.0.3"], "searches": searches, "options": [{"name": "a\nnameserver 10.6.6.6"}]});
    let (text, warnings) = resolv_conf(json!({"dnsConfig": config}), &["10.0.0.10"]);
    assert_eq!((text.matches("nameserver").count(), warnings), (3, vec!["DNSConfigForming"; 3]));
    assert!(text.lines().next().unwrap().len() <= "search ".len() + 2048);
}

#[test]
fn the_hosts_loopback_is_not_the_pods() {
    let seen = |text| {
        let behind_stub = || Ok::<_, Infallible>(Resolver::parse("nameserver 192.0.2.54"));
        Resolver::parse(text).seen_from_pod(behind_stub).unwrap().to_string()
    };
    assert_eq!(seen("nameserver ::1\nnameserver 192.0.2.53\nnameserver 127.0.0.1"), "nameserver 192.0.2.53\n");
    assert_eq!(seen("nameserver 127.0.0.53\nsearch lan"), "search lan\nnameserver 192.0.2.54\n");

    let only = "nameserver 127.0.0.1\n";
    assert_eq!(seen(only), only);
    for (host_network, count) in [(false, 1), (true, 0)] {
        let pod = pod(json!({"dnsPolicy": "Default", "hostNetwork": host_network}));
        assert_eq!(Resolver::of_pod(&pod, &Settings::default(), Resolver::parse(only)).1.len(), count);
    }
}

#[test]
fn a_file_that_was_written_reads_the_same() {
    let words = ["nameserver ", "search ", "domain ", "options ", "a", "b:", ".", " ", "\t", "#", "\n", "\r\n", "é"];
    let mut random = fastrand::Rng::with_seed(3);
    for _ in 0..2000 {
        let text: String = (0..random.usize(..20)).map(|_| random.choice(words).unwrap()).collect();
        let parsed = Resolver::parse(&text);
        assert_eq!(Resolver::parse(&parsed.to_string()), parsed, "{text:?}");
    }
}

#[test]
fn a_pod_has_a_name_and_a_hosts_file() {
    let aliases = json!([{"ip": "10.9.9.9", "hostnames": ["a", "b"]}]);
    let named = pod(json!({"hostname": "db-0", "subdomain": "db", "setHostnameAsFQDN": true, "hostAliases": aliases}));
    assert_eq!(hosts::hostname(&named, "k8s").unwrap(), "db-0.db.shop.svc.k8s");
    assert_names(hosts::hostname(&named, &"x".repeat(50)), "setHostnameAsFQDN");
    let file = hosts::own(&named, "k8s", &["10.1.0.2".parse().unwrap()]);
    assert!(
        file.ends_with("10.1.0.2\tdb-0.db.shop.svc.k8s\tdb-0\n\n# Entries added by HostAliases.\n10.9.9.9\ta\tb\n")
    );

    let mut long = pod(json!({}));
    long.metadata.name = format!("{}-tail", "x".repeat(62));
    assert_eq!(hosts::hostname(&long, "k8s").unwrap(), "x".repeat(62));
    assert_eq!(hosts::hostname(&pod(json!({"hostNetwork": true})), "k8s").unwrap(), "");
}
