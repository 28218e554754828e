//! The key by which the API server recognises the port.

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::{fs, io};

use rcgen::KeyPair;

use super::Error;

const KEY_FILE: &str = "serving.key";

/// A lost or damaged key is replaced, since the Node then names the new one. So it needs no sync.
pub(super) fn kept_in(folder: &Path) -> Result<KeyPair, Error> {
    let path = folder.join(KEY_FILE);
    if let Some(key) = fs::read_to_string(&path).ok().and_then(|pem| KeyPair::from_pem(&pem).ok()) {
        return Ok(key);
    }
    let make = || -> io::Result<KeyPair> {
        let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).map_err(io::Error::other)?;
        fs::create_dir_all(folder)?;
        let mut file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(&path)?;
        file.write_all(key.serialize_pem().as_bytes()).map(|()| key)
    };
    make().map_err(|cause| Error::Key { path, cause })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_key_is_kept_until_it_is_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let key = || kept_in(folder.path()).unwrap().public_key_pem();
        let first = key();
        assert_eq!(key(), first);
        fs::write(folder.path().join(KEY_FILE), "").unwrap();
        assert_ne!(key(), first);
    }
}
