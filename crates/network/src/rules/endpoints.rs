//! Which of a Service's endpoints get new connections.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use setpoint_api::core::v1::ServicePort;
use setpoint_api::discovery::v1::{Endpoint, EndpointHints, EndpointSlice};
use setpoint_api::ip::parse_ip;
use setpoint_runtime::Protocol;

use super::nodes::Site;
use super::text::{self, Family};

/// The endpoints of one port of a Service, in one family.
pub(super) struct Endpoints<'a> {
    all: BTreeMap<SocketAddr, &'a Endpoint>,
    site: &'a Site,
}

impl<'a> Endpoints<'a> {
    pub(super) fn new(port: &ServicePort, family: Family, slices: &'a [Arc<EndpointSlice>], site: &'a Site) -> Self {
        let mut all = BTreeMap::new();
        for slice in slices.iter().filter(|slice| slice.address_type != "FQDN") {
            let matching = slice.ports.iter().flatten().find(|offered| {
                offered.name.as_deref().unwrap_or_default() == port.name
                    && Protocol::named(offered.protocol.as_deref().unwrap_or_default())
                        == Protocol::named(&port.protocol)
            });
            let Some(number) = matching.and_then(|offered| text::port(offered.port?)) else { continue };
            for endpoint in slice.endpoints.iter().flatten() {
                let Some(address) = address(endpoint).filter(|address| family.has(*address)) else { continue };
                // An endpoint that moves is in two slices for a moment.
                let held = all.entry(SocketAddr::new(address, number)).or_insert(endpoint);
                if is_ready(endpoint) {
                    *held = endpoint;
                }
            }
        }
        Self { all, site }
    }

    /// For the traffic policy `Cluster`.
    pub(super) fn cluster(&self) -> Vec<SocketAddr> {
        let Site { node, zone, .. } = self.site;
        let for_node = |hints: &EndpointHints| {
            (!hints.for_nodes.is_empty()).then(|| hints.for_nodes.iter().any(|hint| hint.name == *node))
        };
        let for_zone = |hints: &EndpointHints| {
            (!hints.for_zones.is_empty()).then(|| hints.for_zones.iter().any(|hint| Some(&hint.name) == zone.as_ref()))
        };
        self.hinted(for_node).or_else(|| self.hinted(for_zone)).unwrap_or_else(|| self.best(|_| true))
    }

    /// For the traffic policy `Local`.
    pub(super) fn local(&self) -> Vec<SocketAddr> {
        self.best(|endpoint| self.is_here(endpoint))
    }

    /// Those that may keep the connections that they have.
    pub(super) fn serving(&self) -> Vec<SocketAddr> {
        self.that(is_serving)
    }

    /// Those that may be clients on this node too.
    pub(super) fn maybe_here(&self) -> Vec<SocketAddr> {
        self.that(|endpoint| is_serving(endpoint) && (self.is_here(endpoint) || endpoint.node_name.is_none()))
    }

    pub(super) fn ready_here(&self) -> Vec<SocketAddr> {
        self.that(|endpoint| is_ready(endpoint) && self.is_here(endpoint))
    }

    /// Hints count only if every ready endpoint has them, and some point here.
    fn hinted(&self, points_here: impl Fn(&EndpointHints) -> Option<bool>) -> Option<Vec<SocketAddr>> {
        let mut chosen = Vec::new();
        for (at, endpoint) in self.all.iter().filter(|(_, endpoint)| is_ready(endpoint)) {
            if points_here(endpoint.hints.as_deref()?)? {
                chosen.push(*at);
            }
        }
        Some(chosen).filter(|chosen| !chosen.is_empty())
    }

    /// The ready ones, or else those that still serve while they terminate.
    fn best(&self, suits: impl Fn(&Endpoint) -> bool) -> Vec<SocketAddr> {
        let ready = self.that(|endpoint| suits(endpoint) && is_ready(endpoint));
        if !ready.is_empty() {
            return ready;
        }
        self.that(|endpoint| suits(endpoint) && is_serving(endpoint) && endpoint.conditions.terminating == Some(true))
    }

    fn that(&self, suits: impl Fn(&Endpoint) -> bool) -> Vec<SocketAddr> {
        self.all.iter().filter(|(_, endpoint)| suits(endpoint)).map(|(at, _)| *at).collect()
    }

    fn is_here(&self, endpoint: &Endpoint) -> bool {
        endpoint.node_name.as_ref() == Some(&self.site.node)
    }
}

fn address(endpoint: &Endpoint) -> Option<IpAddr> {
    parse_ip(endpoint.addresses.as_ref()?.first()?)
}

fn is_ready(endpoint: &Endpoint) -> bool {
    endpoint.conditions.ready != Some(false)
}

fn is_serving(endpoint: &Endpoint) -> bool {
    is_ready(endpoint) || endpoint.conditions.serving == Some(true)
}
