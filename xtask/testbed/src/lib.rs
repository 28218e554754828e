//! Hosts made of namespaces, on which real nodes can run without touching this machine.
//!
//! A [`Lab`] is a private network with no way out. Each [`Host`] on it has its own processes, mounts and cgroups, sees
//! this machine's files read-only, and serves [`IMAGE`] on its loopback. A [`Cluster`] is `setpoint up` on one of them.
//! Dropping these leaves nothing behind.
//!
//! It needs root, util-linux, `ip`, `nft`, `kubectl` and a statically linked `busybox`. An [`Etcd`] needs only `etcd` and
//! `etcdctl`.

#![cfg(target_os = "linux")]

mod cgroups;
mod cluster;
mod etcd;
mod host;
mod registry;

use std::cell::Cell;
use std::fs::File;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

pub use cluster::{Cluster, pod};
pub use etcd::Etcd;
pub use host::{Daemon, Host};
pub use registry::{ARCHITECTURE, IMAGE, PAUSE_IMAGE};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};
use tempfile::TempDir;

use self::host::Holder;

pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const PATIENCE: Duration = Duration::from_secs(180);
/// The lab's own address. Hosts route everything to it, and it forwards nothing.
const GATEWAY: &str = "192.0.2.1";

/// A network for hosts.
pub struct Lab {
    switch: Holder,
    folder: TempDir,
    hosts: Cell<u8>,
}

impl Lab {
    pub fn new() -> Result<Self> {
        if !rustix::process::geteuid().is_root() {
            return Err("hosts made of namespaces need root".into());
        }
        for name in ["unshare", "nsenter", "ip", "nft", "kubectl", "busybox"] {
            program(name)?;
        }
        let script = format!("ip link add lan up type bridge; ip address add {GATEWAY}/24 dev lan; echo $$; read -r _");
        let switch = Holder::start(Command::new("unshare").args(["--net", "sh", "-ec", &script]))?;
        Ok(Self { switch, folder: TempDir::with_prefix("setpoint-lab-")?, hosts: Cell::new(0) })
    }

    /// Boots a host called `name`.
    pub fn host(&self, name: &str) -> Result<Host> {
        let number = self.hosts.replace(self.hosts.get() + 1);
        let host = Host::boot(name, format!("192.0.2.{}", 11 + number), self.folder.path().join(name))?;
        let (switch, cable) = (format!("--target={}", self.switch.pid), format!("cable{number}"));
        let mut plug = Command::new("nsenter");
        plug.args([&switch, "--net", "ip", "link", "add", &cable, "up", "master", "lan", "type", "veth"]);
        output(plug.args(["peer", "name", "eth0", "netns", &host.pid().to_string()]))?;
        let address = &host.address;
        host.sh(&format!(
            "ip link set eth0 up; ip address add {address}/24 dev eth0; ip route add default via {GATEWAY}"
        ))?;
        Ok(host)
    }
}

/// Waits until `check` succeeds, and otherwise gives its last error.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Result<T>) -> Result<T> {
    let began = Instant::now();
    loop {
        match check() {
            Err(error) if began.elapsed() > PATIENCE => {
                return Err(format!("gave up waiting for {what}: {error}").into());
            }
            Err(_) => thread::sleep(Duration::from_millis(100)),
            done => return done,
        }
    }
}

/// Where `name` is on PATH.
pub fn program(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let found = env::split_paths(&path).map(|folder| folder.join(name)).find(|file| file.is_file());
    Ok(found.ok_or_else(|| format!("{name} is not on PATH"))?)
}

/// Runs `work` on a thread that is in the network of the process `pid`, as are the threads that it starts.
fn in_network_of<T: Send>(pid: u32, work: impl FnOnce() -> T + Send) -> Result<T> {
    let network = File::open(format!("/proc/{pid}/ns/net"))?;
    let enter = || move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network)).map(|()| work());
    Ok(thread::scope(|scope| scope.spawn(enter).join()).map_err(|_| "the work in a host's network panicked")??)
}

/// Runs `command` to a successful end, and returns its standard output without the last line's end.
fn output(command: &mut Command) -> Result<String> {
    let done = command.stdin(Stdio::null()).output()?;
    let [out, err] = [&done.stdout, &done.stderr].map(|text| String::from_utf8_lossy(text).trim_end().to_owned());
    if done.status.success() { Ok(out) } else { Err(format!("{}: {out}\n{err}", done.status).into()) }
}
