//! Where events end up.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use parking_lot::Mutex;
use setpoint_api::MicroTime;

use super::API_VERSION;
use super::file::LogFile;
use crate::BoxError;
use crate::outbound::Remote;

const CALL_TIMEOUT: Duration = Duration::from_secs(30);
/// How often a batch is sent again, each time after half as long again.
const RETRIES: usize = 4;

#[derive(Clone)]
pub(super) enum Destination {
    Output,
    /// The lock is held while old files are tidied.
    File(Arc<(LogFile, Mutex<()>)>),
    /// Without a `backoff` it is tried once.
    Webhook {
        remote: Remote,
        backoff: Option<Duration>,
    },
}

impl Destination {
    pub(super) fn name(&self) -> &'static str {
        if matches!(self, Self::Webhook { .. }) { "the audit webhook" } else { "the audit log" }
    }

    pub(super) async fn deliver(&self, events: Vec<Vec<u8>>) -> Result<(), BoxError> {
        match self.clone() {
            Self::Output => blocking(move || io::stdout().write_all(&[&events.join(&b'\n')[..], b"\n"].concat())).await,
            Self::File(log) => {
                if blocking(move || log.0.append(events.iter().map(Vec::as_slice), now())).await? {
                    self.tidy();
                }
                Ok(())
            }
            Self::Webhook { remote, backoff } => post(&remote, backoff, &events).await,
        }
    }

    /// In the background, since compressing takes seconds.
    pub(super) fn tidy(&self) {
        let Self::File(log) = self.clone() else { return };
        tokio::task::spawn_blocking(move || {
            let _alone = log.1.lock();
            if let Err(error) = log.0.tidy(now()) {
                tracing::warn!(%error, "cannot tidy the old audit logs");
            }
        });
    }
}

async fn post(remote: &Remote, backoff: Option<Duration>, events: &[Vec<u8>]) -> Result<(), BoxError> {
    let head = format!(r#"{{"kind":"EventList","apiVersion":"{API_VERSION}","metadata":{{}},"items":["#);
    let list = Bytes::from([head.as_bytes(), &events.join(&b','), b"]}"].concat());
    let mut pauses = std::iter::successors(backoff, |pause| pause.checked_add(*pause / 2)).take(RETRIES);
    loop {
        let Err(error) = remote.post(list.clone(), CALL_TIMEOUT).await else { return Ok(()) };
        match pauses.next().filter(|_| error.is_transient()) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => return Err(error.without_body().into()),
        }
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> Result<T, BoxError> {
    Ok(tokio::task::spawn_blocking(work).await??)
}

fn now() -> Timestamp {
    Timestamp::from_microsecond(MicroTime::now().unix_micros()).unwrap_or_default()
}
