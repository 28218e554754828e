//! The process from which supervisors are forked.
//!
//! A fork shares all its memory with its siblings, where each new run of this program would relocate its own copy.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};

use rustix::process::{DumpableBehavior, Resource, Rlimit};
use rustix::thread::UnshareFlags;

use super::Supervisor;
use crate::protocol::{self, Reply};
use crate::sys::{self, Constants, OneThread};

/// What programs expect of a container runtime, and so what they are tested with.
const OPEN_FILES: u64 = 1 << 20;
/// The kernel should kill any container before a supervisor.
const OOM_SCORE_ADJ: &str = "-998";

/// Forks a supervisor for each listening socket that arrives on standard input, until the agent goes away.
pub(crate) fn run() -> io::Result<()> {
    let thread = OneThread::check()?;
    thread.close_all_but(&[])?;
    let agent = rustix::stdio::stdin().try_clone_to_owned()?;
    rustix::stdio::dup2_stdin(File::open("/dev/null")?)?;
    settle()?;
    let constants = Constants::gather(thread);
    while let Some(((), listeners)) = protocol::receive::<()>(&agent)? {
        let forked = listeners.iter().try_for_each(|listener| fork(thread, &constants, listener));
        drop(listeners);
        protocol::send(&agent, &forked.map_or_else(|error| Reply::Failed(error.to_string()), |()| Reply::Done), &[])?;
        constants.unmap();
    }
    Ok(())
}

/// Sets what every supervisor and container inherits.
fn settle() -> io::Result<()> {
    rustix::process::setsid()?;
    rustix::process::chdir("/")?;
    rustix::process::umask(0o022.into());
    rustix::thread::set_name(c"setpoint-zygote")?;
    sys::reset_signals(&[libc::SIGCHLD, libc::SIGPIPE]);
    // Both of these take CAP_SYS_RESOURCE, which root may lack.
    _ = std::fs::write("/proc/self/oom_score_adj", OOM_SCORE_ADJ);
    let allow = |files| rustix::process::setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
    allow(Some(OPEN_FILES)).or_else(|_| allow(rustix::process::getrlimit(Resource::Nofile).maximum))?;
    // So that a container cannot look into a process that is still on its way in.
    Ok(rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
}

fn fork(thread: OneThread, constants: &Constants, listener: &OwnedFd) -> io::Result<()> {
    let supervise = || Supervisor::new(thread, listener.as_fd())?.run(constants);
    thread.fork(UnshareFlags::empty(), None, &[listener.as_fd()], || i32::from(supervise().is_err())).map(drop)
}
