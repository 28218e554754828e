//! What the kernel or the disk refused.

use std::io;

/// A step that failed, and why.
#[derive(Debug, thiserror::Error)]
#[error("cannot {step}: {cause}")]
pub(crate) struct Error {
    step: String,
    cause: io::Error,
}

impl From<Error> for setpoint_runtime::Error {
    fn from(error: Error) -> Self {
        Self::Failed(error.to_string())
    }
}

pub(super) trait Step<T> {
    /// Names what was being done, in words that follow "cannot".
    fn step(self, step: impl std::fmt::Display) -> Result<T, Error>;
}

impl<T> Step<T> for io::Result<T> {
    fn step(self, step: impl std::fmt::Display) -> Result<T, Error> {
        self.map_err(|cause| Error { step: step.to_string(), cause })
    }
}

/// Turns "it is not there" into `None`.
pub(super) fn if_present<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    let absent = [libc::ENOENT, libc::ENODEV, libc::ESRCH];
    match outcome {
        Err(error) if error.raw_os_error().is_some_and(|code| absent.contains(&code)) => Ok(None),
        other => other.map(Some),
    }
}

/// Runs `work` off Tokio's threads. The kernel serves a netlink request on its sender's thread, under a global lock.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other).step("finish a change to the network")?
}
