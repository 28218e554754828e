//! Setpoint's own container runtime.
//!
//! ```text
//! agent ── zygote ─┬─ supervisor ─┬─ container      one supervisor for each sandbox
//!   │              │              ├─ container
//!   │              │              └─ exec
//!   └── a socket ──┴─ supervisor ─── container
//! ```
//!
//! In the agent, [`Embedded`] makes the cgroups and folders, and writes each container's `recipe`. A `supervisor` holds
//! its sandbox's namespaces and forks its containers, each of which confines itself (`process`). The supervisor writes
//! their logs and exits, so the agent may die at any moment: it finds everything again in the `records`.
//!
//! The zygote is this same program, so `main` must call [`enter_if_asked`] first.

#![cfg(target_os = "linux")]

mod devices;
mod error;
mod process;
mod protocol;
mod recipe;
mod records;
mod runtime;
mod seccomp;
mod supervisor;
mod sys;
mod teardown;

use std::path::PathBuf;
use std::process::ExitCode;

pub use runtime::Embedded;
pub use teardown::reset;

/// The name under which this program is a zygote.
const SUPERVISOR_NAME: &str = "setpoint-supervisor";
/// Supervisors live here, so that stopping the agent's service does not end them.
const SUPERVISORS_CGROUP: &str = "/setpoint-supervisors";

/// Where the runtime keeps its files.
#[derive(Clone, Debug)]
pub struct Config {
    /// For records and writable layers. Its file system must suit overlayfs.
    pub folder: PathBuf,
    /// For what must not outlive a reboot, such as a folder in `/run`.
    pub run_folder: PathBuf,
}

/// Unmaps the code of this program and its libraries. The kernel maps each part again when it is next used.
pub fn unmap_program() {
    sys::Constants::in_files().unmap();
}

/// Does the supervisors' work if that is what this process was started for. Call it before any thread starts.
pub fn enter_if_asked() -> Option<ExitCode> {
    let asked = std::env::args_os().next().is_some_and(|name| name == SUPERVISOR_NAME);
    asked.then(|| supervisor::zygote::run().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}
