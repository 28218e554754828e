//! The system calls that have no safe wrapper. All of this crate's unsafe code is here.

#![allow(unsafe_code, reason = "no crate wraps these calls safely")]

mod footprint;

use std::ffi::{CStr, CString, c_char, c_int, c_long};
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::{io, mem, ptr};

pub(crate) use footprint::Constants;
use rustix::mount::MountPropagationFlags;
use rustix::process::Pid;
use rustix::thread::UnshareFlags;
use tokio::io::unix::AsyncFd;

const CLONE_INTO_CGROUP: u64 = 1 << 33;

fn checked(result: impl Into<c_long>) -> io::Result<c_long> {
    let result = result.into();
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(result) }
}

/// Proof that this process has one thread, so that a forked child finds no lock held.
#[derive(Clone, Copy)]
pub(crate) struct OneThread(());

impl OneThread {
    /// Nothing that holds the proof starts a thread.
    pub(crate) fn check() -> io::Result<Self> {
        match std::fs::read_dir("/proc/self/task")?.count() {
            1 => Ok(Self(())),
            _ => Err(io::Error::other("supervisors must be entered before any thread starts")),
        }
    }

    /// Runs `child` in a new process, with new `namespaces`, and in the version 2 `cgroup` if there is one.
    /// Of the descriptors above standard error, the child has only `kept`.
    pub(crate) fn fork(
        self,
        namespaces: UnshareFlags,
        cgroup: Option<BorrowedFd<'_>>,
        kept: &[BorrowedFd<'_>],
        child: impl FnOnce() -> i32,
    ) -> io::Result<Pid> {
        // `struct clone_args`, of which these are `flags`, `exit_signal` and `cgroup`.
        let mut arguments = [0_u64; 11];
        arguments[0] = u64::from(namespaces.bits()) | cgroup.map_or(0, |_| CLONE_INTO_CGROUP);
        arguments[4] = libc::SIGCHLD as u64;
        arguments[10] = cgroup.map_or(0, |folder| folder.as_raw_fd() as u64);
        // SAFETY: no memory is shared with the child, and there is no other thread whose locks it could inherit.
        let pid = checked(unsafe { libc::syscall(libc::SYS_clone3, arguments.as_ptr(), size_of_val(&arguments)) })?;
        if let Some(pid) = Pid::from_raw(pid as i32) {
            return Ok(pid);
        }
        let code = self.close_all_but(kept).map_or(1, |()| catch_unwind(AssertUnwindSafe(child)).unwrap_or(1));
        // SAFETY: it ends the process, so no owner of a closed descriptor is ever dropped.
        unsafe { libc::_exit(code) }
    }

    /// Closes every descriptor above standard error but `kept`. Their owners must never be used or dropped.
    pub(crate) fn close_all_but(self, kept: &[BorrowedFd<'_>]) -> io::Result<()> {
        let mut kept: Vec<RawFd> = kept.iter().map(AsRawFd::as_raw_fd).chain([RawFd::MAX]).collect();
        kept.sort_unstable();
        let mut first = 3;
        for next in kept {
            if first < next {
                // SAFETY: callers are new processes that never return to the descriptors' owners.
                checked(unsafe { libc::syscall(libc::SYS_close_range, first, next - 1, 0) })?;
            }
            first = first.max(next.saturating_add(1));
        }
        Ok(())
    }

    pub(crate) fn unshare(self, namespaces: UnshareFlags) -> io::Result<()> {
        // SAFETY: the danger is to other threads, of which there are none.
        Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
    }
}

/// Has Tokio say when a descriptor is ready.
pub(crate) fn register(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: the descriptor is owned, so it stays open, and nothing here replaces it.
    Ok(unsafe { AsyncFd::register(descriptor) }?)
}

fn signal_set(signals: &[c_int]) -> libc::sigset_t {
    // SAFETY: the set is plain bits, and is emptied before it is used.
    unsafe {
        let mut set = mem::zeroed();
        libc::sigemptyset(&raw mut set);
        signals.iter().for_each(|signal| _ = libc::sigaddset(&raw mut set, *signal));
        set
    }
}

/// Gives every signal its default action, blocks none, and then ignores `ignored`.
pub(crate) fn reset_signals(ignored: &[c_int]) {
    // The kernel's `struct sigaction`, all zero. The C library refuses its own two signals, which its `posix_spawn`
    // leaves ignored.
    let default = [0_u64; 4];
    // SAFETY: no handler is installed, and the action and the set outlive the calls.
    unsafe {
        for signal in 1..=libc::SIGRTMAX() {
            libc::syscall(libc::SYS_rt_sigaction, signal, default.as_ptr(), ptr::null::<u64>(), size_of::<u64>());
        }
        ignored.iter().for_each(|signal| _ = libc::signal(*signal, libc::SIG_IGN));
        libc::sigprocmask(libc::SIG_SETMASK, &signal_set(&[]), ptr::null_mut());
    }
}

/// Blocks `signals`, and returns a descriptor from which they are read.
pub(crate) fn signal_queue(signals: &[c_int]) -> io::Result<OwnedFd> {
    let set = signal_set(signals);
    // SAFETY: the set outlives the calls, and the new descriptor has no other owner.
    unsafe {
        checked(libc::sigprocmask(libc::SIG_BLOCK, &raw const set, ptr::null_mut()))?;
        let queue = checked(libc::signalfd(-1, &raw const set, libc::SFD_CLOEXEC | libc::SFD_NONBLOCK))?;
        Ok(OwnedFd::from_raw_fd(queue as RawFd))
    }
}

/// Sends any signal, real-time ones too.
pub(crate) fn signal(pid: Pid, signal: c_int) {
    // SAFETY: it takes numbers alone.
    unsafe { libc::kill(pid.as_raw_nonzero().get(), signal) };
}

/// Leaves the keyring of the session that started the node. A kernel may have no keyrings.
pub(crate) fn leave_keyring() {
    // SAFETY: a null name asks for a new, nameless keyring.
    unsafe { libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, ptr::null::<c_char>()) };
}

/// A program with its arguments and environment, laid out so that starting it takes one system call.
pub(crate) struct Program<'a> {
    path: &'a CStr,
    arguments: Vec<*const c_char>,
    environment: Vec<*const c_char>,
}

