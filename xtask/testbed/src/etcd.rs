//! A real etcd on loopback, which needs no root.

use std::fs::File;
use std::hash::{BuildHasher, RandomState};
use std::process::{Child, Command};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::{Result, eventually, output, program};

/// Its members are killed when it is dropped.
pub struct Etcd {
    members: Vec<Member>,
    folder: TempDir,
}

struct Member {
    url: String,
    command: Command,
    process: Option<Child>,
}

impl Etcd {
    /// Returns once `size` members, each with these `flags`, have a leader.
    pub fn start(size: u8, flags: &[&str]) -> Result<Self> {
        let etcd = Self::launch(&format!("http://{}", Self::free_network()), size, flags)?;
        etcd.await_health()?;
        Ok(etcd)
    }

    /// Three of the four parts of a loopback address, at random. So no two tests pick the same port.
    pub fn free_network() -> String {
        let [first, second, ..] = RandomState::new().hash_one(()).to_le_bytes();
        format!("127.{}.{second}", first.max(1))
    }

    /// Does not wait. `base` is such as `https://127.1.2`, and the members' addresses count from 1 in it.
    pub fn launch(base: &str, size: u8, flags: &[&str]) -> Result<Self> {
        let (scheme, network) = base.split_once("://").ok_or("it has no scheme")?;
        let hosts = Vec::from_iter((1..=size).map(|number| format!("{network}.{number}")));
        let peers = Vec::from_iter(hosts.iter().map(|host| format!("{host}=http://{host}:2380"))).join(",");
        let mut etcd = Self { members: Vec::new(), folder: TempDir::with_prefix("setpoint-etcd-")? };
        for (number, host) in hosts.iter().enumerate() {
            let (url, peer) = (format!("{scheme}://{host}:2379"), format!("http://{host}:2380"));
            let mut command = Command::new(program("etcd")?);
            command.current_dir(&etcd.folder).stderr(File::create(etcd.folder.path().join(format!("{host}.log")))?);
            command.args(["--name", host, "--initial-cluster", &peers, "--unsafe-no-fsync"]).args(flags);
            command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
            command.args(["--listen-peer-urls", &peer, "--initial-advertise-peer-urls", &peer]);
            etcd.members.push(Member { url, command, process: None });
            etcd.revive(number)?;
        }
        Ok(etcd)
    }

    /// For `--etcd-servers`.
    pub fn urls(&self) -> String {
        Vec::from_iter(self.members.iter().map(|member| member.url.as_str())).join(",")
    }

    pub fn await_health(&self) -> Result {
        eventually("etcd", || self.ctl(&["endpoint", "health"])).map(drop)
    }

    /// Runs `etcdctl`.
    pub fn ctl(&self, words: &[&str]) -> Result<String> {
        output(Command::new(program("etcdctl")?).args(["--endpoints", &self.urls()]).args(words))
    }

    pub fn signal(&self, member: usize, signal: Signal) -> Result {
        Ok(kill_process(Pid::from_child(self.members[member].process.as_ref().ok_or("it is not running")?), signal)?)
    }

    /// It stops in order, so that its data is whole.
    pub fn stop(&mut self, member: usize) -> Result {
        self.signal(member, Signal::TERM)?;
        self.members[member].process.take().map_or(Ok(()), |mut process| Ok(process.wait().map(drop)?))
    }

    /// Starts a member that is not running.
    pub fn revive(&mut self, member: usize) -> Result {
        let member = &mut self.members[member];
        member.process = Some(member.command.spawn()?);
        Ok(())
    }
}

impl Drop for Etcd {
    fn drop(&mut self) {
        for process in self.members.iter_mut().flat_map(|member| &mut member.process) {
            let _ = process.kill().and_then(|()| process.wait());
        }
    }
}
