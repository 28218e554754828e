//! One container, from its fork until its last output is in the log.

use std::fs::File;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::time::{Duration, Instant, SystemTime};

use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::Pid;
use setpoint_runtime::Exit;

use super::log::{self, Lines};
use super::spawn::{Processes, Spawner};
use crate::process::{self, Stdio};
use crate::protocol::{self, Launch, Report};
use crate::records::{Progress, now};

/// How long an ended container's outputs may stay open. Only a process outside it can hold them for long.
const LAST_OUTPUT: Duration = Duration::from_secs(2);

pub(super) struct Container {
    pub(super) launch: Launch,
    pub(super) pid: Pid,
    /// Open until its program starts.
    pub(super) reports: Option<OwnedFd>,
    pub(super) failure: Option<Report>,
    /// Its input, or its terminal.
    pub(super) input: Option<OwnedFd>,
    /// Standard output and standard error, until each ends.
    pub(super) outputs: [Option<Output>; 2],
    log: File,
    started: SystemTime,
    ended: Option<Ended>,
}

pub(super) struct Output {
    pub(super) source: OwnedFd,
    lines: Lines,
}

struct Ended {
    code: i32,
    at: SystemTime,
    out_of_memory: bool,
    deadline: Instant,
}

impl Container {
    pub(super) fn start(spawner: &Spawner, launch: Launch, processes: Processes) -> io::Result<Self> {
        let log = log::open(&launch.log)?;
        let pipe = || pipe_with(PipeFlags::CLOEXEC);
        let (reports, reporter) = protocol::pair()?;
        let ((stdout, its_stdout), (stderr, its_stderr)) = (pipe()?, pipe()?);
        let (its_stdin, input) = (launch.stdin && !launch.tty).then(pipe).transpose()?.unzip();
        let stdio =
            Stdio { input: its_stdin.as_ref().map(AsFd::as_fd), outputs: [its_stdout.as_fd(), its_stderr.as_fd()] };
        let pid = spawner.spawn(&launch.cgroup, processes, reporter.as_fd(), &stdio.descriptors(), |child| {
            process::start(child, &launch, &stdio)
        })?;
        let output = |source, stream| (!launch.tty).then(|| Output { source, lines: Lines::new(stream, false) });
        let outputs = [output(stdout, "stdout"), output(stderr, "stderr")];
        Ok(Self {
            launch,
            pid,
            reports: Some(reports),
            failure: None,
            input,
            outputs,
            log,
            started: now(),
            ended: None,
        })
    }

    pub(super) fn id(&self) -> &str {
        &self.launch.files.id
    }

    /// Whether its process has not been reaped, so that its ID is still its own.
    pub(super) fn is_alive(&self) -> bool {
        self.ended.is_none()
    }

    /// Reads one report. Returns the progress if the program has now started.
    pub(super) fn hear(&mut self) -> Option<Progress> {
        match protocol::receive(self.reports.as_ref()?) {
            Ok(Some((Report::Terminal, mut carried))) => {
                self.input = carried.pop();
                let source = self.input.as_ref().and_then(|terminal| terminal.try_clone().ok());
                self.outputs[0] = source.map(|source| Output { source, lines: Lines::new("stdout", true) });
            }
            Ok(Some((failure, _))) => self.failure = Some(failure),
            Ok(None) | Err(_) => self.reports = None,
        }
        (self.reports.is_none() && self.failure.is_none()).then_some(Progress::Started(self.started))
    }

    /// Moves what one output has ready to the log, and returns it.
    pub(super) fn drain<'a>(&mut self, stream: usize, buffer: &'a mut [u8]) -> &'a [u8] {
        let Some(output) = &mut self.outputs[stream] else { return &[] };
        match rustix::io::read(&output.source, &mut *buffer) {
            Err(Errno::AGAIN | Errno::INTR) => &[],
            // A terminal ends with an error.
            Ok(0) | Err(_) => {
                self.close(stream);
                &[]
            }
            Ok(length) => {
                // A full disk must not stop the container.
                _ = self.log.write_all(&output.lines.add(&buffer[..length], now()));
                &buffer[..length]
            }
        }
    }

    fn close(&mut self, stream: usize) {
        if let Some(output) = self.outputs[stream].take() {
            _ = self.log.write_all(&output.lines.finish(now()));
        }
    }

    pub(super) fn reopen_log(&mut self) -> io::Result<()> {
        self.log = log::open(&self.launch.log)?;
        Ok(())
    }

    pub(super) fn reaped(&mut self, code: i32) {
        let out_of_memory = code != 0 && self.launch.cgroup.ran_out_of_memory();
        // In a shared PID namespace, its other processes would live on.
        self.launch.cgroup.kill();
        self.ended = Some(Ended { code, at: now(), out_of_memory, deadline: Instant::now() + LAST_OUTPUT });
    }

    pub(super) fn deadline(&self) -> Option<Instant> {
        self.ended.as_ref().map(|ended| ended.deadline)
    }

    /// How it ended, once its log is whole.
    pub(super) fn exit(&mut self) -> Option<Exit> {
        let ended = self.ended.as_ref()?;
        let open = self.reports.is_some() || self.outputs.iter().any(Option::is_some);
        if open && Instant::now() < ended.deadline {
            return None;
        }
        let (code, reason, message) = match (&self.failure, ended.code) {
            (Some(Report::Failed(message) | Report::Refused(message)), _) => (128, "StartError", message.clone()),
            (_, code) if ended.out_of_memory => (code, "OOMKilled", String::new()),
            (_, 0) => (0, "Completed", String::new()),
            (_, code) => (code, "Error", String::new()),
        };
        let exit = Exit { code, reason: reason.to_owned(), message, started: self.started, finished: ended.at };
        (0..2).for_each(|stream| self.finish(stream));
        Some(exit)
    }

    /// Logs what an output still holds, since a slow disk may have kept this process from it until the deadline.
    fn finish(&mut self, stream: usize) {
        let held = self.outputs[stream].as_ref().and_then(|output| rustix::io::ioctl_fionread(&output.source).ok());
        if let Some(held @ 1..) = held {
            self.drain(stream, &mut vec![0; held as usize]);
        }
        self.close(stream);
    }
}

#[cfg(test)]
mod tests {
    use setpoint_runtime::cgroup::Cgroups;

    use super::*;
    use crate::records::ContainerFiles;

    #[test]
    fn output_that_is_unread_at_the_deadline_is_logged() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("cgroup.controllers"), "").unwrap();
        let (cgroup, path) = (Cgroups::mounted_at(folder.path()).unwrap().at("/c"), folder.path().join("log"));
        let files = ContainerFiles { id: "c".into(), kept: "kept".into(), running: "run".into() };
        let (source, sink) = rustix::pipe::pipe().unwrap();
        rustix::io::write(&sink, b"last words\n").unwrap();
        let mut container = Container {
            log: log::open(&path).unwrap(),
            launch: Launch {
                files,
                cgroup,
                log: path.clone(),
                stdin: false,
                tty: false,
                processes: Default::default(),
            },
            pid: Pid::INIT,
            reports: None,
            failure: None,
            input: None,
            outputs: [Some(Output { source, lines: Lines::new("stdout", false) }), None],
            started: now(),
            ended: Some(Ended { code: 0, at: now(), out_of_memory: false, deadline: Instant::now() }),
        };
        assert_eq!(container.exit().unwrap().reason, "Completed");
        assert!(std::fs::read_to_string(path).unwrap().ends_with(" stdout F last words\n"));
    }
}
