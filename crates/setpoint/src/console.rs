//! What the user reads: results on standard output; warnings, errors and the log on standard error.
//!
//! A closed pipe or a full disk under either is no reason to stop a cluster, so failed writes are dropped.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use setpoint_telemetry::log;
use tracing::Level;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::Layer;
use tracing_subscriber::filter::{Targets, dynamic_filter_fn};
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use crate::flags::LogFormat;

static STOPPING: AtomicBool = AtomicBool::new(false);
static IS_JSON: AtomicBool = AtomicBool::new(false);

/// For all that goes to standard error from now on.
pub(crate) fn use_format(format: LogFormat) {
    IS_JSON.store(format == LogFormat::Json, Ordering::Relaxed);
}

fn tell(level: Level, lead: &str, text: impl Display) {
    let line = if IS_JSON.load(Ordering::Relaxed) { log::line(level, text) } else { format!("{lead}{text}\n") };
    let _ = io::stderr().write_all(line.as_bytes());
}

pub(crate) fn say(text: impl Display) {
    let _ = io::stdout().write_all(format!("{text}\n").as_bytes());
}

/// For the user's eyes, beside a result that a script may read.
pub(crate) fn note(text: impl Display) {
    tell(Level::INFO, "", text);
}

pub(crate) fn warn(text: impl Display) {
    tell(Level::WARN, "warning: ", text);
}

pub(crate) fn error(text: impl Display) {
    tell(Level::ERROR, "error: ", text);
}

pub(crate) fn start_log(verbosity: u8) {
    let ours = match verbosity {
        0..2 => LevelFilter::WARN,
        2..4 => LevelFilter::INFO,
        _ => LevelFilter::DEBUG,
    };
    // Libraries log errors that they also return, and those are reported with their context.
    let libraries = if verbosity < 6 { LevelFilter::OFF } else { LevelFilter::DEBUG };
    let lines = tracing_subscriber::fmt::layer().with_writer(io::stderr).log_internal_errors(false);
    let lines = if IS_JSON.load(Ordering::Relaxed) { lines.event_format(log::Json).boxed() } else { lines.boxed() };
    let levels = Targets::new().with_default(libraries).with_target("setpoint", ours);
    let matters = dynamic_filter_fn(|event, _| {
        !STOPPING.load(Ordering::Relaxed) || !event.target().starts_with("setpoint_reconcile")
    });
    tracing_subscriber::registry().with(lines).with(matters).with(levels).init();
}

/// Stops logging failed requests. A role that is cut off may have one on its way to a server that is closing.
pub(crate) fn stopping() {
    STOPPING.store(true, Ordering::Relaxed);
}

/// Text from an object or a file as one line, with nothing in it that a terminal would obey.
pub(crate) fn inert(text: &str) -> String {
    text.replace(char::is_control, " ")
}

/// `word` as a POSIX shell must be given it.
pub(crate) fn shell_word(word: &str) -> Cow<'_, str> {
    if word.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-+@".contains(letter)) {
        return word.into();
    }
    format!("'{}'", word.replace('\'', r"'\''")).into()
}

/// Flags of the form `--name=value`, as a shell must be given them.
pub(crate) fn shell_flags(flags: impl IntoIterator<Item = String>) -> String {
    let quoted = flags.into_iter().map(|flag| match flag.split_once('=') {
        Some((name, value)) => format!("{}={}", shell_word(name), shell_word(value)),
        None => shell_word(&flag).into(),
    });
    Vec::from_iter(quoted).join(" ")
}

/// Such as `1 node` or `3 nodes`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_is_quoted_only_where_a_shell_needs_it() {
        assert_eq!(shell_word("/var/lib/set-point/kubeconfig"), "/var/lib/set-point/kubeconfig");
        assert_eq!(shell_word("/home/Ann's $files/kubeconfig"), r"'/home/Ann'\''s $files/kubeconfig'");
    }
}
