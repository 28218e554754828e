//! How one server brings up another with the same authority and keys.
//!
//! ```text
//! setpoint token --server:  keys, etcd's address ─ sealed ─▶ the Secret of a new bootstrap token
//! setpoint up --join:       hash ─▶ the authority ─▶ token ─▶ that Secret ─ opened ─▶ the data folder
//! ```
//!
//! The key of the seal is only in the printed command, so neither etcd nor a reader of Secrets gets the cluster's keys.

mod invite;
mod join;
mod parcel;

use std::path::PathBuf;

pub(crate) use invite::Invitation;
pub(crate) use join::join;
pub(crate) use parcel::SealKey;

/// In the Secret.
const FIELD: &str = "server-keys";
const NEW_COMMAND: &str = "Run `setpoint token --server` on a server, and here the command that it prints.";

#[derive(Debug, thiserror::Error)]
pub(crate) enum PeerError {
    #[error(
        "the cluster in {0} keeps its objects in that folder, so it can have only one server\n  \
         Move it to etcd first, with `setpoint backup` and `setpoint restore --etcd-servers`."
    )]
    NoEtcd(PathBuf),
    #[error(
        "a new server needs the keys in a data folder\n  Give --data-dir instead of --kubeconfig, on a server's machine."
    )]
    NoFolder,
    #[error("the data folder {0} has no authority to share\n  Give each server the same files by its flags instead.")]
    NoAuthority(PathBuf),
    #[error("the data folder {0} holds another cluster\n  Pick an empty folder with --data-dir.")]
    OtherCluster(PathBuf),
    #[error("the cluster has no keys for this token, which has expired or was made for a node\n  {NEW_COMMAND}")]
    NoParcel,
    #[error("--certificate-key does not open the cluster's keys\n  {NEW_COMMAND}")]
    WrongKey,
    #[error("cannot exchange the cluster's keys: {0}\n  Check that the cluster runs, and try again.")]
    Api(#[from] setpoint_reconcile::Error),
}
