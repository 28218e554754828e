//! Learns from the kernel that a log has grown.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;

/// A watch fires once, so a container's later lines cost nothing until it is set again. It ends with its file.
pub(super) struct Writes(Option<AsyncFd<OwnedFd>>);

impl Writes {
    /// Where the host has no room for it, this never hears of anything.
    pub(super) fn new() -> Self {
        let warn = |error: &io::Error| tracing::warn!(%error, "cannot use inotify, so logs are rotated later");
        Self(open().inspect_err(warn).ok())
    }

    /// Watches for the next write to `log`, and returns the number by which `next` will name it.
    pub(super) fn watch(&self, log: &Path) -> Option<i32> {
        inotify::add_watch(self.0.as_ref()?, log, WatchFlags::MODIFY | WatchFlags::ONESHOT).ok()
    }

    /// Waits for watches that have fired.
    pub(super) async fn next(&self) -> Vec<i32> {
        while let Some(queue) = &self.0
            && let Ok(mut readable) = queue.readable().await
        {
            let mut buffer = [MaybeUninit::uninit(); 1024];
            let mut events = inotify::Reader::new(queue, &mut buffer);
            let fired: Vec<_> = std::iter::from_fn(|| Some(events.next().ok()?.wd())).collect();
            readable.clear_ready();
            if !fired.is_empty() {
                return fired;
            }
        }
        std::future::pending().await
    }
}

#[allow(unsafe_code, reason = "Tokio has no safe way to wait on a descriptor of this kind")]
fn open() -> io::Result<AsyncFd<OwnedFd>> {
    let queue = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    // SAFETY: the `AsyncFd` owns the descriptor, and nothing closes or replaces it while that lives.
    Ok(unsafe { AsyncFd::register(queue) }?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_log_that_was_written_is_named() {
        let logs = [(); 2].map(|()| tempfile::NamedTempFile::new().unwrap());
        let writes = Writes::new();
        let watches = logs.each_ref().map(|log| writes.watch(log.path()).unwrap());
        std::fs::write(&logs[1], "line").unwrap();
        assert!(writes.next().await.iter().all(|fired| *fired == watches[1]));
    }
}
