//! Reads manifests and OpenTofu modules from Git, and trusts neither the server nor the repository.
//!
//! ```text
//! Remote + reference ── git ls-remote ─▶ commit
//! Remote + Request ──── git fetch ─▶ Tree ─┬─ plain files ───────────────────┬─▶ Files
//!                                          └─ checkout ─▶ kustomize or helm ─┘
//! Remote + commit ───── git fetch ─▶ Tree ─── a folder, and what it names ─────▶ Module
//! ```
//!
//! Each call is a job on a blocking thread. Its programs run in a `Jail`, whose folder goes when the job ends. Git
//! never checks anything out: the commit is listed into a `Tree`, where links are followed and sizes are added up
//! before a byte is written. Kustomize and Helm get a jail of their own, with no network and no credentials.

#![cfg_attr(not(target_os = "linux"), allow(dead_code, reason = "only Linux has a jail"))]

mod credentials;
mod deadline;
mod error;
mod git;
mod jail;
mod limits;
mod module;
mod path;
mod reference;
mod render;
#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests;
mod tree;
mod turns;
mod url;

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use credentials::Credentials;
use deadline::Deadline;
pub use error::{Error, Text};
use git::Git;
use jail::Host;
use limits::Limits;
pub use module::{Module, ModuleFile};
use reference::{CommitId, Reference};
use turns::{Turn, Turns};
use url::Url;

/// The way to all repositories. Its clones share the limits on how many jobs run at once.
#[derive(Clone, Debug)]
pub struct Sources {
    host: Arc<Host>,
    limits: Limits,
    polls: Arc<Turns>,
    renders: Arc<Turns>,
}

#[derive(Clone)]
pub struct Remote {
    pub url: String,
    /// The data of the Secret, or nothing.
    pub secret: BTreeMap<String, Vec<u8>>,
}

/// What to render.
#[derive(Clone, Debug)]
pub struct Request {
    pub commit: String,
    /// Where to look for the commit, if the server does not give it out by its id.
    pub reference: String,
    /// A folder or a file in the repository. Empty for its root.
    pub path: String,
    /// The namespace of a chart's release.
    pub namespace: String,
    pub release_name: String,
    pub helm: Option<Helm>,
}

#[derive(Clone, Debug)]
pub struct Helm {
    /// Relative to the request's path, and within the repository. A later one wins.
    pub values_files: Vec<String>,
    /// An object or null. It wins over the files.
    pub values: serde_json::Value,
}

/// YAML or JSON, not yet parsed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    /// For messages: the path in the repository, or the name of a chart's template.
    pub name: String,
    pub content: Vec<u8>,
}

/// What a job needs on its thread.
struct Job {
    host: Arc<Host>,
    limits: Limits,
    deadline: Deadline,
}

impl Sources {
    /// No program can read what is `hidden`, even below a folder that it may read. Does no I/O.
    pub fn new(hidden: Vec<PathBuf>) -> Self {
        Self {
            host: Arc::new(Host::new(hidden)),
            limits: Limits::STANDARD,
            polls: Arc::new(Turns::new(limits::POLLS_AT_ONCE)),
            renders: Arc::new(Turns::new(limits::RENDERS_AT_ONCE)),
        }
    }

    /// The commit that a branch, a tag, a full `refs/` name or a commit id names now. Empty means the remote's `HEAD`.
    pub async fn resolve(&self, remote: &Remote, reference: &str) -> Result<String, Error> {
        let (url, credentials) = remote.parse()?;
        let reference = Reference::parse(reference)?;
        if let Reference::Commit(commit) = reference {
            return Ok(commit.to_string());
        }
        let turn = self.polls.wait(&url).await;
        let resolve = move |job: &Job| Git::new(job, url, &credentials)?.resolve(&reference);
        Ok(self.run(turn, self.limits.poll_time, resolve).await?.to_string())
    }

    /// The manifests of exactly the request's commit, which need not be a ref's tip.
    pub async fn render(&self, remote: &Remote, request: &Request) -> Result<Vec<File>, Error> {
        let (url, credentials) = remote.parse()?;
        let commit =
            CommitId::parse(&request.commit).ok_or_else(|| Error::NotACommitId(Text::name(&request.commit)))?;
        let reference = Reference::parse(&request.reference)?;
        let path = path::within_repository("".as_ref(), &request.path)?;
        let request = request.clone();
        let turn = self.renders.wait(&url).await;
        self.run(turn, self.limits.render_time, move |job| {
            let git = Git::new(job, url, &credentials)?;
            git.fetch(&commit, &reference)?;
            let tree = git.tree(&commit)?;
            render::render(job, git, &tree, &path, &request)
        })
        .await
    }

    /// The OpenTofu module in the folder `path` of exactly `commit`. `reference` is as in a [`Request`].
    pub async fn module(&self, remote: &Remote, commit: &str, reference: &str, path: &str) -> Result<Module, Error> {
        let (url, credentials) = remote.parse()?;
        let commit = CommitId::parse(commit).ok_or_else(|| Error::NotACommitId(Text::name(commit)))?;
        let reference = Reference::parse(reference)?;
        let path = path::within_repository("".as_ref(), path)?;
        let turn = self.renders.wait(&url).await;
        self.run(turn, self.limits.render_time, move |job| {
            let git = Git::new(job, url, &credentials)?;
            git.fetch(&commit, &reference)?;
            module::read(job, &git, &git.tree(&commit)?, &path)
        })
        .await
    }

    /// If this future is dropped, the job's thread kills its programs and removes its folders before its turn ends.
    async fn run<T: Send + 'static>(
        &self,
        turn: Turn,
        time: Duration,
        work: impl FnOnce(&Job) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let (deadline, _caller) = Deadline::after(time).map_err(Error::io("start a job"))?;
        let job = Job { host: self.host.clone(), limits: self.limits, deadline };
        let thread = tokio::task::spawn_blocking(move || {
            let _turn = turn;
            work(&job)
        });
        thread.await.map_err(|_| Error::Stopped)?
    }
}

impl Remote {
    fn parse(&self) -> Result<(Url, Credentials), Error> {
        let url = Url::parse(&self.url)?;
        let credentials = Credentials::from_secret(url.transport, &self.secret)?;
        Ok((url, credentials))
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        // A URL that is refused may hold a password.
        let url = if Url::parse(&self.url).is_ok() { &self.url } else { "(refused)" };
        formatter.debug_struct("Remote").field("url", &url).finish_non_exhaustive()
    }
}
