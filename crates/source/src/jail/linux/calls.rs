//! The system calls that a program can make, as a seccomp filter.
//!
//! It closes what Landlock leaves open: sockets, a file's mode and owner, other processes, and leaving the group.

use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use syscalls::Sysno;

use crate::Error;
use crate::jail::Rights;

/// Names that an architecture lacks are passed over. Anything else fails as if the kernel did not have it, which is
/// what makes a C library fall back on an older call.
const FOR_ALL: &str = "\
    read readv pread64 preadv write writev pwrite64 lseek close close_range dup dup2 dup3 fcntl flock ioctl pipe pipe2 \
    open openat stat lstat fstat newfstatat fstatat statx statfs fstatfs access faccessat faccessat2 \
    readlink readlinkat getdents getdents64 getcwd chdir fchdir umask fadvise64 \
    brk mmap munmap mremap mprotect madvise mincore membarrier \
    poll ppoll select pselect6 epoll_create epoll_create1 epoll_ctl epoll_wait epoll_pwait eventfd eventfd2 \
    futex set_robust_list set_tid_address rseq arch_prctl sched_yield sched_getaffinity getcpu \
    rt_sigaction rt_sigprocmask rt_sigreturn rt_sigsuspend sigaltstack tgkill restart_syscall \
    clock_gettime clock_getres clock_nanosleep nanosleep gettimeofday time times alarm setitimer \
    getpid getppid gettid getpgrp getpgid getuid geteuid getresuid getgid getegid getresgid getgroups \
    getrlimit getrusage getrandom uname sysinfo execve exit exit_group";
const FOR_NETWORK: &str = "\
    fork vfork wait4 waitid \
    connect bind shutdown getsockname getpeername getsockopt setsockopt sendto sendmsg sendmmsg recvfrom recvmsg";
const FOR_WRITING: &str = "\
    creat mkdir mkdirat rmdir link linkat unlink unlinkat rename renameat renameat2 ftruncate fsync fdatasync";

/// This machine's `AUDIT_ARCH`. All of these are little-endian, and have the flags of `clone` first.
const ARCHITECTURE: Option<u32> = if cfg!(target_arch = "x86_64") {
    Some(0xc000_003e)
} else if cfg!(all(target_arch = "aarch64", target_endian = "little")) {
    Some(0xc000_00b7)
} else if cfg!(target_arch = "riscv64") {
    Some(0xc000_00f3)
} else {
    None
};

/// Offsets in `struct seccomp_data`.
const NUMBER_AT: u32 = 0;
const ARCHITECTURE_AT: u32 = 4;
const ARGUMENTS_AT: u32 = 16;

const NEW_NAMESPACES: i32 = libc::CLONE_NEWUSER
    | libc::CLONE_NEWNS
    | libc::CLONE_NEWPID
    | libc::CLONE_NEWNET
    | libc::CLONE_NEWIPC
    | libc::CLONE_NEWUTS
    | libc::CLONE_NEWCGROUP;
const SOCKET_TYPE: i32 = 0xf;

/// A call that is allowed if one argument, masked, has one of some values.
struct Guarded {
    call: Sysno,
    argument: u32,
    mask: i32,
    values: &'static [i32],
}

pub(super) fn filter(rights: Rights) -> Result<Vec<sock_filter>, Error> {
    let architecture = ARCHITECTURE.ok_or(Error::Unconfined("that needs x86-64, 64-bit Arm or 64-bit RISC-V"))?;
    let mut program = vec![load(ARCHITECTURE_AT), if_equal(architecture, 1, 0), fail(libc::ENOSYS), load(NUMBER_AT)];
    let lists: &[&str] = match rights {
        Rights::Read => &[FOR_ALL],
        Rights::Ask => &[FOR_ALL, FOR_NETWORK],
        Rights::Fetch => &[FOR_ALL, FOR_NETWORK, FOR_WRITING],
    };
    for call in lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|name| name.parse::<Sysno>().ok()) {
        program.extend([if_equal(call.id() as u32, 0, 1), allow()]);
    }
    for Guarded { call, argument, mask, values } in guarded(rights) {
        let mut check = vec![load(ARGUMENTS_AT + 8 * argument), instruction(BPF_ALU | BPF_AND | BPF_K, mask as u32)];
        check.extend(values.iter().flat_map(|&value| [if_equal(value as u32, 0, 1), allow()]));
        check.push(fail(libc::EPERM));
        program.push(if_equal(call.id() as u32, 0, check.len() as u8));
        program.extend(check);
    }
    program.push(fail(libc::ENOSYS));
    Ok(program)
}

fn guarded(rights: Rights) -> [Guarded; 4] {
    let is_alone = rights == Rights::Read;
    [
        Guarded { call: Sysno::prlimit64, argument: 0, mask: !0, values: &[0] },
        Guarded {
            call: Sysno::clone,
            argument: 0,
            mask: NEW_NAMESPACES | libc::CLONE_PARENT | libc::CLONE_THREAD,
            values: if is_alone { &[libc::CLONE_THREAD] } else { &[libc::CLONE_THREAD, 0] },
        },
        // A Unix socket would reach the host's daemons, a container runtime among them.
        Guarded {
            call: Sysno::socket,
            argument: 0,
            mask: !0,
            values: if is_alone { &[] } else { &[libc::AF_INET, libc::AF_INET6] },
        },
        // One of a pair of datagram sockets could still send to any address.
        Guarded { call: Sysno::socketpair, argument: 1, mask: SOCKET_TYPE, values: &[libc::SOCK_STREAM] },
    ]
}

fn instruction(code: u32, k: u32) -> sock_filter {
    sock_filter { code: code as u16, jt: 0, jf: 0, k }
}

fn load(offset: u32) -> sock_filter {
    instruction(BPF_LD | BPF_W | BPF_ABS, offset)
}

fn if_equal(value: u32, then_skip: u8, else_skip: u8) -> sock_filter {
    sock_filter { jt: then_skip, jf: else_skip, ..instruction(BPF_JMP | BPF_JEQ | BPF_K, value) }
}

fn allow() -> sock_filter {
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW)
}

fn fail(errno: i32) -> sock_filter {
    instruction(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | errno as u32)
}
