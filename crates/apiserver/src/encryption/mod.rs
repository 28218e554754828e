//! Encryption at rest, with Kubernetes' configuration file and stored format.
//!
//! A value is sealed on its way to the disk and opened when its collection loads, so memory holds it in the clear. Each
//! object remembers its key, and a write that changes nothing else still moves it to the current one.

mod config;
mod key;

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use config::Rules;
use key::Key;
use ring::rand::{SystemRandom, generate};
use setpoint_store::{CodecError, Draft};

use crate::config_file::{ConfigError, ConfigFile};
use crate::reloaded::Reloaded;

const FLAG: &str = "--encryption-provider-config";
const OWN: &str = "the data folder's encryption keys";

/// The keys that objects are stored under. By default there are none.
#[derive(Clone, Default)]
pub struct Encryption {
    given: Option<Source>,
    /// The data folder's own. Beside `given`, they only open.
    own: Option<Arc<Rules>>,
}

#[derive(Clone)]
enum Source {
    Fixed(Arc<Rules>),
    Reloaded(Arc<Reloaded<Rules>>),
}

/// The keys of one resource.
#[derive(Default)]
pub(crate) struct Seal {
    encryption: Encryption,
    group: String,
    resource: String,
}

#[derive(Debug, thiserror::Error)]
enum SealError {
    #[error(
        "it is encrypted with {0}, which is not among its resource's keys\n  \
         Put that key back in the file of {FLAG}, or restore encryption.yaml in the data folder."
    )]
    MissingKey(String),
    #[error(
        "{0} does not open it\n  \
         Give that key the secret that it had when the object was written."
    )]
    WrongKey(String),
    #[error(
        "it is not encrypted, and its resource has no identity provider\n  \
         Add `- identity: {{}}` as the last provider in the file of {FLAG}."
    )]
    NotEncrypted,
    #[error("the system gave no random bytes to encrypt with")]
    NoRandomness,
}

impl Encryption {
    /// Reads the file of `--encryption-provider-config`, and with `reload`, follows its changes.
    pub fn from_file(path: &Path, reload: bool) -> Result<Self, ConfigError> {
        let file = ConfigFile::new(FLAG, path);
        let given = match reload {
            true => Source::Reloaded(Reloaded::new(file, Rules::reload)?.into()),
            false => Source::Fixed(Rules::read(&file)?.into()),
        };
        Ok(Self { given: Some(given), own: None })
    }

    /// Adds a file that counts in full unless another was given. In that case its keys still open what they sealed.
    pub fn add_own_file(&mut self, path: &Path) -> Result<(), ConfigError> {
        self.own = Some(Rules::read(&ConfigFile::new(OWN, path))?.into());
        Ok(())
    }

    /// The text of such a file, with a new key for Secrets.
    pub fn new_own_file() -> Result<String, ConfigError> {
        let secret = generate::<[u8; 32]>(&SystemRandom::new());
        let secret = secret.map_err(|_| ConfigError::of_flag(OWN, SealError::NoRandomness))?;
        // No other folder's key has this name, so a file that is lost or mixed up is reported as such.
        Ok(config::for_secrets(&format!("setpoint-{:08x}", fastrand::u32(..)), &secret.expose()))
    }

    /// Names the key that a `stored` value is sealed with, if no resource has that key.
    pub fn missing_key(&self, stored: &[u8]) -> Option<String> {
        let has_it =
            || self.rules().iter().chain(&self.own).any(|rules| rules.keys().any(|key| key.is_named_by(stored)));
        key::named_by(stored).filter(|_| !has_it())
    }

    pub(crate) fn of(&self, group: &str, resource: &str) -> Seal {
        Seal { encryption: self.clone(), group: group.into(), resource: resource.into() }
    }

    fn rules(&self) -> Option<Arc<Rules>> {
        match &self.given {
            Some(Source::Fixed(rules)) => Some(rules.clone()),
            Some(Source::Reloaded(rules)) => Some(rules.get()),
            None => self.own.clone(),
        }
    }
}

impl fmt::Debug for Encryption {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Encryption").finish_non_exhaustive()
    }
}

impl Seal {
    /// Of the key that seals now, or zero.
    pub(crate) fn stamp(&self) -> u64 {
        self.with_keys(|keys| keys.first().copied().flatten().map_or(0, |key| key.stamp))
    }

    pub(crate) fn close(&self, place: &str, plain: &Bytes) -> Result<Bytes, CodecError> {
        self.with_keys(|keys| match keys.first() {
            Some(Some(key)) => Ok(key.seal(place, plain).ok_or(SealError::NoRandomness)?.into()),
            _ => Ok(plain.clone()),
        })
    }

    /// `read` has a say in which key is right, since aescbc cannot tell.
    pub(crate) fn open(
        &self,
        place: &str,
        stored: Bytes,
        read: impl Fn(Bytes) -> Result<Draft, CodecError>,
    ) -> Result<Draft, CodecError> {
        self.with_keys(|keys| {
            let Some(name) = key::named_by(&stored) else {
                let is_allowed = keys.iter().any(Option::is_none);
                return if is_allowed { read(stored) } else { Err(SealError::NotEncrypted.into()) };
            };
            let own = self.encryption.own.iter().flat_map(|own| own.keys_of(&self.group, &self.resource));
            let mut error = SealError::MissingKey(name.clone());
            for key in keys.iter().copied().chain(own).flatten().filter(|key| key.is_named_by(&stored)) {
                // The reader's own error could quote a value.
                match key.open(place, &stored).and_then(|plain| read(plain.into()).ok()) {
                    Some(draft) => return Ok(Draft { stamp: key.stamp ^ draft.stamp, ..draft }),
                    None => error = SealError::WrongKey(name.clone()),
                }
            }
            Err(error.into())
        })
    }

    fn with_keys<T>(&self, work: impl FnOnce(&[Option<&Key>]) -> T) -> T {
        match self.encryption.rules() {
            Some(rules) => work(&rules.keys_of(&self.group, &self.resource)),
            None => work(&[None]),
        }
    }
}
