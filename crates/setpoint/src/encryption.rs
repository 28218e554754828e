//! The data folder's own key for Secrets.

use std::path::Path;

use setpoint_apiserver::Encryption;

use crate::Error;
use crate::files::{self, Outlives};

pub(crate) const FILE: &str = "encryption.yaml";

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
