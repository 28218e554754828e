//! What the kernel says of the machine. All of it blocks.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use setpoint_api::core::v1::NodeSystemInfo;
use setpoint_runtime::Qos;
use setpoint_runtime::cgroup::{Cgroups, Usage, pod_path};

use crate::telling::VERSION;

/// Below that of every container and supervisor.
const AGENT_OOM_SCORE: &str = "-999";

/// The machine, seen through its root folder.
pub(super) struct Host {
    root: PathBuf,
}

/// What does not change while the agent runs.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Identity {
    pub(super) cores: u64,
    pub(super) info: NodeSystemInfo,
}

/// How much of something there is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Level {
    pub(super) capacity: u64,
    pub(super) available: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Memory {
    pub(super) capacity: u64,
    pub(super) used: u64,
    /// What is used, less the files' pages that are not active.
    pub(super) working_set: u64,
    pub(super) available: u64,
}

/// A file system.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Disk {
    pub(super) device: u64,
    pub(super) bytes: Level,
    /// Less than what is not available, where some blocks are kept for root.
    pub(super) used_bytes: u64,
    pub(super) inodes: Level,
}

impl Host {
    pub(super) fn this() -> Self {
        Self { root: "/".into() }
    }

    pub(super) fn identity(&self) -> Identity {
        let line = |path| self.read(path).trim().to_owned();
        let release = [self.read("etc/os-release"), self.read("usr/lib/os-release")];
        let (machine_id, firmware_id) = (line("etc/machine-id"), line("sys/class/dmi/id/product_uuid"));
        let info = NodeSystemInfo {
            system_uuid: if firmware_id.is_empty() { machine_id.clone() } else { firmware_id },
            machine_id,
            boot_id: line("proc/sys/kernel/random/boot_id"),
            kernel_version: rustix::system::uname().release().to_string_lossy().into_owned(),
            os_image: release.iter().find_map(|text| pretty_name(text)).unwrap_or("Linux").into(),
            kubelet_version: VERSION.into(),
            operating_system: "linux".into(),
            architecture: architecture().into(),
            ..NodeSystemInfo::default()
        };
        let cores = count_listed(&self.read("sys/devices/system/cpu/online"))
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |cores| cores.get() as u64));
        Identity { cores, info }
    }

    /// Has the kernel kill any pod before this process when memory runs out, unless its starter chose a score.
    pub(super) fn shield_agent(&self) {
        let score = "proc/self/oom_score_adj";
        if self.number(score) == Some(0)
            && let Err(error) = fs::write(self.root.join(score), AGENT_OOM_SCORE)
        {
            tracing::debug!(%error, "cannot lower the agent's oom_score_adj");
        }
    }

    /// In seconds since 1970.
    pub(super) fn booted(&self) -> i64 {
        field(&self.read("proc/stat"), "btime").and_then(|seconds| seconds.try_into().ok()).unwrap_or_default()
    }

    /// Use is that of the topmost cgroup in sight, so a node in a container counts only its own.
    pub(super) fn memory(&self) -> Memory {
        let info = self.read("proc/meminfo");
        let bytes = |name| field(&info, name).unwrap_or_default().saturating_mul(1024);
        let capacity = bytes("MemTotal:");
        let (used, working_set) = match self.usage().filter(|usage| usage.memory_bytes > 0) {
            Some(usage) => (usage.memory_bytes, usage.working_set_bytes),
            None => {
                let used = capacity.saturating_sub(bytes("MemFree:"));
                (used, used.saturating_sub(bytes("Inactive(file):")))
            }
        };
        // Files that were read twice are in the working set and may fill the machine, yet the kernel can drop them.
        let reclaimable = Some(bytes("MemAvailable:")).filter(|available| *available <= capacity).unwrap_or_default();
        Memory { capacity, used, working_set, available: capacity.saturating_sub(working_set).max(reclaimable) }
    }

    /// The processor time that the machine has used.
    pub(super) fn cpu_nanos(&self) -> Option<u64> {
        Some(self.usage()?.cpu_nanos)
    }

    /// The process IDs that a pod holds. `None` if its cgroup is not where the `cgroupfs` driver puts it.
    pub(super) fn processes_of(&self, uid: &str) -> Option<u64> {
        let cgroups = self.cgroups()?;
        [Qos::BestEffort, Qos::Burstable, Qos::Guaranteed].into_iter().find_map(|qos| {
            let file = cgroups.at(&pod_path(qos, uid)).folder("pids").join("pids.current");
            fs::read_to_string(file).ok()?.trim().parse().ok()
        })
    }

    /// Process IDs, which threads take too.
    pub(super) fn processes(&self) -> Option<Level> {
        let limits = ["proc/sys/kernel/pid_max", "proc/sys/kernel/threads-max"];
        let capacity = limits.into_iter().filter_map(|path| self.number(path)).min()?;
        let load = self.read("proc/loadavg");
        let running: u64 = load.split_whitespace().nth(3)?.split_once('/')?.1.parse().ok()?;
        Some(Level { capacity, available: capacity.saturating_sub(running) })
    }

    fn cgroups(&self) -> Option<Cgroups> {
        Cgroups::mounted_at(&self.root.join("sys/fs/cgroup")).ok()
    }

    fn usage(&self) -> Option<Usage> {
        self.cgroups()?.at("/").usage().ok()
    }

    /// Empty if it cannot be read.
    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.root.join(path)).unwrap_or_default()
    }

    fn number(&self, path: &str) -> Option<u64> {
        self.read(path).trim().parse().ok()
    }
}

