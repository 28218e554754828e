//! What a program can do in a jail, tried on files and sockets that the test has made.

use std::fs;
use std::io::{ErrorKind, PipeWriter};
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::net::UnixListener;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;

use rustix::fs::{Mode, OFlags};

use super::{assert_has, open_folder, plant};
use crate::Job;
use crate::deadline::Deadline;
use crate::jail::{Call, Host, Jail, Rights};
use crate::limits::Limits;

const ALL_RIGHTS: [Rights; 3] = [Rights::Read, Rights::Ask, Rights::Fetch];

struct Trial {
    job: Job,
    readable: Vec<PathBuf>,
    _caller: PipeWriter,
}

impl Trial {
    fn new(hidden: Vec<PathBuf>) -> Self {
        let limits = Limits::STANDARD;
        let (deadline, _caller) = Deadline::after(limits.render_time).unwrap();
        Self { job: Job { host: Arc::new(Host::new(hidden)), limits, deadline }, readable: Vec::new(), _caller }
    }

    /// Runs a command line, and returns its output or its complaint.
    fn run_in(&self, jail: &Jail, rights: Rights, line: &[&'static str], last: &str) -> Result<String, String> {
        let program = &self.job.host.find(line[0]).unwrap();
        let arguments = &[&line[1..], &[last]].concat();
        let environment = &[("PATH", "/usr/bin:/bin".into()), ("GIT_CONFIG_NOSYSTEM", "1".into())];
        let call = Call { program, arguments, environment, readable: &self.readable, rights, input: b"" };
        let outcome = jail.output(&call, "the output", 1 << 20).unwrap();
        outcome.map(|output| String::from_utf8(output).unwrap()).map_err(|failure| failure.message)
    }

    fn run(&self, rights: Rights, line: &[&'static str], last: &str) -> Result<String, String> {
        self.run_in(&Jail::new(&self.job).unwrap(), rights, line, last)
    }

    fn shell(&self, rights: Rights, script: &str) -> Result<String, String> {
        self.run(rights, &["sh", "-c"], script)
    }
}

#[test]
fn a_file_of_the_host_can_be_neither_read_nor_changed() {
    let host = open_folder();
    let canary = plant(&host, "canary", "canary");
    let trial = Trial::new(Vec::new());
    for rights in ALL_RIGHTS {
        assert_has(trial.run(rights, &["cat"], &canary).unwrap_err(), "Permission denied");
        trial.shell(rights, &format!("echo changed > {canary}")).unwrap_err();
        for line in [&["rm"][..], &["chmod", "600"], &["truncate", "-s0"]] {
            trial.run(rights, line, &canary).unwrap_err();
        }
    }
    assert_eq!(fs::read_to_string(&canary).unwrap(), "canary");
}

#[test]
fn only_a_fetch_writes_in_its_folder_and_never_a_link() {
    let trial = Trial::new(Vec::new());
    assert_eq!(trial.shell(Rights::Fetch, "mkdir a && echo text > a/b && cat a/b").unwrap(), "text\n");
    trial.shell(Rights::Fetch, "ln -s a b").unwrap_err();
    trial.shell(Rights::Ask, "echo text > a").unwrap_err();
    trial.shell(Rights::Read, "echo text > a").unwrap_err();
}

#[test]
fn what_is_hidden_cannot_be_read_below_a_readable_folder() {
    let host = open_folder();
    let [open, hidden] = ["lib/open", "lib/data/canary"].map(|name| plant(&host, name, "text"));
    let link = host.path().join("lib/link");
    symlink("data", &link).unwrap();
    let mut trial = Trial::new(vec![link.clone()]);
    trial.readable = vec![host.path().to_owned(), hidden.clone().into()];
    assert_eq!(trial.run(Rights::Ask, &["cat"], &open).unwrap(), "text");
    for path in [&hidden, link.join("canary").to_str().unwrap()] {
        assert_has(trial.run(Rights::Ask, &["cat"], path).unwrap_err(), "Permission denied");
    }
}

#[test]
fn one_jail_cannot_read_another_even_as_the_same_user() {
    let trial = Trial::new(Vec::new());
    let [first, second] = [(); 2].map(|()| Jail::with_named_user(&trial.job).unwrap());
    first.folder.write("identity", b"key").unwrap();
    let path = first.folder.path().join("identity");
    assert_eq!(trial.run_in(&first, Rights::Fetch, &["cat"], path.to_str().unwrap()).unwrap(), "key");
    assert_has(trial.run_in(&second, Rights::Fetch, &["cat"], path.to_str().unwrap()).unwrap_err(), "denied");
}

#[test]
fn another_process_can_be_neither_inspected_nor_signalled() {
    let mut other = Command::new("cat").stdin(Stdio::piped()).spawn().unwrap();
    let trial = Trial::new(Vec::new());
    trial.run(Rights::Fetch, &["cat"], &format!("/proc/{}/cmdline", other.id())).unwrap_err();
    trial.shell(Rights::Fetch, &format!("kill {}", other.id())).unwrap_err();
    assert!(other.wait().unwrap().success());
}

#[test]
fn neither_variables_nor_descriptors_are_inherited() {
    let trial = Trial::new(Vec::new());
    let variables = trial.run(Rights::Read, &["env"], "--").unwrap();
    let names: Vec<_> = variables.lines().map(|line| line.split('=').next().unwrap()).collect();
    assert_eq!(names, ["GIT_CONFIG_NOSYSTEM", "HOME", "LC_ALL", "PATH"]);

    let host = open_folder();
    let inheritable = rustix::fs::open(plant(&host, "canary", "canary"), OFlags::RDONLY, Mode::empty()).unwrap();
    let script = format!("cat <&{}", inheritable.as_raw_fd());
    assert_has(trial.run(Rights::Ask, &["bash", "-c"], &script).unwrap_err(), "Bad file descriptor");
}

#[test]
fn a_renderer_has_no_network_and_starts_no_process() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let trial = Trial::new(Vec::new());
    let url = format!("git://{}/repository", server.local_addr().unwrap());
    assert_has(trial.run(Rights::Read, &["git", "ls-remote"], &url).unwrap_err(), "Operation not permitted");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    trial.shell(Rights::Read, "true & wait").unwrap_err();
    trial.shell(Rights::Ask, "true & wait").unwrap();
}

#[test]
fn git_cannot_reach_a_unix_socket_or_leave_its_group() {
    let host = open_folder();
    let path = host.path().join("socket");
    let server = UnixListener::bind(&path).unwrap();
    server.set_nonblocking(true).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o777)).unwrap();
    let trial = Trial::new(Vec::new());
    let refusal =
        trial.run(Rights::Fetch, &["git", "credential-cache", "exit"], &format!("--socket={}", path.display()));
    assert_has(refusal.unwrap_err(), "Operation not permitted");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    assert_has(trial.shell(Rights::Fetch, "setsid true || exit").unwrap_err(), "setsid failed");
}

