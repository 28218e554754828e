//! Following the machine to a new address.
//!
//! The address is in the certificate, the `kubernetes` Service, the Node and the packet rules, and a start sets all of
//! those. So the program starts again, under the same process ID, and its containers go on running.

use std::ffi::OsString;
use std::io;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use tokio::io::unix::AsyncFd;

use crate::files::blocking;
use crate::notes::{Link, Notes};
use crate::tasks::Tasks;
use crate::{Error, console, flags, node, server};

/// An address that is renewed may be gone for a moment, and a new one comes before its routes.
const SETTLING: Duration = Duration::from_secs(2);
/// How many of the machine's earlier addresses a flag may still name.
const EARLIER_ADDRESSES: usize = 16;
const FLAGS: [&str; 3] = ["--advertise-address", "--bind-address", "--node-ip"];

/// The machine has lost the address `from`.
#[derive(Debug, thiserror::Error)]
#[error("this machine's address has changed from {from} to {to}")]
pub(crate) struct Moved {
    from: IpAddr,
    to: IpAddr,
}

/// `None` for loopback, and for an address that the machine does not have.
pub(crate) fn link_of(address: IpAddr) -> Option<Link> {
    let (name, _) = held().into_iter().find(|(_, held)| *held == address && !held.is_loopback())?;
    Some(Link { has_default_route: node::default_link().as_ref() == Some(&name), name })
}

/// Notes where `advertised` is. Gives its link if it is or was the machine's own; one that never was may be a router's.
pub(crate) fn note(notes: &mut Notes, advertised: IpAddr) -> Option<Link> {
    if let Some(link) = link_of(advertised) {
        notes.addresses.retain(|earlier| *earlier != advertised);
        notes.addresses.insert(0, advertised);
        notes.addresses.truncate(EARLIER_ADDRESSES);
        notes.link = Some(link);
    }
    notes.link.clone().filter(|_| notes.addresses.contains(&advertised))
}

/// Fails with [`Moved`] if a flag names an address that the machine has lost since the last start.
pub(crate) fn catch_up(server: &flags::Server, node_addresses: &[IpAddr]) -> Result<(), Error> {
    let notes = Notes::read(&server::folder_or_default(server.data_dir.as_deref())?)?;
    let named = server.bind_address.iter().chain(&server.advertise_address).chain(node_addresses);
    let mut own = named.filter(|address| notes.addresses.contains(address));
    own.find_map(|address| Moved::find(*address, notes.link.as_ref()?)).map_or(Ok(()), |moved| Err(moved.into()))
}

/// Fails `tasks` with [`Moved`] once the machine has another address in the place of this one.
pub(crate) fn follow(address: IpAddr, link: Link, tasks: &mut Tasks) {
    let find = move || {
        let link = link.clone();
        blocking(move || Moved::find(address, &link))
    };
    let watching = tasks.token().run_until_cancelled_owned(async move {
        let mut changes = Changes::new();
        loop {
            if find().await.is_some() {
                tokio::time::sleep(SETTLING).await;
                if let Some(moved) = find().await {
                    return moved;
                }
            }
            changes.next().await;
        }
    });
    tasks
        .try_spawn("the watch on this machine's address", async { watching.await.map_or(Ok(()), |it| Err(it.into())) });
}

/// Each address with the name of its link.
fn held() -> Vec<(String, IpAddr)> {
    if_addrs::get_if_addrs().into_iter().flatten().map(|link| (link.name.clone(), link.ip())).collect()
}

/// Only on the same link, or on the one that has taken its default route. Any other may be a bridge for containers, or
/// the public side of a machine that was to serve its VPN.
fn successor(address: IpAddr, link: &Link, held: &[(String, IpAddr)], default: Option<&str>) -> Option<IpAddr> {
    let is_local = |it: &IpAddr| match it {
        IpAddr::V4(it) => it.is_loopback() || it.is_link_local(),
        IpAddr::V6(it) => it.is_loopback() || it.is_unicast_link_local(),
    };
    let on =
        |name: &str| held.iter().find(|(its, it)| its == name && it.is_ipv4() == address.is_ipv4() && !is_local(it));
    let (_, found) = on(&link.name).or_else(|| on(default.filter(|_| link.has_default_route)?))?;
    held.iter().all(|(_, it)| *it != address).then_some(*found)
}

impl Moved {
    fn find(from: IpAddr, link: &Link) -> Option<Self> {
        successor(from, link, &held(), node::default_link().as_deref()).map(|to| Self { from, to })
    }

