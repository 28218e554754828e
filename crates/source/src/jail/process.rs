//! A running program, with all that it starts.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::process::{Child, Command, ExitStatus};

use rustix::process::{Pid, Signal, WaitOptions, kill_process_group, waitpgid};

use super::confinement;
use crate::Error;
use crate::deadline::Deadline;

/// How much is kept of each end of a program's complaints.
const KEPT: usize = 32 << 10;

/// Reading it reads the program's output, until the deadline.
pub(super) struct Process<'a> {
    name: &'static str,
    deadline: &'a Deadline,
    group: Group,
    exit: OwnedFd,
    /// Each of these two is dropped at its end.
    output: Option<File>,
    complaints: Option<File>,
    message: Vec<u8>,
}

/// A process group, which none of its members can leave. It is killed when dropped.
struct Group {
    leader: Child,
    ended: bool,
}

impl<'a> Process<'a> {
    pub(super) fn start(command: &mut Command, name: &'static str, deadline: &'a Deadline) -> io::Result<Self> {
        let mut group = Group { leader: command.spawn()?, ended: false };
        let exit = confinement::watch_exit(Pid::from_child(&group.leader))?;
        let output = group.leader.stdout.take().map(|pipe| OwnedFd::from(pipe).into());
        let complaints = group.leader.stderr.take().map(|pipe| OwnedFd::from(pipe).into());
        Ok(Self { name, deadline, group, exit, output, complaints, message: Vec::new() })
    }

    pub(super) fn has_closed_output(&self) -> bool {
        self.output.is_none()
    }

    /// Waits for the program's end, and returns that with its complaints.
    pub(super) fn finish(mut self) -> Result<(ExitStatus, String), Error> {
        let drained = io::copy(&mut self, &mut io::sink());
        self.deadline.check(self.name)?;
        drained.map_err(Error::io("read a program's output"))?;
        while let Some(complaints) = &self.complaints {
            self.deadline.wait(self.name, &[complaints.as_fd()])?;
            self.read_complaints();
        }
        self.deadline.wait(self.name, &[self.exit.as_fd()])?;
        let status = self.group.end().map_err(Error::io("wait for a program"))?;
        Ok((status, String::from_utf8_lossy(&self.message).into_owned()))
    }

    fn read_complaints(&mut self) {
        let mut buffer = [0; 8192];
        match self.complaints.as_mut().map(|pipe| pipe.read(&mut buffer)) {
            Some(Ok(length @ 1..)) => self.message.extend_from_slice(&buffer[..length]),
            _ => self.complaints = None,
        }
        if self.message.len() > 2 * KEPT {
            self.message.drain(KEPT..self.message.len() - KEPT);
        }
    }
}

impl Read for Process<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while let Some(mut output) = self.output.as_ref() {
            let pipes: Vec<_> = [output].into_iter().chain(&self.complaints).map(File::as_fd).collect();
            if self.deadline.wait(self.name, &pipes).map_err(io::Error::other)? > 0 {
                self.read_complaints();
                continue;
            }
            match output.read(buffer)? {
                0 if !buffer.is_empty() => self.output = None,
                length => return Ok(length),
            }
        }
        Ok(0)
    }
}

impl Group {
    fn end(&mut self) -> io::Result<ExitStatus> {
        self.ended = true;
        // Until the leader is waited for, no other group can have its id.
        let id = Pid::from_child(&self.leader);
        let _ = kill_process_group(id, Signal::KILL);
        let status = self.leader.wait();
        // As the first process of a container, this one inherits the other members.
        while waitpgid(id, WaitOptions::empty()).is_ok() {}
        status
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.end();
        }
    }
}