impl Disk {
    /// The one that holds `folder`, or will once that is made.
    pub(super) fn of(folder: &Path) -> Option<Self> {
        let (folder, device) = folder.ancestors().find_map(|path| Some((path, fs::metadata(path).ok()?.dev())))?;
        let stat = rustix::fs::statvfs(folder).ok()?;
        let bytes = |blocks: u64| blocks.saturating_mul(stat.f_frsize);
        Some(Self {
            device,
            bytes: Level { capacity: bytes(stat.f_blocks), available: bytes(stat.f_bavail) },
            used_bytes: bytes(stat.f_blocks.saturating_sub(stat.f_bfree)),
            inodes: Level { capacity: stat.f_files, available: stat.f_ffree },
        })
    }
}

/// The number after `name`, on the line that starts with it.
fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| {
        let mut words = line.split_whitespace();
        (words.next()? == name).then(|| words.next()?.parse().ok())?
    })
}

/// How many numbers a list such as `0-3,8` has.
fn count_listed(list: &str) -> Option<u64> {
    list.trim().split(',').try_fold(0_u64, |count, range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let more = last.parse::<u32>().ok()?.checked_sub(first.parse().ok()?)?;
        count.checked_add(u64::from(more) + 1)
    })
}

fn pretty_name(os_release: &str) -> Option<&str> {
    let mut lines = os_release.trim_start_matches('\u{feff}').lines();
    lines.find_map(|line| line.strip_prefix("PRETTY_NAME=")).map(|name| name.trim().trim_matches(['"', '\'']))
}

