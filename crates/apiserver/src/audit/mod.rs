//! The audit log: who asked for what, and what came of it, in Kubernetes' policy and event formats.
//!
//! Each request has a [`Trail`]. The policy says how much of it is recorded, and each sink takes the events to a file
//! or a webhook.

mod destination;
mod event;
mod file;
mod objects;
mod policy;
mod sink;
mod trail;

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use destination::Destination;
pub use file::AuditRotation;
use file::LogFile;
use futures_util::future::join_all;
use policy::Policy;
use sink::Sink;
pub use sink::{AuditBatching, AuditDelivery};
pub(crate) use trail::{AUDIT_ID, Trail, shown_in_logs};

use crate::config_file::{ConfigError, ConfigFile};
use crate::outbound::Remote;

const API_VERSION: &str = "audit.k8s.io/v1";
/// How long the queued events get at shutdown.
const FLUSH: Duration = Duration::from_secs(5);

/// What is recorded, and where. By default nothing is.
#[derive(Clone, Default)]
pub struct Audit {
    policy: Arc<Policy>,
    /// Each with whether it takes text, and not JSON.
    outputs: Vec<(Destination, AuditDelivery, bool)>,
}

impl Audit {
    /// Reads the file of `--audit-policy-file`.
    pub fn from_policy(path: &Path) -> Result<Self, ConfigError> {
        Ok(Self { policy: Policy::read(&ConfigFile::new("--audit-policy-file", path))?.into(), outputs: Vec::new() })
    }

    /// Adds the log of `--audit-log-path`, where `-` is standard output. `is_text` asks for the legacy format.
    pub fn add_log(
        &mut self,
        path: &Path,
        is_text: bool,
        rotation: AuditRotation,
        delivery: AuditDelivery,
    ) -> Result<(), ConfigError> {
        let destination = if path == "-" {
            Destination::Output
        } else {
            let unusable = |cause| ConfigFile::new("--audit-log-path", path).error(cause);
            Destination::File(Arc::new((LogFile::create(path, rotation).map_err(unusable)?, Default::default())))
        };
        self.outputs.push((destination, delivery, is_text));
        Ok(())
    }

    /// Adds the webhook of `--audit-webhook-config-file`. A batch that fails is first tried again after `backoff`.
    pub fn add_webhook(&mut self, path: &Path, backoff: Duration, delivery: AuditDelivery) -> Result<(), ConfigError> {
        let remote = Remote::from_kubeconfig(&ConfigFile::new("--audit-webhook-config-file", path))?;
        let backoff = delivery.batching.is_some().then_some(backoff);
        self.outputs.push((Destination::Webhook { remote, backoff }, delivery, false));
        Ok(())
    }
}

impl fmt::Debug for Audit {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Audit").finish_non_exhaustive()
    }
}

/// An [`Audit`] at work.
pub(crate) struct Auditor {
    policy: Arc<Policy>,
    sinks: Vec<Sink>,
}

impl Auditor {
    /// `None` if events would go nowhere.
    pub(crate) fn start(audit: &Audit) -> Option<Arc<Self>> {
        let outputs = audit.outputs.iter().cloned();
        let sinks = Vec::from_iter(outputs.map(|(place, delivery, is_text)| Sink::start(place, delivery, is_text)));
        (!sinks.is_empty()).then(|| Self { policy: audit.policy.clone(), sinks }.into())
    }

    pub(crate) async fn flush(&self) {
        if tokio::time::timeout(FLUSH, join_all(self.sinks.iter().map(Sink::flush))).await.is_err() {
            tracing::error!("some audit events were not delivered within {FLUSH:?} of the stop, and are lost");
        }
    }
}
