//! The subresources that reach into a node, a pod or a Service.
//!
//! Each says what is wrong with a request that could never be served, and refuses the rest. None opens a connection.

use http::StatusCode;
use setpoint_api::Time;
use setpoint_api::core::v1::{
    Endpoints, Node, NodeProxyOptions, Pod, PodAttachOptions, PodExecOptions, PodPortForwardOptions, PodProxyOptions,
    Service, ServiceProxyOptions,
};

use super::Ask;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::query::Query;
use crate::{Body, Response};

pub(super) async fn log(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    validate_log_options(&ask.name, exchange.query)?;
    let pod = ask.find::<Pod>(&ask.name)?;
    check_container(&pod, exchange.query.text("container"))?;
    if pod.spec.node_name.is_empty() {
        let mut nothing = Response::new(Body::whole(Vec::new()));
        *nothing.status_mut() = StatusCode::NO_CONTENT;
        return Ok(nothing);
    }
    Err(refuse_node_of(&ask, &pod))
}

pub(super) async fn exec(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let PodAttachOptions { type_meta, stdin, stdout, stderr, tty, container } = streams(&ask, exchange.query);
    let command = Some(Vec::from_iter(exchange.query.all("command").map(String::from))).filter(|it| !it.is_empty());
    let options = ask.connect(PodExecOptions { type_meta, stdin, stdout, stderr, tty, container, command }).await?;
    stream_to(&ask, &options.container)
}

pub(super) async fn attach(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    stream_to(&ask, &ask.connect(streams(&ask, exchange.query)).await?.container)
}

fn streams(ask: &Ask, query: &Query) -> PodAttachOptions {
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| query.flag(name) == Some(true));
    let (type_meta, container) = (ask.place.shown.clone(), query.text("container").into());
    PodAttachOptions { type_meta, stdin, stdout, stderr, tty, container }
}

fn stream_to(ask: &Ask, container: &str) -> Result<Response, ApiError> {
    let pod = ask.find::<Pod>(&ask.name)?;
    check_container(&pod, container)?;
    Err(refuse_node_of(ask, &pod))
}

pub(super) async fn forward_ports(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let read = |port: &str| {
        let odd = |_| ApiError::bad_request(format_args!("ports must be numbers up to 65535, not {port:?}"));
        port.parse::<u16>().map(i32::from).map_err(odd)
    };
    let ports = exchange.query.all("ports").flat_map(|list| list.split(',')).map(read).collect::<Result<_, _>>()?;
    ask.connect(PodPortForwardOptions { type_meta: ask.place.shown.clone(), ports }).await?;
    Err(refuse_node_of(&ask, &ask.find::<Pod>(&ask.name)?))
}

pub(super) async fn proxy_to_pod(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    ask.connect(PodProxyOptions { type_meta: ask.place.shown.clone(), path: onward(&ask, exchange.path) }).await?;
    let (name, _) = target(&ask.name)?;
    if ask.find::<Pod>(name)?.status.pod_ip.is_empty() {
        return Err(ApiError::bad_request(format_args!("the pod {name} has no address")));
    }
    Err(ask.not_built("reach pods"))
}

pub(super) async fn proxy_to_node(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    ask.connect(NodeProxyOptions { type_meta: ask.place.shown.clone(), path: onward(&ask, exchange.path) }).await?;
    ask.find::<Node>(target(&ask.name)?.0)?;
    Err(ask.not_built("reach nodes"))
}

pub(super) async fn proxy_to_service(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    ask.connect(ServiceProxyOptions { type_meta: ask.place.shown.clone(), path: onward(&ask, exchange.path) }).await?;
    let (name, port) = target(&ask.name)?;
    let unavailable = |why| ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", why);
    if let Ok(number) = port.parse::<i32>()
        && !ask.find::<Service>(name)?.spec.ports.iter().any(|offered| offered.port == number)
    {
        return Err(unavailable(format!("the Service {name} has no port {number}")));
    }
    let missing = |_| ApiError::not_found(About::object(&ask.place.resource, name));
    if ask.find::<Endpoints>(name).map_err(missing)?.subsets.iter().all(|subset| subset.addresses.is_empty()) {
        return Err(unavailable(format!("no endpoints available for service {name:?}")));
    }
    Err(ask.not_built("reach pods"))
}

