//! Why a volume cannot be used, or a container not be described.

use std::io;
use std::path::{Path, PathBuf};

/// The text is for an Event or a pod's status.
#[derive(Debug, thiserror::Error)]
pub(in crate::agent) enum Error {
    #[error("MountVolume.SetUp failed for volume {0:?} : {1}")]
    Volume(String, Box<Error>),
    #[error("{kind} {name:?} not found")]
    Missing { kind: &'static str, name: String },
    #[error("{kind} {name:?} has no key {key:?}")]
    MissingKey { kind: &'static str, name: String, key: String },
    #[error("the API server has not sent {0} yet")]
    Late(String),
    #[error("cannot get {what}: {source}")]
    Api { what: String, source: setpoint_reconcile::Error },
    #[error("{0} is not supported by this node")]
    Unsupported(String),
    #[error("{0}")]
    Invalid(String),
    #[error("cannot {action} {}: {source}", path.display())]
    File { action: &'static str, path: PathBuf, source: io::Error },
}

impl Error {
    /// The name of the object that lacks a key, if that is the cause.
    pub(in crate::agent) fn lacking_key(&self) -> Option<&str> {
        match self {
            Self::Volume(_, cause) => cause.lacking_key(),
            Self::MissingKey { name, .. } => Some(name),
            _ => None,
        }
    }
}

/// Says which step failed, and on which file.
pub(in crate::agent) trait During<T> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error>;
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, action: &'static str, path: &Path) -> Result<T, Error> {
        self.map_err(|source| Error::File { action, path: path.to_owned(), source: source.into() })
    }
}
