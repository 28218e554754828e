//! A node as it is, or as it would be with other pods on it.

use std::borrow::Cow;
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use crate::hosts::{Host, Resident, Usage};

/// What a filter looks at. Preemption asks about a node without some of its pods, and a nomination holds room for a
/// pod that is not there yet; neither touches the [`Host`].
pub(crate) struct Site<'a> {
    pub host: &'a Host,
    pub used: Cow<'a, Usage>,
    /// The host's pods that count as gone.
    pub leaving: Vec<&'a Resident>,
    /// Other pods that count as here.
    pub coming: Vec<&'a Resident>,
}

impl<'a> Site<'a> {
    pub(crate) fn of(host: &'a Host) -> Self {
        Self { host, used: Cow::Borrowed(&host.used), leaving: Vec::new(), coming: Vec::new() }
    }

    /// The pods that count as here.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        let staying = self.host.residents.values().filter(|resident| !self.is_leaving(&resident.key));
        staying.chain(self.coming.iter().copied()).map(|resident| &resident.pod)
    }

    pub(crate) fn is_leaving(&self, pod: &Key) -> bool {
        self.leaving.iter().any(|resident| resident.key == *pod)
    }
}