/// What follows `/api/v1[/namespaces/NAME]/RESOURCE/NAME/proxy` in `path`.
fn onward(ask: &Ask, path: &str) -> String {
    let segments = if ask.place.resource.namespaced { 7 } else { 5 };
    let rest = path.trim_start_matches('/').splitn(segments + 1, '/').nth(segments);
    rest.map(|rest| format!("/{rest}")).unwrap_or_default()
}

/// The name and the port, which may be empty.
fn target(text: &str) -> Result<(&str, &str), ApiError> {
    match Vec::from_iter(text.splitn(4, ':'))[..] {
        [name] => Ok((name, "")),
        [name, port] | ["" | "http" | "https", name, port] if !name.is_empty() => Ok((name, port)),
        _ => Err(ApiError::bad_request(format_args!("{text:?} is not NAME, NAME:PORT or SCHEME:NAME:PORT"))),
    }
}

fn refuse_node_of(ask: &Ask, pod: &Pod) -> ApiError {
    match pod.spec.node_name.as_str() {
        "" => ApiError::bad_request(format_args!("pod {} does not have a host assigned", ask.name)),
        node if ask.find::<Node>(node).is_ok() => ask.not_built("reach nodes"),
        node => {
            // Kubernetes gives the pod's resource in the details, though it is the node that is missing.
            let missing = ApiError::not_found(About { group: "", kind: "nodes", name: node });
            missing.detailed(|details| details.kind.clone_from(&ask.place.resource.plural))
        }
    }
}

fn check_container(pod: &Pod, container: &str) -> Result<(), ApiError> {
    let (spec, name) = (&pod.spec, &pod.metadata.name);
    let planned = spec.init_containers.iter().chain(spec.containers()).map(|container| container.name.as_str());
    let ephemeral = spec.ephemeral_containers.iter().map(|it| it.ephemeral_container_common.name.as_str());
    let all = Vec::from_iter(planned.chain(ephemeral));
    let why = match container {
        "" if spec.containers().len() == 1 => return Ok(()),
        "" => format!("a container name must be specified for pod {name}, choose one of: [{}]", all.join(" ")),
        given if all.contains(&given) => return Ok(()),
        given => format!("container {given} is not valid for pod {name}"),
    };
    Err(ApiError::bad_request(why))
}

fn validate_log_options(name: &str, query: &Query) -> Result<(), ApiError> {
    let (lines, bytes) = (query.integer("tailLines")?, query.integer("limitBytes")?);
    let (seconds, since) = (query.integer("sinceSeconds")?, query.find("sinceTime"));
    if let Some(Err(cause)) = since.filter(|time| !time.is_empty()).map(str::parse::<Time>) {
        return Err(ApiError::bad_request(format_args!("cannot read the sinceTime: {cause}")));
    }
    ApiError::unless_valid(About { group: "", kind: "PodLogOptions", name }, |problems| {
        problems.at("tailLines").non_negative(lines.unwrap_or(0));
        for (field, value) in [("limitBytes", bytes), ("sinceSeconds", seconds.filter(|_| since.is_none()))] {
            value.filter(|value| *value < 1).inspect(|value| problems.at(field).invalid(value, "must be above zero"));
        }
        if seconds.is_some() && since.is_some() {
            problems.at("[]").forbidden("sinceSeconds cannot go with sinceTime");
        }
        if query.find("stream").is_some() {
            problems.at("stream").forbidden("a container's output and errors cannot be read apart");
        }
    })
}
