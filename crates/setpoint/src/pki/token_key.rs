//! The key that signs the tokens of ServiceAccounts, unless a flag names one.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use setpoint_apiserver::TokenSigner;

use super::{PkiError, new_key};
use crate::files::{self, Outlives};

/// A new key that is not on disk yet. Saving it can share its wait with the rest of start-up.
#[must_use]
pub(crate) struct Unsaved {
    path: PathBuf,
    pem: String,
}

/// Loads the key in `folder`, or makes one. The caller holds the folder's lock, and saves a new key before it serves.
pub(crate) fn open(folder: &Path) -> Result<(TokenSigner, Option<Unsaved>), PkiError> {
    let path = folder.join("sa.key");
    let (signer, unsaved) = match files::read(&path) {
        Ok(pem) => (TokenSigner::from_pem(&pem), None),
        Err(cause) if cause.kind() == ErrorKind::NotFound => {
            let pem = new_key()?.serialize_pem();
            (TokenSigner::from_pem(pem.as_bytes()), Some(Unsaved { path: path.clone(), pem }))
        }
        Err(cause) => (Err(cause.into()), None),
    };
    Ok((signer.map_err(|cause| PkiError::TokenKey { path, cause: cause.to_string() })?, unsaved))
}

impl Unsaved {
    pub(crate) fn save(self) -> Result<(), PkiError> {
        Ok(files::replace(&self.path, self.pem.as_bytes(), Outlives::PowerCut)?)
    }
}
