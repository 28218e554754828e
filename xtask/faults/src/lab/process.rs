//! A program that can be paused, killed and started again.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use crate::Result;

/// Is killed when it is dropped.
pub(crate) struct Process {
    command: Command,
    child: Option<Child>,
    log: PathBuf,
}

impl Process {
    /// All of its lives write to the one `log`.
    pub(crate) fn spawn(mut command: Command, log: PathBuf) -> Result<Self> {
        let file = File::options().create(true).append(true).open(&log)?;
        command.stdin(Stdio::null()).stdout(file.try_clone()?).stderr(file);
        let mut process = Self { command, child: None, log };
        process.revive()?;
        Ok(process)
    }

    /// Undoes `kill` or `pause`.
    pub(crate) fn revive(&mut self) -> Result {
        if self.child.is_some() {
            return self.signal(Signal::CONT);
        }
        let program = self.command.get_program().display().to_string();
        self.child = Some(self.command.spawn().map_err(|cause| format!("cannot run {program}: {cause}"))?);
        Ok(())
    }

    pub(crate) fn pause(&self) -> Result {
        self.signal(Signal::STOP)
    }

    /// Sends SIGKILL and does not wait, so a call to the kernel may still be under way.
    pub(crate) fn doom(&mut self) -> Result {
        Ok(self.child.as_mut().map_or(Ok(()), Child::kill)?)
    }

    pub(crate) fn kill(&mut self) -> Result {
        self.doom()?;
        self.child.take().map(|mut child| child.wait()).transpose()?;
        Ok(())
    }

    /// Fails if it has ended without being killed.
    pub(crate) fn check(&mut self) -> Result {
        let Some(status) = self.child.as_mut().map(Child::try_wait).transpose()?.flatten() else { return Ok(()) };
        let log = String::from_utf8_lossy(&fs::read(&self.log)?).into_owned();
        let lines = Vec::from_iter(log.lines());
        let last = lines[lines.len().saturating_sub(4)..].join("\n    ");
        Err(format!("a process ended by itself ({status}). {} ends with\n    {last}", self.log.display()).into())
    }

    fn signal(&self, signal: Signal) -> Result {
        Ok(self.child.as_ref().map_or(Ok(()), |child| kill_process(Pid::from_child(child), signal))?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.kill();
    }
}
