//! Small files that are read whole, and replaced in one step.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

/// The most that is read from one file, so that a wrong path such as a device cannot fill the memory.
const MAX_MIB: u64 = 64;

#[derive(Debug, thiserror::Error)]
#[error("cannot write {path}: {cause}\n  Check the folder's owner, its permissions and the free space.")]
pub(crate) struct WriteError {
    path: PathBuf,
    cause: io::Error,
}

impl WriteError {
    pub(crate) fn new(path: &Path, cause: io::Error) -> Self {
        Self { path: path.into(), cause }
    }
}

/// What a new file must outlive. Either kind is whole or absent after the process is killed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Outlives {
    /// For a file that the next start can make again.
    Process,
    PowerCut,
}

pub(crate) fn read(path: &Path) -> io::Result<Vec<u8>> {
    read_from(File::open(path)?)
}

pub(crate) fn read_from(source: impl Read) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    let mut file = source.take((MAX_MIB << 20) + 1);
    file.read_to_end(&mut content)?;
    if file.limit() == 0 {
        return Err(io::Error::other(format!("it is larger than {MAX_MIB} MiB")));
    }
    Ok(content)
}

/// Puts `content` at `path`, readable by its owner alone. The caller holds the lock of the folder.
pub(crate) fn replace(path: &Path, content: &[u8], outlives: Outlives) -> Result<(), WriteError> {
    let draft = path.with_added_extension("new");
    let write = || {
        // A draft that was left behind may have another mode, or be a link.
        let _ = fs::remove_file(&draft);
        let mut file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(&draft)?;
        file.write_all(content)?;
        if outlives == Outlives::PowerCut {
            file.sync_all()?;
        }
        fs::rename(&draft, path)?;
        match path.parent() {
            Some(folder) if outlives == Outlives::PowerCut => File::open(folder)?.sync_all(),
            _ => Ok(()),
        }
    };
    write().map_err(|cause| WriteError::new(path, cause))
}

/// Runs `work` on a thread that may block.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this future too.
        Err(Err(_)) => std::future::pending().await,
    }
}
