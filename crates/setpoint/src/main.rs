//! The `setpoint` program. The allocator is chosen here, so that users of the library keep their own.

use libmimalloc_sys::{mi_collect, mi_option_set_default, mi_option_t, mi_option_use_numa_nodes};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings lack.
const PURGE_DELAY: mi_option_t = mi_option_use_numa_nodes - 1;
/// How soon freed memory goes back to the system. With the usual second, large writes hold 25 MiB more.
const PURGE_MILLISECONDS: std::ffi::c_long = 10;

#[allow(unsafe_code, reason = "the allocator has no safe way to set an option")]
fn main() -> std::process::ExitCode {
    // Where the kernel gives huge pages unasked, they would double idle memory. Containers get them back.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    // SAFETY: it stores a number, and must not race with other threads, of which there are none yet.
    unsafe { mi_option_set_default(PURGE_DELAY, PURGE_MILLISECONDS) };
    // SAFETY: any thread may call it at any time.
    setpoint::main(|| unsafe { mi_collect(true) })
}
