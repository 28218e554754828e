//! A node and its neighbours, each a network namespace that belongs to one thread.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};
use std::net::{IpAddr, TcpListener, TcpStream, UdpSocket};
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use rustix::thread::UnshareFlags;
use serde_json::{Value, json};
use setpoint_reconcile::{Caches, CancellationToken};
use setpoint_runtime::{HostPort, PodId, PodRules};
use tokio::runtime::Runtime;

use super::api::Api;
use super::{NODE, config, node, object};
use crate::rules::Rules;
use crate::rules::nft::Nft;

/// The kernel completes a handshake within the call, so this is spent only on packets that are dropped.
const SILENCE: Duration = Duration::from_millis(300);

/// The calling thread is the node `here`, and its default route leads to `outside`.
pub(super) struct Lab {
    pub(super) api: Api,
    pub(super) outside: Host,
    agent: Option<(Runtime, Arc<Rules>)>,
    folder: tempfile::TempDir,
}

impl Lab {
    /// `None`, with a note, where the test cannot run.
    pub(super) fn start() -> Option<Self> {
        if Nft::find().is_err() || Command::new("ip").arg("-V").output().is_err() || enter_new_network().is_err() {
            eprintln!("skipped: this test needs root, nft and ip");
            return None;
        }
        sh(&format!("ip address add {NODE} dev lo; ip address add 2001:db8::11 dev lo"));
        sh("cd /proc/sys/net; echo 1 >ipv4/ip_forward; echo 1 >ipv6/conf/all/forwarding");
        let outside = Host::new("outside", "outside", "192.0.2.99", "2001:db8::99");
        sh(&format!("ip route add default via 192.0.2.99 src {NODE}"));
        let mut lab = Self { api: Api::default(), outside, agent: None, folder: tempfile::tempdir().unwrap() };
        lab.api.put("nodes", node("here", 1));
        lab.api.put("nodes", node("there", 2));
        lab.restart(&lab.api.clone());
        eventually(|| lab.rules().trouble().is_none());
        Some(lab)
    }

    pub(super) fn stop(&mut self) {
        self.agent = None;
    }

    pub(super) fn restart(&mut self, api: &Api) {
        self.stop();
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let rules = runtime.block_on(async {
            let caches = Caches::new(api.client(), CancellationToken::new());
            Arc::new(Rules::new(&config(self.folder.path()), &caches).await.unwrap())
        });
        let running = rules.clone();
        runtime.spawn(async move { running.run().await });
        self.agent = Some((runtime, rules));
    }

    pub(super) fn rules(&self) -> &Rules {
        &self.agent.as_ref().unwrap().1
    }

    pub(super) fn block_on<T>(&self, future: impl Future<Output = T>) -> T {
        self.agent.as_ref().unwrap().0.block_on(future)
    }

    /// A pod at 10.244.`range`.`number` with the label `app=name`. Range 1 is this node's, and there it is admitted.
    pub(super) fn pod(&self, name: &'static str, range: u8, number: u8, ports: &[HostPort]) -> Host {
        let addresses = [format!("10.244.{range}.{number}"), format!("fd00:{range}::{number}")];
        let host = Host::new(name, &format!("{}{name}", crate::links::POD_LINK_PREFIX), &addresses[0], &addresses[1]);
        self.api.put("pods", pod(name, range, number));
        if range == 1 {
            let id = PodId { namespace: "default".into(), name: name.into(), uid: name.into() };
            self.block_on(self.rules().admit(&id, &addresses.map(|text| text.parse().unwrap()), ports)).unwrap();
        }
        host
    }
}

/// This node's pods have no addresses in their status, as is so when they are admitted.
pub(super) fn pod(name: &str, range: u8, number: u8) -> Value {
    let ips = json!([{"ip": format!("10.244.{range}.{number}")}, {"ip": format!("fd00:{range}::{number}")}]);
    let (node, status) = if range == 1 { ("here", json!({})) } else { ("there", json!({"podIPs": ips})) };
    let containers = json!([{"name": "main", "ports": [{"name": "http", "containerPort": 8080}]}]);
    let spec = json!({"nodeName": node, "containers": containers});
    object(name, json!({"metadata": {"labels": {"app": name}}, "spec": spec, "status": status}))
}

/// Answers on port 8080 with its name and the client's address.
pub(super) struct Host(mpsc::SyncSender<Box<dyn FnOnce() + Send>>);

