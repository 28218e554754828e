//! The `setpoint` program. The allocator is chosen here, so that users of the library keep their own.

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> std::process::ExitCode {
    setpoint::main()
}
