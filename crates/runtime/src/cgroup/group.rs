//! One cgroup: a folder in version 2, and a folder for each controller in version 1.

use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

use rustix::process::{Pid, Signal, kill_process};

use super::limits::{self, CPU_PERIOD_MICROS};
use super::{Cgroups, Version};
use crate::Resources;

const V1_CONTROLLERS: [&str; 5] = ["cpu", "cpuacct", "memory", "pids", "devices"];
/// Setpoint sets no `cpuset`, but programs read it to count their processors.
const V2_CONTROLLERS: [&str; 4] = ["cpuset", "cpu", "memory", "pids"];
/// The hierarchies in which systemd tracks a service's processes on a version 1 host.
const V1_TRACKERS: [&str; 2] = ["systemd", "unified"];
/// Where the processes of a cgroup namespace's root go, since version 2 gives no controllers to a busy cgroup's children.
const ROOT_LEAF: &str = "init";

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cgroup {
    host: Cgroups,
    /// Without a slash in front.
    path: PathBuf,
}

/// What a cgroup and those below it use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub cpu_nanos: u64,
    pub memory_bytes: u64,
    /// Memory in use, less the files' pages that are not active.
    pub working_set_bytes: u64,
}

impl Cgroup {
    pub(super) fn new(host: Cgroups, path: &str) -> Self {
        Self { host, path: path.trim_start_matches('/').into() }
    }

    pub fn version(&self) -> Version {
        self.host.version
    }

    pub fn child(&self, name: &str) -> Self {
        Self { host: self.host.clone(), path: self.path.join(name) }
    }

    /// Where a new process can join one that has `membership` as its `/proc/PID/cgroup`. One that has made cgroups below
    /// this, as systemd does, has left this unable to hold processes in version 2.
    pub fn beside_member(&self, membership: &str) -> Self {
        let path = membership.lines().find_map(|line| line.strip_prefix("0::/"));
        let below = path.map(Path::new).filter(|path| self.version() == Version::V2 && path.starts_with(&self.path));
        Self { host: self.host.clone(), path: below.unwrap_or(&self.path).to_owned() }
    }

    /// The folder that has a controller's files.
    pub fn folder(&self, controller: &str) -> PathBuf {
        match self.version() {
            Version::V1 => self.host.mount.join(controller).join(&self.path),
            Version::V2 => self.host.mount.join(&self.path),
        }
    }

