//! Starts supervisors, through a zygote that is itself started with the first pod.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use rustix::fs::{CWD, MemfdFlags, SealFlags};
use rustix::mount::OpenTreeFlags;
use setpoint_runtime::blocking;
use setpoint_runtime::cgroup::Cgroups;
use tokio::sync::Mutex;

use super::channel::Channel;
use crate::error::Context;
use crate::protocol::{self, Reply};
use crate::{SUPERVISOR_NAME, SUPERVISORS_CGROUP, sys};

pub(super) struct Zygote {
    program: Arc<OwnedFd>,
    running: Mutex<Option<(Channel, Child)>>,
}

impl Zygote {
    /// This blocks.
    pub(super) fn new() -> io::Result<Self> {
        let program = read_only_mount().or_else(|_| sealed_copy()).cannot("shield this program from containers")?;
        Ok(Self { program: Arc::new(program), running: Mutex::new(None) })
    }

    /// Starts a supervisor that serves `listener`.
    pub(super) async fn fork(&self, cgroups: &Cgroups, listener: OwnedFd) -> io::Result<()> {
        let mut running = self.running.lock().await;
        // The first try may find that the zygote has been killed.
        for _ in 0..2 {
            let (channel, mut child) = match running.take() {
                Some(running) => running,
                None => self.start(cgroups.clone()).await?,
            };
            let Ok(Some((reply, _))) = channel.exchange(&(), &[listener.as_fd()]).await else {
                blocking(move || child.kill().and_then(|()| child.wait())).await?;
                continue;
            };
            *running = Some((channel, child));
            return if let Reply::Failed(text) = reply { Err(io::Error::other(text)) } else { Ok(()) };
        }
        Err(io::Error::other("the process that starts supervisors ends at once"))
    }

    async fn start(&self, cgroups: Cgroups) -> io::Result<(Channel, Child)> {
        let (program, (ours, theirs)) = (self.program.clone(), protocol::pair()?);
        let child = blocking(move || {
            let mut command = Command::new(format!("/proc/self/fd/{}", program.as_raw_fd()));
            command.arg0(SUPERVISOR_NAME).env_clear().stdin(theirs).stdout(Stdio::null()).stderr(Stdio::null());
            // Where huge pages are the default, the allocator's first two would be 4 MiB in every supervisor.
            command.env("MIMALLOC_ALLOW_THP", "0");
            let mut child = command.spawn().cannot("start the process that starts supervisors")?;
            let adopted = cgroups.at(SUPERVISORS_CGROUP).adopt(child.id());
            adopted.inspect_err(|_| _ = child.kill().and_then(|()| child.wait())).map(|()| child)
        });
        Ok((Channel::new(ours)?, child.await?))
    }
}

/// This program, on a read-only mount that is in no namespace. A container that gets hold of a supervisor's
/// `/proc/self/exe` then cannot write to the real one.
fn read_only_mount() -> io::Result<OwnedFd> {
    let flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    let mount = rustix::mount::open_tree(CWD, "/proc/self/exe", flags)?;
    sys::make_mount_read_only(mount.as_fd(), false)?;
    // Closing `mount` detaches it for good, so nobody can make it writable again.
    Ok(File::open(format!("/proc/self/fd/{}", mount.as_raw_fd()))?.into())
}

/// The same at the price of memory, for a program that lies outside this mount namespace.
fn sealed_copy() -> io::Result<OwnedFd> {
    let mut copy = File::from(rustix::fs::memfd_create("setpoint", MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?);
    io::copy(&mut File::open("/proc/self/exe")?, &mut copy)?;
    rustix::fs::fcntl_add_seals(&copy, SealFlags::WRITE | SealFlags::GROW | SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(copy.into())
}
