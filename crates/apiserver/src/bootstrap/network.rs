//! The Service through which pods find this server, and the range that Services' addresses come from.

use std::cmp::Reverse;
use std::net::IpAddr;
use std::sync::Arc;

use futures_util::join;
use ipnet::IpNet;
use serde_json::json;
use setpoint_api::core::v1::{
    self as core, EndpointAddress, EndpointSubset, Endpoints, Service, ServicePort, ServiceSpec,
};
use setpoint_api::discovery::v1::{self as discovery, Endpoint, EndpointConditions, EndpointSlice};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::networking::v1::{ServiceCIDR, ServiceCIDRSpec};
use setpoint_api::{Kind, json};

use super::ensure::{Failed, apply_conditions, ensure_all, read, remove_all};
use crate::server::Shared;

/// The Service's namespace.
pub(super) const HOME: &str = "default";
/// The name of each of these objects.
pub(super) const NAME: &str = "kubernetes";
const PORT_NAME: &str = "https";
const RANGE_FINALIZER: &str = "networking.k8s.io/service-cidr-finalizer";

pub(super) async fn keep_service(server: &Arc<Shared>) -> Result<(), Failed> {
    let Some(range) = server.config.settings.service_ranges.first() else { return Ok(()) };
    let Some(first) = range.hosts().find(|host| *host != range.network()) else { return Ok(()) };
    let held = read::<Service>(server, HOME, NAME).filter(|_| server.store.is_shared());
    let first = held.as_ref().and_then(|held| held.spec.cluster_ip.parse().ok()).unwrap_or(first);
    let mut servers = server.presence.servers(server);
    servers.retain(|it| is_reachable(it.ip()) && it.is_ipv4() == first.is_ipv4());
    // A slice has one port. It keeps that while any server has it, or none is left.
    let last = target_port(server).filter(|_| server.store.is_shared());
    let port = servers.iter().map(|it| it.port()).max_by_key(|port| (Some(*port) == last, Reverse(*port)));
    let port = port.or(last).unwrap_or(server.config.advertised.port());
    servers.retain(|it| it.port() == port);
    let (mut addresses, port) = (Vec::from_iter(servers.iter().map(|it| it.ip().to_string())), port.into());
    addresses.sort();
    let (service, slice) = (service(first, port), slice(&addresses, first, port));

    replace_if(server, HOME, |held: &Service| held.spec.cluster_ip != service.spec.cluster_ip).await?;
    replace_if(server, HOME, |held: &EndpointSlice| held.address_type != slice.address_type).await?;
    let outcomes = join!(
        ensure_all(server, [service], |held, wanted| held.spec.ports.clone_from(&wanted.spec.ports)),
        ensure_all(server, [endpoints(&addresses, port)], |held, wanted| held.subsets.clone_from(&wanted.subsets)),
        ensure_all(server, [slice], |held, wanted| {
            (held.endpoints, held.ports) = (wanted.endpoints.clone(), wanted.ports.clone());
        }),
    );
    outcomes.0.and(outcomes.1).and(outcomes.2)
}

/// Of the Service as it is stored.
pub(super) fn target_port(server: &Shared) -> Option<u16> {
    read::<Service>(server, HOME, NAME)?.spec.ports.first()?.target_port.to_string().parse().ok()
}

pub(super) async fn keep_range(server: &Arc<Shared>) -> Result<(), Failed> {
    // Servers whose flags differ would replace each other's for ever.
    let held = read::<ServiceCIDR>(server, "", NAME).filter(|_| server.store.is_shared());
    let cidrs = held.map_or_else(|| own_ranges(server), |held| held.spec.cidrs);
    let wanted =
        ServiceCIDR { metadata: ObjectMeta::named("", NAME), spec: ServiceCIDRSpec { cidrs }, ..Default::default() };
    replace_if(server, "", |held: &ServiceCIDR| held.spec != wanted.spec).await?;
    // Only Services from before could hold an outdated one back, and they keep their addresses either way.
    let let_go = |held: &mut ServiceCIDR, wanted: &ServiceCIDR| {
        if held.spec != wanted.spec {
            held.metadata.finalizers.retain(|finalizer| finalizer != RANGE_FINALIZER);
        }
    };
    ensure_all(server, [wanted.clone()], let_go).await?;
    // That may have ended it.
    ensure_all(server, [wanted], |_, _| {}).await?;
    let is_new = read::<ServiceCIDR>(server, "", NAME).is_some_and(|held| held.status.conditions.is_empty());
    let ready = json!({"type": "Ready", "status": "True", "message": "Services get their addresses from it"});
    let conditions = Vec::from_iter(is_new.then(|| (NAME.into(), ready)));
    apply_conditions::<ServiceCIDR>(server, "kubernetes-service-cidr-controller", conditions).await
}

