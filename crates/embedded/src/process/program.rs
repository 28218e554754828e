//! The last steps: give up rights, and start the program.

use std::convert::Infallible;
use std::ffi::CString;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use libcontainer::syscall::syscall::create_syscall;
use rustix::fs::FileType;
use rustix::process::Uid;
use rustix::thread::{CapabilitySet, CapabilitySets};

use super::Child;
use super::users::User;
use crate::error::{Context, with_sources};
use crate::recipe::Process;
use crate::sys::{self, Program};

pub(super) fn run(
    child: Child<'_>,
    process: &Process,
    user: &User,
    arguments: &[String],
    terminal: bool,
) -> io::Result<Infallible> {
    // From here on a path such as /proc/self/fd/7/.. leads to nothing of the host's.
    child.thread.close_all_but(&[child.reporter])?;
    super::root::enter_folder(&process.working_dir)?;
    hand_over_streams(user)?;

    let mut environment = process.environment.clone();
    environment.entry("HOME".to_owned()).or_insert_with(|| user.home.clone());
    if terminal {
        environment.entry("TERM".to_owned()).or_insert_with(|| "xterm".to_owned());
    }
    let name = arguments.first().ok_or_else(|| io::Error::other("no command was given"))?;
    let path = find(name, environment.get("PATH").map_or("", String::as_str))?;
    let path = CString::new(path.as_os_str().as_bytes())?;
    let arguments = c_strings(arguments.iter().cloned()).cannot("pass the arguments")?;
    let environment = environment.iter().map(|(name, value)| format!("{name}={value}"));
    let environment = c_strings(environment).cannot("pass the environment")?;
    let program = Program::new(&path, &arguments, &environment);

    // The supervisors have huge pages turned off, which the program would inherit.
    rustix::thread::disable_transparent_huge_pages(false)?;
    become_user(user)?;
    let confine = || match process.seccomp.as_slice() {
        [] => Ok(()),
        filter => sys::install_seccomp(filter).cannot("install the seccomp profile"),
    };
    let capabilities = CapabilitySet::from_bits_retain(process.capabilities);
    // The filter comes as late as it can. Without no_new_privs, installing it takes CAP_SYS_ADMIN.
    if process.no_new_privileges {
        rustix::thread::set_no_new_privs(true)?;
        keep_capabilities(capabilities)?;
        confine()?;
    } else {
        confine()?;
        keep_capabilities(capabilities)?;
    }
    Err(program.execute()).cannot(format_args!("run {name:?}"))
}

/// Lets the user open `/dev/stdout` and its like.
fn hand_over_streams(user: &User) -> io::Result<()> {
    for stream in [rustix::stdio::stdin(), rustix::stdio::stdout(), rustix::stdio::stderr()] {
        let is_pipe = FileType::from_raw_mode(rustix::fs::fstat(stream)?.st_mode) == FileType::Fifo;
        if is_pipe || rustix::termios::isatty(stream) {
            // A host's /dev, mounted read-only, may refuse.
            _ = rustix::fs::fchown(stream, Some(Uid::from_raw(user.uid)), None);
        }
    }
    Ok(())
}

fn c_strings(words: impl Iterator<Item = String>) -> io::Result<Vec<CString>> {
    words.map(|word| CString::new(word).map_err(|_| io::Error::other("one of them has a NUL character"))).collect()
}

fn find(name: &str, search_path: &str) -> io::Result<PathBuf> {
    if name.contains('/') {
        return Ok(name.into());
    }
    let runs = |path: &PathBuf| path.metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o111 != 0);
    let found = search_path.split(':').map(|folder| Path::new(folder).join(name)).find(runs);
    found.ok_or_else(|| io::Error::other(format!("cannot run {name:?}: executable file not found in $PATH")))
}

/// Keeps every capability for now.
pub(super) fn become_user(user: &User) -> io::Result<()> {
    let system = create_syscall();
    let groups: Vec<_> = user.groups.iter().map(|group| (*group).into()).collect();
    let changed = system.set_groups(&groups).and_then(|()| system.set_id(user.uid.into(), user.gid.into()));
    changed.map_err(with_sources).cannot(format_args!("become the user {}:{}", user.uid, user.gid))
}

/// Gives up all others for good. Those that the node itself lacks are left out.
pub(super) fn keep_capabilities(wanted: CapabilitySet) -> io::Result<()> {
    let kept = wanted & rustix::thread::capabilities(None)?.permitted;
    for capability in (0..64).map(|bit| CapabilitySet::from_bits_retain(1 << bit)).filter(|it| !kept.contains(*it)) {
        match rustix::thread::remove_capability_from_bounding_set(capability) {
            // The kernel knows no more of them.
            Err(rustix::io::Errno::INVAL) => break,
            outcome => outcome.cannot("drop capabilities")?,
        }
    }
    let sets = CapabilitySets { effective: kept, permitted: kept, inheritable: CapabilitySet::empty() };
    rustix::thread::set_capabilities(None, sets).cannot("drop capabilities")
}
