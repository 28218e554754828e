//! The jail in which Kustomize or Helm turns files into manifests.

use std::io::Read;
use std::path::PathBuf;

use super::{LFS_POINTER, check_size};
use crate::git::Git;
use crate::jail::{Call, Failure, Folder, Jail, Program, Rights};
use crate::tree::Blob;
use crate::{Error, Job, Text};

pub(super) struct Workshop<'a> {
    job: &'a Job,
    jail: Jail<'a>,
}

impl<'a> Workshop<'a> {
    pub(super) fn new(job: &'a Job) -> Result<Self, Error> {
        Ok(Self { job, jail: Jail::new(job)? })
    }

    pub(super) fn folder(&self) -> &Folder {
        &self.jail.folder
    }

    /// Writes the files, but for those that are pointers into Git LFS, whose names it returns.
    pub(super) fn check_out(&self, git: Git, files: &[(PathBuf, &Blob)]) -> Result<Vec<PathBuf>, Error> {
        check_size(files, "the size of the checkout", self.job.limits.checkout)?;
        let mut pointers = Vec::new();
        git.read(files, |name, content| {
            self.job.deadline.check("the checkout")?;
            let mut start = Vec::new();
            content.take(LFS_POINTER.len() as u64).read_to_end(&mut start).map_err(Error::io("read the commit"))?;
            if start == LFS_POINTER {
                pointers.push(name.clone());
                return Ok(());
            }
            self.folder().copy(name, &mut start.chain(content))
        })?;
        Ok(pointers)
    }

    /// Returns the program's output. If it rejects its input, `explain` is given what it said.
    pub(super) fn run(
        &self,
        program: &Program,
        arguments: &[&str],
        explain: impl FnOnce(&str) -> Error,
    ) -> Result<Vec<u8>, Error> {
        let limits = &self.job.limits;
        // Go does not see the limit on its memory, and would reach it with garbage.
        let environment = [("GOMEMLIMIT", (limits.memory / 2).to_string().into()), ("GOMAXPROCS", "2".into())];
        let call =
            Call { program, arguments, environment: &environment, readable: &[], rights: Rights::Read, input: b"" };
        self.jail.output(&call, "the size of the manifests", limits.manifests)?.map_err(
            |Failure { status, message }| {
                if status.code() == Some(1) {
                    // Warnings come first.
                    let start = if message.starts_with("Error: ") { None } else { message.find("\nError: ") };
                    explain(message[start.unwrap_or(0)..].trim().trim_start_matches("Error: "))
                } else if ["out of memory", "cannot allocate memory"].iter().any(|phrase| message.contains(phrase)) {
                    Error::TooLarge { what: "the memory that rendering needs", bytes: limits.memory }
                } else {
                    let message = Text::message(&format!("{status} {}", message.lines().next().unwrap_or_default()));
                    Error::Crashed { program: program.name, message }
                }
            },
        )
    }
}
