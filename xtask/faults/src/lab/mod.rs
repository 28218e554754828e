//! The things that break: processes, disks, a network and etcd.

pub(crate) mod disk;
pub(crate) mod etcd;
pub(crate) mod network;
pub(crate) mod process;
pub(crate) mod sandbox;
pub(crate) mod server;

use std::process::{Command, Stdio};

use crate::Result;

/// Runs `command` to a successful end, and returns its standard output.
fn run(command: &mut Command) -> Result<String> {
    let program = command.get_program().display().to_string();
    let done = command.stdin(Stdio::null()).output().map_err(|cause| format!("cannot run {program}: {cause}"))?;
    if !done.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&done.stderr).trim_end()).into());
    }
    Ok(String::from_utf8(done.stdout)?)
}
