//! `setpoint backup` and `setpoint restore`. Both copy values as they are stored, so what is encrypted stays so.

mod format;
mod restore;
mod take;

use std::io;
use std::path::PathBuf;

pub(crate) use restore::restore;
pub(crate) use take::take;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BackupError {
    #[error("there is no cluster in {0}\n  Name its data folder with --data-dir.")]
    NoCluster(PathBuf),
    #[error("{0} is there already, and is no backup\n  Name another file, or remove that one.")]
    InTheWay(PathBuf),
    #[error("cannot write the backup {0}: {1}\n  Check the folder, its permissions and the free space.")]
    Write(PathBuf, io::Error),
    #[error("cannot restore {0}: {1}\n  Use another copy of the backup.")]
    Unfit(PathBuf, format::Flaw),
    #[error(
        "the data folder {0} already holds a cluster ({1})\n  \
         Pick an empty folder with --data-dir, or give --force to move that cluster's files aside."
    )]
    FolderTaken(PathBuf, &'static str),
    #[error(
        "the cluster of the data folder {0} is in etcd\n  \
         Give --etcd-servers={1} to restore into that, or pick an empty folder with --data-dir."
    )]
    WhichStore(PathBuf, String),
    #[error("etcd already holds {0} keys of a cluster\n  Use an empty etcd, or give --force to delete them.")]
    EtcdTaken(u64),
    #[error("API servers are running on this etcd\n  Stop them all, and if any was killed, wait 20 s.")]
    ServersRun,
    #[error("cannot move {0} aside: {1}\n  Check the folder's owner and its permissions.")]
    Aside(PathBuf, io::Error),
}
