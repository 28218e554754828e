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
    /// The host's pods that count as gone, in the order of their keys.
    pub leaving: Vec<&'a Resident>,
    /// Other pods that count as here.
    pub coming: Vec<&'a Resident>,
}

impl<'a> Site<'a> {
    pub(crate) fn of(host: &'a Host) -> Self {
        Self { host, used: Cow::Borrowed(&host.used), leaving: Vec::new(), coming: Vec::new() }
    }

    /// The same without these of the host's pods.
    pub(crate) fn without(mut self, residents: impl IntoIterator<Item = &'a Resident>) -> Self {
        residents.into_iter().for_each(|resident| self.remove(resident));
        self
    }

    pub(crate) fn add(&mut self, nominee: &'a Resident) {
        self.used.to_mut().add(&nominee.load);
        self.coming.push(nominee);
    }

    pub(crate) fn remove(&mut self, resident: &'a Resident) {
        if let Err(position) = self.find_leaving(&resident.key) {
            self.used.to_mut().subtract(&resident.load);
            self.leaving.insert(position, resident);
        }
    }

    /// Undoes [`Self::remove`].
    pub(crate) fn restore(&mut self, resident: &Resident) {
        if let Ok(position) = self.find_leaving(&resident.key) {
            self.used.to_mut().add(&resident.load);
            self.leaving.remove(position);
        }
    }

    /// The pods that count as here.
    pub(crate) fn pods(&self) -> impl Iterator<Item = &'a Arc<Pod>> {
        let staying = self.host.residents.values().filter(|resident| !self.is_leaving(&resident.key));
        staying.map(|resident| &resident.pod).chain(self.coming.iter().map(|resident| &resident.pod))
    }

    pub(crate) fn is_leaving(&self, pod: &Key) -> bool {
        self.find_leaving(pod).is_ok()
    }

    /// How many more pods of some sort are here than on the host.
    pub(crate) fn surplus(&self, is_of_sort: impl Fn(&Resident) -> bool) -> i64 {
        let count = |residents: &[&Resident]| residents.iter().map(|&each| i64::from(is_of_sort(each))).sum::<i64>();
        count(&self.coming) - count(&self.leaving)
    }

    fn find_leaving(&self, pod: &Key) -> Result<usize, usize> {
        self.leaving.binary_search_by(|resident| resident.key.cmp(pod))
    }
}