    /// The controllers of version 1 that Setpoint uses and the host has.
    pub fn v1_controllers(&self) -> impl Iterator<Item = &'static str> {
        V1_CONTROLLERS.into_iter().filter(|name| self.version() == Version::V1 && self.host.has(name))
    }

    pub fn exists(&self) -> bool {
        self.folder("cpu").exists()
    }

    /// Makes it, and those above it.
    pub fn create(&self) -> io::Result<()> {
        match self.version() {
            Version::V1 => self.v1_controllers().try_for_each(|name| make(&self.folder(name))),
            Version::V2 => {
                let mut folder = self.host.mount.clone();
                for name in &self.path {
                    delegate(&folder)?;
                    folder.push(name);
                    make(&folder)?;
                }
                Ok(())
            }
        }
    }

    /// Sets every limit. One that the host has no controller for is an error.
    pub fn limit(&self, resources: &Resources) -> io::Result<()> {
        self.set_cpu_request(resources.cpu_request_millis)?;
        let (quota, memory) = (resources.cpu_limit_millis.map(limits::cpu_quota_micros), resources.memory_limit_bytes);
        let set = |controller, file, limit: Option<u64>, none: &str, suffix: &str| {
            let value = limit.map_or_else(|| none.to_owned(), |limit| limit.to_string());
            match self.set(controller, file, format_args!("{value}{suffix}")) {
                Err(error) if error.kind() == ErrorKind::NotFound && limit.is_none() => Ok(()),
                Err(error) if error.kind() == ErrorKind::NotFound && self.exists() => {
                    Err(io::Error::other(format!("cannot set a {controller} limit: the host's cgroups have no {file}")))
                }
                outcome => outcome,
            }
        };
        match self.version() {
            Version::V1 => {
                set("cpu", "cpu.cfs_quota_us", quota, "-1", "")?;
                // The limit with swap may never be the lower of the two.
                self.set_if_offered("memory", "memory.memsw.limit_in_bytes", -1)?;
                set("memory", "memory.limit_in_bytes", memory, "-1", "")?;
                memory.map_or(Ok(()), |bytes| self.set_if_offered("memory", "memory.memsw.limit_in_bytes", bytes))
            }
            Version::V2 => {
                set("cpu", "cpu.max", quota, "max", &format!(" {CPU_PERIOD_MICROS}"))?;
                set("memory", "memory.max", memory, "max", "")?;
                self.set_if_offered("memory", "memory.swap.max", 0)
            }
        }
    }

    pub(super) fn set_cpu_request(&self, millis: u64) -> io::Result<()> {
        match self.version() {
            Version::V1 => self.set_if_offered("cpu", "cpu.shares", limits::cpu_shares(millis)),
            Version::V2 => self.set_if_offered("cpu", "cpu.weight", limits::cpu_weight(millis)),
        }
    }

    /// Gives it the sum of its children's shares of the processors.
    pub(super) fn weigh_as_its_children(&self) -> io::Result<()> {
        let (file, least, most) = match self.version() {
            Version::V1 => ("cpu.shares", limits::LEAST_SHARES, limits::MOST_SHARES),
            Version::V2 => ("cpu.weight", 1, limits::MOST_WEIGHT),
        };
        let sum: u64 = children(&self.folder("cpu")).filter_map(|child| number(&child.join(file), "").ok()).sum();
        self.set_if_offered("cpu", file, sum.clamp(least, most))
    }

    /// Writes one of a controller's files.
    pub fn set(&self, controller: &str, file: &str, value: impl fmt::Display) -> io::Result<()> {
        write(&self.folder(controller).join(file), &value.to_string())
    }

    /// As [`Self::set`], for a file that some kernels lack.
    pub fn set_if_offered(&self, controller: &str, file: &str, value: impl fmt::Display) -> io::Result<()> {
        missing_is_fine(self.set(controller, file, value))
    }

    /// Makes it, and moves a process there, out of the reach of the service manager that started the process.
    pub fn adopt(&self, pid: u32) -> io::Result<()> {
        self.create()?;
        if self.version() == Version::V2 {
            return self.set("cpu", "cgroup.procs", pid);
        }
        for hierarchy in V1_CONTROLLERS.into_iter().chain(V1_TRACKERS).filter(|name| self.host.has(name)) {
            make(&self.folder(hierarchy))?;
            self.set(hierarchy, "cgroup.procs", pid)?;
        }
        Ok(())
    }

    /// Without a memory controller, memory counts as zero.
    pub fn usage(&self) -> io::Result<Usage> {
        let read = |controller, file, key| number(&self.folder(controller).join(file), key);
        let memory = |file, key| read("memory", file, key).unwrap_or(0);
        let (cpu_nanos, memory_bytes, idle) = match self.version() {
            Version::V1 => (
                read("cpuacct", "cpuacct.usage", "")?,
                memory("memory.usage_in_bytes", ""),
                memory("memory.stat", "total_inactive_file"),
            ),
            Version::V2 => (
                read("cpu", "cpu.stat", "usage_usec")?.saturating_mul(1000),
                // The machine's root has no `memory.current`.
                read("memory", "memory.current", "")
                    .unwrap_or_else(|_| memory("memory.stat", "anon") + memory("memory.stat", "file")),
                memory("memory.stat", "inactive_file"),
            ),
        };
        Ok(Usage { cpu_nanos, memory_bytes, working_set_bytes: memory_bytes.saturating_sub(idle) })
    }

    /// Whether the kernel has killed one of its processes for lack of memory.
    pub fn ran_out_of_memory(&self) -> bool {
        let file = if self.version() == Version::V1 { "memory.oom_control" } else { "memory.events" };
        number(&self.folder("memory").join(file), "oom_kill").is_ok_and(|kills| kills > 0)
    }

    /// Kills the processes in it and below it, for good. Returns whether there were any: they take a moment to end.
    pub fn kill(&self) -> bool {
        // No process may then outrun the list by forking.
        _ = self.set("pids", "pids.max", 0);
        let mut found = Vec::new();
        processes(&self.folder("cpu"), &mut found);
        if !found.is_empty() && self.set("cpu", "cgroup.kill", 1).is_err() {
            found.iter().for_each(|pid| _ = kill_process(*pid, Signal::KILL));
        }
        !found.is_empty()
    }

    /// Removes it and those below it. It fails while a process is in one.
    pub fn remove(&self) -> io::Result<()> {
        self.every_folder().iter().try_for_each(|folder| remove_tree(folder))
    }

    pub(super) fn names_below(&self) -> impl Iterator<Item = String> {
        let folders = Vec::from_iter(children(&self.folder("cpu")));
        folders.into_iter().filter_map(|folder| Some(folder.file_name()?.to_str()?.to_owned()))
    }

    /// Removes it, unless it holds a process or another cgroup.
    pub(super) fn remove_if_unused(&self) {
        self.every_folder().iter().for_each(|folder| _ = fs::remove_dir(folder));
    }

    /// Other runtimes make a cgroup in more hierarchies than Setpoint does.
    fn every_folder(&self) -> Vec<PathBuf> {
        match self.version() {
            Version::V1 => children(&self.host.mount).map(|hierarchy| hierarchy.join(&self.path)).collect(),
            Version::V2 => vec![self.folder("cpu")],
        }
    }
}