impl Host {
    fn new(name: &'static str, link: &str, v4: &str, v6: &str) -> Self {
        let (sender, jobs) = mpsc::sync_channel::<Box<dyn FnOnce() + Send>>(0);
        thread::spawn(move || {
            enter_new_network().unwrap();
            jobs.into_iter().for_each(|job| job());
        });
        let host = Self(sender);
        let id = host.run(|| rustix::thread::gettid().as_raw_nonzero());
        sh(&format!(
            "ip link add {link} up type veth peer name eth0 netns {id}
             ip address add 10.244.1.1 dev {link}; ip address add fe80::1/64 dev {link}"
        ));
        let inside = format!(
            "ip link set eth0 up; ip address add {v4} dev eth0; ip address add {v6} dev eth0
             ip route add default via 10.244.1.1 dev eth0 onlink; ip route add default via fe80::1 dev eth0"
        );
        host.run(move || {
            sh(&inside);
            serve(name, 8080);
        });
        sh(&format!("ip route add {v4} dev {link}; ip route add {v6} dev {link}"));
        host
    }

    pub(super) fn run<T: Send + 'static>(&self, job: impl FnOnce() -> T + Send + 'static) -> T {
        let (sender, result) = mpsc::sync_channel(1);
        self.0.send(Box::new(move || drop(sender.send(job())))).unwrap();
        result.recv().unwrap()
    }

    pub(super) fn ask(&self, at: &'static str) -> String {
        self.run(move || ask(at))
    }

    /// The names of those who answer many connections.
    pub(super) fn survey(&self, at: &'static str) -> String {
        let names: BTreeSet<_> = (0..40).map(|_| self.ask(at).split(' ').next().unwrap().to_owned()).collect();
        Vec::from_iter(names).join(" ")
    }
}

pub(super) fn serve(name: &'static str, port: u16) {
    let reply = move |client: IpAddr| format!("{name} {}", client.to_canonical());
    let (tcp, udp) = (TcpListener::bind(("::", port)).unwrap(), UdpSocket::bind(("::", port)).unwrap());
    thread::spawn(move || {
        while let Ok((mut stream, client)) = tcp.accept() {
            let _ = stream.write_all(reply(client.ip()).as_bytes());
        }
    });
    thread::spawn(move || {
        while let Ok((_, client)) = udp.recv_from(&mut [0; 16]) {
            let _ = udp.send_to(reply(client.ip()).as_bytes(), client);
        }
    });
}

/// The answer over TCP, or `refused`, or `silence`.
pub(super) fn ask(at: &str) -> String {
    outcome(TcpStream::connect_timeout(&at.parse().unwrap(), SILENCE).and_then(|stream| {
        let mut reply = String::new();
        stream.take(1000).read_to_string(&mut reply).map(|_| reply)
    }))
}

pub(super) fn ask_udp(socket: &UdpSocket) -> String {
    let mut reply = [0; 100];
    socket.set_read_timeout(Some(SILENCE)).unwrap();
    let length = socket.send(b"?").and_then(|_| socket.recv(&mut reply));
    outcome(length.map(|length| String::from_utf8_lossy(&reply[..length]).into()))
}

fn outcome(reply: io::Result<String>) -> String {
    reply.unwrap_or_else(|error| {
        if error.kind() == io::ErrorKind::ConnectionRefused { "refused" } else { "silence" }.into()
    })
}

#[track_caller]
pub(super) fn eventually(holds: impl Fn() -> bool) {
    assert!((0..200).any(|_| holds() || (thread::sleep(Duration::from_millis(50)), false).1), "{}", listing());
}

#[track_caller]
pub(super) fn becomes(ask: impl Fn() -> String, expected: &str) {
    let came = (0..100).any(|_| ask() == expected || (thread::sleep(Duration::from_millis(100)), false).1);
    assert!(came, "{} is not {expected}\n{}", ask(), listing());
}

pub(super) fn listing() -> String {
    sh("nft list ruleset")
}

#[track_caller]
pub(crate) fn sh(script: &str) -> String {
    let output = Command::new("sh").args(["-ec", &format!("PATH=$PATH:/usr/sbin; {script}")]).output().unwrap();
    assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Moves the calling thread, and so the threads and processes that it starts.
#[allow(unsafe_code, reason = "there is no safe way to call unshare")]
fn enter_new_network() -> io::Result<()> {
    // SAFETY: only unsharing the table of descriptors can break what Rust assumes.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }?;
    sh("ip link set lo up; echo 0 >/proc/sys/net/ipv6/conf/default/accept_dad");
    Ok(())
}
