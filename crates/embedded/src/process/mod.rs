//! What a forked process does between its fork and its program: it confines itself, with libcontainer's steps.
//!
//! Each function here returns only if it fails.

mod inside;
mod program;
mod root;
mod terminal;
mod users;
mod volumes;

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use rustix::process::{DumpableBehavior, Signal};
use rustix::thread::{CapabilitySet, ThreadNameSpaceType, UnshareFlags};
use users::User;
pub(crate) use users::Wanted;

use crate::error::{Context, with_sources};
use crate::protocol::{Command, Launch};
use crate::recipe::{Process, Recipe};
use crate::records::{self, ContainerFiles};
use crate::sys::{self, OneThread};

/// Who the first process of a shared PID namespace runs as.
const NOBODY: u32 = 65_535;

/// A process that was just forked, and is in its cgroup.
#[derive(Clone, Copy)]
pub(crate) struct Child<'a> {
    pub(crate) thread: OneThread,
    pub(crate) reporter: BorrowedFd<'a>,
}

/// The pipes for a process that has no terminal.
pub(crate) struct Stdio<'a> {
    pub(crate) input: Option<BorrowedFd<'a>>,
    pub(crate) outputs: [BorrowedFd<'a>; 2],
}

impl<'a> Stdio<'a> {
    pub(crate) fn descriptors(&self) -> Vec<BorrowedFd<'a>> {
        self.outputs.into_iter().chain(self.input).collect()
    }

    fn connect(&self) -> io::Result<()> {
        match self.input {
            Some(input) => rustix::stdio::dup2_stdin(input)?,
            // The container's own, since it could change the mode of the host's.
            None => rustix::stdio::dup2_stdin(root::null_device()?)?,
        }
        rustix::stdio::dup2_stdout(self.outputs[0])?;
        Ok(rustix::stdio::dup2_stderr(self.outputs[1])?)
    }
}

/// Becomes a container's main process.
pub(crate) fn start(child: Child<'_>, launch: &Launch, stdio: &Stdio<'_>) -> io::Result<Infallible> {
    let Recipe { root, process, user } = records::load(&launch.files.recipe())?;
    begin(&process)?;
    let mut new = UnshareFlags::NEWNS;
    new.set(UnshareFlags::NEWCGROUP, !root.privileged);
    child.thread.unshare(new).cannot("make the container's namespaces")?;

    let image = root::mount_image(&root, &launch.files)?;
    let user = user.resolve(&root::read(&image, "etc/passwd")?, &root::read(&image, "etc/group")?)?;
    records::write(&launch.files.user(), &user)?;
    root::enter(&root, image, &process.working_dir)?;
    if launch.tty {
        terminal::open(child, (0, 0))?;
        root::show_console(&root)?;
    } else {
        stdio.connect()?;
    }
    root::protect(&root)?;
    program::run(child, &process, &user, &process.arguments, launch.tty)
}

/// Becomes another process of the container whose main process is `target`.
pub(crate) fn join(
    child: Child<'_>,
    files: &ContainerFiles,
    target: BorrowedFd<'_>,
    command: BorrowedFd<'_>,
    stdio: &Stdio<'_>,
) -> io::Result<Infallible> {
    let mut command = File::from(command.try_clone_to_owned()?);
    command.rewind()?;
    let Command { arguments, terminal } = serde_json::from_str(&io::read_to_string(command)?)?;
    let (Recipe { process, .. }, user) = (records::load(&files.recipe())?, records::load::<User>(&files.user())?);
    begin(&process)?;
    let namespaces = ThreadNameSpaceType::MOUNT
        | ThreadNameSpaceType::CONTROL_GROUP
        | ThreadNameSpaceType::NETWORK
        | ThreadNameSpaceType::INTER_PROCESS_COMMUNICATION
        | ThreadNameSpaceType::HOST_NAME_AND_NIS_DOMAIN_NAME;
    rustix::thread::move_into_thread_name_spaces(target, namespaces).cannot("enter the container")?;
    terminal.map_or_else(|| stdio.connect(), |size| terminal::open(child, size))?;
    program::run(child, &process, &user, &arguments, terminal.is_some())
}

/// Becomes the first process of a pod's PID namespace, which only reaps. Containers can see it, so it keeps nothing:
/// no rights, no descriptors and no files.
pub(crate) fn hold_namespace(child: Child<'_>, mount_point: &Path) -> io::Result<Infallible> {
    rustix::thread::set_name(c"pause")?;
    sys::reset_signals(&[libc::SIGCHLD]);
    child.thread.unshare(UnshareFlags::NEWNS)?;
    root::enter_empty(mount_point)?;
    program::become_user(&User { uid: NOBODY, gid: NOBODY, groups: Vec::new(), home: String::new() })?;
    program::keep_capabilities(CapabilitySet::empty())?;
    rustix::thread::set_no_new_privs(true)?;
    rustix::process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    rustix::process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let (closed, _) = rustix::pipe::pipe()?;
    [rustix::stdio::dup2_stdin, rustix::stdio::dup2_stdout, rustix::stdio::dup2_stderr]
        .into_iter()
        .try_for_each(|replace| replace(closed.as_fd()))?;
    child.thread.close_all_but(&[])?;
    loop {
        rustix::event::pause();
    }
}

/// The steps that need the host's `/proc`.
fn begin(process: &Process) -> io::Result<()> {
    rustix::process::setsid()?;
    sys::reset_signals(&[]);
    sys::leave_keyring();
    // Lowering the score takes CAP_SYS_RESOURCE, which root may lack.
    _ = fs::write("/proc/self/oom_score_adj", process.oom_score_adj.to_string());
    let Some(profile) = &process.app_armor else { return Ok(()) };
    let applied = libcontainer::apparmor::apply_profile(profile).map_err(with_sources);
    applied.cannot(format_args!("use the AppArmor profile {profile}, which must be loaded on the node"))
}