#[test]
#[ignore = "needs root"]
fn root_becomes_a_user_of_the_jails_own_with_few_processes() {
    let mut trial = Trial::new(Vec::new());
    trial.job.limits.tasks = 3;
    let ids = [(); 2].map(|()| trial.shell(Rights::Ask, "id -u; id -G").unwrap());
    let (user, groups) = ids[0].trim().split_once('\n').unwrap();
    assert!(user != "0" && user == groups && ids[0] != ids[1], "{ids:?}");
    assert_has(trial.shell(Rights::Ask, "for _ in 1 2 3; do sleep 99 >&- 2>&- & done").unwrap_err(), "fork");
}

#[test]
#[ignore = "needs root"]
fn from_a_folder_that_only_root_can_enter_a_single_file_runs_and_git_is_passed_over() {
    let private = open_folder();
    fs::set_permissions(&private, fs::Permissions::from_mode(0o700)).unwrap();
    let mut host = Host::new(Vec::new());
    let [echo, git] = ["echo", "git"].map(|name| host.find_installed(name).unwrap().path);
    // Another process copies, so that no fork of this one holds the file open for writing.
    assert!(Command::new("cp").args([&echo, &git, private.path()]).status().unwrap().success());
    host.search_path = private.path().into();
    assert_has(host.find_installed("git").err().unwrap(), "install it for all users");
    host.search_path = std::env::join_paths([private.path(), git.parent().unwrap()]).unwrap();
    assert_eq!(host.find_installed("git").unwrap().path, git);

    let mut trial = Trial::new(Vec::new());
    trial.job.host = Arc::new(host);
    assert_eq!(trial.run(Rights::Read, &["echo"], "text").unwrap(), "text\n");
}
