//! One server process, and what Linux knows of it.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::Result;

/// Is killed, with no warning, when it is dropped.
pub(super) struct Process {
    command: Command,
    child: Child,
    log: Option<PathBuf>,
}

impl Process {
    /// With no `log`, its warnings go to our standard error.
    pub(super) fn spawn(mut command: Command, log: Option<PathBuf>) -> Result<Self> {
        command.stdin(Stdio::null()).stdout(Stdio::null());
        if let Some(log) = &log {
            command.stderr(File::create(log)?);
        }
        let child =
            command.spawn().map_err(|cause| format!("cannot run {}: {cause}", command.get_program().display()))?;
        Ok(Self { command, child, log })
    }

    pub(super) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(super) fn kill(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }

    pub(super) fn respawn(&mut self) -> Result {
        self.child = self.command.spawn()?;
        Ok(())
    }

    /// Fails if it has ended.
    pub(super) fn check(&mut self) -> Result {
        let Some(status) = self.child.try_wait()? else { return Ok(()) };
        let log = self.log.as_ref().and_then(|log| fs::read_to_string(log).ok()).unwrap_or_default();
        let last = log.lines().last().unwrap_or_default();
        Err(format!("{} ended ({status}) {last}", self.command.get_program().display()).trim_end().into())
    }

    /// A figure from one of its files in /proc.
    pub(super) fn figure(&self, file: &str, name: &str) -> Result<u64> {
        let path = format!("/proc/{}/{file}", self.id());
        let text = fs::read_to_string(&path).map_err(|cause| format!("cannot read {path}: {cause}"))?;
        Ok(figure(&text, name).ok_or_else(|| format!("{path} has no {name}; the server may have ended"))?)
    }

    /// Of all its threads, past and present. /proc has that only to a hundredth of a second.
    #[cfg(target_os = "linux")]
    #[allow(unsafe_code, reason = "rustix cannot name another process's clock")]
    pub(super) fn cpu(&self) -> Result<Duration> {
        let (id, mut clock, mut time) = (self.id().try_into()?, 0, libc::timespec::default());
        // SAFETY: each call only writes through its pointer, which is to a live local of the right type.
        let read =
            unsafe { libc::clock_getcpuclockid(id, &mut clock) == 0 && libc::clock_gettime(clock, &mut time) == 0 };
        if !read {
            return Err(format!("cannot read the CPU clock of process {id}").into());
        }
        Ok(Duration::new(time.tv_sec.try_into()?, time.tv_nsec.try_into()?))
    }

    #[cfg(not(target_os = "linux"))]
    pub(super) fn cpu(&self) -> Result<Duration> {
        Err("the benchmark needs Linux".into())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Its callers saw no more than a broken connection.
        if let Err(error) = self.check() {
            eprintln!("  {error}");
        }
        self.kill();
    }
}

fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':')?.split_whitespace().next()?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_figure_is_found_by_its_whole_name() {
        let text = "cancelled_write_bytes: 1\nwrite_bytes: 4096\nVmRSS:\t   30720 kB\n";
        assert_eq!(
            ["write_bytes", "VmRSS", "Vm", "VmHWM"].map(|name| figure(text, name)),
            [Some(4096), Some(30720), None, None]
        );
    }
}
