//! What a machine has only one of: the right to run a real node, and the addresses that it is known by.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::net::IpAddr;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use super::NodeError;
use crate::files::{self, Outlives};

/// For what must not outlive a reboot.
pub(super) const RUN_FOLDER: &str = "/run/setpoint";

/// Held by the one process that may touch the host's containers and network.
pub(super) struct Lock {
    _file: File,
    /// Names the folder of the node whose containers the host has.
    record: PathBuf,
}

impl Lock {
    pub(super) fn take(run_folder: &Path) -> Result<Self, NodeError> {
        make_folder(run_folder)?;
        let path = run_folder.join("lock");
        let failed = |cause| NodeError::Folder(path.clone(), cause);
        let file = File::options().append(true).create(true).open(&path).map_err(failed)?;
        match file.try_lock() {
            Ok(()) => Ok(Self { _file: file, record: run_folder.join("folder") }),
            Err(TryLockError::WouldBlock) => Err(NodeError::Running),
            Err(TryLockError::Error(cause)) => Err(failed(cause)),
        }
    }

    /// The folder of the node that has run here since the last reboot or reset.
    pub(super) fn owner(&self) -> Option<PathBuf> {
        fs::read(&self.record).ok().map(|bytes| std::ffi::OsString::from_vec(bytes).into())
    }

    /// Refuses if the host's containers are another node's, which this one would take for its own leftovers.
    pub(super) fn check(&self, folder: &Path) -> Result<(), NodeError> {
        let other = self.owner().filter(|owner| !is_same(owner, folder));
        other.map_or(Ok(()), |other| Err(NodeError::OtherNode(data_dir_of(&other))))
    }

    pub(super) fn own(&self, folder: &Path) -> Result<(), NodeError> {
        self.check(folder)?;
        Ok(files::replace(&self.record, folder.as_os_str().as_bytes(), Outlives::Process)?)
    }

    pub(super) fn disown(&self) -> io::Result<()> {
        fs::remove_file(&self.record)
            .or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
    }
}

fn is_same(one: &Path, other: &Path) -> bool {
    one == other || one.canonicalize().is_ok_and(|one| other.canonicalize().is_ok_and(|other| one == other))
}

pub(super) fn data_dir_of(folder: &Path) -> PathBuf {
    folder.parent().unwrap_or(folder).into()
}

pub(super) fn make_folder(path: &Path) -> Result<(), NodeError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(|cause| NodeError::Folder(path.into(), cause))
}

/// The node's addresses: those given, or else one of the interface with the default route.
pub(super) fn addresses(given: &[IpAddr]) -> Result<Vec<IpAddr>, NodeError> {
    let interfaces = if_addrs::get_if_addrs().map_err(NodeError::Interfaces)?;
    let held = Vec::from_iter(interfaces.iter().map(|interface| (interface.name.as_str(), interface.ip())));
    choose(given, &held, default_link().as_deref())
}

/// The interface with the default route.
pub(crate) fn default_link() -> Option<String> {
    default_interface(&fs::read_to_string("/proc/net/route").ok()?).map(Into::into)
}

fn choose(given: &[IpAddr], held: &[(&str, IpAddr)], default: Option<&str>) -> Result<Vec<IpAddr>, NodeError> {
    let is_usable = |address: &IpAddr| match address {
        IpAddr::V4(address) => !address.is_loopback() && !address.is_link_local(),
        IpAddr::V6(address) => !address.is_loopback() && !address.is_unicast_link_local(),
    };
    if let Some(address) = given.iter().find(|given| !is_usable(given) || held.iter().all(|(_, own)| own != *given)) {
        return Err(NodeError::ForeignAddress(*address));
    }
    match given {
        [] => {
            let usable = held.iter().filter(|(_, address)| is_usable(address));
            let best = usable.min_by_key(|(name, address)| (address.is_ipv6(), Some(*name) != default));
            Ok(vec![best.ok_or(NodeError::NoAddress)?.1])
        }
        [_] => Ok(given.to_vec()),
        [one, other] if one.is_ipv4() != other.is_ipv4() => Ok(given.to_vec()),
        _ => Err(NodeError::TooManyAddresses),
    }
}

/// From the kernel's table of IPv4 routes.
fn default_interface(routes: &str) -> Option<&str> {
    let defaults = routes.lines().filter_map(|line| match line.split_whitespace().collect::<Vec<_>>()[..] {
        [name, "00000000", _, _, _, _, metric, "00000000", ..] => Some((metric.parse::<u32>().ok()?, name)),
        _ => None,
    });
    defaults.min().map(|(_, name)| name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_routes_interface_gives_the_address() {
        let routes = "Iface\tDestination\tGateway\tFlags\tRefCnt\tUse\tMetric\tMask\n\
            wlan0\t00000000\t010200C0\t0003\t0\t0\t600\t00000000\t0\n\
            eth0\t00000000\t010200C0\t0003\t0\t0\t100\t00000000\t0\n\
            br0\t000011AC\t00000000\t0001\t0\t0\t0\t0000FFFF\t0\n";
        let held = [("lo", "127.0.0.1"), ("br0", "172.17.0.1"), ("eth0", "2001:db8::7"), ("eth0", "192.0.2.7")];
        let held = held.map(|(name, address)| (name, address.parse().unwrap()));
        let chosen = |given: &[&str], held| {
            let given = Vec::from_iter(given.iter().map(|address| address.parse().unwrap()));
            choose(&given, held, default_interface(routes))
                .map_or_else(|error| error.to_string(), |it| format!("{it:?}"))
        };
        assert_eq!(chosen(&[], &held), "[192.0.2.7]");
        assert_eq!(chosen(&["2001:db8::7", "172.17.0.1"], &held), "[2001:db8::7, 172.17.0.1]");
        assert!(chosen(&["192.0.2.8"], &held).contains("--node-ip=192.0.2.8"));
        assert!(chosen(&["127.0.0.1"], &held).contains("--node-ip=127.0.0.1"));
        assert!(chosen(&["192.0.2.7", "172.17.0.1"], &held).contains("one for each IP family"));
        assert!(chosen(&[], &held[..1]).contains("no address"));
    }

    #[test]
    fn a_host_has_one_node_until_it_is_reset() {
        let run = tempfile::tempdir().unwrap();
        let lock = Lock::take(run.path()).unwrap();
        assert!(matches!(Lock::take(run.path()), Err(NodeError::Running)));
        lock.own(Path::new("/first/node")).unwrap();
        lock.own(Path::new("/first/node")).unwrap();
        let refusal = lock.own(Path::new("/second/node")).unwrap_err();
        assert!(refusal.to_string().contains("--data-dir=/first"), "{refusal}");
        lock.disown().unwrap();
        lock.own(Path::new("/second/node")).unwrap();
    }
}
