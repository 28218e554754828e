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
use crate::tasks::Tasks;
use crate::{Error, console, pki};

/// An address that is renewed may be gone for a moment, and a new one comes before its routes.
const SETTLING: Duration = Duration::from_secs(2);
const FLAGS: [&str; 3] = ["--advertise-address", "--bind-address", "--node-ip"];

/// The machine has lost the address `from`.
#[derive(Debug, thiserror::Error)]
#[error("this machine's address has changed from {from} to {to}")]
pub(crate) struct Moved {
    from: IpAddr,
    to: IpAddr,
}

/// Fails `tasks` with [`Moved`] once the machine lacks `address`, and has another of its family.
pub(crate) fn follow(address: IpAddr, tasks: &mut Tasks) {
    let watching = tasks.token().run_until_cancelled_owned(async move {
        let mut changes = Changes::new();
        loop {
            if blocking(move || successor(address)).await.is_some() {
                tokio::time::sleep(SETTLING).await;
                if let Some(to) = blocking(move || successor(address)).await {
                    return Moved { from: address, to };
                }
            }
            changes.next().await;
        }
    });
    tasks
        .try_spawn("the watch on this machine's address", async { watching.await.map_or(Ok(()), |it| Err(it.into())) });
}

fn successor(address: IpAddr) -> Option<IpAddr> {
    if pki::host_addresses().ok()?.contains(&address) {
        return None;
    }
    crate::node::usual_address().filter(|new| new.is_ipv4() == address.is_ipv4() && *new != address)
}

impl Moved {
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
    fn only_the_flags_that_name_this_machine_get_its_new_address() {
        let moved = Moved { from: "192.0.2.1".parse().unwrap(), to: "192.0.2.9".parse().unwrap() };
        let given =
            "up --advertise-address 192.0.2.1 --node-ip=::1,192.0.2.1 --bind-address=192.0.2.11 --tls-san 192.0.2.1";
        let expected =
            "up --advertise-address 192.0.2.9 --node-ip=::1,192.0.2.9 --bind-address=192.0.2.11 --tls-san 192.0.2.1";
        assert_eq!(moved.rewrite(given.split(' ').map(Into::into)), Vec::from_iter(expected.split(' ')));
    }
}
