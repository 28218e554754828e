//! A cgroup of a host's own in each hierarchy, which that host sees as the root.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::{Result, eventually};

/// Where a host's own processes go, since on v2 a cgroup that hands out controllers can hold none.
pub(crate) const LEAF: &str = "system";

pub(crate) struct Cgroups {
    tops: Vec<PathBuf>,
    /// Shell commands that mount the same hierarchies again.
    pub(crate) mounts: String,
}

impl Cgroups {
    pub(crate) fn make(name: &str) -> Result<Self> {
        let own = fs::read_to_string("/proc/self/cgroup")?;
        let own = Vec::from_iter(own.lines().filter_map(|line| line.split_once(':')?.1.split_once(':')));
        let mut cgroups = Self { tops: Vec::new(), mounts: String::new() };
        for line in fs::read_to_string("/proc/self/mounts")?.lines() {
            let [_, point, kind @ ("cgroup" | "cgroup2"), options, ..] = line.split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            let is_here = |controllers: &str| controllers.split(',').all(|it| options.split(',').any(|own| own == it));
            // On v1 it goes below this process's cgroup, whose limits so hold. On v2 that one is busy.
            let (controllers, parent) = own.iter().find(|(it, _)| is_here(it)).copied().unwrap_or(("", ""));
            let top = PathBuf::from(format!("{point}{parent}")).join(name);
            if !point.starts_with("/sys/fs/cgroup") || cgroups.tops.contains(&top) {
                continue;
            }
            cgroups.tops.push(top.clone());
            make(&top)?;
            make(&top.join(LEAF))?;
            cgroups.mounts += &format!("mkdir -p {point}; mount -t {kind} -o rw,{controllers} {kind} {point}\n");
        }
        Ok(cgroups)
    }

    /// A command that runs its arguments in the cgroup `below` the host's root.
    pub(crate) fn command(&self, below: &str) -> Command {
        let mut command = Command::new("sh");
        command.args(["-ec", r#"while [ "$1" != -- ]; do echo $$ >"$1"; shift; done; shift; exec "$@""#, "sh"]);
        command.args(self.tops.iter().map(|top| top.join(below).join("cgroup.procs"))).arg("--");
        command
    }

    pub(crate) fn move_to_leaf(&self, pid: u32) -> Result {
        Ok(self.tops.iter().try_for_each(|top| fs::write(top.join(LEAF).join("cgroup.procs"), pid.to_string()))?)
    }
}

impl Drop for Cgroups {
    fn drop(&mut self) {
        if let Err(error) = eventually("a host's cgroups to empty", || self.tops.iter().try_for_each(|top| remove(top)))
        {
            eprintln!("{error}");
        }
    }
}

fn make(folder: &Path) -> Result {
    fs::create_dir(folder).map_err(|cause| format!("cannot make the cgroup {}: {cause}", folder.display()))?;
    // A new cpuset of v1 is empty, and so takes no process.
    if folder.join("tasks").exists() && folder.join("cpuset.cpus").exists() {
        for setting in ["cpuset.cpus", "cpuset.mems"] {
            fs::write(folder.join(setting), fs::read(folder.with_file_name(setting))?)?;
        }
    }
    Ok(())
}

fn remove(folder: &Path) -> Result {
    let Ok(entries) = fs::read_dir(folder) else { return Ok(()) };
    entries.flatten().filter(|entry| entry.path().is_dir()).try_for_each(|entry| remove(&entry.path()))?;
    Ok(fs::remove_dir(folder)?)
}
