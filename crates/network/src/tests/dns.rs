use std::io::{Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;
use std::{fs, thread};

use hickory_proto::op::{Message, ResponseCode};
use hickory_proto::rr::{RData, Record, RecordType};
use serde_json::json;

use super::{Host, becomes, sh};
use crate::DNS_ADDRESS;
use crate::dns::tests::{query, tell};
use crate::rules::tests::object;

const WEB: &str = "web.default.svc.cluster.local";

fn ask_at(server: IpAddr, query: &[u8]) -> Vec<u8> {
    let socket = UdpSocket::bind((if server.is_ipv4() { "0.0.0.0" } else { "::" }, 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_secs(20))).unwrap();
    socket.send_to(query, (server, 53)).unwrap();
    let mut reply = vec![0; 4096];
    let length = socket.recv(&mut reply).unwrap();
    reply[..length].to_vec()
}

fn ask(name: &str, type_: RecordType) -> String {
    tell(&ask_at(DNS_ADDRESS.into(), &query(name, type_).to_vec().unwrap()))
}

fn address_of(name: &str) -> String {
    ask(name, RecordType::A)
}

fn send(stream: &mut TcpStream, message: &[u8]) {
    stream.write_all(&[&(message.len() as u16).to_be_bytes(), message].concat()).unwrap();
}

fn receive(stream: &mut TcpStream) -> Vec<u8> {
    let mut length = [0; 2];
    stream.read_exact(&mut length).unwrap();
    let mut message = vec![0; u16::from_be_bytes(length).into()];
    stream.read_exact(&mut message).unwrap();
    message
}

/// A server on loopback that gives `at` as every name's address, and counts its datagrams. `big` is only on TCP,
/// `none` does not exist, `mute` gets no reply, and `circle` is asked of the cluster's server.
fn outside_server(at: &'static str) -> Arc<AtomicUsize> {
    let answer = move |query: &[u8], over_udp: bool| {
        let mut reply = Message::from_vec(query).unwrap().into_response();
        let name = reply.queries[0].name.clone();
        match name.to_string().split('.').next().unwrap() {
            "big" if over_udp => reply.metadata.truncation = true,
            "none" => reply.metadata.response_code = ResponseCode::NXDomain,
            "mute" => return None,
            "circle" => return Some(ask_at(DNS_ADDRESS.into(), query)),
            _ => drop(reply.add_answer(Record::from_rdata(name, 600, RData::A(at.parse().unwrap())))),
        }
        reply.to_vec().ok()
    };
    let (udp, tcp) = (Arc::new(UdpSocket::bind((at, 53)).unwrap()), TcpListener::bind((at, 53)).unwrap());
    let count = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&count);
    thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = udp.recv_from(&mut query) {
            counter.fetch_add(usize::from(query[12] != 0), SeqCst); // not those about the root
            let udp = Arc::clone(&udp);
            thread::spawn(move || answer(&query[..length], true).map(|reply| udp.send_to(&reply, client)));
        }
    });
    thread::spawn(move || {
        for mut stream in tcp.incoming().flatten() {
            let reply = answer(&receive(&mut stream), false).unwrap();
            send(&mut stream, &reply);
        }
    });
    count
}

fn host_with_web() -> Option<Host> {
    let host = Host::new()?;
    host.api.put("services", object("web", json!({"spec": {"clusterIPs": ["10.96.0.5"]}})));
    Some(host)
}

