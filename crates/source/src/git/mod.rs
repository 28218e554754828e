//! The `git` program, at work for one remote in a jail that holds a bare repository.

mod complaint;
mod objects;
mod settings;

use std::collections::BTreeMap;

use settings::Settings;

use crate::credentials::Credentials;
use crate::jail::{Call, Failure, Jail, Program, Rights};
use crate::reference::{self, CommitId, Reference};
use crate::url::{Transport, Url};
use crate::{Error, Job, Text};

const REPOSITORY: &str = "repository.git";

/// How far back a commit is sought: a little, and then all the way. Having a depth also rules out the dumb HTTP
/// protocol, in which the server decides how many files are written.
const DEPTHS: [u32; 2] = [50, i32::MAX as u32];

pub(crate) struct Git<'a> {
    job: &'a Job,
    jail: Jail<'a>,
    program: Program,
    url: Url,
    settings: Settings,
}

impl<'a> Git<'a> {
    pub(crate) fn new(job: &'a Job, url: Url, credentials: &Credentials) -> Result<Self, Error> {
        let jail = if url.transport == Transport::Ssh { Jail::with_named_user(job) } else { Jail::new(job) }?;
        let program = job.host.find_installed("git")?;
        let settings = Settings::write(job, &jail.folder, &program, url.transport, credentials)?;
        Ok(Self { job, jail, program, url, settings })
    }

    pub(crate) fn resolve(&self, reference: &Reference) -> Result<CommitId, Error> {
        let mut refs = self.list(reference)?;
        // An annotated tag is listed twice: as itself, and as the commit that it points to.
        let mut names = reference.full_names().into_iter().flat_map(|name| [format!("{name}^{{}}"), name]);
        names.find_map(|name| refs.remove(&name)).ok_or_else(|| Error::NoReference(Text::name(reference.to_string())))
    }

    pub(crate) fn fetch(&self, commit: &CommitId, reference: &Reference) -> Result<(), Error> {
        match self.fetch_into_new_repository(commit, &[commit.to_string()], 1) {
            Ok(true) => return Ok(()),
            // Servers have many ways to say that they give out nothing but tips.
            Ok(false) | Err(Error::Git(_)) => {}
            Err(error) => return Err(error),
        }
        let mut names: Vec<_> = self.list(reference)?.into_keys().collect();
        names.retain(|name| reference::is_valid_name(name));
        for depth in DEPTHS {
            if !names.is_empty() && self.fetch_into_new_repository(commit, &names, depth)? {
                return Ok(());
            }
        }
        Err(Error::NoCommit(Text::name(commit.to_string())))
    }

    /// The remote's refs that `reference` may mean; for a commit id, all branches and tags.
    fn list(&self, reference: &Reference) -> Result<BTreeMap<String, CommitId>, Error> {
        let names = reference.full_names().into_iter().flat_map(|name| [format!("{name}^{{}}"), name]);
        let names: Vec<_> = names.collect();
        let mut arguments = vec!["ls-remote"];
        // Git applies names itself. Only these options spare the server from sending every ref.
        if names.iter().all(|name| name.starts_with("refs/heads/") || name.starts_with("refs/tags/")) {
            arguments.extend(["--heads", "--tags"]);
        }
        arguments.extend(["--", &self.url.text]);
        arguments.extend(names.iter().map(String::as_str));
        let listing = self.output(&self.call(&arguments, Rights::Ask, b""), "the list of refs")?;
        let listing = String::from_utf8_lossy(&listing);
        let refs = listing.lines().filter_map(|line| line.split_once('\t'));
        Ok(refs.filter_map(|(id, name)| Some((name.to_owned(), CommitId::parse(id)?))).collect())
    }

    /// Returns whether the commit came. Each attempt starts afresh, so that there is one pack on disk at most.
    fn fetch_into_new_repository(&self, commit: &CommitId, wanted: &[String], depth: u32) -> Result<bool, Error> {
        self.create_repository(commit)?;
        let depth = format!("--depth={depth}");
        let fetch = ["--git-dir", REPOSITORY, "fetch", "--quiet", "--no-tags", &depth, "--stdin", "--", &self.url.text];
        self.output(&self.call(&fetch, Rights::Fetch, (wanted.join("\n") + "\n").as_bytes()), "git's output")?;

        let question = format!("{commit}^{{commit}}\n");
        let check = ["--git-dir", REPOSITORY, "cat-file", "--batch-check=%(objecttype)"];
        Ok(self.output(&self.call(&check, Rights::Read, question.as_bytes()), "git's output")? == b"commit\n")
    }

    /// All that `git init --bare` would make and git needs, for one process less.
    fn create_repository(&self, commit: &CommitId) -> Result<(), Error> {
        let folder = &self.jail.folder;
        folder.remove(REPOSITORY)?;
        folder.create_folders(format!("{REPOSITORY}/objects/pack"))?;
        folder.create_folders(format!("{REPOSITORY}/refs"))?;
        folder.write(format!("{REPOSITORY}/HEAD"), b"ref: refs/heads/main\n")?;
        let hash = if commit.is_sha256() { "sha256" } else { "sha1" };
        let config = format!("[core]\nrepositoryFormatVersion = 1\nbare = true\n[extensions]\nobjectFormat = {hash}\n");
        folder.write(format!("{REPOSITORY}/config"), config.as_bytes())
    }

    fn call<'b>(&'b self, arguments: &'b [&'b str], rights: Rights, input: &'b [u8]) -> Call<'b> {
        let Settings { environment, readable, .. } = &self.settings;
        Call { program: &self.program, arguments, environment, readable, rights, input }
    }

    fn output(&self, call: &Call, what: &'static str) -> Result<Vec<u8>, Error> {
        self.jail.output(call, what, self.job.limits.listing)?.map_err(|failure| self.explain(&failure))
    }

    fn explain(&self, failure: &Failure) -> Error {
        complaint::explain(failure, &self.settings.secrets, &self.job.limits)
    }
}
