//! The caches that the table is made from, and the notes that they leave of what has changed.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{Namespace, Node, Pod, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::networking::v1::{NetworkPolicy, ServiceCIDR};
use setpoint_api::{FieldSelector, Kind, Operator, Requirement};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Client, Key, Query};
use tokio::sync::Notify;

use super::groups::Member;
use super::nodes::Facts;
use crate::Config;

const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// What needs another look.
#[derive(Default)]
pub(super) struct Stale {
    /// The Nodes, or the ranges for Services.
    pub(super) nodes: bool,
    pub(super) services: BTreeSet<Key>,
    /// The policies, or this node's pods.
    pub(super) local: bool,
    pub(super) peers: BTreeSet<Key>,
    pub(super) namespaces: BTreeSet<String>,
}

#[derive(Default)]
pub(super) struct Inbox {
    pub(super) stale: Mutex<Stale>,
    pub(super) filled: Notify,
}

impl Inbox {
    pub(super) fn note(&self, change: impl FnOnce(&mut Stale)) {
        change(&mut self.stale.lock());
        self.filled.notify_one();
    }

    /// Calls `note` for each change to what `facts` picks from an object, with the object before and after.
    fn follow<K: Kind, F: PartialEq>(
        self: &Arc<Self>,
        cache: &Cache<K>,
        facts: impl Fn(&K) -> F + Send + 'static,
        note: impl Fn(&mut Stale, &K) + Send + 'static,
    ) {
        let inbox = Arc::clone(self);
        cache.on_change(move |before, after| {
            if before.map(|object| facts(object)) != after.map(|object| facts(object)) {
                inbox.note(|stale| before.into_iter().chain(after).for_each(|object| note(stale, object)));
            }
        });
    }
}

pub(super) struct Watches {
    pub(super) nodes: Cache<Node>,
    pub(super) services: Option<(Cache<Service>, Cache<EndpointSlice>)>,
    /// Nothing waits for these, since all Services work without them.
    pub(super) service_ranges: Option<Cache<ServiceCIDR>>,
    pub(super) policies: Option<Cache<NetworkPolicy>>,
    /// The pods on this node, if a part needs them.
    pub(super) pods: Option<Cache<Pod>>,
    /// Tells of each pod that comes to `pods`.
    pub(super) pod_came: Arc<Notify>,
    pub(super) client: Client,
    _stop: Stop,
}

impl Watches {
    pub(super) fn start(config: &Config, caches: &Caches, inbox: &Arc<Inbox>) -> Self {
        let (parts, client, stop) = (config.parts, caches.client().clone(), Stop::default());
        let nodes = caches.of::<Node>();
        inbox.follow(&nodes, Facts::of, |stale, _| stale.nodes = true);
        let services = parts.services.then(|| {
            let (services, slices) = (caches.of::<Service>(), caches.of::<EndpointSlice>());
            inbox.follow(&services, version, |stale, service| stale.services.extend([Key::of(service)]));
            inbox.follow(&slices, version, |stale, EndpointSlice { metadata, .. }| {
                stale
                    .services
                    .extend(metadata.labels.get(SERVICE_NAME).map(|name| Key::new(&metadata.namespace, name)));
            });
            (services, slices)
        });
        let service_ranges = parts.services.then(|| caches.of::<ServiceCIDR>());
        service_ranges.iter().for_each(|ranges| inbox.follow(ranges, version, |stale, _| stale.nodes = true));
        let policies = parts.policy.then(|| caches.of::<NetworkPolicy>());
        policies.iter().for_each(|policies| inbox.follow(policies, version, |stale, _| stale.local = true));
        let pod_came = Arc::new(Notify::new());
        let pods = (parts.policy || parts.host_ports).then(|| {
            let pods = Cache::<Pod>::start(client.clone(), on_node(&config.node), stop.0.clone());
            inbox.follow(&pods, |pod| pod.metadata.labels.clone(), |stale, _| stale.local = true);
            let pod_came = pod_came.clone();
            pods.on_change(move |_, _| pod_came.notify_waiters());
            pods
        });
        Self { nodes, services, service_ranges, policies, pods, pod_came, client, _stop: stop }
    }

    pub(super) async fn synced(&self) {
        self.nodes.synced().await;
        if let Some((services, slices)) = &self.services {
            tokio::join!(services.synced(), slices.synced());
        }
        if let Some(policies) = &self.policies {
            policies.synced().await;
        }
        if let Some(pods) = &self.pods {
            pods.synced().await;
        }
    }

    /// Whether it is known that no policy is in force.
    pub(super) fn has_no_policy(&self) -> bool {
        self.policies.as_ref().is_none_or(|policies| policies.is_synced() && policies.all().is_empty())
    }

    pub(super) fn service(&self, key: &Key) -> Option<(Arc<Service>, Vec<Arc<EndpointSlice>>)> {
        let (services, slices) = self.services.as_ref()?;
        let named = Requirement::new(SERVICE_NAME, Operator::Equals, vec![key.name().into()]).ok()?;
        Some((services.get(key)?, slices.select(key.namespace(), &[named].into_iter().collect())))
    }
}

/// All pods and namespaces, for as long as this is held.
pub(super) struct Peers {
    pub(super) pods: Cache<Pod>,
    pub(super) namespaces: Cache<Namespace>,
    _stop: Stop,
}

impl Peers {
    pub(super) fn start(client: &Client, inbox: &Arc<Inbox>) -> Self {
        let stop = Stop::default();
        let pods = Cache::<Pod>::start(client.clone(), Query::default(), stop.0.clone());
        inbox.follow(&pods, Member::of, |stale, pod| stale.peers.extend([Key::of(pod)]));
        let namespaces = Cache::<Namespace>::start(client.clone(), Query::default(), stop.0.clone());
        inbox.follow(
            &namespaces,
            |namespace| namespace.metadata.labels.clone(),
            |stale, namespace| stale.namespaces.extend([namespace.metadata.name.clone()]),
        );
        Self { pods, namespaces, _stop: stop }
    }

    pub(super) fn is_synced(&self) -> bool {
        self.pods.is_synced() && self.namespaces.is_synced()
    }

    pub(super) async fn synced(&self) {
        tokio::join!(self.pods.synced(), self.namespaces.synced());
    }
}

/// Ends watches when it is dropped.
#[derive(Default)]
struct Stop(CancellationToken);

impl Drop for Stop {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

fn version<K: Kind>(object: &K) -> String {
    object.metadata().resource_version.clone()
}

fn on_node(node: &str) -> Query {
    let fields: FieldSelector = format!("spec.nodeName={node}").parse().unwrap_or_default();
    Query { fields, ..Query::default() }
}
