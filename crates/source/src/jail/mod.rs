//! Runs programs with a folder of their own, and little else.

#[cfg(not(target_os = "linux"))]
#[path = "elsewhere.rs"]
mod confinement;
#[cfg(target_os = "linux")]
#[path = "linux/mod.rs"]
mod confinement;
mod folder;
mod host;
mod process;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitStatus, Stdio};

pub(crate) use folder::Folder;
use folder::Users;
pub(crate) use host::{Host, Program};
use process::Process;

use crate::{Error, Job};

pub(crate) struct Jail<'a> {
    job: &'a Job,
    pub(crate) folder: Folder,
}

/// What a program may do besides reading its jail's folder.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rights {
    /// Nothing: no other process, no network and no writing.
    Read,
    /// Start the system's programs, and use the network.
    Ask,
    /// That, and write in the folder.
    Fetch,
}

pub(crate) struct Call<'a> {
    pub(crate) program: &'a Program,
    pub(crate) arguments: &'a [&'a str],
    pub(crate) environment: &'a [(&'static str, OsString)],
    /// What else it may read and run.
    pub(crate) readable: &'a [PathBuf],
    pub(crate) rights: Rights,
    pub(crate) input: &'a [u8],
}

/// A program ran, and did not succeed.
#[derive(Debug)]
pub(crate) struct Failure {
    pub(crate) status: ExitStatus,
    /// What it complained of, with `.` for the jail's folder.
    pub(crate) message: String,
}

pub(crate) type Outcome<T> = Result<Result<T, Failure>, Error>;

impl<'a> Jail<'a> {
    pub(crate) fn new(job: &'a Job) -> Result<Self, Error> {
        Self::with(job, Users::Any)
    }

    /// For ssh, which refuses to run as a user without a name.
    pub(crate) fn with_named_user(job: &'a Job) -> Result<Self, Error> {
        Self::with(job, Users::Named)
    }

    fn with(job: &'a Job, users: Users) -> Result<Self, Error> {
        confinement::check()?;
        Ok(Self { job, folder: Folder::create(job.host.temporary_folder(), users)? })
    }

    /// Runs a program, and returns its output unless that is over `most` bytes.
    pub(crate) fn output(&self, call: &Call, what: &'static str, most: u64) -> Outcome<Vec<u8>> {
        self.run(call, |output| {
            let mut bytes = Vec::new();
            output.take(most + 1).read_to_end(&mut bytes).map_err(Error::io("read a program's output"))?;
            if bytes.len() as u64 > most { Err(Error::TooLarge { what, bytes: most }) } else { Ok(bytes) }
        })
    }

    /// Runs a program while `read` takes its output. None of its processes is left when this returns.
    pub(crate) fn run<T>(&self, call: &Call, read: impl FnOnce(&mut dyn BufRead) -> Result<T, Error>) -> Outcome<T> {
        let name = call.program.name;
        self.job.deadline.check(name)?;
        let mut process = self.start(call)?;
        let value = read(&mut BufReader::with_capacity(1 << 16, &mut process));
        self.job.deadline.check(name)?;
        // Output that broke off is explained by how the program ended.
        if value.is_ok() || process.has_closed_output() {
            let (status, message) = process.finish()?;
            if !status.success() {
                let message = message.replace(&*self.folder.path().to_string_lossy(), ".");
                return Ok(Err(Failure { status, message }));
            }
        }
        value.map(Ok)
    }

    fn start(&self, call: &Call) -> Result<Process<'a>, Error> {
        let program = call.program.name;
        // By its descriptor, a program starts even from a folder that the jail's user cannot enter.
        let file = File::open(&call.program.path).map_err(|cause| Error::Start { program, cause })?;
        let mut command = Command::new(format!("/proc/self/fd/{}", file.as_raw_fd()));
        command.arg0(program).args(call.arguments).current_dir(self.folder.path());
        command.env_clear().env("HOME", self.folder.path()).env("LC_ALL", "C").envs(call.environment.iter().cloned());
        command.stdin(self.input(call.input)?).stdout(Stdio::piped()).stderr(Stdio::piped());
        confinement::confine(&mut command, self, call)?;
        Process::start(&mut command, program, &self.job.deadline).map_err(|cause| Error::Start { program, cause })
    }

    /// A file, since a pipe would have to be fed while the output is read.
    fn input(&self, input: &[u8]) -> Result<Stdio, Error> {
        if input.is_empty() { Ok(Stdio::null()) } else { self.folder.unnamed_file(input).map(Stdio::from) }
    }
}