#[test]
fn the_node_and_its_pods_are_answered_and_a_neighbour_is_not() {
    let Some(mut host) = host_with_web() else { return };
    host.start();
    let (pod, _) = host.pod("client");
    becomes(|| address_of(WEB), "10.96.0.5");
    assert_eq!(pod.run(|| address_of(WEB)), "10.96.0.5");
    assert_eq!(host.neighbour.run(|| address_of(WEB)), "Refused");
    assert_eq!(ask("5.0.96.10.in-addr.arpa", RecordType::PTR), format!("{WEB}."));

    let mut stream = pod.run(|| TcpStream::connect((DNS_ADDRESS, 53)).unwrap());
    for name in [WEB, "no.cluster.local"] {
        send(&mut stream, &query(name, RecordType::A).to_vec().unwrap());
    }
    assert_eq!([tell(&receive(&mut stream)), tell(&receive(&mut stream))], ["10.96.0.5", "NXDomain SOA"]);

    host.api.put("services", object("web", json!({"spec": {"clusterIP": "None"}})));
    let labels = json!({"labels": {"kubernetes.io/service-name": "web"}});
    let endpoints = json!([{"addresses": ["10.244.2.7"], "hostname": "w0"}]);
    host.api.put("endpointslices", object("web-1", json!({"metadata": labels, "endpoints": endpoints})));
    becomes(|| address_of(WEB), "10.244.2.7");
    assert_eq!(ask("7.2.244.10.in-addr.arpa", RecordType::PTR), format!("w0.{WEB}."));

    // With another's plugins, a pod's address may lie outside the Node's range.
    host.config.parts.pods = false;
    host.api.put("nodes", crate::rules::tests::node("here", 7));
    host.start();
    assert_eq!(pod.run(|| address_of(WEB)), "10.244.2.7");
    assert_eq!(host.neighbour.run(|| address_of(WEB)), "Refused");
}

#[test]
fn a_node_whose_first_address_is_ipv6_serves_on_ipv6() {
    let Some(mut host) = host_with_web() else { return };
    host.config.addresses = vec!["2001:db8::11".parse().unwrap()];
    host.start();
    becomes(|| sh("cat /proc/sys/net/ipv6/conf/all/forwarding"), "1");
    let (server, (pod, _)) = (crate::dns_address(&host.config.addresses), host.pod("client"));
    assert_eq!(pod.run(|| tell(&ask_at(server, &query(WEB, RecordType::A).to_vec().unwrap()))), "10.96.0.5");
}

#[test]
fn other_names_go_to_the_hosts_servers() {
    let Some(mut host) = Host::new() else { return };
    let (first, _) = (outside_server("127.0.0.2"), outside_server("127.0.0.3"));
    let alias = json!({"spec": {"type": "ExternalName", "externalName": "db.example"}});
    host.api.put("services", object("web", alias));
    let servers = format!("nameserver {DNS_ADDRESS}\nnameserver 127.0.0.9\nnameserver 127.0.0.2\n");
    fs::write(&host.config.resolv_conf, servers).unwrap();
    host.start();
    assert_eq!([address_of("db.example"), address_of("DB.Example")], ["127.0.0.2"; 2]);
    assert_eq!(address_of(WEB), "db.example., 127.0.0.2");
    assert_eq!(first.load(SeqCst), 1);
    assert_eq!([address_of("big.example"), address_of("none.example")], ["127.0.0.2", "NXDomain"]);

    first.store(0, SeqCst);
    assert_eq!(address_of("circle.example"), "ServFail");
    assert_eq!(first.load(SeqCst), 1);

    let number = AtomicUsize::new(0);
    let fresh = || address_of(&format!("n{}.example", number.fetch_add(1, SeqCst)));
    fs::write(&host.config.resolv_conf, "nameserver 127.0.0.9\n").unwrap();
    becomes(fresh, "ServFail");
    assert_eq!(ask(WEB, RecordType::AAAA), "db.example.");
    fs::write(&host.config.resolv_conf, "nameserver 127.0.0.3\n").unwrap();
    becomes(fresh, "127.0.0.3");
}

#[test]
fn queries_that_wait_for_a_mute_server_do_not_hold_up_the_clusters_names() {
    let Some(mut host) = host_with_web() else { return };
    outside_server("127.0.0.2");
    fs::write(&host.config.resolv_conf, "nameserver 127.0.0.2\n").unwrap();
    host.start();
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    for number in 0..300 {
        let query = query(&format!("mute.n{number}.example"), RecordType::A);
        socket.send_to(&query.to_vec().unwrap(), (DNS_ADDRESS, 53)).unwrap();
        assert_eq!(address_of(WEB), "10.96.0.5");
    }
    let mut reply = [0; 512];
    let length = socket.recv(&mut reply).unwrap();
    assert_eq!(tell(&reply[..length]), "ServFail");
}
