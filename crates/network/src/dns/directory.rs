//! Where the zone finds Services and their endpoints.

use std::net::IpAddr;
use std::sync::Arc;

use setpoint_api::core::v1::Service;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::ip::parse_ip;
use setpoint_reconcile::{Cache, Caches, Index, Key};

const SERVICE_LABEL: &str = "kubernetes.io/service-name";

pub(super) trait Directory {
    fn service(&self, namespace: &str, name: &str) -> Option<Arc<Service>>;
    fn has_services_in(&self, namespace: &str) -> bool;
    fn slices_of(&self, service: &Service) -> Vec<Arc<EndpointSlice>>;
    /// The Services that may have `address`, as their own or as an endpoint's.
    fn services_at(&self, address: IpAddr) -> Vec<Arc<Service>>;
}

/// The shared caches, indexed so that no query scans them.
pub(super) struct Cluster {
    services: Cache<Service>,
    slices: Cache<EndpointSlice>,
    services_by_namespace: Index<Service>,
    slices_by_service: Index<EndpointSlice>,
    // An index costs nothing until its first use, and most nodes never see a reverse query.
    services_by_address: Index<Service>,
    slices_by_address: Index<EndpointSlice>,
}

impl Cluster {
    pub(super) fn new(caches: &Caches) -> Self {
        let (services, slices) = (caches.of::<Service>(), caches.of::<EndpointSlice>());
        Self {
            services_by_namespace: services.index(|service| vec![service.metadata.namespace.clone()]),
            slices_by_service: slices.index(|slice| Vec::from_iter(service_of(slice).map(|key| key.to_string()))),
            services_by_address: services.index(|service| canonical(&service.spec.cluster_ips)),
            slices_by_address: slices.index(|slice| {
                canonical(slice.endpoints.iter().flatten().flat_map(|endpoint| endpoint.addresses.iter().flatten()))
            }),
            services,
            slices,
        }
    }

    pub(super) async fn synced(&self) {
        tokio::join!(self.services.synced(), self.slices.synced());
    }
}

impl Directory for Cluster {
    fn service(&self, namespace: &str, name: &str) -> Option<Arc<Service>> {
        self.services.get(&Key::new(namespace, name))
    }

    fn has_services_in(&self, namespace: &str) -> bool {
        self.services_by_namespace.has(namespace)
    }

    fn slices_of(&self, service: &Service) -> Vec<Arc<EndpointSlice>> {
        self.slices_by_service.get(&Key::of(service).to_string())
    }

    fn services_at(&self, address: IpAddr) -> Vec<Arc<Service>> {
        let term = address.to_string();
        let slices = self.slices_by_address.get(&term);
        let behind = slices.iter().filter_map(|slice| self.services.get(&service_of(slice)?));
        self.services_by_address.get(&term).into_iter().chain(behind).collect()
    }
}

pub(super) fn service_of(slice: &EndpointSlice) -> Option<Key> {
    slice.metadata.labels.get(SERVICE_LABEL).map(|name| Key::new(&slice.metadata.namespace, name))
}

fn canonical<'a>(addresses: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    addresses.into_iter().filter_map(|text| parse_ip(text)).map(|address| address.to_string()).collect()
}
