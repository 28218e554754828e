//! The `RuntimeDefault` profile: every call up to [`NEWEST`], less those below.

use std::collections::BTreeMap;

use rustix::thread::CapabilitySet;

use super::{Condition, Operator, Policy, Rule, fail_with, number_of};

/// The last call that was judged: `removexattrat`, which has this number on every architecture.
const NEWEST: u32 = 466;

/// Calls that reach state which no namespace confines, that open much of the kernel to attack, or that are obsolete.
const NEVER: &str = "add_key keyctl request_key io_uring_enter io_uring_register io_uring_setup userfaultfd \
    kexec_file_load kexec_load migrate_pages move_pages pivot_root swapoff swapon _sysctl afs_syscall create_module \
    get_kernel_syms getpmsg nfsservctl putpmsg query_module security sysfs tuxcall uselib ustat vserver";

/// Calls that take any one of these capabilities.
const GUARDED: [(CapabilitySet, &str); 14] = [
    (
        CapabilitySet::SYS_ADMIN,
        "fanotify_init fsconfig fsmount fsopen fspick listmount lookup_dcookie lsm_get_self_attr lsm_list_modules \
         lsm_set_self_attr mount mount_setattr move_mount open_tree quotactl quotactl_fd setdomainname sethostname \
         setns statmount umount2 unshare",
    ),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::BPF), "bpf"),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::PERFMON), "perf_event_open"),
    (CapabilitySet::SYS_ADMIN.union(CapabilitySet::SYSLOG), "syslog"),
    (CapabilitySet::DAC_READ_SEARCH, "open_by_handle_at"),
    (CapabilitySet::SYS_BOOT, "reboot"),
    (CapabilitySet::SYS_CHROOT, "chroot"),
    (CapabilitySet::SYS_MODULE, "delete_module finit_module init_module"),
    (CapabilitySet::SYS_NICE, "get_mempolicy mbind set_mempolicy set_mempolicy_home_node"),
    (CapabilitySet::SYS_PACCT, "acct"),
    (CapabilitySet::SYS_PTRACE, "kcmp pidfd_getfd process_madvise"),
    (CapabilitySet::SYS_RAWIO, "ioperm iopl"),
    (CapabilitySet::SYS_TIME, "clock_settime settimeofday"),
    (CapabilitySet::SYS_TTY_CONFIG, "vhangup"),
];

const NEW_NAMESPACES: i32 = libc::CLONE_NEWCGROUP
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWUSER
    | libc::CLONE_NEWUTS;

/// Linux, its 32-bit form, each with an old version number, and the question of which is in force.
const PERSONALITIES: [u32; 5] = [0, 0x8, 0x2_0000, 0x2_0008, u32::MAX];

pub(super) fn policy(capabilities: CapabilitySet) -> Policy {
    let (allow, deny) = (libc::SECCOMP_RET_ALLOW, fail_with(libc::EPERM));
    let always = |action| Rule { conditions: Vec::new(), action };
    // The kernel reads only the low half of these arguments.
    let when_first = |mask: u32, value: u32, action| {
        let operator = Operator::ScmpCmpMaskedEq;
        Rule { conditions: vec![Condition { argument: 0, operator, value: value.into(), mask: mask.into() }], action }
    };
    let lacking = GUARDED.iter().filter(|(needed, _)| !capabilities.intersects(*needed)).map(|(_, names)| *names);
    let denied = lacking.chain([NEVER]).flat_map(str::split_whitespace);
    let mut calls: BTreeMap<_, _> = denied.map(|name| (name, vec![always(deny)])).collect();

    let personalities = PERSONALITIES.map(|personality| when_first(u32::MAX, personality, allow));
    calls.insert("personality", personalities.into_iter().chain([always(deny)]).collect());
    // These sockets lead to the hypervisor, whatever the network namespace.
    calls.insert("socket", vec![when_first(u32::MAX, libc::AF_VSOCK as u32, deny)]);
    if !capabilities.contains(CapabilitySet::SYS_ADMIN) {
        calls.insert("clone", vec![when_first(NEW_NAMESPACES as u32, 0, allow), always(deny)]);
        // A filter cannot see its flags. Told that it is absent, C libraries use `clone`.
        calls.insert("clone3", vec![always(fail_with(libc::ENOSYS))]);
    }
    let calls = calls.into_iter().filter_map(|(name, rules)| Some((number_of(name)?, rules))).collect();
    Policy { calls, otherwise: allow, newest: NEWEST }
}

#[cfg(all(test, target_arch = "x86_64"))]
#[test]
fn every_name_is_a_system_call() {
    let names = GUARDED.iter().map(|(_, names)| *names).chain([NEVER]).flat_map(str::split_whitespace);
    assert_eq!(names.filter(|name| number_of(name).is_none()).collect::<Vec<_>>(), [""; 0]);
    assert_eq!(number_of("removexattrat"), Some(NEWEST));
}
