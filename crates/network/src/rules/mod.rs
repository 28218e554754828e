//! The nftables table `inet setpoint`: outbound NAT, Services, host ports and NetworkPolicy.
//!
//! ```text
//!          what is stale            pieces          the difference
//! watches ──────────────▶ planner ────────▶ table ────────────────▶ writer ─▶ nft
//! ```
//!
//! `base`, `nodes`, `services`, `host_ports` and `policy` are functions from objects to a piece of the table. The
//! table is a model that holds every piece, and yields one transaction with only what has changed.

mod admitted;
mod base;
mod endpoints;
mod flows;
mod groups;
mod health;
mod host_ports;
mod netlink;
mod nft;
mod nodes;
mod notices;
mod occupants;
mod planner;
mod policy;
mod services;
mod table;
#[cfg(test)]
pub(crate) mod tests;
mod text;
mod watches;
mod writer;

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;
use std::time::Duration;

use admitted::{Admitted, Entries, Entry, Files};
use nft::Nft;
use notices::Notices;
use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{Caches, Recorder};
use setpoint_runtime::{Error as Failure, HostPort, PodId, PodRules, async_trait, blocking};
pub(crate) use text::keyword;
use tokio::sync::{Notify, oneshot};
use watches::{Inbox, Watches};

use crate::Config;

/// How long a pod waits for its rules to come or go.
const PATIENCE: Duration = Duration::from_secs(20);
const NOT_YET: &str = "the nftables table waits for the first lists from the API server";

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(
        "the program nft was not found\n  Install the package nftables, or leave its work to other software with \
         --disable-network=nat,host-ports,services,policy."
    )]
    Missing,
    #[error("cannot run nft: {0}")]
    Run(io::Error),
    #[error("nft failed ({0}): {1}")]
    Refused(ExitStatus, String),
    #[error("cannot follow changes to nftables: {0}")]
    Notices(io::Error),
    #[error("cannot use the folder {0}: {1}")]
    Folder(PathBuf, io::Error),
}

/// `None` if every part that needs the table is turned off.
pub(crate) struct Rules(Option<Active>);

struct Active {
    config: Config,
    nft: Nft,
    notices: Notices,
    watches: Watches,
    recorder: Recorder,
    inbox: Arc<Inbox>,
    files: Files,
    admitted: Mutex<Entries>,
    /// Each is told how the writer's next round ends.
    waiting: Mutex<Vec<oneshot::Sender<Result<(), String>>>>,
    /// Tells the writer that somebody waits.
    urgent: Notify,
    trouble: Mutex<Option<String>>,
}

impl Rules {
    pub(crate) async fn new(config: &Config, caches: &Caches) -> Result<Self, Error> {
        let parts = config.parts;
        if !(parts.nat || parts.host_ports || parts.services || parts.policy) {
            if let Err(error) = reset().await {
                tracing::warn!(%error, "cannot look for an nftables table from an earlier run");
            }
            return Ok(Self(None));
        }
        let nft = Nft::find()?;
        let survey = nft.survey().await?;
        for table in &survey.blocking {
            tracing::warn!(table, "a firewall drops forwarded packets by default; let it accept the pods' range");
        }
        let folder = config.folder.join("admitted");
        let open = {
            let folder = folder.clone();
            move || Files::open(&folder, std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?.trim())
        };
        let (files, restored) = blocking(open).await.map_err(|error| Error::Folder(folder, error))?;
        let restored = restored.into_iter().map(|admitted| {
            (admitted.id.uid.clone(), Entry { admitted, settled: survey.has_our_table, restored: true, pod: None })
        });
        let inbox = Arc::default();
        Ok(Self(Some(Active {
            config: config.clone(),
            nft,
            notices: Notices::open().map_err(Error::Notices)?,
            watches: Watches::start(config, caches, &inbox),
            recorder: Recorder::core(caches.client().clone(), crate::COMPONENT, &config.node),
            inbox,
            files,
            admitted: Mutex::new(restored.collect()),
            waiting: Mutex::default(),
            urgent: Notify::new(),
            trouble: Mutex::new((!survey.has_our_table).then(|| NOT_YET.into())),
        })))
    }

    pub(crate) async fn run(&self) {
        if let Some(active) = &self.0 {
            writer::run(active).await;
        }
    }
}

#[async_trait]
impl PodRules for Rules {
    fn trouble(&self) -> Option<String> {
        self.0.as_ref()?.trouble.lock().clone()
    }

    async fn admit(&self, pod: &PodId, addresses: &[IpAddr], ports: &[HostPort]) -> Result<(), Failure> {
        let Some(active) = &self.0 else { return Ok(()) };
        let config = &active.config;
        let addresses: Vec<_> = addresses.iter().copied().filter(|own| !config.addresses.contains(own)).collect();
        if addresses.is_empty() {
            return Ok(());
        }
        let ports = if config.parts.host_ports { ports.to_vec() } else { Vec::new() };
        if let Some(objection) = ports.iter().find_map(host_ports::objection) {
            return Err(Failure::Refused(objection));
        }
        let admission = tokio::time::timeout(PATIENCE, active.admit(Admitted { id: pod.clone(), addresses, ports }));
        let late = || Err(self.trouble().unwrap_or_else(|| "the pod's packet rules wait for the API server".into()));
        admission.await.unwrap_or_else(|_| late()).map_err(Failure::Failed)
    }

