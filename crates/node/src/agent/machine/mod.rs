//! The node itself: its registration, status and Lease, what its pods use, and making room.
//!
//! ```text
//! health ───┐
//! eviction ─┼─▶ Facts ─▶ registration ─▶ Node      logs    rotation, and links for collectors
//! images ───┘                                      usage   measured when somebody asks
//! ```
//!
//! Each part is a loop of its own, so a slow disk or runtime holds up no heartbeat.

mod eviction;
mod health;
mod host;
mod images;
mod logs;
mod registration;
mod report;
mod settings;
mod storage;
mod usage;

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{ContainerStatus, Node, Pod};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_reconcile::Note;
use tokio::sync::{Notify, watch};

use self::host::Host;
use self::registration::Facts;
pub use self::settings::{Amount, Settings, Signal, Threshold};
use super::Context;
use super::pods::Pods;
use super::server::Endpoint;
use crate::telling::note;

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Machine(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    endpoint: Endpoint,
    facts: watch::Sender<Facts>,
    /// A folder on the runtime's disk. Empty until the runtime has answered.
    storage: Mutex<PathBuf>,
    images: Mutex<images::History>,
    samples: tokio::sync::Mutex<usage::Samples>,
}

/// What the node is short of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pressure {
    pub(super) memory: bool,
    pub(super) disk: bool,
    pub(super) processes: bool,
}

impl Machine {
    pub(super) fn new(context: &Arc<Context>, endpoint: Endpoint) -> Self {
        Self(Arc::new(Shared {
            context: Arc::clone(context),
            endpoint,
            facts: watch::Sender::default(),
            storage: Mutex::default(),
            images: Mutex::default(),
            samples: tokio::sync::Mutex::default(),
        }))
    }

    /// Never returns.
    pub(super) async fn run(&self, pods: &Pods) {
        // The first status is a true one, so a restart of the agent does not make a condition flicker.
        let mut contact = health::Contact::default();
        let (identity, _) = tokio::join!(blocking(|| Host::this().identity()), self.check_health(&mut contact));
        let mut strain = eviction::Strain::default();
        self.gauge(&mut strain).await;
        tokio::join!(
            blocking(|| Host::this().shield_agent()),
            self.report(identity),
            self.watch_health(contact),
            self.keep_room(pods, strain),
            self.hold_storage_limits(pods),
            self.keep_images(),
            self.keep_logs(pods),
        );
    }

    pub(super) fn pressure(&self) -> Pressure {
        self.0.facts.borrow().pressure
    }

    fn settings(&self) -> &Settings {
        &self.0.context.config.machine
    }

    /// Changes what the Node is to say.
    fn learn(&self, change: impl FnOnce(&mut Facts)) {
        self.0.facts.send_if_modified(|facts| {
            let before = facts.clone();
            change(facts);
            *facts != before
        });
    }

    /// Records an Event about the Node. `what` follows its name in a sentence.
    fn tell(&self, type_: &'static str, reason: &'static str, what: &str) {
        let node = Node { metadata: ObjectMeta::named("", &self.0.context.config.name), ..Node::default() };
        self.0.context.recorder.record(Note { type_, ..note(&node, reason, what) });
    }

    /// Is notified when a pod shows a container that it did not, or no longer shows one.
    fn container_changes(&self) -> Arc<Notify> {
        let changed = Arc::new(Notify::new());
        let notify = Arc::clone(&changed);
        self.0.context.pods.on_change(move |before, after| {
            let [before, after] = [before, after].map(|pod| pod.into_iter().flat_map(|pod| runs(pod)));
            if !before.map(|(id, _)| id).eq(after.map(|(id, _)| id)) {
                notify.notify_one();
            }
        });
        changed
    }
}

/// The newest run of each of a pod's containers that has had one, with its ID in the runtime.
fn runs(pod: &Pod) -> impl Iterator<Item = (&str, &ContainerStatus)> {
    let status = &pod.status;
    let all = [&status.init_container_statuses, &status.container_statuses, &status.ephemeral_container_statuses];
    let all = all.into_iter().flatten().filter_map(|status| Some((status.container_id.split_once("://")?.1, status)));
    // Others may write a status too, and both of these end up in paths.
    let is_plain = |text: &str| !text.contains('/') && !text.starts_with('.');
    all.filter(move |(id, status)| is_plain(id) && is_plain(&status.name))
}

/// Does `work` off Tokio's threads. At shutdown it may never be done.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(tokio::task::JoinError::try_into_panic) {
        Ok(outcome) => outcome,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        Err(Err(_cancelled)) => std::future::pending().await,
    }
}
