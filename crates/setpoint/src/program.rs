//! What only the program may do to its process: read the arguments, start the log, and choose the exit status.

use std::process::ExitCode;

use clap::error::ErrorKind;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::flags::{self, CommandLine, FlagError};
use crate::threads::Threads;
use crate::{Error, commands, console, envtest, tasks, telemetry};

/// The `setpoint` program. It is public for the sake of `main.rs` alone.
pub fn main() -> ExitCode {
    #[cfg(target_os = "linux")]
    if let Some(code) = setpoint_embedded::enter_if_asked() {
        return code;
    }
    if let Some(error) = envtest::become_kubectl_if_named_so() {
        console::error(error);
        return ExitCode::FAILURE;
    }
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
    console::use_format(line.logging_format);
    setpoint_telemetry::metrics::note_start();
    warnings.iter().for_each(console::warn);
    let is_question = line.command.is_question();
    // What a sandbox's controllers complain of is in the answer.
    if !is_question || line.verbosity > 0 {
        console::start_log(line.verbosity);
    }
    raise_open_file_limit();
    // For kube's connections, which take the process's own. Nothing has set one yet.
    let _ = (*setpoint_tls::crypto()).clone().install_default();
    crate::rest::watch();
    let outcome = run(line).map_err(|error| match error {
        Error::Moved(moved) => moved.start_again(),
        other => other,
    });
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(Error::NotConverged) => ExitCode::FAILURE,
        Err(error) => {
            console::error(error);
            ExitCode::from(if is_question { 2 } else { 1 })
        }
    }
}

fn run(line: CommandLine) -> Result<(), Error> {
    let threads = Threads::start("roles").map_err(Error::System)?;
    threads.handle().block_on(async {
        let signalled = tasks::on_signal().map_err(Error::System)?;
        if line.command.is_stand_in() {
            envtest::cancel_with_parent(signalled.clone()).map_err(Error::System)?;
        }
        let exporter = telemetry::start(&line)?;
        let outcome = commands::run(line.command, &signalled).await;
        if let Some(exporter) = exporter {
            exporter.finish().await;
        }
        outcome
    })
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
