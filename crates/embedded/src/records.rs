//! What is kept on disk.
//!
//! ```text
//! <folder>/sandboxes/<sandbox>/  sandbox.json, stopped
//!                      <container>/  container.json, started.json, exit.json, upper/, work/
//! <run folder>/sandboxes/<sandbox>/  socket, owner.json, addresses.json, private/ (a tmpfs, with shm/ and root/)
//!                          <container>/  recipe.json, user.json
//! ```
//!
//! Each file is written once and never synced: one that a power cut spoils counts as missing, and by then no container
//! runs. The run folder does not outlive a reboot, and is the only place for a container's environment.

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use setpoint_runtime::cgroup::{self, Cgroup, Cgroups};
use setpoint_runtime::{Exit, PodId, Qos, State};

use crate::Config;
use crate::error::Context;

const FORMAT: u32 = 1;

#[expect(clippy::disallowed_methods, reason = "this is the edge at which the runtime reads the clock")]
pub(crate) fn now() -> SystemTime {
    SystemTime::now()
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SandboxRecord {
    pub(crate) pod: PodId,
    pub(crate) attempt: u32,
    pub(crate) created: SystemTime,
    pub(crate) qos: Qos,
    pub(crate) host_network: bool,
}

impl SandboxRecord {
    /// The cgroup of one of the pod's containers or sandboxes.
    pub(crate) fn cgroup(&self, cgroups: &Cgroups, id: &str) -> Cgroup {
        cgroups.at(&cgroup::pod_path(self.qos, &self.pod.uid)).child(id)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ContainerRecord {
    pub(crate) name: String,
    pub(crate) attempt: u32,
    pub(crate) created: SystemTime,
    pub(crate) image: String,
    pub(crate) image_digest: String,
    pub(crate) notes: BTreeMap<String, String>,
    pub(crate) stop_signal: i32,
    pub(crate) tty: bool,
    pub(crate) stdin_once: bool,
}

/// How far a container has come.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Progress {
    Started(SystemTime),
    Exited(Exit),
}

impl From<Progress> for State {
    fn from(progress: Progress) -> Self {
        match progress {
            Progress::Started(since) => Self::Running { since },
            Progress::Exited(exit) => Self::Exited(exit),
        }
    }
}

impl Config {
    pub(crate) fn kept(&self) -> PathBuf {
        self.folder.join("sandboxes")
    }

    pub(crate) fn running(&self) -> PathBuf {
        self.run_folder.join("sandboxes")
    }

    pub(crate) fn sandbox(&self, id: &str) -> SandboxFiles {
        SandboxFiles { id: id.to_owned(), kept: self.kept().join(id), running: self.running().join(id) }
    }

    /// Refuses a folder that a newer release has written.
    pub(crate) fn check_format(&self) -> io::Result<()> {
        let file = self.kept().join("format");
        match read::<u32>(&file) {
            Some(FORMAT) => Ok(()),
            Some(other) => Err(io::Error::other(format!(
                "{} has format {other}, and this release reads {FORMAT}: run a newer setpoint",
                self.kept().display()
            ))),
            None => write(&file, &FORMAT),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct SandboxFiles {
    pub(crate) id: String,
    pub(crate) kept: PathBuf,
    pub(crate) running: PathBuf,
}

impl SandboxFiles {
    pub(crate) fn record(&self) -> PathBuf {
        self.kept.join("sandbox.json")
    }

    /// The record's path and a copy of it, by which a sandbox is stopped after its data folder was deleted.
    pub(crate) fn owner(&self) -> PathBuf {
        self.running.join("owner.json")
    }

    /// Exists once all that the sandbox held is freed.
    pub(crate) fn stopped(&self) -> PathBuf {
        self.kept.join("stopped")
    }

    /// Exists from when the sandbox is ready until it begins to stop.
    pub(crate) fn addresses(&self) -> PathBuf {
        self.running.join("addresses.json")
    }

    /// A mount that propagates nothing, so that a container's root is mounted in its own namespace alone.
    pub(crate) fn private(&self) -> PathBuf {
        self.running.join("private")
    }

    pub(crate) fn shared_memory(&self) -> PathBuf {
        self.private().join("shm")
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.private().join("root")
    }

    pub(crate) fn container(&self, id: &str) -> ContainerFiles {
        ContainerFiles { id: id.to_owned(), kept: self.kept.join(id), running: self.running.join(id) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ContainerFiles {
    pub(crate) id: String,
    pub(crate) kept: PathBuf,
    pub(crate) running: PathBuf,
}

impl ContainerFiles {
    const STARTED: &str = "started.json";
    const EXIT: &str = "exit.json";

    pub(crate) fn record(&self) -> PathBuf {
        self.kept.join("container.json")
    }

    pub(crate) fn upper(&self) -> PathBuf {
        self.kept.join("upper")
    }

    pub(crate) fn work(&self) -> PathBuf {
        self.kept.join("work")
    }

    pub(crate) fn recipe(&self) -> PathBuf {
        self.running.join("recipe.json")
    }

    /// Who the container runs as. An exec uses this, and not the `/etc/passwd` that the container may have changed.
    pub(crate) fn user(&self) -> PathBuf {
        self.running.join("user.json")
    }

    /// When the disk is full, the run folder takes it.
    pub(crate) fn note(&self, progress: &Progress) {
        let name = if matches!(progress, Progress::Started(_)) { Self::STARTED } else { Self::EXIT };
        _ = write(&self.kept.join(name), progress).or_else(|_| write(&self.running.join(name), progress));
    }

    pub(crate) fn progress(&self) -> Option<Progress> {
        let find = |name| read(&self.kept.join(name)).or_else(|| read(&self.running.join(name)));
        find(Self::EXIT).or_else(|| find(Self::STARTED))
    }
}

/// Makes a folder that only root can enter.
pub(crate) fn make_folder(folder: &Path) -> io::Result<()> {
    DirBuilder::new().recursive(true).mode(0o700).create(folder).cannot(format_args!("create {}", folder.display()))
}

pub(crate) fn write(file: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(file, serde_json::to_vec(value)?).cannot(format_args!("write {}", file.display()))
}

pub(crate) fn load<T: DeserializeOwned>(file: &Path) -> io::Result<T> {
    fs::read(file).and_then(|text| Ok(serde_json::from_slice(&text)?)).cannot(format_args!("read {}", file.display()))
}

pub(crate) fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    load(file).ok()
}

/// As [`read`], but only a file that is missing or spoilt is `None`: the caller deletes what it describes.
pub(crate) fn read_if_whole<T: DeserializeOwned>(file: &Path) -> io::Result<Option<T>> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    match load(file) {
        Err(error) if matches!(error.kind(), NotFound | InvalidData | UnexpectedEof) => Ok(None),
        outcome => outcome.map(Some),
    }
}

pub(crate) fn new_id() -> io::Result<String> {
    let mut bytes = [0; 32];
    io::Read::read_exact(&mut fs::File::open("/dev/urandom")?, &mut bytes)?;
    Ok(bytes.iter().map(|byte| format!("{byte:02x}")).collect())
}

/// The names in a folder that are IDs.
pub(crate) fn ids_in(folder: &Path) -> io::Result<Vec<String>> {
    let entries = match fs::read_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        outcome => outcome.cannot(format_args!("list {}", folder.display()))?,
    };
    let names = entries.flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit())).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(folder: &tempfile::TempDir) -> Config {
        Config { folder: folder.path().join("kept"), run_folder: folder.path().join("run") }
    }

    #[test]
    fn an_exit_that_the_disk_refuses_is_found_in_the_run_folder() {
        let folder = tempfile::tempdir().unwrap();
        let files = config(&folder).sandbox("s").container("c");
        make_folder(&files.running).unwrap();
        files.note(&Progress::Started(now()));
        let exit = Exit { code: 3, reason: "Error".into(), message: String::new(), started: now(), finished: now() };
        files.note(&Progress::Exited(exit.clone()));
        assert_eq!(files.progress().map(State::from), Some(State::Exited(exit)));
    }

    #[test]
    fn a_newer_format_is_refused_and_a_torn_record_is_missing() {
        let folder = tempfile::tempdir().unwrap();
        let config = config(&folder);
        make_folder(&config.kept()).unwrap();
        config.check_format().unwrap();
        write(&config.kept().join("format"), &2).unwrap();
        assert!(config.check_format().unwrap_err().to_string().contains("has format 2"));
        for torn in ["", "{\"pod\":", "\0\0\0"] {
            fs::write(config.kept().join("torn"), torn).unwrap();
            assert!(read_if_whole::<SandboxRecord>(&config.kept().join("torn")).unwrap().is_none());
        }
    }
}
