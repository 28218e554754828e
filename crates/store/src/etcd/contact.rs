//! The first calls to etcd: whether it is there, whether it will do, and where it stands.

use std::sync::mpsc;
use std::time::Duration;

use setpoint_etcd::messages::{RangeRequest, ResponseHeader};
use setpoint_etcd::{Client, Endpoint, Error, Health};
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::time::Instant;

use super::PATIENCE;
use crate::OpenError;

/// After a restore it holds the offset of revisions, in digits. During one it holds anything else.
pub(super) const RESTORED: &str = "/registry/setpoint/restored";
/// Older ones may report a watch's progress before its events, which would make reads stale.
const OLDEST: [u32; 3] = [3, 5, 13];
/// etcd may be starting beside this server.
const WAIT: Duration = Duration::from_secs(15);

/// How to reach etcd.
#[derive(Clone, Debug)]
pub struct EtcdSettings {
    /// Its members.
    pub endpoints: Vec<Endpoint>,
    /// For those that are `https`.
    pub tls: Option<rustls::ClientConfig>,
    /// History older than this is compacted, by whichever server comes first. With zero, this one never does it.
    pub compaction_interval: Duration,
}

pub(super) struct Contact {
    pub(super) threads: Threads,
    pub(super) client: Client,
    pub(super) revision: i64,
    /// `None` if a restore has not finished.
    pub(super) offset: Option<u64>,
}

impl Contact {
    pub(super) fn make(settings: &EtcdSettings) -> Result<Self, OpenError> {
        let threads = Threads::start().map_err(OpenError::Thread)?;
        let client = Client::new(&settings.endpoints, settings.tls.clone(), threads.handle().clone());
        let client = client.ok_or_else(|| OpenError::NoEtcd("no member is named".into()))?;
        let (revision, offset) = threads.wait(greet(client.clone()))?;
        Ok(Self { threads, client, revision, offset })
    }
}

async fn greet(client: Client) -> Result<(i64, Option<u64>), OpenError> {
    let began = Instant::now();
    loop {
        let members = client.health().await;
        members.iter().try_for_each(vet)?;
        let is_late = began.elapsed() > WAIT;
        if members.iter().all(|member| member.status.is_err()) {
            if is_late {
                let causes = members.iter().filter_map(|member| Some(member.status.as_ref().err()?.to_string()));
                return Err(OpenError::NoEtcd(Vec::from_iter(causes).join("; ")));
            }
            tokio::time::sleep(Duration::from_millis(200)).await;
            continue;
        }
        match client.read(&RangeRequest::of_key(RESTORED), PATIENCE).await {
            Ok(reply) => {
                let digits = reply.kvs.first().map_or(&b"0"[..], |entry| &entry.value);
                let offset = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<u64>().ok());
                return Ok((ResponseHeader::revision_in(&reply.header), offset.filter(|it| *it < 1 << 62)));
            }
            Err(Error::Unreachable(_)) if !is_late => {}
            Err(error) => return Err(OpenError::NoEtcd(error.to_string())),
        }
    }
}

fn vet(Health { endpoint, status }: &Health) -> Result<(), OpenError> {
    match status {
        Ok(status) if !is_supported(&status.version) => {
            Err(OpenError::OldEtcd { member: endpoint.to_string(), version: status.version.clone() })
        }
        Err(error @ Error::OtherCluster(_)) => Err(OpenError::NoEtcd(error.to_string())),
        _ => Ok(()),
    }
}

fn is_supported(version: &str) -> bool {
    version.split(['.', '-']).map_while(|part| part.parse::<u32>().ok()).ge(OLDEST)
}

/// A runtime of the store's own, so that neither a busy server nor a caller that blocks holds up its connections.
pub(super) struct Threads {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Threads {
    /// One may be decoding while the other reads.
    fn start() -> std::io::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(2).thread_name("store-etcd").enable_all().build()?;
        Ok(Self { handle: runtime.handle().clone(), runtime: Some(runtime) })
    }

    pub(super) fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Blocks any thread but these.
    pub(super) fn wait<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> T {
        let (sender, outcome) = mpsc::sync_channel(1);
        self.handle.spawn(async move { sender.send(work.await).ok() });
        outcome.recv().expect("the runtime outlives this call, and the work does not panic")
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn versions_compare_as_numbers() {
        let versions = ["3.4.37", "3.5.9", "3.5", "", "3.5.13", "3.5.100", "3.6.0-rc.1", "4.0.0"];
        assert_eq!(versions.map(super::is_supported), [false, false, false, false, true, true, true, true]);
    }
}