fn own_ranges(server: &Shared) -> Vec<String> {
    server.config.settings.service_ranges.iter().map(|range| range.trunc().to_string()).collect()
}

pub(super) fn warn_of_other_ranges(server: &Shared) {
    let held = read::<ServiceCIDR>(server, "", NAME).map(|held| held.spec.cidrs);
    if let Some(held) = held.filter(|held| server.store.is_shared() && *held != own_ranges(server)) {
        tracing::warn!(
            "this server's range for Services is not the cluster's; give it --service-cluster-ip-range={}",
            held.join(",")
        );
    }
}

/// The ranges of the other ServiceCIDRs, unless they are being deleted or say that they are not ready.
pub(crate) fn added_ranges(server: &Shared) -> Vec<IpNet> {
    let all = server.registry.of::<ServiceCIDR>().collection().snapshot();
    let in_service = all.iter().filter_map(|it| json::from_slice::<ServiceCIDR>(it.json()).ok()).filter(|it| {
        let is_unready = it.status.conditions.iter().any(|it| it.type_ == "Ready" && it.status != "True");
        it.metadata.name != NAME && !it.metadata.is_deleting() && !is_unready
    });
    in_service.flat_map(|it| it.spec.cidrs).filter_map(|range| range.parse().ok()).collect()
}

/// Deletes an object that an earlier configuration has left, and that no update could mend.
async fn replace_if<K: Kind>(
    server: &Arc<Shared>,
    namespace: &str,
    is_outdated: impl Fn(&K) -> bool,
) -> Result<(), Failed> {
    if read::<K>(server, namespace, NAME).is_none_or(|held| held.metadata().is_deleting() || !is_outdated(&held)) {
        return Ok(());
    }
    remove_all::<K>(server, server.registry.of::<K>().collection().get(namespace, NAME).as_slice()).await
}

/// Whether a pod could mean this server by it. If not, the Service has no endpoint.
pub(super) fn is_reachable(address: IpAddr) -> bool {
    let is_link_local = match address {
        IpAddr::V4(address) => address.is_link_local(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    !(is_link_local || address.is_loopback() || address.is_unspecified() || address.is_multicast())
}

fn labelled(labels: &[(&str, &str)]) -> ObjectMeta {
    ObjectMeta {
        labels: labels.iter().map(|&(key, value)| (key.into(), value.into())).collect(),
        ..ObjectMeta::named(HOME, NAME)
    }
}

fn service(address: IpAddr, target: i32) -> Service {
    let port = ServicePort {
        name: PORT_NAME.into(),
        protocol: "TCP".into(),
        port: 443,
        target_port: target.into(),
        ..Default::default()
    };
    let ip_family_policy = Some("SingleStack".into());
    Service {
        metadata: labelled(&[("component", "apiserver"), ("provider", "kubernetes")]),
        spec: ServiceSpec {
            ports: vec![port],
            cluster_ip: address.to_string(),
            ip_family_policy,
            ..Default::default()
        },
        ..Service::default()
    }
}

fn endpoints(addresses: &[String], port: i32) -> Endpoints {
    let subset = || EndpointSubset {
        addresses: addresses.iter().map(|ip| EndpointAddress { ip: ip.clone(), ..Default::default() }).collect(),
        ports: vec![core::EndpointPort { name: PORT_NAME.into(), port, protocol: "TCP".into(), ..Default::default() }],
        ..EndpointSubset::default()
    };
    let metadata = labelled(&[("endpointslice.kubernetes.io/skip-mirror", "true")]);
    Endpoints { metadata, subsets: Vec::from_iter((!addresses.is_empty()).then(subset)), ..Endpoints::default() }
}

fn slice(addresses: &[String], family_of: IpAddr, port: i32) -> EndpointSlice {
    let conditions = EndpointConditions { ready: Some(true), ..EndpointConditions::default() };
    let endpoint = |ip: &String| Endpoint {
        addresses: Some(vec![ip.clone()]),
        conditions: conditions.clone(),
        ..Default::default()
    };
    let (name, protocol) = (Some(PORT_NAME.into()), Some("TCP".into()));
    EndpointSlice {
        metadata: labelled(&[("kubernetes.io/service-name", NAME)]),
        address_type: if family_of.is_ipv4() { "IPv4" } else { "IPv6" }.into(),
        endpoints: (!addresses.is_empty()).then(|| addresses.iter().map(endpoint).collect()),
        ports: Some(vec![discovery::EndpointPort { name, protocol, port: Some(port), ..Default::default() }]),
        ..EndpointSlice::default()
    }
}
