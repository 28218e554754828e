//! The nodes, each with its pods and running totals of what they take.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::Key;

use crate::cluster::{Term, hash};
use crate::demand::Load;
use crate::resources::{Amount, Resources};
use crate::rules::HostPort;

/// The sum of the loads on one node.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Usage {
    pub requests: Resources,
    pub presumed: [Amount; 2],
    pub ports: Vec<HostPort>,
}

impl Usage {
    pub(crate) fn add(&mut self, load: &Load) {
        self.requests.add(&load.requests);
        self.presumed = [0, 1].map(|each| self.presumed[each] + load.presumed[each]);
        self.ports.extend_from_slice(&load.ports);
    }

    pub(crate) fn subtract(&mut self, load: &Load) {
        self.requests.subtract(&load.requests);
        self.presumed = [0, 1].map(|each| self.presumed[each] - load.presumed[each]);
        for port in &load.ports {
            if let Some(position) = self.ports.iter().position(|held| held == port) {
                self.ports.swap_remove(position);
            }
        }
    }
}

/// A pod that counts against a node.
pub(crate) struct Resident {
    pub key: Key,
    pub pod: Arc<Pod>,
    pub load: Load,
    pub terms: Vec<Arc<Term>>,
    /// It has been chosen as a victim, which the cache may not show yet.
    pub is_doomed: bool,
}

impl Resident {
    pub(crate) fn is_terminating(&self) -> bool {
        self.is_doomed || self.pod.metadata.is_deleting()
    }
}

type Residents = BTreeMap<Key, Box<Resident>>;

/// A node, as the rules see it.
pub(crate) struct Host {
    pub node: Arc<Node>,
    /// Its place in [`Hosts::all`].
    pub position: usize,
    pub allocatable: Resources,
    pub used: Usage,
    pub residents: Residents,
    /// How many residents have each priority.
    priorities: BTreeMap<i32, usize>,
    /// The size of each image that it has, by a hash of each of the image's names.
    pub images: HashMap<u64, i64>,
    /// When it last changed in a way that could let in a pod that it had turned away.
    opened: Epoch,
}

impl Host {
    pub(crate) fn name(&self) -> &str {
        &self.node.metadata.name
    }

    /// The residents of lower priority. It costs nothing to learn that there are none.
    pub(crate) fn lesser_than(&self, priority: i32) -> impl Iterator<Item = &Resident> {
        let any = self.priorities.first_key_value().filter(|(lowest, _)| **lowest < priority);
        let residents = any.into_iter().flat_map(|_| self.residents.values().map(Box::as_ref));
        residents.filter(move |resident| resident.load.priority < priority)
    }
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
    absent: HashMap<String, Residents>,
    /// How many hosts have each of [`Host::images`].
    copies: HashMap<u64, usize>,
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

    /// The only hosts that could have room for a pod that found none at `epoch`.
    pub(crate) fn opened_after(&self, epoch: Epoch) -> impl Iterator<Item = &Host> {
        let names = self.openings.range(Epoch(epoch.0 + 1)..).map(|(_, name)| name);
        names.filter_map(|name| self.get(name))
    }

    pub(crate) fn get(&self, name: &str) -> Option<&Host> {
        self.list.get(*self.positions.get(name)?)
    }

    pub(crate) fn copies_of(&self, image: u64) -> usize {
        self.copies.get(&image).copied().unwrap_or(0)
    }

    /// Adds or updates a node. The epoch moves only if a filter looks at what changed, so never for a heartbeat.
    pub(crate) fn put(&mut self, node: Arc<Node>) {
        let name = &node.metadata.name;
        let allocatable = Resources::from(&node.status.allocatable);
        let Some(host) = self.get_mut(name) else { return self.add(&node, allocatable) };
        let before = std::mem::replace(&mut host.node, Arc::clone(&node));
        if std::mem::replace(&mut host.allocatable, allocatable) != host.allocatable
            || before.metadata.labels != node.metadata.labels
            || before.spec.taints != node.spec.taints
            || before.spec.unschedulable != node.spec.unschedulable
        {
            self.open(name);
        }
        if before.status.images != node.status.images {
            self.set_images(name, images_of(&node));
        }
    }

