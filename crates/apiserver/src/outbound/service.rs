//! Where a Service is now.

use std::net::{IpAddr, SocketAddr};

use http::header::HOST;
use http::request::Builder;
use setpoint_api::core::v1::{Endpoints, Node, ObjectReference, Service};
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_api::json;

use crate::server::Shared;

const EXTERNAL_NAME: &str = "ExternalName";
const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
pub(crate) const SIMULATED_LABEL: &str = "simulate.setpoint.dev/node";

/// A port of a Service.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct ServicePort {
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(super) port: u16,
}

/// A ready endpoint.
#[derive(Debug, PartialEq)]
struct Listed {
    /// A host and a port.
    address: String,
    node: Option<String>,
    is_pod: bool,
}

impl Listed {
    fn new(host: &str, port: u16, node: Option<&str>, target: Option<&ObjectReference>) -> Self {
        let is_pod = target.is_some_and(|target| target.kind == "Pod");
        Self { address: authority(host, port), node: node.map(Into::into), is_pod }
    }
}

/// Why a Service has no address.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum Unreachable {
    #[error("there is no Service {0}")]
    NoService(String),
    #[error("the Service {0} has no port {1}")]
    NoPort(String, u16),
    #[error("the Service {0} has no cluster IP")]
    Headless(String),
    #[error("the Service {0} has no EndpointSlices or Endpoints")]
    NoEndpoints(String),
    #[error("no endpoints available for the Service {0} on its port {1}")]
    NoneReady(String, u16),
    #[error("no endpoints available for the Service {0}: its pods are on simulated nodes, which run nothing")]
    Simulated(String),
}

impl ServicePort {
    pub(crate) fn new(namespace: &str, name: &str, port: Option<i32>) -> Self {
        let port = port.map_or(443, |port| port.try_into().unwrap_or_default());
        Self { namespace: namespace.into(), name: name.into(), port }
    }

