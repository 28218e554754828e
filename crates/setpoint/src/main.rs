//! The `setpoint` program. The allocator is chosen here, so that users of the library keep their own.

use setpoint_heap::Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;

#[allow(unsafe_code, reason = "the allocator has no safe way to set an option")]
fn main() -> std::process::ExitCode {
    // Where the kernel gives huge pages unasked, they would double idle memory. Containers get them back.
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(true);
    // SAFETY: there is no other thread yet.
    unsafe { ALLOCATOR.start() };
    setpoint::main()
}
