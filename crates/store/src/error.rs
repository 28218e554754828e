//! What can go wrong, by the call that reports it.

use std::fmt::Display;
use std::path::{Path, PathBuf};

use crate::{CodecError, Revision};

/// Why a data folder or an etcd was refused. Each message says what to do.
#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    /// Another store has the folder open.
    #[error(
        "the data folder {folder} is in use by another setpoint{}\n  \
         Stop that process, or pick another folder with --data-dir.",
        pid.map(|pid| format!(" (pid {pid})")).unwrap_or_default()
    )]
    InUse {
        /// The folder, as it was given.
        folder: PathBuf,
        /// The process that holds it, if it has recorded itself.
        pid: Option<u32>,
    },
    /// The folder or a file in it cannot be created or written.
    #[error(
        "the data folder {folder} cannot be written: {cause}\n  \
         Check its owner, its permissions and the free space, or pick another folder with --data-dir."
    )]
    Unwritable {
        /// The folder, as it was given.
        folder: PathBuf,
        /// What the system said.
        cause: String,
    },
    /// A newer release wrote the folder.
    #[error(
        "the data folder {folder} has format {found}, and this setpoint reads formats up to {supported}\n  \
         Run the newer setpoint that wrote it, or pick another folder with --data-dir."
    )]
    NewerFormat {
        /// The folder, as it was given.
        folder: PathBuf,
        /// The folder's format version.
        found: u32,
        /// The newest version that this release reads.
        supported: u32,
    },
    /// The database is not whole, or is not a store's.
    #[error(
        "the database in the data folder {folder} is damaged: {cause}\n  \
         Put a backup in its place with `setpoint restore --force`, or pick another folder with --data-dir."
    )]
    Damaged {
        /// The folder, as it was given.
        folder: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The system refused to start a thread.
    #[error("cannot start a thread for the store: {0}")]
    Thread(std::io::Error),
    /// No member answers, or they are not of one cluster.
    #[error("cannot use etcd: {0}\n  Check --etcd-servers, that its members run, and the three flags for its TLS.")]
    NoEtcd(String),
    /// A member is too old.
    #[error("the member {member} runs etcd {version}, on which reads could be stale\n  Upgrade it to 3.5.13 or later.")]
    OldEtcd {
        /// Its address.
        member: String,
        /// What it says.
        version: String,
    },
    /// etcd holds part of a backup.
    #[error("a restore into this etcd has not finished\n  Run `setpoint restore` again.")]
    HalfRestored,
}

impl OpenError {
    pub(crate) fn unwritable(folder: &Path, cause: impl Display) -> Self {
        Self::Unwritable { folder: folder.into(), cause: cause.to_string() }
    }

    pub(crate) fn damaged(folder: &Path, cause: impl Display) -> Self {
        Self::Damaged { folder: folder.into(), cause: cause.to_string() }
    }
}

/// Why a collection was not registered.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The prefix does not end in a slash.
    #[error("the prefix {0:?} does not end in a slash")]
    Prefix(String),
    /// Some keys would belong to two collections.
    #[error("the prefix {prefix} overlaps {registered}, which is already registered")]
    Overlap {
        /// The prefix that was asked for.
        prefix: String,
        /// The prefix that is in its way.
        registered: String,
    },
    /// The codec refused a stored value.
    #[error("cannot decode the stored object {key}: {cause}")]
    Decode {
        /// The whole key, with its prefix.
        key: String,
        /// What the codec said.
        cause: CodecError,
    },
    /// The rows could not be read.
    #[error("cannot read the objects under {prefix}: {cause}")]
    Read {
        /// The prefix that was asked for.
        prefix: String,
        /// What stopped the reading.
        cause: Failure,
    },
}

/// Why the store did not, or cannot, do its work.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    /// The store was closed.
    #[error("the store is closed")]
    Closed,
    /// There is no room. Reads go on, and writes resume once there is.
    #[error("the disk that holds the data folder is full")]
    Full,
    /// The disk refused a read or a write.
    #[error("the database failed: {0}")]
    Disk(String),
    /// A write may or may not be on disk, so memory and disk may disagree until the store is opened again.
    #[error("the store takes no writes until it is restarted, since it could not confirm one: {0}")]
    Halted(String),
    /// The commit is larger than [`Commit::MAX_BYTES`](crate::Commit::MAX_BYTES).
    #[error("the write has {0} bytes, and the limit is {limit}", limit = crate::Commit::MAX_BYTES)]
    TooLarge(usize),
    /// The commit is malformed, or the codec refused one of its objects.
    #[error("the write is invalid: {0}")]
    Invalid(String),
    /// No member of etcd that has a leader answers.
    #[error("etcd does not answer: {0}")]
    Unreachable(String),
    /// Reads and deletions go on.
    #[error("etcd's database space is exceeded; compact and defragment it, and then disarm its alarm")]
    EtcdFull,
    /// The commit is over etcd's limit.
    #[error("the write has about {0} bytes, and etcd says that the request is too large")]
    TooLargeForEtcd(usize),
    /// etcd refused for another reason.
    #[error("etcd refused: {0}")]
    Etcd(String),
    /// Memory and etcd disagree until the store is opened again.
    #[error("etcd no longer holds what this server has read from it, so the server must be restarted: {0}")]
    Replaced(String),
    /// Another server has stored something that this one's codec refuses.
    #[error("{0}")]
    Unreadable(String),
}

/// The changes that followed a revision are no longer all held.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("too old resource version: {requested} ({oldest})")]
pub struct TooOld {
    /// The revision that was asked for.
    pub requested: Revision,
    /// The oldest revision that the collection can still start from.
    pub oldest: Revision,
}

/// Why there is no snapshot at a revision.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SnapshotError {
    /// The revision is too far back.
    #[error(transparent)]
    TooOld(#[from] TooOld),
    /// The store has not reached the revision.
    #[error("revision {requested} is ahead of the store, which is at {current}")]
    Future {
        /// The revision that was asked for.
        requested: Revision,
        /// The store's revision.
        current: Revision,
    },
}

/// Why a watch has nothing more to give.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Ended {
    /// The reader was so slow that a change it had not taken was dropped.
    #[error(transparent)]
    TooOld(#[from] TooOld),
    /// The store was closed, and every change has been handed over.
    #[error("the store is closed")]
    Closed,
}
