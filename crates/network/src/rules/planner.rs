//! Brings the model of the table up to date with the caches, one stale piece at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::networking::v1::NetworkPolicy;
use setpoint_reconcile::{Cache, Key, Note};
use setpoint_runtime::{Protocol, blocking};
use tokio::time::Instant;

use super::groups::{Groups, Member};
use super::health::HealthPorts;
use super::nodes::Site;
use super::occupants::Occupants;
use super::table::{Owner, Piece, Table};
use super::watches::{Peers, Stale};
use super::{Active, base, host_ports, keyword, nodes, policy, services};

/// The kernel tells nobody when a program begins to listen.
const BETWEEN_LOOKS: Duration = Duration::from_secs(if cfg!(test) { 1 } else { 10 });

pub(super) struct Planner<'a> {
    rules: &'a Active,
    pub(super) table: Table,
    site: Site,
    groups: Groups,
    peers: Option<Peers>,
    health: HealthPorts,
    occupants: Occupants,
    next_look: Instant,
    /// The Services that depend on `occupants`, each with the places where it gives way.
    choosers: BTreeMap<Key, BTreeSet<(Protocol, SocketAddr)>>,
    /// Whether the pods' rules are behind. They wait for the first list of peers, or they would shut out every peer.
    pub(super) is_behind: bool,
}

impl<'a> Planner<'a> {
    pub(super) fn new(rules: &'a Active) -> Self {
        let mut table = Table::default();
        table.put(Owner::Base, base::piece(&rules.config));
        rules.inbox.note(|stale| (stale.nodes, stale.local) = (true, true));
        let (site, groups, peers, health, occupants, choosers) = Default::default();
        let next_look = Instant::now();
        Self { rules, table, site, groups, peers, health, occupants, next_look, choosers, is_behind: false }
    }

    pub(super) async fn update(&mut self) {
        let mut stale = mem::take(&mut *self.rules.inbox.stale.lock());
        let Active { config, watches, .. } = self.rules;
        if stale.nodes {
            let site = Site::new(config, watches.nodes.get(&Key::cluster(&config.node)).as_deref());
            let ranges = watches.service_ranges.as_ref().map(Cache::all).unwrap_or_default();
            self.table.put(Owner::Nodes, nodes::piece(&site, &watches.nodes.all(), &ranges));
            if site != self.site {
                let services = watches.services.iter().flat_map(|(services, _)| services.all());
                stale.services.extend(services.map(|service| Key::of(&*service)));
                self.site = site;
            }
        }
        self.update_occupants(&mut stale).await;
        for key in mem::take(&mut stale.services) {
            self.update_service(key);
            tokio::task::consume_budget().await;
        }
        self.update_pods(stale).await;
    }

    /// Waits for work of which the inbox does not tell: the pods' rules can catch up, or the host is due for a look.
    pub(super) async fn has_work(&self) {
        let caught_up = async {
            match &self.peers {
                Some(peers) if self.is_behind => peers.synced().await,
                _ => std::future::pending().await,
            }
        };
        tokio::select! {
            () = caught_up => {}
            () = tokio::time::sleep_until(self.next_look), if !self.choosers.is_empty() => {}
        }
    }

    async fn update_occupants(&mut self, stale: &mut Stale) {
        let watches = &self.rules.watches;
        let Some((all, _)) = &watches.services else { return };
        let is_due = !self.choosers.is_empty() && (stale.nodes || self.next_look <= Instant::now());
        if !is_due
            && !stale.services.iter().filter_map(|key| all.get(key)).any(|it| services::has_chosen_addresses(&it))
        {
            return;
        }
        self.next_look = Instant::now() + BETWEEN_LOOKS;
        let nodes = nodes::internal_addresses(&watches.nodes.all());
        match blocking(move || Occupants::look(nodes)).await {
            Ok(occupants) if occupants == self.occupants => {}
            Ok(occupants) => {
                self.occupants = occupants;
                stale.services.extend(self.choosers.keys().cloned());
            }
            Err(error) => tracing::warn!(%error, "cannot see on which ports the host's programs listen"),
        }
    }

    fn update_service(&mut self, key: Key) {
        let Active { config, watches, recorder, .. } = self.rules;
        let (found, told) = (watches.service(&key), self.choosers.remove(&key).unwrap_or_default());
        let plan = found.as_ref().map(|(service, slices)| services::plan(service, slices, &self.site, &self.occupants));
        let services::Plan { piece, health_check, withheld } = plan.unwrap_or_default();
        if let Some((service, _)) = found.filter(|(service, _)| services::has_chosen_addresses(service)) {
            for (protocol, at) in withheld.difference(&told) {
                let (protocol, node) = (keyword(*protocol), &config.node);
                let message = format!("Not served at {at} ({protocol}), where a program on node {node} listens");
                tracing::warn!(service = %key, "{message}");
                recorder.record(Note::warning(&*service, "PortInUse", message));
            }
            self.choosers.insert(key.clone(), withheld);
        }
        self.health.set(&key, health_check, &config.addresses);
        self.table.put(Owner::Service(key), piece);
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
