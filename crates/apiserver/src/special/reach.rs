//! The subresources that reach into a pod's containers: what is wrong with a request, or what its node is asked.

use form_urlencoded::Serializer;
use http::StatusCode;
use setpoint_api::Time;
use setpoint_api::core::v1::{Node, Pod, PodAttachOptions, PodExecOptions, PodPortForwardOptions};
use setpoint_stream::server::Wanted;

use super::Ask;
use crate::dispatch::Exchange;
use crate::error::{About, ApiError};
use crate::nodes::Port;
use crate::query::Query;
use crate::{Body, Response};

pub(super) async fn log(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let query = exchange.query;
    validate_log_options(&ask.name, query)?;
    let pod = ask.find::<Pod>(&ask.name)?;
    let container = choose_container(&pod, query.text("container"))?;
    if pod.spec.node_name.is_empty() {
        let mut nothing = Response::new(Body::whole(Vec::new()));
        *nothing.status_mut() = StatusCode::NO_CONTENT;
        return Ok(nothing);
    }
    let flags = ["follow", "previous", "timestamps"]
        .map(|name| (name, if query.flag(name) == Some(true) { "true" } else { "" }));
    let values = ["sinceSeconds", "sinceTime", "tailLines", "limitBytes"].map(|name| (name, query.text(name)));
    let options = flags.into_iter().chain(values).filter(|(_, value)| !value.is_empty());
    let target = target(&ask, "containerLogs", container, options);
    port_of(&ask, &pod)?.log(&target, query.flag("follow") == Some(true), exchange.inquiry.head).await
}

pub(super) async fn exec(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let PodAttachOptions { type_meta, stdin, stdout, stderr, tty, container } = streams(&ask, exchange.query);
    let command = Some(Vec::from_iter(exchange.query.all("command").map(String::from))).filter(|it| !it.is_empty());
    let PodExecOptions { stdin, stdout, stderr, tty, container, command, .. } =
        ask.connect(PodExecOptions { type_meta, stdin, stdout, stderr, tty, container, command }).await?;
    let wanted = Wanted { stdin, stdout, stderr, tty };
    run(&ask, exchange, &container, wanted, &command.unwrap_or_default()).await
}

pub(super) async fn attach(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let PodAttachOptions { stdin, stdout, stderr, tty, container, .. } =
        ask.connect(streams(&ask, exchange.query)).await?;
    run(&ask, exchange, &container, Wanted { stdin, stdout, stderr, tty }, &[]).await
}

fn streams(ask: &Ask, query: &Query) -> PodAttachOptions {
    let [stdin, stdout, stderr, tty] = ["stdin", "stdout", "stderr", "tty"].map(|name| query.flag(name) == Some(true));
    let (type_meta, container) = (ask.place.shown.clone(), query.text("container").into());
    PodAttachOptions { type_meta, stdin, stdout, stderr, tty, container }
}

async fn run(
    ask: &Ask,
    exchange: Exchange<'_>,
    container: &str,
    wanted: Wanted,
    command: &[String],
) -> Result<Response, ApiError> {
    let pod = ask.find::<Pod>(&ask.name)?;
    let Wanted { stdin, stdout, stderr, tty } = wanted;
    let flags = [("input", stdin), ("output", stdout), ("error", stderr), ("tty", tty)];
    let flags = flags.into_iter().filter(|(_, is_set)| *is_set).map(|(name, _)| (name, "1"));
    let options = command.iter().map(|word| ("command", word.as_str())).chain(flags);
    let target = target(ask, ask.place.subresource, choose_container(&pod, container)?, options);
    port_of(ask, &pod)?.command(&target, wanted, exchange.inquiry.head).await
}

pub(super) async fn forward_ports(ask: Ask, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let read = |port: &str| {
        let odd = |_| ApiError::bad_request(format_args!("ports must be numbers up to 65535, not {port:?}"));
        port.parse::<u16>().map(i32::from).map_err(odd)
    };
    let ports = exchange.query.all("ports").flat_map(|list| list.split(',')).map(read).collect::<Result<_, _>>()?;
    let options = ask.connect(PodPortForwardOptions { type_meta: ask.place.shown.clone(), ports }).await?;
    let ports = Vec::from_iter(options.ports.iter().map(i32::to_string)).join(",");
    let target = target(&ask, "portForward", "", (!ports.is_empty()).then_some(("port", ports.as_str())));
    port_of(&ask, &ask.find::<Pod>(&ask.name)?)?.forward(&target, exchange.inquiry.head).await
}

/// The path and query for the node. The names are those of a stored pod, so they need no escaping.
fn target<'a>(
    ask: &Ask,
    route: &str,
    container: &str,
    options: impl IntoIterator<Item = (&'a str, &'a str)>,
) -> String {
    let path = format!("/{route}/{}/{}/{container}", ask.namespace, ask.name);
    format!("{}?{}", path.trim_end_matches('/'), Serializer::new(String::new()).extend_pairs(options).finish())
}

fn port_of(ask: &Ask, pod: &Pod) -> Result<Port, ApiError> {
    let name = pod.spec.node_name.as_str();
    if name.is_empty() {
        return Err(ApiError::bad_request(format_args!("pod {} does not have a host assigned", ask.name)));
    }
    // Kubernetes gives the pod's resource in the details, though it is the node that is missing.
    let missing = |error: ApiError| error.detailed(|details| details.kind.clone_from(&ask.place.resource.plural));
    Port::of(&ask.server, &ask.find::<Node>(name).map_err(missing)?)
}

fn choose_container<'a>(pod: &'a Pod, container: &'a str) -> Result<&'a str, ApiError> {
    let (spec, name) = (&pod.spec, &pod.metadata.name);
    let planned = spec.init_containers.iter().chain(spec.containers()).map(|container| container.name.as_str());
    let ephemeral = spec.ephemeral_containers.iter().map(|it| it.ephemeral_container_common.name.as_str());
    let all = Vec::from_iter(planned.chain(ephemeral));
    let why = match container {
        "" if spec.containers().len() == 1 => return Ok(&spec.containers()[0].name),
        "" => format!("a container name must be specified for pod {name}, choose one of: [{}]", all.join(" ")),
        given if all.contains(&given) => return Ok(given),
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
