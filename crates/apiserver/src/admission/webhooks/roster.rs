//! The webhooks of one kind of configuration, compiled when a write first needs them.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use setpoint_api::admissionregistration::v1::MutatingWebhookConfiguration;
use setpoint_api::json;
use setpoint_store::{Collection, Object, Revision};

use super::Hooks;
use super::hook::Hook;
use crate::error::ApiError;
use crate::outbound::Keyring;

pub(super) struct Roster {
    configurations: Collection,
    keyring: Keyring,
    /// A revision of the collection at which it had no webhook.
    empty_at: AtomicU64,
    compiled: Mutex<Compiled>,
}

#[derive(Default)]
struct Compiled {
    seen: Option<Revision>,
    /// By the configuration's name and revision. One that has not changed keeps its connections.
    by_source: HashMap<(String, Revision), Vec<Arc<Hook>>>,
    all: Hooks,
}

impl Roster {
    pub(super) fn new(configurations: Collection, keyring: Keyring) -> Self {
        Self { configurations, keyring, empty_at: AtomicU64::new(u64::MAX), compiled: Mutex::default() }
    }

    /// Whether it is known to be, which takes no lock.
    pub(super) fn is_empty(&self) -> bool {
        self.configurations.changed_at().get() == self.empty_at.load(Ordering::Relaxed)
    }

    pub(super) fn current(&self) -> Result<Hooks, ApiError> {
        let mut compiled = self.compiled.lock();
        // Read first, so that a change during the work below is not taken for seen.
        let changed_at = self.configurations.changed_at();
        if compiled.seen != Some(changed_at) {
            let (mut by_source, mut all) = (HashMap::new(), Vec::new());
            for stored in self.configurations.snapshot().range(None, None) {
                let source = (stored.name().to_owned(), stored.revision());
                let hooks = compiled.by_source.remove(&source).map_or_else(|| self.compile(&stored), Ok)?;
                all.extend_from_slice(&hooks);
                by_source.insert(source, hooks);
            }
            if all.is_empty() {
                self.empty_at.store(changed_at.get(), Ordering::Relaxed);
            }
            *compiled = Compiled { seen: Some(changed_at), by_source, all: all.into() };
        }
        Ok(compiled.all.clone())
    }

    fn compile(&self, stored: &Object) -> Result<Vec<Arc<Hook>>, ApiError> {
        let name = stored.name();
        // A validating webhook has a mutating one's fields, less one.
        let source: MutatingWebhookConfiguration = json::from_slice(stored.json())
            .map_err(|cause| ApiError::internal(format_args!("the webhooks of {name} cannot be read: {cause}")))?;
        Ok(source.webhooks.into_iter().map(|webhook| Arc::new(Hook::new(name, webhook, &self.keyring))).collect())
    }
}