    async fn release(&self, uid: &str) {
        let Some(active) = &self.0 else { return };
        let Some(entry) = active.admitted.lock().remove(uid) else { return };
        let _ = active.delete_files(vec![uid.into()]).await;
        if active.concerns(&entry.admitted) {
            // If this fails, the writer keeps trying.
            let _ = tokio::time::timeout(PATIENCE, active.written()).await;
        }
    }
}

impl Active {
    async fn admit(&self, admitted: Admitted) -> Result<(), String> {
        let uid = admitted.id.uid.clone();
        if let Some(entry) = self.admitted.lock().get_mut(&uid)
            && entry.settled
            && entry.admitted == admitted
        {
            entry.restored = false;
            return Ok(());
        }
        let displaced = self.enter(&admitted);
        let has_displaced = !displaced.is_empty();
        if has_displaced {
            let _ = self.delete_files(displaced).await;
        }
        if has_displaced || self.concerns(&admitted) {
            self.labels_known(&uid).await;
            self.written().await?;
        }
        let files = self.files.clone();
        let record = blocking(move || {
            if let Err(error) = host_ports::open_to_loopback(&admitted) {
                tracing::warn!(pod = admitted.id.name, %error, "a pod's host ports do not work on 127.0.0.1");
            }
            files.write(&admitted)
        });
        record.await.map_err(|error| format!("cannot record the pod's packet rules: {error}"))?;
        self.admitted.lock().entry(uid).and_modify(|entry| entry.settled = true);
        Ok(())
    }

    /// Notes a pod, and returns the UIDs of those that it proves gone by having their address.
    fn enter(&self, admitted: &Admitted) -> Vec<String> {
        let (mut entries, uid) = (self.admitted.lock(), &admitted.id.uid);
        let pod = entries.remove(uid).and_then(|entry| entry.pod);
        let shares = |entry: &Entry| entry.admitted.addresses.iter().any(|held| admitted.addresses.contains(held));
        let displaced = entries.extract_if(.., |_, entry| shares(entry)).map(|(uid, _)| uid).collect();
        entries.insert(uid.clone(), Entry { admitted: admitted.clone(), settled: false, restored: false, pod });
        displaced
    }

    /// Whether the pod may have rules of its own.
    fn concerns(&self, pod: &Admitted) -> bool {
        !pod.ports.is_empty() || !self.watches.has_no_policy()
    }

    /// The agent has a watch of its own, which can be ahead of ours.
    async fn labels_known(&self, uid: &str) {
        loop {
            let came = self.watches.pod_came.notified();
            if self.watches.has_no_policy() || self.watches.pods.iter().any(|pods| pods.with_uid(uid).is_some()) {
                return;
            }
            came.await;
        }
    }

    /// Waits until the kernel has the rules for the pods that are admitted now.
    async fn written(&self) -> Result<(), String> {
        let (sender, receiver) = oneshot::channel();
        self.inbox.note(|stale| stale.local = true);
        {
            let mut waiting = self.waiting.lock();
            waiting.retain(|waiter| !waiter.is_closed());
            waiting.push(sender);
        }
        self.inbox.filled.notify_one();
        self.urgent.notify_one();
        receiver.await.unwrap_or_else(|_| Err("the node is shutting down".into()))
    }

    /// The admitted pods, each with its object if that was ever seen. Call it only once the caches have synced.
    fn local_pods(&self) -> Vec<(Admitted, Option<Arc<Pod>>)> {
        let Some(pods) = &self.watches.pods else { return Vec::new() };
        let mut entries = self.admitted.lock();
        let gone = entries.extract_if(.., |uid, entry| {
            entry.pod = pods.with_uid(uid).or(entry.pod.take());
            entry.restored && pods.with_uid(uid).is_none_or(|pod| pod.is_finished())
        });
        let gone: Vec<_> = gone.map(|(uid, _)| uid).collect();
        if !gone.is_empty() {
            self.delete_files(gone);
        }
        entries.values().map(|entry| (entry.admitted.clone(), entry.pod.clone())).collect()
    }

    fn delete_files(&self, uids: Vec<String>) -> tokio::task::JoinHandle<()> {
        let files = self.files.clone();
        tokio::task::spawn_blocking(move || uids.iter().for_each(|uid| files.remove(uid)))
    }

    fn set_trouble(&self, trouble: Option<String>) {
        if std::mem::replace(&mut *self.trouble.lock(), trouble.clone()) != trouble
            && let Some(trouble) = trouble
        {
            tracing::error!("{trouble}; trying again");
        }
    }
}

/// Deletes the table. A host without nft has none of ours.
pub(crate) async fn reset() -> Result<Vec<String>, Error> {
    let Ok(nft) = Nft::find() else { return Ok(Vec::new()) };
    if !nft.survey().await?.has_our_table {
        return Ok(Vec::new());
    }
    nft.apply(table::REMOVE).await?;
    Ok(vec![format!("the nftables table inet {}", table::NAME)])
}