/// By Go's names, which images and labels use.
fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "x86" => "386",
        "aarch64" => "arm64",
        "loongarch64" => "loong64",
        "powerpc64" if cfg!(target_endian = "little") => "ppc64le",
        same => same,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) = ("proc/meminfo", "MemTotal:  8 kB\nMemFree: 5 kB\nInactive(file): 1 kB\n");

    fn read<T>(files: &[(&str, &str)], read: impl Fn(&Host) -> T) -> T {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in files {
            let path = root.path().join(path);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        read(&Host { root: root.path().into() })
    }

    #[test]
    fn use_comes_from_either_cgroup_version_and_memory_also_from_none() {
        let v1 = [
            MEMINFO,
            ("sys/fs/cgroup/cpu/cgroup.procs", ""),
            ("sys/fs/cgroup/cpuacct/cpuacct.usage", "12\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
            ("sys/fs/cgroup/pids/kubepods/burstable/podu/pids.current", "3\n"),
        ];
        let v2 = [
            MEMINFO,
            ("sys/fs/cgroup/cgroup.controllers", "cpu memory pids\n"),
            ("sys/fs/cgroup/cpu.stat", "usage_usec 12\n"),
            ("sys/fs/cgroup/memory.stat", "anon 300\nfile_mapped 7\nfile 200\ninactive_file 50\n"),
            ("sys/fs/cgroup/kubepods/podu/pids.current", "4\n"),
        ];
        for (files, expected) in
            [(&v1[..], (700, Some(12), Some(3))), (&v2, (450, Some(12_000), Some(4))), (&[MEMINFO], (2048, None, None))]
        {
            assert_eq!(read(files, Host::memory).capacity, 8192);
            let found = read(files, |host| (host.memory().working_set, host.cpu_nanos(), host.processes_of("u")));
            assert_eq!(found, expected);
        }
    }

    #[test]
    fn a_cache_of_active_files_is_available() {
        for (kernels, expected) in [("MemAvailable: 6 kB", 6144), ("MemAvailable: 0 kB", 192), ("", 192)] {
            let files = [
                ("proc/meminfo", &*format!("MemTotal: 8 kB\n{kernels}\n")),
                ("sys/fs/cgroup/cgroup.controllers", "cpu memory\n"),
                ("sys/fs/cgroup/cpu.stat", "usage_usec 12\n"),
                ("sys/fs/cgroup/memory.stat", "anon 1000\nfile 7000\ninactive_file 0\n"),
            ];
            let memory = read(&files, Host::memory);
            assert_eq!((memory.working_set, memory.available), (8000, expected), "{kernels}");
        }
    }

    #[test]
    fn the_agent_is_shielded_unless_it_was_given_a_score() {
        let score = "proc/self/oom_score_adj";
        for (before, after) in [("0\n", "-999"), ("-500\n", "-500\n"), ("100\n", "100\n")] {
            let shield = |host: &Host| {
                host.shield_agent();
                host.read(score)
            };
            assert_eq!(read(&[(score, before)], shield), after);
        }
    }

    #[test]
    fn the_lower_limit_on_processes_counts() {
        let files = [
            ("proc/sys/kernel/pid_max", "4000\n"),
            ("proc/sys/kernel/threads-max", "1000\n"),
            ("proc/loadavg", "0.1 0.2 0.3 2/150 999\n"),
        ];
        assert_eq!(read(&files, Host::processes), Some(Level { capacity: 1000, available: 850 }));
    }

    #[test]
    fn a_host_names_itself() {
        let files = [
            ("usr/lib/os-release", "\u{feff}PRETTY_NAME=\"Some OS 1\"\r\nNAME=x\r\n"),
            ("sys/devices/system/cpu/online", "0-3,8\n"),
            ("proc/stat", "cpu 1 2\nbtime 77\n"),
        ];
        let identity = read(&files, Host::identity);
        assert_eq!((identity.cores, read(&files, Host::booted), &*identity.info.os_image), (5, 77, "Some OS 1"));
    }

    #[test]
    fn a_list_of_processors_is_counted() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let ranges: Vec<_> = (0..random.usize(1..5)).map(|_| (random.u64(..500), random.u64(..9))).collect();
            let list: Vec<_> = ranges.iter().map(|(first, more)| format!("{first}-{}", first + more)).collect();
            assert_eq!(count_listed(&list.join(",")), Some(ranges.iter().map(|(_, more)| more + 1).sum()));
        }
        for list in ["", "3-1", "1,", "a"] {
            assert_eq!(count_listed(list), None, "{list}");
        }
    }

    #[test]
    fn a_folder_that_is_yet_to_be_made_has_a_disk() {
        let folder = tempfile::tempdir().unwrap();
        let device = Disk::of(&folder.path().join("not/yet")).unwrap().device;
        assert_eq!(device, folder.path().metadata().unwrap().dev());
        assert_eq!(Disk::of(Path::new("")), None);
    }
}
