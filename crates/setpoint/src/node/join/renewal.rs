//! Replaces a joined node's certificate before it expires, while the node runs.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::Time;
use setpoint_reconcile::Client;

use super::credentials::Credentials;
use super::{JoinError, pause_after, request};
use crate::roles::NODE;

/// A timer does not count the time that a machine sleeps, so the clock is read at least this often.
const LONGEST_SLEEP: Duration = Duration::from_hours(1);

pub(super) struct Renewal {
    path: PathBuf,
    credentials: Credentials,
    transport: Arc<Mutex<kube::Client>>,
}

impl Renewal {
    pub(super) async fn new(path: PathBuf, credentials: Credentials) -> Result<Self, JoinError> {
        let transport = Arc::new(Mutex::new(credentials.connect_from(&path).await?.transport()));
        Ok(Self { path, credentials, transport })
    }

    /// A client that sends each request with the newest certificate.
    pub(super) fn client(&self) -> Client {
        let transport = self.transport.clone();
        let service = tower::service_fn(move |request| {
            let current = transport.lock().clone();
            async move { current.send(request).await }
        });
        Client::in_process(service, NODE)
    }

    /// For a certificate that has expired already. The server allows it if this node has been silent since.
    pub(super) async fn revive(path: &Path, credentials: Credentials) -> Result<Credentials, JoinError> {
        let (mut renewal, mut failures) = (Self::new(path.into(), credentials).await?, 0);
        loop {
            match renewal.renew().await {
                Ok(()) => return Ok(renewal.credentials),
                Err(JoinError::Api(error)) if error.code() == Some(401) => {
                    return Err(JoinError::Expired(renewal.credentials.expires));
                }
                // After a power cut, the servers may be starting too.
                Err(error) => tracing::warn!("cannot renew the node's expired certificate: {error}"),
            }
            tokio::time::sleep(pause_after(failures.min(4))).await;
            failures += 1;
        }
    }

    /// Returns only if the certificate has expired.
    pub(super) async fn run(mut self) -> JoinError {
        loop {
            let due = due(self.obtained(), self.credentials.expires, fastrand::f64());
            while Time::now() < due {
                tokio::time::sleep(due.since(Time::now()).min(LONGEST_SLEEP)).await;
            }
            for failures in 0.. {
                match self.renew().await {
                    Ok(()) => break,
                    // The server decides, since this machine's clock may be the wrong one.
                    Err(JoinError::Api(error))
                        if error.code() == Some(401) && Time::now() > self.credentials.expires =>
                    {
                        return JoinError::Expired(self.credentials.expires);
                    }
                    Err(error) => {
                        tracing::warn!(expires = %self.credentials.expires, "cannot renew the node's certificate: {error}")
                    }
                }
                tokio::time::sleep(pause_after(failures)).await;
            }
            // If every new certificate looks due, the clocks disagree, and more requests will not help.
            tokio::time::sleep(if self.credentials.expires <= Time::now() { LONGEST_SLEEP } else { Duration::ZERO })
                .await;
        }
    }

    async fn renew(&mut self) -> Result<(), JoinError> {
        let renewed = request::certify(&self.client(), &self.credentials.trusted, &self.credentials.name).await?;
        let transport = renewed.connect_from(&self.path).await?.transport();
        renewed.write(&self.path).await?;
        tracing::info!(expires = %renewed.expires, "renewed the node's certificate");
        (*self.transport.lock(), self.credentials) = (transport, renewed);
        Ok(())
    }

    /// The certificate's own start will not do, since signers backdate it.
    fn obtained(&self) -> Time {
        let written = std::fs::metadata(&self.path).and_then(|file| file.modified()).ok();
        let seconds = written.and_then(|written| written.duration_since(std::time::UNIX_EPOCH).ok());
        seconds
            .and_then(|seconds| Time::from_unix(seconds.as_secs().try_into().ok()?))
            .unwrap_or_else(Time::now)
            .min(Time::now())
    }
}

/// After 70 to 90% of the certificate's life, so that nodes that joined together do not all ask at once.
fn due(obtained: Time, expires: Time, chance: f64) -> Time {
    let seconds = expires.since(obtained).mul_f64(0.7 + 0.2 * chance).as_secs().max(1);
    obtained.plus_seconds(seconds.try_into().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn renewal_leaves_at_least_a_tenth_of_the_life() {
        let at = |seconds: i64| Time::from_unix(1_800_000_000 + seconds).unwrap();
        assert_eq!(due(at(0), at(1000), 0.0), at(700));
        assert_eq!(due(at(0), at(1000), 0.999), at(899));
        assert_eq!(due(at(50), at(0), 0.5), at(51));
    }
}
