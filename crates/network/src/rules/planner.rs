//! Brings the model of the table up to date with the caches, one stale piece at a time.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;

use setpoint_api::networking::v1::NetworkPolicy;
use setpoint_reconcile::{Cache, Key};

use super::groups::{Groups, Member};
use super::health::HealthPorts;
use super::nodes::Site;
use super::table::{Owner, Piece, Table};
use super::watches::{Peers, Stale};
use super::{Active, base, host_ports, nodes, policy, services};

pub(super) struct Planner<'a> {
    rules: &'a Active,
    pub(super) table: Table,
    site: Site,
    groups: Groups,
    peers: Option<Peers>,
    health: HealthPorts,
    /// Whether the pods' rules are behind. They wait for the first list of peers, or they would shut out every peer.
    pub(super) is_behind: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(rules: &'a Active) -> Self {
        let mut table = Table::default();
        table.put(Owner::Base, base::piece(&rules.config));
        rules.inbox.note(|stale| (stale.nodes, stale.local) = (true, true));
        let (site, groups, health) = Default::default();
        Self { rules, table, site, groups, peers: None, health, is_behind: false }
    }

    pub(super) async fn update(&mut self) {
        let mut stale = mem::take(&mut *self.rules.inbox.stale.lock());
        let Active { config, watches, .. } = self.rules;
        if stale.nodes {
            let site = Site::new(config, watches.nodes.get(&Key::cluster(&config.node)).as_deref());
            self.table.put(Owner::Nodes, nodes::piece(&site, &watches.nodes.all()));
            if site != self.site {
                let services = watches.services.iter().flat_map(|(services, _)| services.all());
                stale.services.extend(services.map(|service| Key::of(&*service)));
                self.site = site;
            }
        }
        for key in mem::take(&mut stale.services) {
            let plan = watches.service(&key).map(|(service, slices)| services::plan(&service, &slices, &self.site));
            let (piece, check) = plan.unwrap_or_default();
            self.health.set(&key, check, &config.addresses);
            self.table.put(Owner::Service(key), piece);
            tokio::task::consume_budget().await;
        }
        self.update_pods(stale).await;
    }

    /// Waits until the pods' rules can catch up.
    pub(super) async fn can_catch_up(&self) {
        match &self.peers {
            Some(peers) if self.is_behind => peers.synced().await,
            _ => std::future::pending().await,
        }
    }

    async fn update_pods(&mut self, mut stale: Stale) {
        let Active { watches, inbox, .. } = self.rules;
        if stale.local || self.is_behind || !stale.namespaces.is_empty() {
            let policies = watches.policies.as_ref().map(Cache::all).unwrap_or_default();
            let needs_peers = policies.iter().any(|policy| policy::needs_all_pods(policy));
            let was_behind = self.is_behind;
            let held = self.peers.take();
            let peers_come_or_go = held.is_some() != needs_peers;
            self.peers = needs_peers.then(|| held.unwrap_or_else(|| Peers::start(&watches.client, inbox)));
            self.is_behind = self.peers.as_ref().is_some_and(|peers| !peers.is_synced());
            if self.is_behind {
                return;
            }
            let groups = self.update_local(&policies);
            if groups != self.groups || was_behind || peers_come_or_go {
                self.groups = groups;
                stale.peers.extend(self.all_peers());
            }
        }
        if let Some(peers) = &self.peers {
            let pods = stale.namespaces.iter().flat_map(|namespace| peers.pods.in_namespace(namespace));
            stale.peers.extend(pods.map(|pod| Key::of(&*pod)));
        }
        for key in stale.peers {
            let mut piece = Piece::default();
            let pod = self.peers.as_ref().and_then(|peers| peers.pods.get(&key));
            // For this node's pods, the agent's word on addresses is earlier and surer than their status.
            if let Some(pod) = pod.filter(|pod| pod.spec.node_name != self.site.node) {
                self.enrol(&self.groups, &mut piece, &Member::of(&pod));
            }
            self.table.put(Owner::Peer(key), piece);
            tokio::task::consume_budget().await;
        }
    }

    /// Plans the host ports and policies of this node's pods, and returns the groups that they need.
    fn update_local(&mut self, policies: &[Arc<NetworkPolicy>]) -> Groups {
        let (admitted, pods): (Vec<_>, Vec<_>) = self.rules.local_pods().into_iter().unzip();
        self.table.put(Owner::HostPorts, host_ports::piece(&admitted));
        let members = admitted.iter().zip(pods).map(|(admitted, pod)| {
            let (namespace, addresses) = (admitted.id.namespace.clone(), admitted.addresses.clone());
            let seen = pod.map(|pod| Member::of(&pod)).unwrap_or_default();
            (admitted.id.uid.as_str(), Member { namespace, addresses, ..seen })
        });
        let members: Vec<_> = members.filter(|_| !policies.is_empty()).collect();
        let (mut piece, groups) = policy::plan(policies, &members);
        members.iter().for_each(|(_, member)| self.enrol(&groups, &mut piece, member));
        self.table.put(Owner::Policies, piece);
        groups
    }

    fn enrol(&self, groups: &Groups, piece: &mut Piece, pod: &Member) {
        let namespace = self.peers.as_ref().and_then(|peers| peers.namespaces.get(&Key::cluster(&pod.namespace)));
        groups.enrol(piece, pod, namespace.as_ref().map(|namespace| &namespace.metadata.labels));
    }

    /// Those in the table, and those in the cache.
    fn all_peers(&self) -> BTreeSet<Key> {
        let held = self.table.owners().filter_map(|owner| if let Owner::Peer(key) = owner { Some(key) } else { None });
        let listed = self.peers.iter().flat_map(|peers| peers.pods.all()).map(|pod| Key::of(&*pod));
        held.cloned().chain(listed).collect()
    }
}