    /// What its certificate must name.
    pub(crate) fn dns_name(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    /// Starts a request to where it is now. `target` is a path, with any query.
    pub(crate) fn request(&self, server: &Shared, target: &str) -> Result<Builder, Unreachable> {
        let address = fastrand::choice(self.addresses(server, &self.service(server)?)?);
        Ok(self.request_at(&address.ok_or_else(|| self.none_ready())?, target))
    }

    pub(crate) fn request_at(&self, address: &str, target: &str) -> Builder {
        let host = format!("{}:{}", self.dns_name(), self.port);
        Builder::new().uri(format!("https://{address}{target}")).header(HOST, host)
    }

    /// Where it can be called, of which there is at least one place. A cluster IP counts only with an endpoint.
    pub(crate) fn healthy_addresses(&self, server: &Shared) -> Result<Vec<String>, Unreachable> {
        let service = self.service(server)?;
        if service.spec.type_ != EXTERNAL_NAME && self.ready(server, &service)?.is_empty() {
            return Err(self.none_ready());
        }
        Some(self.addresses(server, &service)?).filter(|all| !all.is_empty()).ok_or_else(|| self.none_ready())
    }

    /// Each is a host and a port.
    fn addresses(&self, server: &Shared, service: &Service) -> Result<Vec<String>, Unreachable> {
        if service.spec.type_ == EXTERNAL_NAME {
            return Ok(vec![authority(&service.spec.external_name, self.port)]);
        }
        if server.config.aggregation.routes_to_endpoints {
            return self.ready(server, service);
        }
        self.port_name(service)?;
        let address = service.spec.cluster_ip.parse::<IpAddr>().map_err(|_| Unreachable::Headless(self.key()))?;
        Ok(vec![SocketAddr::new(address, self.port).to_string()])
    }

    fn service(&self, server: &Shared) -> Result<Service, Unreachable> {
        let found = server.registry.of::<Service>().collection().get(&self.namespace, &self.name);
        found.and_then(|it| json::from_slice(it.json()).ok()).ok_or_else(|| Unreachable::NoService(self.key()))
    }

    fn port_name<'a>(&self, service: &'a Service) -> Result<&'a str, Unreachable> {
        let found = service.spec.ports.iter().find(|it| it.port == i32::from(self.port) && it.protocol == "TCP");
        found.map(|it| it.name.as_str()).ok_or_else(|| Unreachable::NoPort(self.key(), self.port))
    }

    /// Its ready endpoints. A simulated pod's address is made up, and on this network may be a stranger's.
    fn ready(&self, server: &Shared, service: &Service) -> Result<Vec<String>, Unreachable> {
        let (mut listed, nodes) = (self.listed(server, service)?, server.registry.of::<Node>().collection());
        // Endpoints list a pod for a while after its node has gone, and that node may have been simulated.
        listed.retain(|it| !it.is_pod || it.node.as_ref().is_none_or(|node| nodes.get("", node).is_some()));
        let is_simulated =
            |node: &str| nodes.get("", node).is_some_and(|node| node.index().label(SIMULATED_LABEL) == Some("true"));
        let (made_up, real): (Vec<_>, Vec<_>) =
            listed.into_iter().partition(|it| it.node.as_deref().is_some_and(is_simulated));
        if real.is_empty() && !made_up.is_empty() {
            return Err(Unreachable::Simulated(self.key()));
        }
        Ok(real.into_iter().map(|it| it.address).collect())
    }

    /// The ready endpoints in its EndpointSlices, or else in its Endpoints, which may not have been mirrored.
    fn listed(&self, server: &Shared, service: &Service) -> Result<Vec<Listed>, Unreachable> {
        let port_name = self.port_name(service)?;
        let all = server.registry.of::<EndpointSlice>().collection().snapshot().range(Some(&self.namespace), None);
        let own = all.filter(|slice| slice.index().label(SERVICE_NAME_LABEL) == Some(&self.name));
        let slices = Vec::from_iter(own.filter_map(|slice| json::from_slice::<EndpointSlice>(slice.json()).ok()));
        let ready = Vec::from_iter(slices.iter().flat_map(|slice| in_slice(slice, port_name)));
        if !ready.is_empty() {
            return Ok(ready);
        }
        let found = server.registry.of::<Endpoints>().collection().get(&self.namespace, &self.name);
        match found.and_then(|it| json::from_slice::<Endpoints>(it.json()).ok()) {
            None if slices.is_empty() => Err(Unreachable::NoEndpoints(self.key())),
            found => Ok(in_endpoints(&found.unwrap_or_default(), port_name)),
        }
    }

    fn none_ready(&self) -> Unreachable {
        Unreachable::NoneReady(self.key(), self.port)
    }

    fn key(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

fn in_slice(slice: &EndpointSlice, port_name: &str) -> Vec<Listed> {
    let mut ports = slice.ports.iter().flatten().filter(|it| it.name.as_deref().unwrap_or_default() == port_name);
    let Some(port) = ports.find_map(|it| u16::try_from(it.port?).ok()) else { return Vec::new() };
    let ready = slice.endpoints.iter().flatten().filter(|it| it.conditions.ready != Some(false));
    let hosts = ready.filter_map(|it| Some((it.addresses.as_ref()?.first()?, it)));
    hosts.map(|(host, it)| Listed::new(host, port, it.node_name.as_deref(), it.target_ref.as_deref())).collect()
}

fn in_endpoints(endpoints: &Endpoints, port_name: &str) -> Vec<Listed> {
    let subsets = endpoints.subsets.iter().filter_map(|subset| {
        let port = u16::try_from(subset.ports.iter().find(|it| it.name == port_name)?.port).ok()?;
        let addresses = subset.addresses.iter();
        Some(addresses.map(move |it| Listed::new(&it.ip, port, it.node_name.as_deref(), it.target_ref.as_deref())))
    });
    subsets.flatten().collect()
}

pub(crate) fn authority(host: &str, port: u16) -> String {
    if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ready_addresses_with_the_named_port_count() {
        let endpoints = br#"{"subsets": [
            {"addresses": [{"ip": "2001:db8::1"}], "notReadyAddresses": [{"ip": "192.0.2.1"}], "ports": [{"port": 1}]},
            {"addresses": [{"ip": "192.0.2.2"}], "ports": [{"name": "other", "port": 2}]}
        ]}"#;
        let at = |address: &str| Listed { address: address.into(), node: None, is_pod: false };
        assert_eq!(in_endpoints(&json::from_slice(endpoints).unwrap(), ""), [at("[2001:db8::1]:1")]);
        let slice = br#"{"ports": [{"name": "any"}, {"port": 3}], "endpoints": [
            {"addresses": ["192.0.2.3"]}, {"addresses": ["192.0.2.4"], "conditions": {"ready": false}}, {}
        ]}"#;
        let slice = json::from_slice(slice).unwrap();
        assert_eq!((in_slice(&slice, ""), in_slice(&slice, "any")), (vec![at("192.0.2.3:3")], Vec::new()));
    }
}