impl<'a> Program<'a> {
    pub(crate) fn new(path: &'a CStr, arguments: &'a [CString], environment: &'a [CString]) -> Self {
        let pointers = |words: &[CString]| words.iter().map(|word| word.as_ptr()).chain([ptr::null()]).collect();
        Self { path, arguments: pointers(arguments), environment: pointers(environment) }
    }

    /// Returns only if it fails.
    pub(crate) fn execute(&self) -> io::Error {
        // SAFETY: both lists end in null, and point to strings that live for `'a`.
        unsafe { libc::execve(self.path.as_ptr(), self.arguments.as_ptr(), self.environment.as_ptr()) };
        io::Error::last_os_error()
    }
}

/// One instruction of a classic BPF program, as in `struct sock_filter`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[repr(C)]
pub(crate) struct Instruction(pub(crate) u16, pub(crate) u8, pub(crate) u8, pub(crate) u32);

pub(crate) fn install_seccomp(program: &[Instruction]) -> io::Result<()> {
    let len = u16::try_from(program.len()).map_err(io::Error::other)?;
    let program = libc::sock_fprog { len, filter: program.as_ptr().cast_mut().cast() };
    // Without the flag, older kernels slow the process down with a guard against speculation.
    let flags = libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // SAFETY: the kernel only reads the program, which has its layout and the stated length.
    checked(unsafe { libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) })?;
    Ok(())
}

/// Has an eBPF program judge each use of a device in a version 2 cgroup.
pub(crate) fn attach_device_filter(cgroup: BorrowedFd<'_>, program: &[[u8; 8]]) -> io::Result<()> {
    const LOAD: c_int = 5;
    const ATTACH: c_int = 8;
    const DEVICE_PROGRAM: u32 = 15;
    const DEVICE_HOOK: u32 = 6;
    const BESIDE_OTHERS: u32 = 2;
    /// The start of `union bpf_attr`: the type, the length, the instructions and the licence.
    #[repr(C)]
    struct Load(u32, u32, u64, u64);

    let load = Load(DEVICE_PROGRAM, program.len() as u32, program.as_ptr() as u64, c"Apache-2.0".as_ptr() as u64);
    // SAFETY: the kernel only reads the attributes and what they point to, and the new descriptor has no other owner.
    unsafe {
        let loaded = checked(libc::syscall(libc::SYS_bpf, LOAD, &raw const load, size_of::<Load>()))?;
        let loaded = OwnedFd::from_raw_fd(loaded as RawFd);
        let attach = [cgroup.as_raw_fd() as u32, loaded.as_raw_fd() as u32, DEVICE_HOOK, BESIDE_OTHERS];
        checked(libc::syscall(libc::SYS_bpf, ATTACH, attach.as_ptr(), size_of_val(&attach))).map(drop)
    }
}

pub(crate) fn make_mount_read_only(mount: BorrowedFd<'_>, with_those_below: bool) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    change_mount(mount, with_those_below, &change)
}

/// Sets it for the mounts below too.
pub(crate) fn set_propagation(mount: BorrowedFd<'_>, propagation: MountPropagationFlags) -> io::Result<()> {
    let change = libc::mount_attr { attr_set: 0, attr_clr: 0, propagation: propagation.bits().into(), userns_fd: 0 };
    change_mount(mount, true, &change)
}

fn change_mount(mount: BorrowedFd<'_>, with_those_below: bool, change: &libc::mount_attr) -> io::Result<()> {
    let flags = libc::AT_EMPTY_PATH | if with_those_below { libc::AT_RECURSIVE } else { 0 };
    let (mount, size, change) = (mount.as_raw_fd(), size_of_val(change), ptr::from_ref(change));
    // SAFETY: the kernel only reads the path and the change, which outlive the call.
    checked(unsafe { libc::syscall(libc::SYS_mount_setattr, mount, c"".as_ptr(), flags, change, size) }).map(drop)
}
