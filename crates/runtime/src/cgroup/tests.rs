use tempfile::TempDir;

use super::*;

const LIMITED: Resources =
    Resources { cpu_request_millis: 500, cpu_limit_millis: Some(1500), memory_limit_bytes: Some(1 << 20) };

/// A folder that stands in for the mount, with the files that the kernel would show.
struct Fake(TempDir);

impl Fake {
    fn with(files: &[(&str, &str)]) -> Self {
        let fake = Self(TempDir::new().unwrap());
        for (name, text) in files {
            let path = fake.0.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        fake
    }

    fn cgroups(&self) -> Cgroups {
        Cgroups::mounted_at(self.0.path()).unwrap()
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }
}

#[test]
fn a_hybrid_host_is_version_1_and_an_empty_mount_is_named() {
    let hybrid = Fake::with(&[("cpu/cgroup.procs", ""), ("unified/cgroup.controllers", "")]);
    assert_eq!(hybrid.cgroups().version(), Version::V1);
    assert_eq!(Fake::with(&[("cgroup.controllers", "")]).cgroups().version(), Version::V2);
    let error = Cgroups::mounted_at(Fake::with(&[]).0.path()).unwrap_err();
    assert!(error.to_string().starts_with("no cgroups are mounted at"));
}

#[test]
fn version_1_limits_a_pod_and_weighs_its_class() {
    let fake = Fake::with(&[
        ("cpu/cgroup.procs", ""),
        ("memory/cgroup.procs", ""),
        ("cpu/kubepods/burstable/cpu.shares", "1024"),
        ("cpu/kubepods/burstable/podother/cpu.shares", "100\n"),
        ("cpu/kubepods/burstable/poda/cpu.shares", "1024"),
        ("cpu/kubepods/burstable/poda/cpu.cfs_quota_us", "-1"),
        ("memory/kubepods/burstable/poda/memory.limit_in_bytes", ""),
        ("memory/kubepods/burstable/poda/memory.memsw.limit_in_bytes", ""),
    ]);
    fake.cgroups().set_pod(Qos::Burstable, "a", &LIMITED).unwrap();
    assert_eq!(fake.read("cpu/kubepods/burstable/poda/cpu.shares"), "512");
    assert_eq!(fake.read("cpu/kubepods/burstable/poda/cpu.cfs_quota_us"), "150000");
    assert_eq!(fake.read("cpu/kubepods/burstable/cpu.shares"), "612");
    assert_eq!(fake.read("memory/kubepods/burstable/poda/memory.memsw.limit_in_bytes"), "1048576");
    fake.cgroups().set_pod(Qos::Burstable, "a", &Resources::default()).unwrap();
    assert_eq!(fake.read("memory/kubepods/burstable/poda/memory.limit_in_bytes"), "-1");
}

#[test]
fn version_2_hands_down_the_missing_controllers_and_limits_a_pod() {
    let fake = Fake::with(&[
        ("cgroup.controllers", "cpuset cpu io memory pids\n"),
        ("cgroup.subtree_control", "cpuset memory\n"),
        ("kubepods/poda/cpu.weight", "100"),
        ("kubepods/poda/cpu.max", ""),
        ("kubepods/poda/memory.max", ""),
    ]);
    fake.cgroups().set_pod(Qos::Guaranteed, "a", &LIMITED).unwrap();
    assert_eq!(fake.read("cgroup.subtree_control"), "+cpu +pids");
    let written = ["cpu.weight", "cpu.max", "memory.max"].map(|file| fake.read(&format!("kubepods/poda/{file}")));
    assert_eq!(written, ["20", "150000 100000", "1048576"]);
}

#[test]
fn a_limit_without_its_controller_is_refused_by_name() {
    let fake = Fake::with(&[("cgroup.controllers", ""), ("kubepods/poda/cpu.max", "")]);
    fake.cgroups().set_pod(Qos::Guaranteed, "a", &Resources::default()).unwrap();
    let error = fake.cgroups().set_pod(Qos::Guaranteed, "a", &LIMITED).unwrap_err();
    assert_eq!(error.to_string(), "cannot set a memory limit: the host's cgroups have no memory.max");
}

#[test]
fn usage_and_kills_read_alike_in_both_versions() {
    let first = Fake::with(&[
        ("cpu/cgroup.procs", ""),
        ("cpuacct/a/cpuacct.usage", "7000\n"),
        ("memory/a/memory.usage_in_bytes", "900\n"),
        ("memory/a/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ("memory/a/memory.oom_control", "oom_kill_disable 0\nunder_oom 0\noom_kill 1\n"),
    ]);
    let second = Fake::with(&[
        ("cgroup.controllers", ""),
        ("a/cpu.stat", "usage_usec 7\nuser_usec 3\n"),
        ("a/memory.current", "900\n"),
        ("a/memory.stat", "active_file 5\ninactive_file 200\n"),
        ("a/memory.events", "oom 0\noom_kill 1\n"),
    ]);
    for fake in [first, second] {
        let cgroup = fake.cgroups().at("/a");
        assert_eq!(cgroup.usage().unwrap(), Usage { cpu_nanos: 7000, memory_bytes: 900, working_set_bytes: 700 });
        assert!(cgroup.ran_out_of_memory() && !cgroup.child("b").ran_out_of_memory());
    }
}

#[test]
fn a_pod_is_removed_from_every_hierarchy_and_others_stay() {
    let fake = Fake::with(&[("cpu/cgroup.procs", "")]);
    let folders = ["cpu/kubepods/poda/c", "blkio/kubepods/besteffort/poda", "cpu/kubepods/podb"];
    folders.iter().for_each(|folder| fs::create_dir_all(fake.0.path().join(folder)).unwrap());
    fake.cgroups().remove_pod("a").unwrap();
    fake.cgroups().remove_classes();
    let left =
        ["cpu/kubepods/poda", "blkio/kubepods", "cpu/kubepods/podb"].map(|name| fake.0.path().join(name).exists());
    assert_eq!(left, [false, false, true]);
}

#[test]
fn extreme_requests_stay_within_the_kernels_ranges() {
    assert_eq!([cpu_shares(0), cpu_shares(u64::MAX)], [2, 262_144]);
    assert_eq!([limits::cpu_weight(0), limits::cpu_weight(u64::MAX)], [1, 10_000]);
    assert_eq!([cpu_quota_micros(1), cpu_quota_micros(u64::MAX)], [1000, (1 << 44) - 1]);
}

#[test]
fn a_namespaces_root_is_emptied_first_and_the_machines_is_not() {
    let machine = [
        ("cgroup.controllers", "cpuset cpu io pids"),
        ("cgroup.subtree_control", ""),
        ("cgroup.procs", "0\n7\n"),
        ("init/cgroup.procs", ""),
    ];
    for (more, moved) in [(&[][..], ""), (&[("cgroup.type", "domain")], "7")] {
        let fake = Fake::with(&[&machine, more].concat());
        fake.cgroups().at(PODS).create().unwrap();
        assert_eq!(
            [fake.read("init/cgroup.procs"), fake.read("cgroup.subtree_control")],
            [moved, "+cpuset +cpu +pids"]
        );
    }
}

#[test]
fn a_process_is_followed_into_cgroups_below_its_own_and_nowhere_else() {
    let cgroups = Fake::with(&[("cgroup.controllers", "")]).cgroups();
    for (now, expected) in [("/p/c", "/p/c"), ("/p/c/init.scope", "/p/c/init.scope"), ("/p/cc", "/p/c"), ("/", "/p/c")]
    {
        assert_eq!(cgroups.at("/p/c").beside_member(&format!("1:name=a:/\n0::{now}\n")), cgroups.at(expected));
    }
    let first = Fake::with(&[("cpu/cgroup.procs", "")]).cgroups().at("/p/c");
    assert_eq!(first.beside_member("0::/p/c/init.scope\n"), first);
}
