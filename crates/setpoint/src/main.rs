//! Kubernetes, rewritten in Rust as one small binary.
//!
//! This crate is the command line and the wiring. `flags` reads the arguments, `server` starts the API server on its
//! folder, port and certificates, and `commands` starts the roles and gives each its identity. `apply` is one more
//! client of the API.

mod apply;
mod commands;
mod console;
mod files;
mod flags;
mod kubeconfig;
mod listen;
mod pki;
mod server;
mod tasks;

use std::io;
use std::process::ExitCode;
use std::time::Duration;

use clap::error::ErrorKind;
use flags::{Command, FlagError};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Why a command ended before it was told to.
#[derive(Debug, thiserror::Error)]
enum Error {
    #[error("there is no home folder to keep the cluster's data in\n  Name a folder with --data-dir.")]
    NoHome,
    #[error(transparent)]
    Store(#[from] setpoint_store::OpenError),
    #[error(transparent)]
    Listen(#[from] listen::ListenError),
    #[error(transparent)]
    Pki(#[from] pki::PkiError),
    #[error("cannot start the API server: {0}")]
    Start(#[from] setpoint_apiserver::StartError),
    #[error("the API server cannot serve: {0}")]
    Serve(#[from] setpoint_apiserver::ServeError),
    #[error("{0}\n  Give --kubeconfig a file whose current context has a server and credentials.")]
    Connect(#[from] setpoint_reconcile::ConnectError),
    #[error(transparent)]
    Manifests(#[from] apply::ReadError),
    #[error(transparent)]
    Apply(#[from] apply::ApplyError),
    #[error(
        "{0} stopped unexpectedly\n  This is a bug in Setpoint. Start it again; all that it acknowledged is stored."
    )]
    Stopped(&'static str),
    #[error("the system refused a resource: {0}\n  Check the limits on memory, threads and open files.")]
    System(io::Error),
}

fn main() -> ExitCode {
    let (line, warnings) = match flags::parse(std::env::args_os()) {
        Ok(parsed) => parsed,
        Err(FlagError::Usage(help))
            if !help.use_stderr() || help.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            help.exit()
        }
        Err(error) => {
            console::error(error);
            return ExitCode::from(2);
        }
    };
    warnings.iter().for_each(console::warn);
    console::start_log(line.verbosity);
    raise_open_file_limit();
    match run(line.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            console::error(error);
            ExitCode::FAILURE
        }
    }
}

fn run(command: Command) -> Result<(), Error> {
    let mut builder = tokio::runtime::Builder::new_multi_thread();
    // Blocking work is rare after the start, and a waiting thread holds memory.
    let runtime = builder.enable_all().thread_keep_alive(Duration::from_secs(1)).build().map_err(Error::System)?;
    let outcome = runtime.block_on(async { commands::run(command, &tasks::on_signal().map_err(Error::System)?).await });
    // A signal may have come while a thread reads a pipe or a large store.
    runtime.shutdown_background();
    outcome
}

/// Each connection is an open file, and the usual soft limit is 1,024 or less.
fn raise_open_file_limit() {
    // macOS calls its hard limit infinite, and refuses more than this.
    const WITHOUT_HARD_LIMIT: u64 = 10_240;
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let wanted = maximum.unwrap_or(WITHOUT_HARD_LIMIT);
    if current.is_some_and(|current| current < wanted)
        && let Err(error) = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), maximum })
    {
        tracing::info!(%error, "cannot raise the limit on open files");
    }
}
