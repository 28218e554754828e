//! Who may ask: this node and its pods. A neighbour could route to our address, too.

use std::collections::HashSet;
use std::net::IpAddr;

use setpoint_api::core::v1::Node;
use setpoint_reconcile::{Cache, Caches, Key};
use tokio::sync::Mutex;

use crate::{Config, dns_address, links};

const MOST_REMEMBERED: usize = 1024;

pub(super) struct Clients {
    nodes: Cache<Node>,
    node: Key,
    addresses: Vec<IpAddr>,
    /// Whether every pod's address is in the Node's ranges. A third party's plugin may have ranges of its own.
    ranges_hold_all: bool,
    /// The sources that the routing table has shown to be on this host.
    inside: Mutex<HashSet<IpAddr>>,
}

impl Clients {
    pub(super) fn new(config: &Config, caches: &Caches) -> Self {
        Self {
            nodes: caches.of(),
            node: Key::cluster(&config.node),
            addresses: config.addresses.clone(),
            ranges_hold_all: config.parts.pods,
            inside: Mutex::default(),
        }
    }

    pub(super) async fn include(&self, source: IpAddr) -> bool {
        let ranges = self.nodes.get(&self.node).map_or(Vec::new(), |node| links::ranges_of(&node));
        let is_node =
            source.is_loopback() || self.addresses.contains(&source) || source == dns_address(&self.addresses);
        if is_node || ranges.iter().any(|range| range.contains(&source)) {
            return true;
        }
        if self.ranges_hold_all && !ranges.is_empty() {
            return false;
        }
        let mut inside = self.inside.lock().await;
        if inside.len() >= MOST_REMEMBERED {
            inside.clear();
        }
        inside.contains(&source) || (links::is_inside(source, self.addresses.clone()).await && inside.insert(source))
    }
}
