//! The `proxy` subresources of pods, Services and nodes: which address a request may be passed on to.

use http::StatusCode;
use setpoint_api::core::v1::{
    EndpointAddress, Endpoints, Node, NodeProxyOptions, Pod, PodProxyOptions, Service, ServiceProxyOptions,
};
use setpoint_kinds::rbac::Access;

use super::Ask;
use crate::Response;
use crate::aggregation::proxy::wanted_upgrade;
use crate::authz::Question;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::nodes::proxy::Destination;
use crate::nodes::{self, Port};

pub(super) async fn to_pod(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let (prefix, path) = split(&ask, exchange.path);
    let options = ask.connect(PodProxyOptions { type_meta: ask.place.shown.clone(), path: path.into() }).await?;
    let (scheme, name, port) = target(&ask.name)?;
    let pod = ask.find::<Pod>(name)?;
    let homeless = |_| ApiError::bad_request(format_args!("the pod {name} has no address"));
    let address = pod.status.pod_ip.parse().map_err(homeless)?;
    require_real(&ask, &pod)?;
    let mut declared = pod.spec.containers().iter().flat_map(|container| &container.ports);
    let port = number(port)?.or_else(|| declared.next()?.container_port.try_into().ok());
    Destination::at(&ask.server, scheme, address, port)?.pass(&ask.server, prefix, &options.path, exchange).await
}

pub(super) async fn to_node(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let (prefix, path) = split(&ask, exchange.path);
    // An upgrade can begin with a GET and then run commands, which the right to read must not allow.
    if wanted_upgrade(exchange.inquiry.head).is_some() {
        let access =
            Access::Resource { verb: "create", group: "", resource: "nodes", subresource: "proxy", name: &ask.name };
        Question::new(&ask.user, "", access).require_noting(&ask.server, &ask.notes).await?;
    }
    let options = ask.connect(NodeProxyOptions { type_meta: ask.place.shown.clone(), path: path.into() }).await?;
    let (scheme, name, port) = target(&ask.name)?;
    let agent = Port::of(&ask.server, &ask.find::<Node>(name)?)?;
    let destination = Destination::on_node(&ask.server, agent, scheme, number(port)?).await?;
    destination.pass(&ask.server, prefix, &options.path, exchange).await
}

pub(super) async fn to_service(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let (prefix, path) = split(&ask, exchange.path);
    let options = ask.connect(ServiceProxyOptions { type_meta: ask.place.shown.clone(), path: path.into() }).await?;
    let (scheme, name, port) = target(&ask.name)?;
    let unavailable = |why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", why);
    let port_name = match port.parse::<i32>() {
        Ok(number) => match ask.find::<Service>(name)?.spec.ports.into_iter().find(|offered| offered.port == number) {
            Some(offered) => offered.name,
            None => return Err(unavailable(format!("the Service {name} has no port {number}"))),
        },
        Err(_) => port.into(),
    };
    let missing = |_| ApiError::not_found(About::object(&ask.place.resource, name));
    let (subsets, mut ready) = (ask.find::<Endpoints>(name).map_err(missing)?.subsets, Vec::new());
    for subset in &subsets {
        let port = subset.ports.iter().find(|it| it.name == port_name).and_then(|it| u16::try_from(it.port).ok());
        ready.extend(subset.addresses.iter().filter_map(|address| Some((address, port?))));
    }
    fastrand::shuffle(&mut ready);
    let mut refusal = unavailable(format!("no endpoints available for service {name:?}"));
    for (endpoint, port) in ready {
        let Some((pod, address)) = pod_behind(&ask, endpoint).zip(endpoint.ip.parse().ok()) else { continue };
        match require_real(&ask, &pod).and_then(|()| Destination::at(&ask.server, scheme, address, Some(port))) {
            Ok(destination) => return destination.pass(&ask.server, prefix, &options.path, exchange).await,
            Err(error) => refusal = error,
        }
    }
    Err(refusal)
}

/// Whoever may write Endpoints can list any address, so only that of a pod in the same namespace counts.
fn pod_behind(ask: &Ask, endpoint: &EndpointAddress) -> Option<Pod> {
    let reference = endpoint.target_ref.as_deref().filter(|it| it.kind == "Pod" && it.namespace == ask.namespace)?;
    ask.find::<Pod>(&reference.name).ok().filter(|pod| pod.status.pod_ips.iter().any(|own| own.ip == endpoint.ip))
}

/// A node that is gone may have been a simulated one.
fn require_real(ask: &Ask, pod: &Pod) -> Result<(), ApiError> {
    if pod.spec.node_name.is_empty() {
        return Ok(());
    }
    nodes::require_real(&ask.find::<Node>(&pod.spec.node_name)?)
}

/// `/api/v1[/namespaces/NAME]/RESOURCE/NAME/proxy`, and what follows it.
fn split<'a>(ask: &Ask, path: &'a str) -> (&'a str, &'a str) {
    let segments = if ask.place.resource.namespaced { 7 } else { 5 };
    let rest = path.trim_start_matches('/').splitn(segments + 1, '/').nth(segments);
    let (prefix, rest) = path.split_at(path.len() - rest.map_or(0, |rest| rest.len() + 1));
    // With two slashes it would name a host.
    (&prefix[prefix.find(|it| it != '/').unwrap_or(0).saturating_sub(1)..], rest)
}

/// The scheme, the name and the port. All but the name may be empty.
fn target(text: &str) -> Result<(&str, &str, &str), ApiError> {
    match Vec::from_iter(text.splitn(4, ':'))[..] {
        [name] => Ok(("", name, "")),
        [name, port] if !name.is_empty() => Ok(("", name, port)),
        [scheme @ ("" | "http" | "https"), name, port] if !name.is_empty() => Ok((scheme, name, port)),
        _ => Err(ApiError::bad_request(format_args!("{text:?} is not NAME, NAME:PORT or SCHEME:NAME:PORT"))),
    }
}

fn number(port: &str) -> Result<Option<u16>, ApiError> {
    let odd = |_| ApiError::bad_request(format_args!("the port must be a number up to 65535, not {port:?}"));
    Some(port).filter(|port| !port.is_empty()).map(|port| port.parse().map_err(odd)).transpose()
}