    fn add(&mut self, node: &Arc<Node>, allocatable: Resources) {
        let (name, position) = (&node.metadata.name, self.list.len());
        self.positions.insert(name.clone(), position);
        let (used, residents, priorities, images, opened) = Default::default();
        self.list.push(Host {
            node: Arc::clone(node),
            position,
            allocatable,
            used,
            residents,
            priorities,
            images,
            opened,
        });
        self.absent.remove(name).unwrap_or_default().into_values().for_each(|resident| self.charge(name, resident));
        self.set_images(name, images_of(node));
        self.open(name);
    }

    /// Moves the last host into the gap.
    pub(crate) fn remove(&mut self, name: &str) {
        self.set_images(name, HashMap::new());
        let Some(position) = self.positions.remove(name) else { return };
        let host = self.list.swap_remove(position);
        if let Some(moved) = self.list.get_mut(position) {
            moved.position = position;
            self.positions.insert(moved.name().into(), position);
        }
        self.openings.remove(&host.opened);
        if !host.residents.is_empty() {
            self.absent.insert(name.into(), host.residents);
        }
        self.epoch.0 += 1;
    }

    /// Counts a pod against a node.
    pub(crate) fn charge(&mut self, name: &str, resident: Box<Resident>) {
        let residents = match self.get_mut(name) {
            Some(host) => {
                host.used.add(&resident.load);
                *host.priorities.entry(resident.load.priority).or_default() += 1;
                &mut host.residents
            }
            None => self.absent.entry(name.into()).or_default(),
        };
        residents.insert(resident.key.clone(), resident);
    }

    /// Undoes [`Self::charge`].
    pub(crate) fn release(&mut self, name: &str, key: &Key) -> Option<Box<Resident>> {
        let Some(host) = self.get_mut(name) else {
            let residents = self.absent.get_mut(name)?;
            let resident = residents.remove(key);
            if residents.is_empty() {
                self.absent.remove(name);
            }
            return resident;
        };
        let resident = host.residents.remove(key)?;
        host.used.subtract(&resident.load);
        if let Some(count @ 2..) = host.priorities.remove(&resident.load.priority) {
            host.priorities.insert(resident.load.priority, count - 1);
        }
        self.open(name);
        Some(resident)
    }

    /// Not for a change to its load, which the totals would miss.
    pub(crate) fn resident_mut(&mut self, name: &str, key: &Key) -> Option<&mut Resident> {
        let residents = match self.positions.get(name) {
            Some(&position) => &mut self.list.get_mut(position)?.residents,
            None => self.absent.get_mut(name)?,
        };
        residents.get_mut(key).map(Box::as_mut)
    }

    /// Has the pods that this host turned away look at it again.
    pub(crate) fn open(&mut self, name: &str) {
        let epoch = Epoch(self.epoch.0 + 1);
        let Some(host) = self.get_mut(name) else { return };
        let before = std::mem::replace(&mut host.opened, epoch);
        self.openings.remove(&before);
        self.openings.insert(epoch, name.into());
        self.epoch = epoch;
    }

    fn set_images(&mut self, name: &str, images: HashMap<u64, i64>) {
        let Some(host) = self.positions.get(name).and_then(|&position| self.list.get_mut(position)) else { return };
        images.keys().for_each(|&image| *self.copies.entry(image).or_default() += 1);
        for image in std::mem::replace(&mut host.images, images).into_keys() {
            if let Some(count @ 2..) = self.copies.remove(&image) {
                self.copies.insert(image, count - 1);
            }
        }
    }

    fn get_mut(&mut self, name: &str) -> Option<&mut Host> {
        self.list.get_mut(*self.positions.get(name)?)
    }
}

fn images_of(node: &Node) -> HashMap<u64, i64> {
    let images = node.status.images.iter();
    images.flat_map(|image| image.names.iter().flatten().map(|name| (hash(name), image.size_bytes))).collect()
}
