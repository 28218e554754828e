//! Serving the kinds that CustomResourceDefinitions add.
//!
//! One task, the [`keeper`], mirrors the stored definitions into a table and writes their status. A request for
//! anything custom first waits until the keeper has seen every definition that was acknowledged, so a new kind is
//! there for whoever has just created it.

mod cleanup;
mod convert;
mod defined;
pub(crate) mod keeper;
mod status;

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

pub(crate) use convert::Custom;
pub(crate) use defined::Defined;
use parking_lot::RwLock;
use setpoint_store::{Collection, Failure, Object, Revision};
use tokio::sync::watch;

use crate::registry::{Place, Served};

/// By group, and then by plural.
type Table = BTreeMap<String, BTreeMap<String, Arc<Defined>>>;

pub(crate) struct Definitions {
    records: Collection,
    table: RwLock<Table>,
    /// The table shows every definition up to this revision, with its status.
    settled: watch::Sender<Revision>,
}

impl Definitions {
    pub(crate) fn new(records: Collection) -> Self {
        Self { records, table: RwLock::default(), settled: watch::Sender::default() }
    }

    /// Whether `record` is still the stored definition.
    pub(crate) fn is_current(&self, record: &Object) -> bool {
        self.records.get("", record.name()).is_some_and(|stored| stored.revision() == record.revision())
    }

    /// Waits for the keeper, if it is behind.
    pub(crate) async fn settle(&self) {
        let wanted = self.records.changed_at();
        if *self.settled.borrow() < wanted {
            let _ = self.settled.subscribe().wait_for(|settled| *settled >= wanted).await;
        }
    }

    /// With `even_unserved`, it also finds a storage version that clients cannot use.
    pub(crate) async fn find(&self, address: [&str; 4], even_unserved: bool) -> Option<Arc<Served>> {
        self.settle().await;
        self.find_now(address, even_unserved)
    }

    /// The same, without waiting for the keeper.
    pub(crate) fn find_now(&self, address: [&str; 4], even_unserved: bool) -> Option<Arc<Served>> {
        let [group, version, plural, subresource] = address;
        let table = self.table.read();
        let defined = table.get(group)?.get(plural)?;
        let mut endpoints = defined.served.iter().chain(defined.storage.iter().filter(|_| even_unserved));
        endpoints.find(|it| it.resource().version == version && it.place.subresource == subresource).cloned()
    }

    /// A 404 would tell the garbage collector that the kind's objects are gone.
    pub(crate) fn check_loaded(&self, group: &str, plural: &str) -> Result<(), Failure> {
        self.table.read().get(group).and_then(|group| group.get(plural)?.unloaded.clone()).map_or(Ok(()), Err)
    }

    /// The own endpoint of a kind, in a version that is served.
    pub(crate) async fn find_kind(&self, api_version: &str, kind: &str) -> Option<Arc<Served>> {
        self.settle().await;
        let table = self.table.read();
        let mut endpoints = table.get(api_version.split_once('/')?.0)?.values().flat_map(|defined| &defined.served);
        endpoints.find(|it| it.place.subresource.is_empty() && it.shown_kind() == (api_version, kind)).cloned()
    }

    /// The definitions that are served, by group and plural.
    pub(crate) fn all(&self) -> Vec<Arc<Defined>> {
        let table = self.table.read();
        table.values().flat_map(BTreeMap::values).filter(|defined| !defined.served.is_empty()).cloned().collect()
    }

    /// By group, and in each with the preferred version first.
    pub(crate) fn places(&self) -> Vec<Arc<Place>> {
        let all = self.all();
        let mut places = Vec::from_iter(all.iter().flat_map(|it| &it.served).map(|served| served.place.clone()));
        places.sort_by(|one, other| order(one).cmp(&order(other)));
        places
    }
}

fn order(place: &Place) -> (&str, impl Ord) {
    (&place.resource.group, (Reverse(rank(&place.resource.version)), &place.resource.version))
}

/// Higher is better: stability, then the major number, then the minor. A name of any other form has none.
pub(crate) fn rank(version: &str) -> Option<(u8, u64, u64)> {
    let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
    let rest = version.strip_prefix('v')?;
    let unstable =
        [(0, "alpha"), (1, "beta")].into_iter().find_map(|(level, word)| Some((level, rest.split_once(word)?)));
    let (level, (major, minor)) = unstable.unwrap_or((2, (rest, "0")));
    Some((level, number(major)?, number(minor)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_rank_by_stability_and_then_by_number() {
        let best_first = ["v10", "v2", "v1", "v11beta2", "v10beta3", "v3beta1", "v12alpha1", "v11alpha2", "odd"];
        assert!(best_first.map(rank).is_sorted_by(|better, worse| better > worse));
        assert_eq!(["v", "v1beta", "vbeta1", "v1x"].map(rank), [None; 4]);
    }
}
