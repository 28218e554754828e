//! Finds, on one node, a volume for each claim that waits for the scheduler: a free one, or else one to be made.

use std::sync::Arc;

use setpoint_api::core::v1::{Node, PersistentVolume, PersistentVolumeClaim, TopologySelectorTerm};
use setpoint_api::storage::v1::{CSIStorageCapacity, StorageClass};
use setpoint_api::{Quantity, Selector};
use setpoint_placement::volumes::{NO_PROVISIONER, Wants, capacity};
use setpoint_reconcile::Key;

use super::nearby::{Nearby, Pins};
use super::reach::{self, Reach};
use super::stock::Stock;

/// What one class has to give, by size and then by the text of its key.
#[derive(Default)]
pub(super) struct Supply {
    free: Nearby<(Quantity, String), (Arc<PersistentVolume>, Reach)>,
    /// The pools that a driver reports, each with the nodes that it serves.
    pools: Nearby<(Quantity, String), Selector>,
}

impl Supply {
    pub(super) fn add_volume(&mut self, volume: &Arc<PersistentVolume>) {
        let key = (capacity(volume), volume.metadata.name.clone());
        self.free.insert(&reach::pins(volume), key, (Arc::clone(volume), Reach::of(volume)));
    }

    pub(super) fn remove_volume(&mut self, volume: &PersistentVolume) {
        self.free.remove(&reach::pins(volume), &(capacity(volume), volume.metadata.name.clone()));
    }

    pub(super) fn add_capacity(&mut self, pool: &CSIStorageCapacity) {
        let nodes = pool.node_topology.as_deref().and_then(|nodes| Selector::try_from(nodes).ok());
        if let Some((key, nodes)) = pool_key(pool).zip(nodes) {
            self.pools.insert(&pool_pins(pool), key, nodes);
        }
    }

    pub(super) fn remove_capacity(&mut self, pool: &CSIStorageCapacity) {
        if let Some(key) = pool_key(pool) {
            self.pools.remove(&pool_pins(pool), &key);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.free.is_empty() && self.pools.is_empty()
    }
}

/// Sorts by the largest volume that the pool can make.
fn pool_key(pool: &CSIStorageCapacity) -> Option<(Quantity, String)> {
    Some((pool.maximum_volume_size.or(pool.capacity)?, Key::of(pool).to_string()))
}

fn pool_pins(pool: &CSIStorageCapacity) -> Pins<'_> {
    let label = pool.node_topology.as_ref().and_then(|nodes| nodes.match_labels.iter().next());
    Vec::from_iter(label.map(|(key, value)| (key.as_str(), value.as_str())))
}

/// A claim that waits for the scheduler.
pub(super) struct Open<'a> {
    claim: &'a Arc<PersistentVolumeClaim>,
    class: &'a StorageClass,
    stock: &'a Stock,
    wants: Wants<'a>,
    supply: Option<&'a Supply>,
    /// Sorts before all that is large enough.
    pub floor: (Quantity, String),
    no_volume: String,
    no_room: String,
}

impl<'a> Open<'a> {
    pub(super) fn new(claim: &'a Arc<PersistentVolumeClaim>, class: &'a StorageClass, stock: &'a Stock) -> Self {
        let (wants, name) = (Wants::of(claim), &claim.metadata.name);
        Self {
            supply: stock.supplies.get(&class.metadata.name),
            floor: (wants.size(), String::new()),
            no_volume: format!("node(s) didn't find available persistent volumes to bind (claim {name})"),
            no_room: format!("node(s) did not have enough free storage (claim {name})"),
            claim,
            class,
            stock,
            wants,
        }
    }

    fn smallest_free(&self, node: &Node, taken: &[&str]) -> Option<&'a Arc<PersistentVolume>> {
        let found = self.supply?.free.least(node, &self.floor, |(volume, reach)| {
            let name = &volume.metadata.name;
            !taken.contains(&name.as_str())
                && !self.stock.promised.contains_key(name)
                && self.wants.may_take(volume)
                && reach.unmet(node).is_none()
        });
        found.map(|(volume, _)| volume)
    }

    fn can_provision(&self, node: &Node) -> Result<(), &str> {
        let StorageClass { provisioner, allowed_topologies: allowed, .. } = self.class;
        let serves = |nodes: &Selector| nodes.matches(&node.metadata.labels);
        let has_room = || self.supply.is_some_and(|supply| supply.pools.least(node, &self.floor, serves).is_some());
        if provisioner == NO_PROVISIONER || !(allowed.is_empty() || allowed.iter().any(|term| is_within(node, term))) {
            Err(&self.no_volume)
        } else if self.stock.metered.contains(provisioner) && !has_room() {
            Err(&self.no_room)
        } else {
            Ok(())
        }
    }
}

fn is_within(node: &Node, term: &TopologySelectorTerm) -> bool {
    let labels = &term.match_label_expressions;
    !labels.is_empty()
        && labels.iter().all(|it| node.metadata.labels.get(&it.key).is_some_and(|value| it.values().contains(value)))
}

/// Tells `settled` of each claim and its free volume, if it has one. Ends with the words for the first that has no way.
pub(super) fn settle<'a>(
    claims: &'a [Open],
    node: &Node,
    mut settled: impl FnMut(&Arc<PersistentVolumeClaim>, Option<&Arc<PersistentVolume>>),
) -> Result<(), &'a str> {
    let mut taken = Vec::new();
    for open in claims {
        let volume = open.smallest_free(node, &taken);
        match volume {
            Some(volume) if claims.len() > 1 => taken.push(volume.metadata.name.as_str()),
            Some(_) => {}
            None => open.can_provision(node)?,
        }
        settled(open.claim, volume);
    }
    Ok(())
}
