//! Confinement that needs no privilege and no namespace: Landlock, seccomp and resource limits.

mod calls;
mod files;

use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::{fs, io};

use rustix::process::{self, Pid, PidfdFlags, Resource, Rlimit, Signal};
use rustix::thread::{self, CapabilitySet, CapabilitySets};

use super::{Call, Jail, Rights};
use crate::Error;

/// What root needs to become another user, and to clean up after that user.
const ROOT_NEEDS: CapabilitySet = CapabilitySet::SETUID
    .union(CapabilitySet::SETGID)
    .union(CapabilitySet::CHOWN)
    .union(CapabilitySet::DAC_OVERRIDE)
    .union(CapabilitySet::KILL);

const OPEN_FILES: u64 = 1024;
/// Room for a program's code, and for what Go and the C library reserve without using it.
const RESERVED_ADDRESSES: u64 = 2 << 30;

/// All that the child does to itself, prepared beforehand.
struct Restrictions {
    limits: Vec<(Resource, u64)>,
    ruleset: OwnedFd,
    filter: Vec<libc::sock_filter>,
}

pub(super) fn check() -> Result<(), Error> {
    let is_able = || thread::capabilities(None).is_ok_and(|held| held.effective.contains(ROOT_NEEDS));
    if process::geteuid().is_root() && !is_able() {
        return Err(Error::Unconfined(
            "root lacks one of CAP_SETUID, CAP_SETGID, CAP_CHOWN, CAP_DAC_OVERRIDE and CAP_KILL; \
             grant them, or run Setpoint as an ordinary user",
        ));
    }
    Ok(())
}

pub(super) fn watch_exit(child: Pid) -> io::Result<OwnedFd> {
    Ok(process::pidfd_open(child, PidfdFlags::empty())?)
}

/// Makes `command` lead a process group, with no more rights than `call` has. If any step fails, it does not start.
pub(super) fn confine(command: &mut Command, jail: &Jail, call: &Call) -> Result<(), Error> {
    let restrictions = Restrictions {
        limits: resource_limits(jail, call.rights),
        ruleset: files::ruleset(jail.folder.path(), call, &jail.job.host.hidden)?,
        filter: calls::filter(call.rights)?,
    };
    if let Some(id) = jail.folder.owner {
        // This also drops the supplementary groups.
        command.uid(id).gid(id);
    }
    #[allow(unsafe_code, reason = "only the child can restrict itself, between fork and exec")]
    // SAFETY: `apply` only makes system calls. It neither allocates nor takes a lock.
    unsafe {
        command.pre_exec(move || restrictions.apply());
    }
    Ok(())
}

fn resource_limits(jail: &Jail, rights: Rights) -> Vec<(Resource, u64)> {
    let limits = &jail.job.limits;
    // The kernel counts tasks by user, so a user who may have others is allowed those on top.
    let others = if jail.folder.has_shared_user() { tasks_on_machine() } else { Some(0) };
    let wanted = [
        (Resource::Data, limits.memory),
        // Go maps its heap over space that it has reserved, and the limit above lets one such mapping of any size pass.
        (Resource::As, limits.memory + RESERVED_ADDRESSES),
        (Resource::Fsize, if rights == Rights::Fetch { limits.pack } else { 0 }),
        (Resource::Nproc, others.map_or(u64::MAX, |others| others + limits.tasks)),
        (Resource::Nofile, OPEN_FILES),
        (Resource::Cpu, 2 * limits.render_time.as_secs()),
        (Resource::Core, 0),
    ];
    let within_ours =
        |(resource, most): (_, u64)| (resource, most.min(process::getrlimit(resource).maximum.unwrap_or(most)));
    wanted.map(within_ours).to_vec()
}

fn tasks_on_machine() -> Option<u64> {
    fs::read_to_string("/proc/loadavg").ok()?.split(['/', ' ']).nth(4)?.parse().ok()
}

impl Restrictions {
    fn apply(&self) -> io::Result<()> {
        process::setsid()?;
        for &(resource, most) in &self.limits {
            process::setrlimit(resource, Rlimit { current: Some(most), maximum: Some(most) })?;
        }
        // An ordinary user may have been given some, as by systemd's `AmbientCapabilities`.
        let none = CapabilitySet::empty();
        thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
        thread::set_no_new_privs(true)?;
        // The parent is the job's thread, which outlives the program unless Setpoint is killed.
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        ignore_oversize_signal();
        self.close_descriptors_and_restrict()
    }

    #[allow(unsafe_code, reason = "rustix has none of these calls, and Landlock's crate may allocate in its own")]
    fn close_descriptors_and_restrict(&self) -> io::Result<()> {
        let check = |result: libc::c_long| if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) };
        let program = libc::sock_fprog { len: self.filter.len() as u16, filter: self.filter.as_ptr().cast_mut() };
        // SAFETY: The only pointers are to `program` and its instructions, which outlive the call and are only read.
        // No descriptor is closed before exec.
        unsafe {
            check(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
            check(libc::syscall(libc::SYS_landlock_restrict_self, self.ruleset.as_raw_fd(), 0))?;
            check(libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, 0, &raw const program))
        }
    }
}

/// With the signal, a program would die at the limit on a file's size without saying why.
#[allow(unsafe_code, reason = "rustix cannot set a signal's action")]
fn ignore_oversize_signal() {
    // SAFETY: No handler is installed, and the call is safe after a fork.
    unsafe { libc::signal(libc::SIGXFSZ, libc::SIG_IGN) };
}
