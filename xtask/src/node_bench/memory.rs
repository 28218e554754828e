//! The memory of a node's processes.

use std::collections::BTreeMap;
use std::fs;

use testbed::Host;

use crate::Result;

/// In MiB.
pub(super) struct Memory {
    /// A page that processes share counts for each.
    pub(super) resident: f64,
    /// It is divided among them.
    pub(super) proportional: f64,
    /// The processes, by name.
    pub(super) counted: String,
}

impl Memory {
    /// Counts every process of `host` but its first. Containers have process namespaces of their own, and so are left
    /// out, and Kubernetes' pause containers with them.
    pub(super) fn of(host: &Host) -> Result<Self> {
        let namespace = |pid: u32| fs::read_link(format!("/proc/{pid}/ns/pid")).ok();
        let (own, mut sums, mut names) = (namespace(host.pid()), [0.0; 2], BTreeMap::<String, usize>::new());
        let pids = fs::read_dir("/proc")?.filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        for pid in pids.filter(|pid| *pid != host.pid() && namespace(*pid) == own) {
            // A process that has ended has neither.
            let Ok(totals) = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")) else { continue };
            let Ok(name) = fs::read_to_string(format!("/proc/{pid}/comm")) else { continue };
            for (sum, field) in sums.iter_mut().zip(["Rss:", "Pss:"]) {
                let kib = totals.lines().find_map(|line| line.strip_prefix(field)?.strip_suffix("kB"));
                *sum += kib.ok_or(format!("the process {pid} shows no {field}"))?.trim().parse::<f64>()? / 1024.0;
            }
            *names.entry(name.trim().into()).or_default() += 1;
        }
        if names.is_empty() {
            return Err(format!("nothing runs on {}", host.name).into());
        }
        let counted = Vec::from_iter(names.iter().map(|(name, count)| format!("{count} {name}"))).join(", ");
        Ok(Self { resident: sums[0], proportional: sums[1], counted })
    }
}
