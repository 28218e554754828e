//! The nodes, each with running totals of what its pods take.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Key;

use crate::demand::Load;
use crate::resources::Resources;
use crate::rules::HostPort;

/// The sum of the loads on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub requests: Resources,
    pub ports: Vec<HostPort>,
    /// How many pods each controller has here.
    pub controllers: BTreeMap<u64, u32>,
}

impl Usage {
    fn add(&mut self, load: &Load) {
        self.requests.add(&load.requests);
        self.ports.extend_from_slice(&load.ports);
        if let Some(controller) = load.controller {
            *self.controllers.entry(controller).or_default() += 1;
        }
    }

    fn subtract(&mut self, load: &Load) {
        self.requests.subtract(&load.requests);
        for port in &load.ports {
            if let Some(position) = self.ports.iter().position(|held| held == port) {
                self.ports.swap_remove(position);
            }
        }
        if let Some(controller) = load.controller
            && let Some(count) = self.controllers.remove(&controller)
            && count > 1
        {
            self.controllers.insert(controller, count - 1);
        }
    }
}

/// A pod that counts against a node.
pub(crate) struct Resident {
    pub key: Key,
    pub pod: Arc<Pod>,
}

/// A node, as the rules see it.
pub(crate) struct Host {
    pub node: Arc<Node>,
    pub allocatable: Resources,
    pub used: Usage,
    pub residents: BTreeMap<Key, Resident>,
    /// When it last changed in a way that could let in a pod that it had turned away.
    opened: Epoch,
}

/// Counts the changes that could make room for a pod, or change why there is none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Epoch(u64);

/// Every node, in a dense list that is quick to walk.
#[derive(Default)]
pub(crate) struct Hosts {
    list: Vec<Host>,
    positions: HashMap<String, usize>,
    /// Pods can be bound to a node that is not there yet, or no longer. They count if it appears.
    absent: HashMap<String, Usage>,
    /// Each host's name, under its `opened`.
    openings: BTreeMap<Epoch, String>,
    epoch: Epoch,
}

impl Hosts {
    pub(crate) fn all(&self) -> &[Host] {
        &self.list
    }

    pub(crate) fn epoch(&self) -> Epoch {
        self.epoch
    }

    /// The only hosts that could take a pod that fitted nowhere at `epoch`.
    pub(crate) fn opened_after(&self, epoch: Epoch) -> impl Iterator<Item = &Host> {
        let names = self.openings.range(Epoch(epoch.0 + 1)..).map(|(_, name)| name);
        names.filter_map(|name| self.get(name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Host> {
        self.list.get(*self.positions.get(name)?)
    }

    /// Adds or updates a node. The epoch moves only if a rule looks at what changed, so never for a heartbeat.
    pub(crate) fn put(&mut self, node: Arc<Node>) {
        let name = node.metadata.name.clone();
        let allocatable = Resources::from(&node.status.allocatable);
        if let Some(host) = self.get_mut(&name) {
            let same = host.allocatable == allocatable
                && host.node.metadata.labels == node.metadata.labels
                && host.node.spec.taints == node.spec.taints
                && host.node.spec.unschedulable == node.spec.unschedulable;
            (host.node, host.allocatable) = (node, allocatable);
            if same {
                return;
            }
        } else {
            let used = self.absent.remove(&name).unwrap_or_default();
            self.positions.insert(name.clone(), self.list.len());
            self.list.push(Host { node, allocatable, used, residents: BTreeMap::new(), opened: Epoch::default() });
        }
        self.open(&name);
    }

    pub(crate) fn remove(&mut self, name: &str) {
        let Some(position) = self.positions.remove(name) else { return };
        let host = self.list.swap_remove(position);
        if let Some(moved) = self.list.get(position) {
            self.positions.insert(moved.node.metadata.name.clone(), position);
        }
        self.openings.remove(&host.opened);
        if host.used.requests.pods > 0 {
            self.absent.insert(name.into(), host.used);
        }
        self.epoch.0 += 1;
    }

    /// Counts a pod against a node.
    pub(crate) fn charge(&mut self, name: &str, load: &Load) {
        match self.get_mut(name) {
            Some(host) => host.used.add(load),
            None => self.absent.entry(name.into()).or_default().add(load),
        }
    }

    /// Undoes [`Self::charge`].
    pub(crate) fn release(&mut self, name: &str, load: &Load) {
        if let Some(host) = self.get_mut(name) {
            host.used.subtract(load);
            self.open(name);
        } else if let Some(used) = self.absent.get_mut(name) {
            used.subtract(load);
            if used.requests.pods == 0 {
                self.absent.remove(name);
            }
        }
    }

    fn open(&mut self, name: &str) {
        let epoch = Epoch(self.epoch.0 + 1);
        let Some(host) = self.get_mut(name) else { return };
        let before = std::mem::replace(&mut host.opened, epoch);
        self.openings.remove(&before);
        self.openings.insert(epoch, name.into());
        self.epoch = epoch;
    }

    fn get_mut(&mut self, name: &str) -> Option<&mut Host> {
        self.list.get_mut(*self.positions.get(name)?)
    }
}
