//! Claims and the volumes behind them. No storage is touched here: nodes, and provisioners and resizers
//! outside, do that.
//!
//! The binder has a loop for claims, which makes bindings, and one for volumes, which ends them.

pub(crate) mod binder;
mod binding;
pub(crate) mod ephemeral;
pub(crate) mod expansion;
#[cfg(test)]
mod fixtures;
pub(crate) mod local;
mod migration;
mod promises;
pub(crate) mod reclaim;
mod recycle;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::core::v1::{PersistentVolume, Pod};
use setpoint_api::{Kind, names};
use setpoint_placement::volumes::claim_names;
use setpoint_placement::volumes::local::PROVISIONED_BY;
use setpoint_reconcile::{Cache, Client, Driver, Error, Index, Key};

use crate::Context;

/// When to look again at what a fresh read has shown and a cache has not. If it is gone before the cache lists again,
/// no change will ever tell.
pub(crate) const RECHECK: Duration = Duration::from_secs(2);
/// What the names of the plugins that are built into Kubernetes start with.
const IN_TREE: &str = "kubernetes.io/";

/// The pods that name each claim.
#[derive(Clone)]
pub(crate) struct Users(Index<Pod>);

impl Users {
    pub(crate) fn new(pods: &Cache<Pod>) -> Self {
        Self(pods.index(|pod| claim_keys(pod).map(|key| key.to_string()).collect()))
    }

    pub(crate) fn of(&self, claim: &Key) -> Vec<Arc<Pod>> {
        self.0.get(&claim.to_string())
    }
}

fn claim_keys(pod: &Pod) -> impl Iterator<Item = Key> {
    claim_names(pod).map(|name| Key::new(&pod.metadata.namespace, &name))
}

/// Where the claim that a volume points at is, or was.
fn claim_key(volume: &PersistentVolume) -> Option<Key> {
    volume.spec.claim_ref.as_ref().map(|claim| Key::new(&claim.namespace, &claim.name))
}

/// The volumes that point at each claim, by its key as text.
fn by_claim(volumes: &Cache<PersistentVolume>) -> Index<PersistentVolume> {
    volumes.index(|volume| claim_key(volume).iter().map(Key::to_string).collect())
}

/// Reads what a pointer leads to, as it is now. Pointers are not validated, so one may be no name at all.
async fn fresh<K: Kind>(client: &Client, key: &Key) -> Result<Option<Arc<K>>, Error> {
    let is_name = |text: &str| names::dns_subdomain(text).is_ok();
    if !is_name(key.name()) || K::RESOURCE.namespaced != is_name(key.namespace()) {
        return Ok(None);
    }
    Ok(client.get(key).await?.map(Arc::new))
}

fn binder_driver(context: &Context) -> Driver {
    context.driver_signing("persistent-volume-binder", "persistentvolume-controller")
}
