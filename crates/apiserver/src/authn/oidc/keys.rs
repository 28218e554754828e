//! An issuer's public keys. They are fetched when a token first needs them, and never at start-up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use setpoint_kinds::Problems;
use tokio::sync::{OwnedMutexGuard, Semaphore};
use tokio::time::Instant;

use super::file::Party;
use crate::BoxError;
use crate::authn::jwt::PublicKey;
use crate::outbound::Remote;

/// From the end of one fetch to the start of the next, since any stranger can ask for one.
const PAUSE: Duration = Duration::from_secs(1);
/// Older keys are fetched again in the background when they are used, so that a withdrawn one stops working.
const MAX_AGE: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(5);
/// Further requests that need a fetch are refused at once.
const MAX_WAITING: usize = 1024;
/// A token that names no key is tried with each.
const MAX_KEYS: usize = 256;

/// Where keys come from.
#[derive(PartialEq)]
pub(super) struct Place {
    pub(super) issuer: String,
    discovery_url: String,
    authorities: String,
}

pub(super) struct Keys {
    pub(super) place: Place,
    remote: Remote,
    /// With the time after which they are old. Reading them never waits for a fetch.
    held: Mutex<(Arc<[PublicKey]>, Option<Instant>)>,
    /// Locked for as long as a fetch runs.
    last: Arc<tokio::sync::Mutex<Option<Fetch>>>,
    waiting: Semaphore,
}

#[derive(Clone, Copy)]
struct Fetch {
    started: Instant,
    ended: Instant,
    succeeded: bool,
}

/// The cause is in the log, and not for strangers.
#[derive(Debug, thiserror::Error)]
#[error("its issuer's keys cannot be fetched now")]
pub(super) struct Unavailable;

#[derive(Deserialize)]
struct Discovery {
    issuer: String,
    jwks_uri: String,
}

impl Place {
    pub(super) fn of(party: &Party) -> Self {
        let discovery_url = match party.discovery_url.as_str() {
            "" => format!("{}/.well-known/openid-configuration", party.url.trim_end_matches('/')),
            given => given.into(),
        };
        Self { issuer: party.url.clone(), discovery_url, authorities: party.certificate_authority.clone() }
    }
}

impl Keys {
    /// `None` only after reporting a problem.
    pub(super) fn at(place: Place, at: &Problems) -> Option<Arc<Self>> {
        let made = Remote::trusting(&place.discovery_url, place.authorities.as_bytes());
        // A bad address has been reported under its own field.
        if let Err(cause) = &made
            && Remote::trusting(&place.discovery_url, &[]).is_ok()
        {
            at.at("certificateAuthority").forbidden(cause);
        }
        let (held, last, waiting) = (Mutex::default(), Arc::default(), Semaphore::new(MAX_WAITING));
        Some(Arc::new(Self { place, remote: made.ok()?, held, last, waiting }))
    }

    /// The keys of the last fetch that succeeded.
    pub(super) fn held(self: &Arc<Self>) -> Arc<[PublicKey]> {
        let (keys, old_after) = self.held.lock().clone();
        if old_after.is_some_and(|time| time <= Instant::now())
            && let Ok(last) = self.last.clone().try_lock_owned()
        {
            tokio::spawn(self.clone().fetch(last));
        }
        keys
    }

    /// The keys of a fetch that started after this call. All who wait share one.
    pub(super) async fn fresh(self: &Arc<Self>) -> Result<Arc<[PublicKey]>, Unavailable> {
        let (asked, _place) = (Instant::now(), self.waiting.try_acquire().or(Err(Unavailable))?);
        let last = self.last.clone().lock_owned().await;
        let succeeded = match *last {
            Some(fetch) if fetch.started > asked => fetch.succeeded,
            Some(fetch) if !fetch.succeeded && asked < fetch.ended + PAUSE => false,
            // In a task of its own, so that a caller who hangs up cannot cut it short and start another.
            _ => tokio::spawn(self.clone().fetch(last)).await.unwrap_or(false),
        };
        if succeeded { Ok(self.held.lock().0.clone()) } else { Err(Unavailable) }
    }

    /// Tells whether it succeeded. If not, the keys from before stay in use.
    async fn fetch(self: Arc<Self>, mut last: OwnedMutexGuard<Option<Fetch>>) -> bool {
        if let Some(before) = *last {
            tokio::time::sleep_until(before.ended + PAUSE).await;
        }
        let started = Instant::now();
        let outcome = self.download().await;
        let (ended, succeeded) = (Instant::now(), outcome.is_ok());
        match outcome {
            Ok(keys) => *self.held.lock() = (keys.into(), Some(ended + MAX_AGE)),
            // Once for each outage.
            Err(cause) if last.is_none_or(|before| before.succeeded) => {
                tracing::warn!("cannot fetch the keys of the token issuer {}: {cause}", self.place.issuer);
            }
            Err(cause) => tracing::debug!("still cannot fetch the keys of {}: {cause}", self.place.issuer),
        }
        *last = Some(Fetch { started, ended, succeeded });
        succeeded
    }

    async fn download(&self) -> Result<Vec<PublicKey>, BoxError> {
        let get = async |url| self.remote.get(url, TIMEOUT).await.map_err(|cause| format!("{url:?}: {cause}"));
        let discovery: Discovery = serde_json::from_slice(&get(&self.place.discovery_url).await?)
            .map_err(|cause| format!("its discovery document cannot be read: {cause}"))?;
        if discovery.issuer != self.place.issuer {
            return Err(format!("its discovery document is that of {:?}", discovery.issuer).into());
        }
        let keys = PublicKey::all_in_key_set(&get(&discovery.jwks_uri).await?)
            .map_err(|cause| format!("{:?}: {cause}", discovery.jwks_uri))?;
        if keys.len() > MAX_KEYS { Err(format!("it has more than {MAX_KEYS} keys").into()) } else { Ok(keys) }
    }
}
