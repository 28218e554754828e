//! Namespaces of the run's own. However it ends, the kernel takes its processes, mounts, loop devices and links.

use std::path::PathBuf;
use std::process::{self, Command};
use std::{env, fs};

use tempfile::TempDir;

use super::run;
use crate::Result;

/// Tells the program that runs inside where its files go.
const FOLDER: &str = "SETPOINT_FAULTS_FOLDER";

/// The run's folder, if this is the process that `enter` started.
pub(crate) fn inside() -> Result<Option<PathBuf>> {
    let Some(folder) = env::var_os(FOLDER).filter(|_| process::id() == 1) else { return Ok(None) };
    run(Command::new("ip").args(["link", "set", "lo", "up"]))?;
    Ok(Some(folder.into()))
}

/// Runs this program again, with the same arguments, in new namespaces. Its folder is kept only if it fails.
pub(crate) fn enter() -> Result {
    if !cfg!(target_os = "linux") || !rustix::process::geteuid().is_root() {
        return Err("the fault tests need Linux and root, for their namespaces and loop devices".into());
    }
    let folder = TempDir::with_prefix("setpoint-faults-")?;
    let mut command = Command::new("setpriv");
    command.args(["--pdeathsig=KILL", "unshare", "--net", "--mount-proc", "--pid", "--fork", "--kill-child"]);
    command.arg(env::current_exe()?).args(env::args_os().skip(1)).env(FOLDER, fs::canonicalize(&folder)?);
    if command.status().map_err(|cause| format!("cannot run setpriv, from util-linux: {cause}"))?.success() {
        return Ok(());
    }
    Err(format!("the fault tests failed. Logs, disks and histories are in {}", folder.keep().display()).into())
}

/// Fails unless each of `programs` is on PATH.
pub(crate) fn require(programs: &[&str]) -> Result {
    let path = env::var_os("PATH").unwrap_or_default();
    match programs.iter().find(|name| !env::split_paths(&path).any(|folder| folder.join(name).is_file())) {
        Some(name) => Err(format!("{name} is not on PATH").into()),
        None => Ok(()),
    }
}
