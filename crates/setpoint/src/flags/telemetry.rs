//! The flags for the log and for traces.

use std::path::PathBuf;

use clap::{Arg, ArgMatches, Command, ValueEnum, value_parser};

use super::{CommandLine, KUBE_APISERVER};

const ROLES: [&str; 6] = ["up", "apiserver", "controllers", "scheduler", "node", KUBE_APISERVER];
const TRACING: &str = "tracing_config_file";

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum LogFormat {
    Text,
    Json,
}

/// Gives each command that runs a role the flag for traces.
pub(super) fn declare(command: Command) -> Command {
    if !ROLES.contains(&command.get_name()) {
        return command;
    }
    let flag = Arg::new(TRACING).long("tracing-config-file").value_name("FILE").value_parser(value_parser!(PathBuf));
    let help = "A TracingConfiguration: the OTLP collector, and how many requests to trace [default: $OTEL_*]";
    command.arg(flag.help(help).help_heading(None).display_order(902))
}

pub(super) fn read(given: &ArgMatches, line: &mut CommandLine) {
    if let Some((_, given)) = given.subcommand().filter(|(command, _)| ROLES.contains(command)) {
        (line.runs_roles, line.tracing_config_file) = (true, given.get_one(TRACING).cloned());
    }
}
