use std::fs;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use serde_json::json;

use super::{Api, Host, Namespace, becomes, node, sh};
use crate::rules::tests::{object, with};

/// The address under which a server in `to` sees a client in `from`.
fn seen_as(from: &Namespace, to: &Namespace, at: IpAddr) -> IpAddr {
    let server = to.run(|| TcpListener::bind((at, 0)).unwrap());
    let _client =
        from.run(|| TcpStream::connect_timeout(&server.local_addr().unwrap(), Duration::from_secs(20)).unwrap());
    server.accept().unwrap().1.ip()
}

fn routes() -> String {
    sh("ip route show proto 83 | sed 's/ *$//; s/ linkdown//'")
}

fn links() -> String {
    sh("ip -brief link | sed 's/[@ ].*//; s/^sp-[0-9a-f]*$/pod/' | xargs")
}

#[test]
fn pods_reach_each_other_and_a_neighbour_under_their_own_addresses() {
    let Some(mut host) = Host::new() else { return };
    host.config.addresses.push("2001:db8::11".parse().unwrap());
    host.start();
    let forwarding = "cd /proc/sys/net; cat ipv4/ip_forward ipv6/conf/all/forwarding ipv6/conf/eth0/accept_ra | xargs";
    becomes(|| sh(forwarding), "1 1 2");
    let ((one, ones), (two, twos)) = (host.pod("one"), host.pod("two"));
    assert_eq!(format!("{ones:?} {twos:?}"), "[10.244.1.2, fd00:1::2] [10.244.1.3, fd00:1::3]");
    for (own, other) in ones.iter().zip(twos) {
        assert_eq!(seen_as(&one, &two, other), *own);
    }
    assert_eq!(seen_as(&one, &host.neighbour, "192.0.2.12".parse().unwrap()), ones[0]);
    assert!(seen_as(&one, &one, "127.0.0.1".parse().unwrap()).is_loopback());
    assert!(one.run(|| sh("ip link show eth0")).contains("mtu 1400"));
}

#[test]
fn a_restart_keeps_live_pods_and_frees_lost_ones_and_a_failure_leaves_nothing() {
    let Some(mut host) = Host::new() else { return };
    host.start();
    let ((kept, _), (_lost, _)) = (host.pod("kept"), host.pod("lost"));
    host.start();
    assert_eq!(host.trouble(), "");
    host.with(async |pods| pods.retain(&["kept".into()]).await).unwrap();
    assert_eq!(links().trim(), "lo eth0 setpoint0 pod");
    let (new, addresses) = host.pod("new");
    assert_eq!(addresses[0].to_string(), "10.244.1.4");
    sh("ip route delete 10.244.1.2");
    becomes(|| sh("ip route show 10.244.1.2 | wc -l"), "1");
    assert_eq!(seen_as(&kept, &new, addresses[0]).to_string(), "10.244.1.2");

    let taken = host.connect("twice", &kept).unwrap_err().to_string();
    assert!(taken.starts_with("cannot make the veth link"), "{taken}");
    for (sandbox, pod) in [("kept", &kept), ("new", &new), ("new", &new)] {
        host.disconnect(sandbox, pod).unwrap();
    }
    assert_eq!(links().trim(), "lo eth0 setpoint0");
    assert_eq!(sh(&format!("ls {}/addresses", host.config.folder.display())), "last\n");
}

#[test]
fn routes_follow_the_nodes_and_come_back_when_lost() {
    let Some(mut host) = Host::new() else { return };
    let at = |address| json!({"status": {"addresses": [{"type": "InternalIP", "address": address}]}});
    host.api.put("nodes", node("there", 2));
    host.api.put("nodes", object("far", with(node("far", 3), at("198.51.100.3"))));
    host.start();
    let own = "unreachable 10.244.1.0/24";
    let both = format!("{own}\n10.244.2.0/24 via 192.0.2.12 dev eth0");
    becomes(routes, &both);
    for harm in ["ip route flush proto 83", "ip link set eth0 down; ip link set eth0 up", "ip link delete setpoint0"] {
        sh(harm);
        becomes(routes, &both);
        becomes(|| sh("ip address | grep -c 169.254.20.10 || true"), "1");
    }
    sh("ip address add 198.51.100.11/24 dev eth0");
    becomes(routes, &format!("{both}\n10.244.3.0/24 via 198.51.100.3 dev eth0"));
    host.api.delete("nodes", "far");
    host.api.put("nodes", with(node("there", 2), at("192.0.2.22")));
    becomes(routes, &format!("{own}\n10.244.2.0/24 via 192.0.2.22 dev eth0"));
}

