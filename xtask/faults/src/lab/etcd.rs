//! The members of etcd, and what an operator would ask of them.

use std::path::Path;
use std::process::Command;

use serde_json::Value;

use super::network::Host;
use super::process::Process;
use super::run;
use crate::Result;

pub(crate) fn url(member: Host) -> String {
    format!("http://{}:2379", member.address())
}

fn peer_url(member: Host) -> String {
    format!("http://{}:2380", member.address())
}

pub(crate) fn start(member: Host, folder: &Path) -> Result<Process> {
    let cluster = Vec::from_iter(Host::members().map(|member| format!("{member}={}", peer_url(member)))).join(",");
    let mut command = member.command("etcd");
    command.args([format!("--name={member}"), format!("--initial-cluster={cluster}")]);
    command.args(["--listen-client-urls", "--advertise-client-urls"].map(|flag| format!("{flag}={}", url(member))));
    let peer_flags = ["--listen-peer-urls", "--initial-advertise-peer-urls"];
    command.args(peer_flags.map(|flag| format!("{flag}={}", peer_url(member))));
    // Half of the usual times, so that an election fits into a short fault. With few entries between snapshots, a
    // member restarts quickly.
    command.args(["--heartbeat-interval=50", "--election-timeout=500", "--snapshot-count=5000", "--data-dir"]);
    command.arg(folder.join(member.to_string()));
    Process::spawn(command, folder.join(format!("{member}.log")))
}

/// The member that takes itself for the leader.
pub(crate) fn leader() -> Option<Host> {
    Host::members().find(|member| {
        ask(*member, &["endpoint", "status"])
            .is_ok_and(|reply| reply[0]["Status"]["leader"] == reply[0]["Status"]["header"]["member_id"])
    })
}

/// Moves the revision with a key that no server knows, and drops all history before that.
pub(crate) fn compact() -> Result {
    let through = |member| -> Result {
        let revision = ask(member, &["put", "/faults/foreign", "x"])?["header"]["revision"].to_string();
        run(etcdctl(member).args(["compaction", "--physical", &revision])).map(drop)
    };
    Host::members().find_map(|member| through(member).ok()).ok_or_else(|| "no member of etcd compacts".into())
}

fn ask(member: Host, words: &[&str]) -> Result<Value> {
    Ok(serde_json::from_str(&run(etcdctl(member).arg("--write-out=json").args(words))?)?)
}

fn etcdctl(member: Host) -> Command {
    let mut command = Command::new("etcdctl");
    command.args([&format!("--endpoints={}", url(member)), "--dial-timeout=1s", "--command-timeout=1s"]);
    command
}
