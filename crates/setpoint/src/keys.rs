//! The files that make a data folder one cluster's: its authorities, and the keys of its tokens and its encryption.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use crate::files::{self, Outlives, WriteError};
use crate::notes::Notes;

/// A copy of the file of `--encryption-provider-config`. It counts as that flag, where the flag is not given.
pub(crate) const GIVEN: &str = "encryption-provider-config.yaml";
pub(crate) const NAMES: [&str; 7] =
    ["ca.key", "ca.crt", "sa.key", "front-proxy-ca.key", "front-proxy-ca.crt", crate::encryption::FILE, GIVEN];

/// Each file's content, by its name.
pub(crate) type Keys = BTreeMap<String, Vec<u8>>;

#[derive(Debug, thiserror::Error)]
#[error("cannot read {0}: {1}\n  Run this as the user that the server runs as, and check that the file is there.")]
pub(crate) struct ReadError(PathBuf, io::Error);

pub(crate) fn read_one(path: &Path) -> Result<Vec<u8>, ReadError> {
    files::read(path).map_err(|cause| ReadError(path.into(), cause))
}

/// Those that the server in `folder` has.
pub(crate) fn gather(folder: &Path, notes: &Notes) -> Result<Keys, ReadError> {
    let mut keys = Keys::new();
    for name in NAMES {
        match read_one(&folder.join(name)) {
            Err(ReadError(path, cause)) if cause.kind() == ErrorKind::NotFound && !path.is_symlink() => {}
            content => drop(keys.insert(name.into(), content?)),
        }
    }
    if let Some(given) = &notes.keys {
        keys.insert(GIVEN.into(), read_one(given)?);
    }
    Ok(keys)
}

/// Only names from `allowed` are written, whatever `keys` holds. The caller holds the folder's lock.
pub(crate) fn place(folder: &Path, keys: &Keys, allowed: &[&str]) -> Result<(), WriteError> {
    let mut present = allowed.iter().filter_map(|name| Some((folder.join(name), keys.get(*name)?)));
    present.try_for_each(|(path, content)| files::replace(&path, content, Outlives::PowerCut))
}