#[test]
fn ipv6_routes_are_made_and_removed() {
    let Some(mut host) = Host::new() else { return };
    let addresses = json!([{"type": "InternalIP", "address": "2001:db8::12"}]);
    host.api.put("nodes", with(node("there", 2), json!({"status": {"addresses": addresses}})));
    host.start();
    let routes = || sh("ip -6 route show proto 83 | sed 's/ dev.*//'");
    becomes(routes, "unreachable fd00:1::/64\nfd00:2::/64 via 2001:db8::12");
    host.config.parts = crate::Parts { pods: false, routes: false, dns: false, ..host.config.parts };
    host.start();
    becomes(routes, "");
    assert_eq!(links().trim(), "lo eth0");
}

#[test]
fn a_node_waits_for_its_range_and_reset_removes_only_what_is_ours() {
    let Some(mut host) = Host::new() else { return };
    sh("ip link add sp-theirs type bridge; ip route add 10.244.3.0/24 via 192.0.2.99");
    let before = || sh("ip -brief link; ip route; ip -6 route show table main | grep -v fe80");
    let untouched = before();
    (host.api, host.config.runtime_calls_cni) = (Api::default(), true);
    host.start();
    assert!(host.trouble().contains("has no pod range"));
    for (name, number) in [("there", 2), ("routed", 3), ("here", 1)] {
        host.api.put("nodes", node(name, number));
    }
    let file = host.config.cni_config_folder.join("10-setpoint.conflist");
    becomes(|| fs::read_to_string(&file).unwrap_or_default().contains("10.244.1.0/24").to_string(), "true");
    assert_eq!(host.trouble(), "");
    let _pod = host.pod("one");

    host.agent = None;
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let removed = runtime.block_on(crate::links::reset(&host.config.folder)).unwrap();
    assert_eq!(removed.len(), 6, "{removed:?}");
    assert_eq!(before(), untouched);
    assert!(!file.exists());
    assert_eq!(runtime.block_on(crate::links::reset(&host.config.folder)).unwrap(), [""; 0]);
}

#[test]
fn a_third_partys_plugins_run_in_order_and_are_undone_in_reverse() {
    let Some(mut host) = Host::new() else { return };
    let folder = host.config.folder.clone();
    let plugin = r#"#!/bin/sh
        case $(cat) in *prevResult*) after=after;; esac
        echo $CNI_COMMAND ${0##*/} $CNI_CONTAINERID $after >>${0%/*}/calls
        case $CNI_COMMAND$0$CNI_ARGS in ADD*second*K8S_POD_NAME=bad*) echo '{"msg": "no room"}'; exit 1;; esac
        echo '{"ips": [{"address": "172.20.0.9/16"}]}'"#;
    fs::write(folder.join("script"), plugin).unwrap();
    fs::set_permissions(folder.join("script"), fs::Permissions::from_mode(0o755)).unwrap();
    // Copied by another process, so that none of ours can hold them open for writing when they run.
    sh(&format!("cd {}; cp script first; cp script second; mkdir net.d", folder.display()));
    let calls = || sh(&format!("cd {}; paste -sd, calls; rm calls", folder.display()));
    (host.config.parts.pods, host.config.cni_program_folders) = (false, vec![folder.clone()]);
    host.start();
    assert!(host.trouble().starts_with("cannot find a CNI configuration in"));
    let list = json!({"cniVersion": "1.0.0", "name": "theirs", "plugins": [{"type": "first"}, {"type": "second"}]});
    fs::write(folder.join("net.d/10.conflist"), list.to_string()).unwrap();
    becomes(|| host.trouble(), "");

    let (pod, addresses) = host.pod("a");
    assert_eq!(format!("{addresses:?} {}", calls()), "[172.20.0.9] ADD first a,ADD second a after\n");
    let failure = host.connect("bad", &Namespace::new()).unwrap_err().to_string();
    assert_eq!(failure, "cannot run ADD of the CNI plugin second: no room (exit status: 1)");
    assert_eq!(calls(), "ADD first bad,ADD second bad after,DEL second bad after,DEL first bad after\n");

    let _lost = (host.pod("lost"), calls());
    fs::remove_file(folder.join("net.d/10.conflist")).unwrap();
    host.start();
    host.with(async |pods| pods.retain(&["a".into()]).await).unwrap();
    host.disconnect("a", &pod).and(host.disconnect("a", &pod)).unwrap();
    assert_eq!(calls(), "DEL second lost after,DEL first lost after,DEL second a after,DEL first a after\n");
}
