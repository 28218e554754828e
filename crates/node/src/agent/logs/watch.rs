//! Learning that a log has grown. All followers share one inotify instance, since a user may have only a few.

use std::collections::HashMap;
use std::io;
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::sync::Arc;

use parking_lot::Mutex;
use rustix::fs::inotify::{self, CreateFlags, WatchFlags};
use tokio::io::unix::AsyncFd;
use tokio::sync::watch;

pub(in crate::agent) struct Watcher {
    inotify: AsyncFd<OwnedFd>,
    /// By watch descriptor, which is the same for all who watch one folder.
    folders: Mutex<HashMap<i32, watch::Sender<()>>>,
}

/// One follower's interest in a folder.
pub(super) struct Watch {
    watcher: Arc<Watcher>,
    descriptor: i32,
    changes: watch::Receiver<()>,
}

impl Watcher {
    #[allow(unsafe_code, reason = "Tokio cannot tell that a descriptor stays open")]
    pub(in crate::agent) fn new() -> io::Result<Arc<Self>> {
        let inotify = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
        // SAFETY: the `AsyncFd` owns the descriptor, and nothing closes or replaces it.
        let inotify = unsafe { AsyncFd::register(inotify) }?;
        Ok(Arc::new(Self { inotify, folders: Mutex::default() }))
    }

    /// Wakes followers, for as long as it is polled.
    pub(in crate::agent) async fn run(&self) {
        let mut buffer = vec![MaybeUninit::uninit(); 4096];
        while let Ok(mut ready) = self.inotify.readable().await {
            let mut events = inotify::Reader::new(self.inotify.get_ref(), &mut buffer);
            while let Ok(event) = events.next() {
                self.folders.lock().get(&event.wd()).inspect(|changed| changed.send_replace(()));
            }
            ready.clear_ready();
        }
    }

    pub(super) fn watch(self: &Arc<Self>, folder: &Path) -> io::Result<Watch> {
        let mut folders = self.folders.lock();
        let events = WatchFlags::MODIFY | WatchFlags::CREATE | WatchFlags::CLOSE_WRITE;
        let descriptor = inotify::add_watch(self.inotify.get_ref(), folder, events)?;
        let changes = folders.entry(descriptor).or_default().subscribe();
        Ok(Watch { watcher: self.clone(), descriptor, changes })
    }
}

impl Watch {
    pub(super) async fn changed(&mut self) {
        // The sender stays for as long as any receiver does.
        let _ = self.changes.changed().await;
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let mut folders = self.watcher.folders.lock();
        // Given up under the lock, so that of two who leave at once the second sees that it is the last.
        self.changes = watch::channel(()).1;
        if folders.get(&self.descriptor).is_some_and(watch::Sender::is_closed) {
            folders.remove(&self.descriptor);
            let _ = inotify::remove_watch(self.watcher.inotify.get_ref(), self.descriptor);
        }
    }
}
