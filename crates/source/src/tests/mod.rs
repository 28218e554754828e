//! The whole crate, with real programs, against servers on loopback.

mod helm;
mod https;
mod jail;
mod kustomize;
mod limits;
mod module;
mod plain;
mod refs;
mod ssh;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::sync::Arc;

use gitserver::{Repository, Served};
use tempfile::TempDir;

use crate::jail::Host;
use crate::{Error, File, Remote, Request, Sources};

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n";

/// A repository, its server, and `Sources` with a temporary folder that must be empty after every call.
struct Fixture {
    repository: Repository,
    remote: Remote,
    sources: Sources,
    temporary: TempDir,
    _served: Served,
}

impl Fixture {
    fn new() -> Self {
        Self::served_by(|repository| (repository.serve_git(), Vec::new()))
    }

    /// `serve` also gives the Secret.
    fn served_by(serve: impl FnOnce(&Repository) -> (Served, Vec<(&'static str, String)>)) -> Self {
        let repository = Repository::new();
        let (served, secret) = serve(&repository);
        let secret = secret.into_iter().map(|(key, value)| (key.to_owned(), value.into_bytes())).collect();
        let remote = Remote { url: served.url.clone(), secret };
        let mut fixture =
            Self { repository, remote, sources: Sources::new(Vec::new()), temporary: open_folder(), _served: served };
        fixture.host().temporary = fixture.temporary.path().to_owned();
        fixture
    }

    fn host(&mut self) -> &mut Host {
        Arc::get_mut(&mut self.sources.host).unwrap()
    }

    fn commit(&self, files: &[(&str, &str)]) -> String {
        self.repository.commit(&files.iter().map(|&(name, text)| (name, Some(text))).collect::<Vec<_>>())
    }

    fn add_submodule(&self, name: &str) {
        self.repository.git(&["update-index", "--add", "--cacheinfo", "160000", &"1".repeat(40), name]);
    }

    /// Makes a tree of lines as `git ls-tree` prints them, and returns its id.
    fn tree(&self, lines: impl IntoIterator<Item = String>) -> String {
        let lines: String = lines.into_iter().map(|line| line + "\n").collect();
        self.repository.git_with_input(&["mktree"], lines.as_bytes())
    }

    fn commit_tree(&self, tree: &str) {
        let commit = self.repository.git(&["commit-tree", "-m", "Change", tree]);
        self.repository.git(&["update-ref", "HEAD", &commit]);
    }

    fn request(&self, path: &str) -> Request {
        Request {
            commit: self.repository.git(&["rev-parse", "HEAD"]),
            reference: "main".into(),
            path: path.into(),
            namespace: "shop".into(),
            release_name: "web".into(),
            helm: None,
        }
    }

    async fn resolve(&self, reference: &str) -> Result<String, Error> {
        self.checked(self.sources.resolve(&self.remote, reference).await)
    }

    async fn render(&self, request: &Request) -> Result<Vec<File>, Error> {
        self.checked(self.sources.render(&self.remote, request).await)
    }

    /// The names of the manifests at the newest commit.
    async fn names(&self, path: &str) -> Vec<String> {
        self.render(&self.request(path)).await.unwrap().into_iter().map(|file| file.name).collect()
    }

    async fn text(&self, request: &Request) -> String {
        self.render(request).await.unwrap().into_iter().map(|file| String::from_utf8(file.content).unwrap()).collect()
    }

    /// Why the newest commit is at fault.
    async fn refusal(&self, path: &str) -> String {
        let error = self.render(&self.request(path)).await.unwrap_err();
        assert!(error.is_lasting(), "{error}");
        error.to_string()
    }

    fn checked<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        assert_eq!(self.leftovers(), Vec::<PathBuf>::new());
        if let Err(error) = &result {
            let message = error.to_string();
            assert!(
                message.len() <= 300 && !message.contains('\n') && !message.contains("setpoint-source"),
                "{message}"
            );
        }
        result
    }

    fn leftovers(&self) -> Vec<PathBuf> {
        fs::read_dir(&self.temporary).unwrap().map(|entry| entry.unwrap().path()).collect()
    }
}

/// A folder that every user can enter, so that only the jail keeps a program out.
fn open_folder() -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o755)).unwrap();
    folder
}

/// A file that every user can read and write.
fn plant(folder: &TempDir, name: &str, text: &str) -> String {
    let path = folder.path().join(name);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::set_permissions(path.parent().unwrap(), Permissions::from_mode(0o755)).unwrap();
    fs::write(&path, text).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    path.to_str().unwrap().to_owned()
}

#[track_caller]
fn assert_has(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in: {text}");
}
