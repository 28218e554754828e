//! Starts, watches and ends `setpoint`.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

use crate::api::Api;

const PATIENCE: Duration = Duration::from_secs(180);

/// Waits until `check` gives something.
pub(crate) async fn eventually<T>(what: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = check().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The home and working folder of the processes of one test.
pub(crate) struct Home(TempDir);

impl Home {
    pub(crate) fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    /// `line` holds the arguments, with a space between each two.
    pub(crate) fn spawn(&self, line: &str) -> Process {
        Process::spawn(self.command(env!("CARGO_BIN_EXE_setpoint")).args(line.split_whitespace()))
    }

    /// The same, to a successful end. Gives its standard output.
    pub(crate) async fn run(&self, line: &str) -> String {
        let mut process = self.spawn(line);
        assert!(process.exit().await.success(), "{line}");
        process.stdout()
    }

    pub(crate) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.0.path()).env_clear().env("HOME", self.0.path());
        command
    }

    /// Spawns `up` on the folder `data` and a free port. As root, the default runtime would change the host.
    pub(crate) fn spawn_up(&self, flags: &str) -> Process {
        self.spawn(&format!("up --runtime=simulated --data-dir=data --secure-port=0 {flags}"))
    }

    /// The same, once it is ready, with an administrator's client.
    pub(crate) async fn up(&self, flags: &str) -> (Process, Api) {
        let mut process = self.spawn_up(flags);
        let api = Api::connect(&process.kubeconfig().await).await;
        (process, api)
    }
}

/// Is killed when it is dropped.
pub(crate) struct Process {
    child: Child,
    stdout: NamedTempFile,
    stderr: NamedTempFile,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        let (stdout, stderr) = (NamedTempFile::new().unwrap(), NamedTempFile::new().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.reopen().unwrap()).stderr(stderr.reopen().unwrap());
        Self { child: command.spawn().unwrap(), stdout, stderr }
    }

    pub(crate) fn has_exited(&mut self) -> bool {
        self.child.try_wait().unwrap().is_some()
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn stdout(&self) -> String {
        text(self.stdout.path())
    }

    pub(crate) fn stderr(&self) -> String {
        text(self.stderr.path())
    }

    /// Waits for a line with `wanted` on standard output, and returns what follows that in the line.
    pub(crate) async fn says(&mut self, wanted: &str) -> String {
        eventually(wanted, async || {
            let exited = self.child.try_wait().unwrap();
            let rest = self.stdout().split_once(wanted).and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            assert!(rest.is_some() || exited.is_none(), "it exited before it said {wanted:?}");
            rest
        })
        .await
    }

    pub(crate) async fn kubeconfig(&mut self) -> PathBuf {
        self.says("export KUBECONFIG=").await.trim_matches('\'').into()
    }

    pub(crate) async fn port(&mut self) -> u16 {
        self.says("https://127.0.0.1:").await.split(',').next().unwrap().parse().unwrap()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) async fn stop(&mut self, signal: Signal) -> ExitStatus {
        self.signal(signal);
        self.exit().await
    }

    /// Waits for it to fail in the form of all errors, and returns the message.
    pub(crate) async fn refusal(mut self) -> String {
        let (status, stderr) = (self.exit().await, self.stderr());
        let (_, message) = stderr.split_once("error: ").expect("an error");
        assert!(matches!(status.code(), Some(1 | 2)), "{status}");
        assert!(message.lines().count() > 1 && message.lines().skip(1).all(|advice| advice.starts_with("  ")));
        message.into()
    }

    pub(crate) async fn exit(&mut self) -> ExitStatus {
        eventually("the process to exit", async || self.child.try_wait().unwrap()).await
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        // Shown only if the test fails.
        println!("--- setpoint {} said:\n{}{}", self.id(), self.stdout(), self.stderr());
    }
}

fn text(path: &Path) -> String {
    String::from_utf8_lossy(&fs::read(path).unwrap()).into()
}