    /// Returns only if the program cannot be started.
    pub(crate) fn start_again(&self) -> Error {
        console::warn(format_args!("{self}; starting again"));
        let mut arguments = std::env::args_os();
        let (name, arguments) = (arguments.next().unwrap_or_default(), self.rewrite(arguments));
        // This path works even if the file has been replaced since.
        let program = if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { std::env::current_exe() };
        Error::System(
            program.map_or_else(|cause| cause, |program| Command::new(program).arg0(name).args(arguments).exec()),
        )
    }

    /// Puts the new address wherever a flag names the old one as this machine's.
    fn rewrite(&self, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
        let swap = |list: &str| {
            let items =
                list.split(',').map(|it| if it.parse() == Ok(self.from) { self.to.to_string() } else { it.into() });
            Vec::from_iter(items).join(",")
        };
        let mut is_value = false;
        let rewrite = |argument: OsString| {
            let text = argument.to_str().unwrap_or_default();
            match (std::mem::replace(&mut is_value, FLAGS.contains(&text)), text.split_once('=')) {
                (true, _) => swap(text).into(),
                (_, Some((flag, list))) if FLAGS.contains(&flag) => format!("{flag}={}", swap(list)).into(),
                _ => argument,
            }
        };
        arguments.map(rewrite).collect()
    }
}

/// The kernel's news of addresses. Without it, they are looked at every few seconds.
struct Changes(Option<AsyncFd<std::os::fd::OwnedFd>>);

impl Changes {
    #[allow(unsafe_code, reason = "Tokio cannot tell that a descriptor is owned")]
    fn new() -> Self {
        // SAFETY: the `OwnedFd` keeps its descriptor open and unchanged for as long as the `AsyncFd` holds it.
        Self(subscribe().ok().and_then(|socket| unsafe { AsyncFd::register(socket) }.ok()))
    }

    async fn next(&mut self) {
        let Some(socket) = &self.0 else { return tokio::time::sleep(Duration::from_secs(5)).await };
        let Ok(mut ready) = socket.readable().await else { return self.0 = None };
        ready.clear_ready();
        // What it says does not matter, and neither does news that was dropped for lack of room.
        while matches!(rustix::io::read(socket, &mut [0; 64]), Ok(_) | Err(rustix::io::Errno::NOBUFS)) {}
    }
}

#[cfg(target_os = "linux")]
fn subscribe() -> io::Result<std::os::fd::OwnedFd> {
    use rustix::net::{AddressFamily, SocketFlags, SocketType, bind, netlink, socket_with};
    /// The groups of IPv4 and IPv6 addresses.
    const ADDRESSES: u32 = 0x10 | 0x100;
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK, None)?;
    bind(&socket, &netlink::SocketAddrNetlink::new(0, ADDRESSES))?;
    Ok(socket)
}

#[cfg(not(target_os = "linux"))]
fn subscribe() -> io::Result<std::os::fd::OwnedFd> {
    Err(io::ErrorKind::Unsupported.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_followed_on_its_link_or_with_the_default_route_and_nowhere_else() {
        let next = |has_default_route, held: &[(&str, &str)], default| {
            let held = Vec::from_iter(held.iter().map(|(name, it)| (name.to_string(), it.parse().unwrap())));
            let link = Link { name: "eth0".into(), has_default_route };
            successor("192.0.2.1".parse().unwrap(), &link, &held, default).map(|it| it.to_string())
        };
        let (bridge, new, wifi) = (("docker0", "172.17.0.1"), ("eth0", "192.0.2.9"), ("wlan0", "192.0.2.7"));
        assert_eq!(next(false, &[bridge, new], None).unwrap(), new.1);
        assert_eq!(next(true, &[bridge, wifi], Some("wlan0")).unwrap(), wifi.1);
        assert_eq!(next(true, &[bridge, ("eth0", "169.254.1.1"), ("eth0", "2001:db8::1")], None), None);
        assert_eq!(next(false, &[wifi], Some("wlan0")), None);
        assert_eq!(next(true, &[new, ("eth0", "192.0.2.1")], Some("eth0")), None);
    }

    #[test]
    fn only_the_flags_that_name_this_machine_get_its_new_address() {
        let moved = Moved { from: "192.0.2.1".parse().unwrap(), to: "192.0.2.9".parse().unwrap() };
        let given =
            "up --advertise-address 192.0.2.1 --node-ip=::1,192.0.2.1 --bind-address=192.0.2.11 --tls-san 192.0.2.1";
        let expected =
            "up --advertise-address 192.0.2.9 --node-ip=::1,192.0.2.9 --bind-address=192.0.2.11 --tls-san 192.0.2.1";
        assert_eq!(moved.rewrite(given.split(' ').map(Into::into)), Vec::from_iter(expected.split(' ')));
    }
}
