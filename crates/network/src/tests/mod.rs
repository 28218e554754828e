//! Links, routes and DNS on a real kernel, each test in network namespaces of its own.

mod dns;
mod links;

use std::fs::File;
use std::net::IpAddr;
use std::os::fd::{AsFd, AsRawFd};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use rustix::thread::UnshareFlags;
use setpoint_reconcile::{Caches, CancellationToken};
use setpoint_runtime::{Error, PodId, PodNetwork, SandboxSpec};
use tokio::runtime::Runtime;

use crate::rules::tests::api::Api;
use crate::rules::tests::lab::sh;
use crate::rules::tests::{config, node};
use crate::{Config, Network, Parts};

/// The calling thread is the node `here`, at 192.0.2.11. Its link `eth0` leads to `neighbour`, at 192.0.2.12.
struct Host {
    api: Api,
    config: Config,
    neighbour: Namespace,
    agent: Option<(Runtime, Arc<dyn PodNetwork>)>,
    _folder: tempfile::TempDir,
}

impl Host {
    /// `None`, with a note, where the test cannot run.
    fn new() -> Option<Self> {
        if Command::new("ip").arg("-V").output().is_err() || !enter_new_network() {
            eprintln!("skipped: this test needs root and ip");
            return None;
        }
        let neighbour = Namespace::new();
        sh(&format!("ip link add eth0 mtu 1400 type veth peer name eth0 netns {}", neighbour.path().display()));
        let configure = |number| {
            sh(&format!(
                "ip link set lo up; ip link set eth0 up
                 ip address add 192.0.2.{number}/24 dev eth0; ip address add 2001:db8::{number}/64 dev eth0 nodad"
            ))
        };
        configure(11);
        neighbour.run(|| (configure(12), sh("ip route add default via 192.0.2.11")));
        let (api, folder) = (Api::default(), tempfile::tempdir().unwrap());
        api.put("nodes", node("here", 1));
        let mut config = config(folder.path());
        config.parts = Parts { nat: false, host_ports: false, services: false, policy: false, ..config.parts };
        config.resolv_conf = folder.path().join("resolv.conf");
        config.cni_config_folder = folder.path().join("net.d");
        Some(Self { api, config, neighbour, agent: None, _folder: folder })
    }

    /// Starts the node's network, after stopping the one that runs.
    fn start(&mut self) {
        self.agent = None;
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let network = runtime.block_on(async {
            Network::new(self.config.clone(), Caches::new(self.api.client(), CancellationToken::new())).await.unwrap()
        });
        let pods = network.pod_network();
        runtime.spawn(network.run(CancellationToken::new()));
        self.agent = Some((runtime, pods));
    }

    fn with<T>(&self, call: impl AsyncFnOnce(&dyn PodNetwork) -> T) -> T {
        let (runtime, pods) = self.agent.as_ref().unwrap();
        runtime.block_on(call(pods.as_ref()))
    }

    fn trouble(&self) -> String {
        self.with(async |pods| pods.trouble().unwrap_or_default())
    }

    fn connect(&self, sandbox: &str, pod: &Namespace) -> Result<Vec<IpAddr>, Error> {
        let id = PodId { namespace: "shop".into(), name: sandbox.into(), uid: "1".into() };
        let spec = SandboxSpec { pod: id, ..SandboxSpec::default() };
        self.with(async |pods| pods.connect(sandbox, &spec, &pod.path()).await)
    }

    fn disconnect(&self, sandbox: &str, pod: &Namespace) -> Result<(), Error> {
        self.with(async |pods| pods.disconnect(sandbox, &PodId::default(), &pod.path()).await)
    }

    fn pod(&self, sandbox: &str) -> (Namespace, Vec<IpAddr>) {
        let pod = Namespace::new();
        let addresses = self.connect(sandbox, &pod).unwrap();
        (pod, addresses)
    }
}

struct Namespace(File);

impl Namespace {
    fn new() -> Self {
        let make = || enter_new_network().then(|| File::open("/proc/thread-self/ns/net").unwrap()).unwrap();
        Self(thread::spawn(make).join().unwrap())
    }

    fn path(&self) -> PathBuf {
        format!("/proc/{}/fd/{}", std::process::id(), self.0.as_raw_fd()).into()
    }

    fn run<T: Send>(&self, job: impl FnOnce() -> T + Send) -> T {
        let inside = || rustix::thread::move_into_link_name_space(self.0.as_fd(), None).map(|()| job()).unwrap();
        thread::scope(|scope| scope.spawn(inside).join().unwrap())
    }
}

/// Moves the calling thread, and so the threads and processes that it starts.
#[allow(unsafe_code, reason = "there is no safe way to call unshare")]
fn enter_new_network() -> bool {
    // SAFETY: only unsharing the table of descriptors can break what Rust assumes.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET) }.is_ok()
}

#[track_caller]
fn becomes(look: impl Fn() -> String, expected: &str) {
    let came = (0..400).any(|_| look().trim() == expected || (thread::sleep(Duration::from_millis(50)), false).1);
    assert!(came, "{:?} is not {expected:?}", look());
}
