//! The data folder's own key for Secrets.

use std::path::Path;

use setpoint_apiserver::Encryption;
use setpoint_store::Record;

use crate::files::{self, Outlives};
use crate::notes::Notes;
use crate::{Error, keys};

pub(crate) const FILE: &str = "encryption.yaml";

#[derive(Debug, thiserror::Error)]
#[error(
    "{object} is encrypted with {key}, which the data folder does not have\n  \
     Put {FILE} back, or start the server with --encryption-provider-config."
)]
pub(crate) struct MissingKey {
    object: String,
    key: String,
}

/// The keys that the server in `folder` last started with.
pub(crate) fn of_folder(folder: &Path, notes: &Notes) -> Result<Encryption, Error> {
    let given = notes.keys.clone().or_else(|| Some(folder.join(keys::GIVEN)).filter(|copy| copy.exists()));
    let mut encryption = given.map(|path| Encryption::from_file(&path, false)).transpose()?.unwrap_or_default();
    add_own_keys(&mut encryption, folder, false).map(|()| encryption)
}

pub(crate) fn check(keys: &Encryption, record: &Record) -> Result<(), MissingKey> {
    keys.missing_key(&record.value).map_or(Ok(()), |key| Err(MissingKey { object: record.key.clone(), key }))
}

/// Adds the folder's keys, if it has any. With `makes_key` it gets one. The caller holds the folder's lock.
pub(crate) fn add_own_keys(encryption: &mut Encryption, folder: &Path, makes_key: bool) -> Result<(), Error> {
    let path = folder.join(FILE);
    // A link to a drive that is not mounted must not be replaced.
    if path.symlink_metadata().is_err() {
        if !makes_key {
            return Ok(());
        }
        let text = Encryption::new_own_file()?;
        files::replace(&path, text.as_bytes(), Outlives::PowerCut)?;
    }
    Ok(encryption.add_own_file(&path)?)
}