/// Hands the controllers of a version 2 cgroup on to its children.
fn delegate(folder: &Path) -> io::Result<()> {
    let names = |file| fs::read_to_string(folder.join(file)).unwrap_or_default();
    let (offered, enabled) = (names("cgroup.controllers"), names("cgroup.subtree_control"));
    let among = |list: &str, name: &str| list.split_whitespace().any(|word| word == name);
    let missing = V2_CONTROLLERS.iter().filter(|name| among(&offered, name) && !among(&enabled, name));
    let change = missing.map(|name| format!("+{name}")).collect::<Vec<_>>().join(" ");
    if change.is_empty() {
        return Ok(());
    }
    // The machine's root has no type, and may hold processes. Any other busy cgroup refuses `memory`, and takes the
    // other controllers only by leaving its children unable to hold a process.
    let must_be_empty = folder.join("cgroup.type").exists();
    let enable = || {
        if must_be_empty {
            move_to_leaf(folder)?;
        }
        write(&folder.join("cgroup.subtree_control"), &change)
    };
    // Each round catches the processes that were forked during the last.
    for _ in 0..8 {
        match enable() {
            Err(error) if error.kind() == ErrorKind::ResourceBusy => {}
            outcome => return outcome,
        }
    }
    enable()
}

fn move_to_leaf(folder: &Path) -> io::Result<()> {
    let leaf = folder.join(ROOT_LEAF);
    for pid in own_processes(folder) {
        make(&leaf)?;
        // It may have ended since.
        _ = write(&leaf.join("cgroup.procs"), &pid.as_raw_nonzero().to_string());
    }
    Ok(())
}

/// A process of another PID namespace is listed as 0, and left out.
fn own_processes(folder: &Path) -> Vec<Pid> {
    let list = fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    list.lines().filter_map(|line| line.parse().ok().filter(|pid| *pid > 0).and_then(Pid::from_raw)).collect()
}

fn processes(folder: &Path, found: &mut Vec<Pid>) {
    found.extend(own_processes(folder));
    children(folder).for_each(|child| processes(&child, found));
}

fn children(folder: &Path) -> impl Iterator<Item = PathBuf> + use<> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|entry| entry.path())
}

fn remove_tree(folder: &Path) -> io::Result<()> {
    if missing_is_fine(fs::remove_dir(folder)).is_ok() || !folder.exists() {
        return Ok(());
    }
    children(folder).try_for_each(|child| remove_tree(&child))?;
    missing_is_fine(fs::remove_dir(folder)).map_err(|error| about("remove", folder, &error))
}

fn make(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder).map_err(|error| about("create", folder, &error))
}

fn write(file: &Path, value: &str) -> io::Result<()> {
    let opened = fs::OpenOptions::new().write(true).truncate(true).open(file);
    opened
        .and_then(|mut opened| opened.write_all(value.as_bytes()))
        .map_err(|error| about(&format!("write {value} to"), file, &error))
}

/// The number after `key` in a file of keys and numbers, or with an empty key the file's only number.
fn number(file: &Path, key: &str) -> io::Result<u64> {
    let text = fs::read_to_string(file).map_err(|error| about("read", file, &error))?;
    let mut pairs = text.lines().map(|line| line.split_once(' ').unwrap_or(("", line)));
    let value = pairs.find(|(name, _)| *name == key).and_then(|(_, value)| value.trim().parse().ok());
    value.ok_or_else(|| io::Error::other(format!("{} lacks the number {key}", file.display())))
}

fn missing_is_fine(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })
}

fn about(verb: &str, path: &Path, error: &io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("cannot {verb} {}: {error}", path.display()))
}
