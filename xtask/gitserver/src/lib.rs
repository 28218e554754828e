//! Git repositories for tests, served on loopback by the `git` on `PATH`.
//!
//! A [`Repository`] is a work tree in a temporary folder. Each [`Served`] is a port with threads of its own, so it
//! works beside any runtime, and sees later commits at once.

#![allow(clippy::expect_used, clippy::panic, reason = "what cannot be set up fails the test")]

mod https;
mod listener;
mod ssh;

use std::fs;
use std::io::Write;
use std::net::TcpStream;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use https::Https;
use listener::Listener;
pub use ssh::Keys;
use tempfile::TempDir;

/// The repository's folder, and the path in each of its URLs.
const NAME: &str = "repository";

pub struct Repository {
    parent: TempDir,
}

/// A server, which stops when this is dropped.
pub struct Served {
    pub url: String,
    /// The authority that signed the server's certificate. Empty without TLS.
    pub ca_pem: String,
    _listener: Listener,
}

impl Default for Repository {
    fn default() -> Self {
        Self::new()
    }
}

impl Repository {
    /// An empty repository on the branch `main`.
    pub fn new() -> Self {
        let repository = Self { parent: TempDir::new().expect("a temporary folder") };
        fs::create_dir(repository.parent.path().join(NAME)).expect("a work tree");
        repository.git(&["init", "--quiet", "--initial-branch=main"]);
        repository
    }

    /// Writes each file that has a text, removes each that has none, and returns the new commit's id.
    pub fn commit(&self, files: &[(&str, Option<&str>)]) -> String {
        for (name, text) in files {
            let path = self.parent.path().join(NAME).join(name);
            match text {
                Some(text) => {
                    fs::create_dir_all(path.parent().expect("a folder")).expect("the file's folder");
                    fs::write(&path, text).expect("the file is written");
                }
                None => fs::remove_file(&path).expect("the file is removed"),
            }
            self.git(&["update-index", "--add", "--remove", "--", name]);
        }
        self.git(&["commit", "--quiet", "--allow-empty", "--message=Change"]);
        self.git(&["rev-parse", "HEAD"])
    }

    /// Adds a symbolic link to the next commit.
    pub fn link(&self, name: &str, target: &str) {
        let blob = self.git_with_input(&["hash-object", "-w", "--stdin"], target.as_bytes());
        self.git(&["update-index", "--add", "--cacheinfo", "120000", &blob, name]);
    }

    /// Runs git in the work tree, and returns what it printed, trimmed.
    pub fn git(&self, arguments: &[&str]) -> String {
        self.git_with_input(arguments, b"")
    }

    pub fn git_with_input(&self, arguments: &[&str], input: &[u8]) -> String {
        let mut command = git(&self.parent.path().join(NAME));
        command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().expect("git is on PATH");
        child.stdin.take().expect("a pipe").write_all(input).expect("git reads its input");
        let output = child.wait_with_output().expect("git ends");
        assert!(output.status.success(), "git {arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8_lossy(&output.stdout).trim().to_owned()
    }

    /// Serves `git://`.
    pub fn serve_git(&self) -> Served {
        let parent = self.parent.path().to_owned();
        let listener = Listener::start(move |connection| {
            let mut daemon = git(&parent);
            daemon.args(["daemon", "--inetd", "--export-all", "--informative-errors", "--log-destination=none"]);
            hand_over(connection, daemon.arg(format!("--base-path={}", parent.display())));
        });
        Served { url: format!("git://{}/{NAME}", listener.address), ca_pem: String::new(), _listener: listener }
    }

    /// Serves `https://` to one user.
    pub fn serve_https(&self, user: &str, password: &str) -> Served {
        let authorization = format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")));
        self.serve_https_with(Https { authorization: Some(authorization), ..Https::default() })
    }

    pub fn serve_https_with(&self, settings: Https) -> Served {
        https::serve(self.parent.path(), settings)
    }

    /// Serves `ssh://` with the `sshd` on `PATH`, to the holder of the returned key.
    pub fn serve_ssh(&self) -> (Served, Keys) {
        ssh::serve(&self.parent.path().join(NAME))
    }
}

/// git, without the settings of whoever runs the tests.
fn git(folder: &Path) -> Command {
    let mut command = Command::new("git");
    command.current_dir(folder).env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
    command.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_AUTHOR_NAME", "Test"), ("GIT_COMMITTER_NAME", "Test")]);
    command.env("EMAIL", "test@example.com");
    command
}

/// Lets a program answer one connection, as inetd does.
fn hand_over(connection: TcpStream, program: &mut Command) {
    let input = OwnedFd::from(connection.try_clone().expect("a second descriptor"));
    program.stdin(input).stdout(OwnedFd::from(connection)).stderr(Stdio::null()).status().expect("the server starts");
}
