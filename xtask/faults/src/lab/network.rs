//! Hosts in network namespaces, on one bridge. The clients are on the bridge itself, so no partition hides a server
//! from them.

use std::ffi::OsStr;
use std::fmt;
use std::net::Ipv4Addr;
use std::process::Command;

use super::run;
use crate::Result;

/// How many servers there are, and how many members of etcd.
pub(crate) const SIZE: u8 = 3;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Host {
    Server(u8),
    Member(u8),
}

impl Host {
    pub(crate) fn servers() -> impl Iterator<Item = Self> {
        (0..SIZE).map(Self::Server)
    }

    pub(crate) fn members() -> impl Iterator<Item = Self> {
        (0..SIZE).map(Self::Member)
    }

    pub(crate) fn all() -> impl Iterator<Item = Self> {
        Self::members().chain(Self::servers())
    }

    pub(crate) fn address(self) -> Ipv4Addr {
        match self {
            Self::Server(number) => Ipv4Addr::new(192, 0, 2, 10 + number),
            Self::Member(number) => Ipv4Addr::new(192, 0, 2, 20 + number),
        }
    }

    /// `nsenter` becomes the program, so signals reach that.
    pub(crate) fn command(self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new("nsenter");
        command.arg(format!("--net=/run/netns/{self}")).arg(program);
        command
    }

    /// It drops what `senders` send it, with no word to them.
    pub(crate) fn ignore(self, senders: &[Self]) -> Result {
        let addresses = Vec::from_iter(senders.iter().map(|host| host.address().to_string())).join(", ");
        run(self.command("nft").arg(format!("add rule ip faults input ip saddr {{ {addresses} }} drop"))).map(drop)
    }

    pub(crate) fn hear_all(self) -> Result {
        run(self.command("nft").arg("flush chain ip faults input")).map(drop)
    }
}

impl fmt::Display for Host {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Server(number) => write!(formatter, "server{number}"),
            Self::Member(number) => write!(formatter, "etcd{number}"),
        }
    }
}

/// Makes all hosts. They last as long as the sandbox.
pub(crate) fn build() -> Result {
    let ip = |words: &str| run(Command::new("ip").args(words.split(' ')));
    // `ip` keeps the namespaces' names there.
    run(Command::new("mount").args(["-ttmpfs", "tmpfs", "/run"]))?;
    ip("link add lan up type bridge")?;
    ip("address add 192.0.2.1/24 dev lan")?;
    for host in Host::all() {
        ip(&format!("netns add {host}"))?;
        ip(&format!("link add {host} up master lan type veth peer name eth0 netns {host}"))?;
        ip(&format!("-netns {host} address add {}/24 dev eth0", host.address()))?;
        ip(&format!("-netns {host} link set eth0 up"))?;
        ip(&format!("-netns {host} link set lo up"))?;
        let chain = "add table ip faults; add chain ip faults input { type filter hook input priority 0; }";
        run(host.command("nft").arg(chain))?;
    }
    Ok(())
}
