//! Forks a process into a cgroup and a PID namespace.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::process::{Pid, PidfdFlags, getpid, pidfd_open};
use rustix::thread::{ThreadNameSpaceType, UnshareFlags, move_into_thread_name_spaces};
use setpoint_runtime::cgroup::{Cgroup, Version};

use crate::error::{Context, for_users};
use crate::process::Child;
use crate::protocol::{self, Report};
use crate::sys::OneThread;

/// The longest report of a failure, which may quote a user's long command.
const LONGEST_REPORT: usize = 2048;

/// The PID namespace that a process is born into.
#[derive(Clone, Copy)]
pub(super) enum Processes {
    New,
    Host,
    /// That of a child which has not been reaped.
    Of(Pid),
}

pub(super) struct Spawner(pub(super) OneThread);

pub(super) fn handle(pid: Pid) -> io::Result<OwnedFd> {
    Ok(pidfd_open(pid, PidfdFlags::empty())?)
}

impl Spawner {
    /// `body` returns only to say why it failed, which is then sent to `reporter`.
    pub(super) fn spawn(
        &self,
        cgroup: &Cgroup,
        processes: Processes,
        reporter: BorrowedFd<'_>,
        kept: &[BorrowedFd<'_>],
        body: impl FnOnce(Child<'_>) -> io::Result<std::convert::Infallible>,
    ) -> io::Result<Pid> {
        let folder = (cgroup.version() == Version::V2).then(|| File::open(cgroup.folder("cpu"))).transpose()?;
        let bear_in =
            |process: &OwnedFd| move_into_thread_name_spaces(process.as_fd(), ThreadNameSpaceType::PROCESS_ID);
        let (own, mut new) = (handle(getpid())?, UnshareFlags::empty());
        match processes {
            Processes::New => new = UnshareFlags::NEWPID,
            Processes::Host => {}
            Processes::Of(pid) => bear_in(&handle(pid)?).cannot("join the container's processes")?,
        }
        let kept = [kept, &[reporter]].concat();
        let forked = self.0.fork(new, folder.as_ref().map(AsFd::as_fd), &kept, || {
            // A thread that moves itself through `tasks` takes no global lock, which would cost many milliseconds.
            let joined = cgroup.v1_controllers().try_for_each(|controller| cgroup.set(controller, "tasks", 0));
            let Err(error) = joined.and_then(|()| body(Child { thread: self.0, reporter }));
            let short = |text: String| text.chars().take(LONGEST_REPORT).collect();
            let report = match for_users(error) {
                setpoint_runtime::Error::Refused(text) => Report::Refused(short(text)),
                other => Report::Failed(short(other.to_string())),
            };
            _ = protocol::send(reporter, &report, &[]);
            128
        });
        bear_in(&own).cannot("return to the host's processes")?;
        forked.cannot("start a process")
    }
}
