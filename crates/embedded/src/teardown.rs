//! Frees what sandboxes hold on the host. Everything here blocks.

use std::collections::BTreeSet;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};
use std::{fs, io};

use rustix::io::Errno;
use rustix::mount::UnmountFlags;
use rustix::net::{SocketAddrUnix, SocketFlags};
use setpoint_runtime::Error;
use setpoint_runtime::cgroup::{Cgroup, Cgroups};

use crate::error::{Context, for_users, unless_missing};
use crate::protocol::{self, Request, VERSION, Versioned};
use crate::records::{self, SandboxFiles, SandboxRecord};
use crate::{Config, SUPERVISORS_CGROUP};

/// How long killed processes get to end. One that waits for a dead disk never does.
pub(crate) const DYING: Duration = Duration::from_secs(30);
/// How long a process that has closed its sockets may take to leave its cgroup.
const LEAVING: Duration = Duration::from_secs(3);

/// Ends every container and supervisor, and deletes their mounts, cgroups and files. No agent may be running.
/// Returns what it removed.
pub fn reset(config: &Config) -> Result<Vec<String>, Error> {
    remove_everything(config).map_err(for_users)
}

fn remove_everything(config: &Config) -> io::Result<Vec<String>> {
    let mut sandboxes = abandoned(config)?;
    for files in records::ids_in(&config.kept())?.iter().map(|id| config.sandbox(id)) {
        let record = records::read_if_whole(&files.record())?;
        sandboxes.push((files, record));
    }
    let mut containers = 0;
    for (files, record) in &sandboxes {
        containers += destroy(files, record.as_ref())?;
    }
    if config.kept().exists() || !sandboxes.is_empty() {
        if let Ok(cgroups) = Cgroups::detect() {
            cgroups.remove_classes();
            // It stays if another node on this host has supervisors.
            _ = while_busy(LEAVING, || cgroups.at(SUPERVISORS_CGROUP).remove());
        }
        remove_folder(&config.kept())?;
        // Another node on this host may share the run folder.
        [&config.running(), &config.run_folder, &config.folder].into_iter().for_each(|it| _ = fs::remove_dir(it));
    }
    let counts = [(containers, "container", "containers"), (sandboxes.len(), "pod sandbox", "pod sandboxes")];
    let counts = counts.into_iter().filter(|(count, ..)| *count > 0);
    Ok(counts.map(|(count, one, many)| format!("{count} {}", if count == 1 { one } else { many })).collect())
}

/// The sandboxes whose data folder was deleted while they ran.
pub(crate) fn abandoned(config: &Config) -> io::Result<Vec<(SandboxFiles, Option<SandboxRecord>)>> {
    let is_gone = |path: &Path| path.try_exists().is_ok_and(|exists| !exists);
    let sandboxes = records::ids_in(&config.running())?.into_iter().map(|id| config.sandbox(&id));
    let found = sandboxes.filter(|files| is_gone(&files.kept)).filter_map(|files| {
        let (path, record) = records::read::<(PathBuf, SandboxRecord)>(&files.owner())?;
        is_gone(&path).then_some((files, Some(record)))
    });
    Ok(found.collect())
}

/// Ends and deletes a sandbox that no agent follows. Returns how many containers it had.
pub(crate) fn destroy(files: &SandboxFiles, record: Option<&SandboxRecord>) -> io::Result<usize> {
    let ids = BTreeSet::from_iter([records::ids_in(&files.kept)?, records::ids_in(&files.running)?].concat());
    if let Some(record) = record {
        let cgroups = Cgroups::detect()?;
        ids.iter().chain([&files.id]).try_for_each(|id| remove_cgroup(&record.cgroup(&cgroups, id)))?;
        // Another sandbox of the pod may keep it busy, and removes it in its turn.
        _ = cgroups.remove_pod(&record.pod.uid);
    }
    dismiss(files)?;
    remove_sandbox_files(files)?;
    Ok(ids.len())
}

/// The address of a supervisor's socket, which is short however deep the run folder lies.
pub(crate) fn socket_address(sandbox_folder: &impl AsRawFd) -> io::Result<SocketAddrUnix> {
    Ok(SocketAddrUnix::new(format!("/proc/self/fd/{}/socket", sandbox_folder.as_raw_fd()))?)
}

/// `None` means that the supervisor is gone.
pub(crate) fn dial(files: &SandboxFiles, flags: SocketFlags) -> io::Result<Option<OwnedFd>> {
    let connected = fs::File::open(&files.running).and_then(|folder| {
        let socket = protocol::socket(flags)?;
        rustix::net::connect(&socket, &socket_address(&folder)?)?;
        Ok(socket)
    });
    match connected {
        Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused) => Ok(None),
        outcome => outcome.map(Some).cannot("reach the pod's supervisor"),
    }
}

/// Has a supervisor whose containers are dead end, and waits until it has.
pub(crate) fn dismiss(files: &SandboxFiles) -> io::Result<()> {
    let ask = |request| -> io::Result<Option<OwnedFd>> {
        let Some(socket) = dial(files, SocketFlags::empty())? else { return Ok(None) };
        // It may be ending by itself.
        _ = protocol::send(&socket, &Versioned { version: VERSION, request }, &[]);
        Ok(Some(socket))
    };
    let Some(watch) = ask(Request::Watch)? else { return Ok(()) };
    let _quit = ask(Request::Quit)?;
    rustix::net::sockopt::set_socket_timeout(&watch, rustix::net::sockopt::Timeout::Recv, Some(DYING))?;
    loop {
        match rustix::io::read(&watch, &mut [0]) {
            Ok(0) | Err(Errno::CONNRESET) => return Ok(()),
            Ok(_) | Err(Errno::INTR) => {}
            Err(_) => return Err(io::Error::other(format!("the supervisor of the sandbox {} does not end", files.id))),
        }
    }
}

/// Kills a cgroup's processes, and removes it once they have ended.
pub(crate) fn remove_cgroup(cgroup: &Cgroup) -> io::Result<()> {
    while_busy(DYING, || {
        cgroup.kill();
        cgroup.remove()
    })
}

/// Tries again and again, since version 1 gives no notice when a cgroup empties.
fn while_busy(patience: Duration, attempt: impl Fn() -> io::Result<()>) -> io::Result<()> {
    let (began, mut pause) = (Instant::now(), Duration::from_millis(1));
    loop {
        match attempt() {
            Err(error) if error.kind() == io::ErrorKind::ResourceBusy && began.elapsed() < patience => {}
            outcome => return outcome,
        }
        std::thread::sleep(pause);
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

pub(crate) fn unmount(files: &SandboxFiles) -> io::Result<()> {
    match rustix::mount::unmount(files.private(), UnmountFlags::DETACH | UnmountFlags::NOFOLLOW) {
        Err(Errno::INVAL | Errno::NOENT) => Ok(()),
        outcome => outcome.cannot(format_args!("unmount {}", files.private().display())),
    }
}

/// The record goes last, so that whatever a crash leaves is found again.
pub(crate) fn remove_sandbox_files(files: &SandboxFiles) -> io::Result<()> {
    unmount(files)?;
    remove_folder(&files.running)?;
    records::ids_in(&files.kept)?.iter().try_for_each(|id| remove_folder(&files.container(id).kept))?;
    remove_folder(&files.kept)
}

/// Volumes are mounted in containers' own namespaces, so this cannot reach into one.
pub(crate) fn remove_folder(folder: &Path) -> io::Result<()> {
    unless_missing(fs::remove_dir_all(folder)).cannot(format_args!("delete {}", folder.display()))
}
