//! Why there are no manifests, in one line that is fit for a status condition.

use std::path::Path;
use std::{fmt, io};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("the URL is refused: {0}")]
    Url(&'static str),
    #[error("the URL is refused: {0} is not supported; use https://, http://, ssh://, git:// or user@host:path")]
    Transport(Text),
    #[error("the ref \"{0}\" is not a branch, a tag, a full refs/ name or a full commit id")]
    Reference(Text),
    #[error("\"{0}\" is not a full commit id")]
    NotACommitId(Text),
    #[error("the path \"{0}\" is refused: {1}")]
    Path(Text, &'static str),
    #[error("the Secret {0}")]
    Secret(&'static str),

    #[error("the server refused access; check the URL and the Secret's credentials ({0})")]
    Denied(Text),
    #[error("the server's certificate is not trusted; put its authority in the Secret's ca.crt ({0})")]
    Certificate(Text),
    #[error("the server's host key is not in the Secret's known_hosts")]
    HostKey,
    #[error("the server redirects, and credentials never follow; use the exact URL, which often ends in .git")]
    Redirected,
    #[error("git failed: {0}")]
    Git(Text),
    #[error("the repository has no ref \"{0}\"")]
    NoReference(Text),
    #[error("the repository has no commit {0}")]
    NoCommit(Text),

    #[error("the commit has an entry \"{0}\" that cannot be checked out")]
    Malformed(Text),
    #[error("the commit has no \"{0}\"")]
    NoPath(Text),
    #[error("the link \"{0}\" leaves the repository")]
    LinkLeaves(Text),
    #[error("the link \"{0}\" leads to nothing, or in a circle")]
    LinkBroken(Text),
    #[error("\"{0}\" is a submodule, and those are not fetched; commit its files, or name its own repository")]
    Submodule(Text),
    #[error("\"{0}\" is in Git LFS, which is not fetched; commit the file itself")]
    LargeFileStorage(Text),
    #[error("helm is set, but \"{0}\" is not a folder with a Chart.yaml")]
    NoChart(Text),
    #[error("\"{0}\" is not a folder with a .tf or .tofu file")]
    NoModule(Text),
    #[error("helm's values must be an object")]
    Values,
    #[error("charts/ lacks {0}, and helm has no network; run `helm dependency build` and commit charts/")]
    Dependencies(Text),
    #[error("the kustomization needs {0}, and kustomize has no network; commit a copy of it")]
    RemoteBase(Text),
    #[error("{program} failed: {message}")]
    Render { program: &'static str, message: Text },
    #[error("{what} is over the limit of {} MiB", bytes >> 20)]
    TooLarge { what: &'static str, bytes: u64 },
    #[error("the commit is over the limit of {0} files and folders")]
    TooManyFiles(usize),

    #[error("{what} did not finish within {seconds} s")]
    TimedOut { what: &'static str, seconds: u64 },
    #[error("the job was stopped")]
    Stopped,
    #[error("{0} is not on the controller's PATH; it must be the program itself, not a script")]
    NoProgram(&'static str),
    #[error("{0} runs as another user than root, who cannot enter the folder where it is; install it for all users")]
    Unreachable(&'static str),
    #[error("{program} ended abnormally: {message}")]
    Crashed { program: &'static str, message: Text },
    #[error("git is not run, because it cannot be confined: {0}")]
    Unconfined(&'static str),
    #[error("cannot start {program} in its jail: {cause}")]
    Start { program: &'static str, cause: io::Error },
    #[error("cannot {action}: {cause}")]
    Io { action: &'static str, cause: io::Error },
}

impl Error {
    /// Whether the request or its commit is at fault, so that trying again is of no use.
    pub fn is_lasting(&self) -> bool {
        use Error::*;
        match self {
            Url(_) | Transport(_) | Reference(_) | NotACommitId(_) | Path(..) | Values => true,
            Malformed(_) | NoPath(_) | LinkLeaves(_) | LinkBroken(_) | Submodule(_) | LargeFileStorage(_) => true,
            NoChart(_) | Dependencies(_) | RemoteBase(_) | Render { .. } | TooLarge { .. } | TooManyFiles(_) => true,
            NoModule(_) => true,
            Secret(_) | Denied(_) | Certificate(_) | HostKey | Redirected | Git(_) => false,
            NoReference(_) | NoCommit(_) | TimedOut { .. } | Stopped => false,
            NoProgram(_) | Unreachable(_) | Crashed { .. } | Unconfined(_) | Start { .. } | Io { .. } => false,
        }
    }

    pub(crate) fn io<E: Into<io::Error>>(action: &'static str) -> impl Fn(E) -> Self {
        move |cause| Self::Io { action, cause: cause.into() }
    }
}

/// Words from a user, a repository or a program, cut to one short line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Text(String);

impl Text {
    pub(crate) fn name(name: impl AsRef<Path>) -> Self {
        let name = name.as_ref().to_string_lossy();
        Self::at_most(120, if name.is_empty() { "." } else { &name })
    }

    pub(crate) fn message(message: &str) -> Self {
        Self::at_most(260, message)
    }

    /// Drops the middle, since a chain of causes has its subject first and its reason last.
    pub(crate) fn at_most(most: usize, text: &str) -> Self {
        let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
        let mut line: Vec<char> = words.map(without_login).collect::<Vec<_>>().join(" ").chars().collect();
        if line.len() > most {
            line.splice(most / 2..line.len() - (most / 2 - 3), "...".chars());
        }
        Self(line.into_iter().collect())
    }
}

/// A kustomization may name a URL with a token in it.
fn without_login(word: &str) -> String {
    let Some((scheme, rest)) = word.split_once("://") else { return word.to_owned() };
    let login_end = rest.split('/').next().and_then(|authority| authority.rfind('@'));
    format!("{scheme}://{}", &rest[login_end.map_or(0, |at| at + 1)..])
}

impl fmt::Display for Text {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}
