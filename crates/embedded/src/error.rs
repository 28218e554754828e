//! Errors that say which step failed.

use std::fmt::Display;
use std::io;

pub(crate) trait Context<T> {
    /// Words the error as `cannot <step>: <cause>`, and keeps its kind.
    fn cannot(self, step: impl Display) -> io::Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, step: impl Display) -> io::Result<T> {
        self.map_err(|error| {
            let error = error.into();
            io::Error::new(error.kind(), format!("cannot {step}: {error}"))
        })
    }
}

/// A library's error with all its sources, where the cause usually is.
pub(crate) fn with_sources(error: impl std::error::Error) -> io::Error {
    let mut text = error.to_string();
    for source in std::iter::successors(error.source(), |source| source.source()).map(ToString::to_string) {
        if !text.contains(&source) {
            text = format!("{text}: {source}");
        }
    }
    io::Error::other(text)
}

/// An error that trying again will not mend.
pub(crate) fn refusal(text: impl Into<String>) -> io::Error {
    io::Error::other(setpoint_runtime::Error::Refused(text.into()))
}

pub(crate) fn for_users(error: io::Error) -> setpoint_runtime::Error {
    error.downcast().unwrap_or_else(|error: io::Error| setpoint_runtime::Error::Failed(error.to_string()))
}

pub(crate) fn unless_missing(outcome: io::Result<()>) -> io::Result<()> {
    outcome.or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
