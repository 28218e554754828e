//! The data folder: private to its owner, and open in one store at a time.

use std::fmt::Display;
use std::fs::{self, DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{self, Path, PathBuf};

use crate::OpenError;

const LOCK: &str = "lock";

/// Holds the folder's lock until it is dropped, or the process ends in any way.
pub struct Folder {
    /// As the user wrote it, for messages.
    given: PathBuf,
    /// SQLite would read a relative path that starts with `file:` as a URI.
    absolute: PathBuf,
    lock: File,
}

impl Folder {
    /// Creates it if need be.
    pub fn lock(given: &Path) -> Result<Self, OpenError> {
        let unwritable = |cause: io::Error| OpenError::unwritable(given, cause);
        let absolute = path::absolute(given).map_err(unwritable)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&absolute).map_err(unwritable)?;
        let mut lock = open_private(&absolute.join(LOCK)).map_err(unwritable)?;
        match lock.try_lock() {
            Ok(()) => {}
            Err(TryLockError::WouldBlock) => {
                let pid = fs::read_to_string(absolute.join(LOCK)).ok().and_then(|text| text.trim().parse().ok());
                return Err(OpenError::InUse { folder: given.into(), pid });
            }
            Err(TryLockError::Error(cause)) => return Err(unwritable(cause)),
        }
        // The pid only improves a message, so a full disk must not stop the store from opening for reads.
        let _ = lock.set_len(0).and_then(|()| lock.write_all(format!("{}\n", std::process::id()).as_bytes()));
        Ok(Self { given: given.into(), absolute, lock })
    }

    pub(crate) fn join(&self, name: &str) -> PathBuf {
        self.absolute.join(name)
    }

    /// Makes the folder's entries, and the folder's own, survive a power cut.
    pub(crate) fn sync(&self) -> io::Result<()> {
        File::open(&self.absolute)?.sync_all()?;
        // A parent that cannot be read was not made by this store.
        match self.absolute.parent().map(File::open) {
            Some(Ok(parent)) => parent.sync_all().or(Ok(())),
            _ => Ok(()),
        }
    }

    pub(crate) fn given(&self) -> &Path {
        &self.given
    }

    pub(crate) fn unwritable(&self, cause: impl Display) -> OpenError {
        OpenError::unwritable(&self.given, cause)
    }

    pub(crate) fn damaged(&self, cause: impl Display) -> OpenError {
        OpenError::damaged(&self.given, cause)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        // Closing is not enough while a child process, between its fork and its exec, shares the descriptor.
        let _ = self.lock.unlock();
    }
}

/// Opens a file for writing as it is, or creates it for its owner alone.
pub(crate) fn open_private(path: &Path) -> io::Result<File> {
    OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)
}
