//! One host, and the programs that run on it.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;

use crate::cgroups::{Cgroups, LEAF};
use crate::registry::Registry;
use crate::{Result, eventually, in_network_of, output};

/// A process that keeps namespaces alive. It ends with its input, and so also if this process is killed.
pub(crate) struct Holder {
    child: Child,
    /// The ID that it printed.
    pub(crate) pid: u32,
}

impl Holder {
    pub(crate) fn start(command: &mut Command) -> Result<Self> {
        let mut holder = Self { child: command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, pid: 0 };
        let mut line = String::new();
        BufReader::new(holder.child.stdout.take().ok_or("no output")?).read_line(&mut line)?;
        holder.pid = line.trim().parse().map_err(|_| "cannot make namespaces here")?;
        Ok(holder)
    }
}

impl Drop for Holder {
    fn drop(&mut self) {
        // This closes its input first.
        let _ = self.child.wait();
    }
}

/// `/run`, `/var/lib` and `/var/log` are its own, and start empty.
pub struct Host {
    pub name: String,
    pub address: String,
    /// The one folder that both it and this process can write to.
    pub folder: PathBuf,
    registry: Registry,
    holder: Holder,
    cgroups: Cgroups,
}

impl Host {
    pub(crate) fn boot(name: &str, address: String, folder: PathBuf) -> Result<Self> {
        fs::create_dir(&folder)?;
        let lab = folder.parent().and_then(Path::file_name).unwrap_or_default().display();
        let cgroups = Cgroups::make(&format!("{lab}-{name}"))?;
        let mut boot = cgroups.command("");
        boot.args(["unshare", "--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup", "--fork", "--kill-child"]);
        boot.args(["sh", "-ec", include_str!("boot.sh"), "boot", name]).arg(&folder).arg(&cgroups.mounts);
        let holder = Holder::start(&mut boot)?;
        [holder.child.id(), holder.pid].into_iter().try_for_each(|pid| cgroups.move_to_leaf(pid))?;
        Ok(Self { name: name.into(), address, folder, registry: Registry::start(holder.pid)?, holder, cgroups })
    }

    /// The ID of its first process, as this one sees it.
    pub fn pid(&self) -> u32 {
        self.holder.pid
    }

    /// Serves busybox with `programs` added, each at a path without the first slash. Returns the image's reference.
    ///
    /// They get this machine's dynamic loader if they ask for one, but no library.
    pub fn add_image(&self, name: &str, programs: &[(&str, &Path)]) -> Result<String> {
        self.registry.add_image(name, programs)
    }

    /// Runs `work` in this process, where loopback is the host's.
    pub fn in_network<T: Send>(&self, work: impl FnOnce() -> T + Send) -> Result<T> {
        in_network_of(self.pid(), work)
    }

    /// A command that runs its arguments on the host.
    pub fn command(&self) -> Command {
        let mut command = self.cgroups.command(LEAF);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap_or_default());
        command.env("HOME", &self.folder).env("TMPDIR", &self.folder);
        command.args(["nsenter", &format!("--target={}", self.pid())]);
        command.args(["--net", "--mount", "--pid", "--uts", "--ipc", "--cgroup"]);
        command
    }

    /// Runs a program to a successful end, and returns its output.
    pub fn run(&self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<String> {
        output(self.command().args(words))
    }

    /// The same for a shell script.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.run(["sh", "-ec", script]).map_err(|error| format!("{script}: {error}").into())
    }

    /// Starts a program that keeps running. `role` names its log.
    pub fn spawn(&self, role: &str, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Daemon<'_>> {
        let path = self.folder.join(role).with_extension("log");
        let (log, mut command) = (File::create(&path)?, self.command());
        command.args(["sh", "-ec", r#"echo $$ >"/run/$0.pid"; exec "$@""#, role]).args(words);
        let child = command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log).spawn()?;
        Ok(Daemon { host: self, role: role.into(), child, log: path })
    }

    /// Writes a file to its folder.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> Result<String> {
        let path = self.folder.join(name);
        fs::write(&path, content)?;
        Ok(path.to_string_lossy().into())
    }
}

/// A program on a host. It is killed when this is dropped; what it has started is not.
pub struct Daemon<'a> {
    host: &'a Host,
    role: String,
    child: Child,
    log: PathBuf,
}

impl Daemon<'_> {
    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into()
    }

    /// Waits until it has printed `text`.
    pub fn says(&mut self, text: &str) -> Result {
        let said = eventually(text, || {
            let (has_ended, log) = (self.child.try_wait()?.is_some(), self.log());
            if has_ended || log.contains(text) { Ok(log.contains(text)) } else { Err(log.into()) }
        })?;
        if said { Ok(()) } else { Err(format!("{} ended before it said {text:?}:\n{}", self.role, self.log()).into()) }
    }

    /// Sends it a signal such as `TERM`, waits for its end, and tells whether that was a success.
    pub fn stop(&mut self, signal: &str) -> Result<bool> {
        eventually("its process", || match self.child.try_wait()? {
            Some(_) => Ok(String::new()),
            None => self.host.sh(&format!("kill -{signal} $(cat /run/{}.pid)", self.role)),
        })?;
        Ok(self.child.wait()?.success())
    }
}

impl Drop for Daemon<'_> {
    fn drop(&mut self) {
        let _ = self.stop("KILL");
        if thread::panicking() {
            println!("--- {} on {} said:\n{}", self.role, self.host.name, self.log());
        }
    }
}
