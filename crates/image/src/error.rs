//! Why a pull failed.

use std::error::Error;
use std::io;

/// Users read this in a pod's status.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The network or the registry faltered, and may do better in a moment.
    #[error("{0}")]
    Passing(String),
    /// The registry refused, or what it sent cannot be used.
    #[error("{0}")]
    Lasting(String),
    #[error("cannot write to the image store: {0}")]
    Disk(#[from] io::Error),
}

/// An error with its causes, which hyper's own messages leave out.
pub(crate) fn explain(error: &(dyn Error + 'static)) -> String {
    let causes = std::iter::successors(Some(error), |&error| error.source());
    causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// The start of a registry's or an archive's text, fit for a message.
pub(crate) fn excerpt(text: &[u8]) -> String {
    const MOST: usize = 256;
    let text = String::from_utf8_lossy(text);
    text.trim().chars().take(MOST).map(|letter| if letter.is_control() { ' ' } else { letter }).collect()
}
