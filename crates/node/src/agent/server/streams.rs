//! `/exec`, `/attach` and `/portForward`. The client's protocol ends here, and the runtime gets plain pipes.

use std::sync::Arc;

use futures_util::TryFutureExt;
use http::request::Parts;
use http::{HeaderMap, StatusCode};
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use setpoint_api::core::v1::Pod;
use setpoint_port::reply::{Refusal, Response};
use setpoint_runtime::{State, Streams};
use setpoint_stream::server::{Purpose, Wanted, agree};

use super::Door;
use super::route::{Query, Target};

pub(super) async fn exec(door: &Door, target: Target<'_>, query: &Query, head: &Parts) -> Result<Response, Refusal> {
    let (wanted, command) = (wanted(query)?, Vec::from_iter(query.all("command").map(String::from)));
    if command.is_empty() {
        return Err(Refusal::bad("there is no command to run"));
    }
    let (_, id) = running(door, target).await?;
    let ((agreement, headers), runtime) =
        (agree(Purpose::Command, &head.headers).map_err(refused)?, door.context.runtime.clone());
    let run = async move |streams| runtime.exec(&id, &command, streams).await.map_err(|error| error.to_string());
    switch(door, head, headers, move |socket| agreement.serve_command(socket, wanted, run))
}

pub(super) async fn attach(door: &Door, target: Target<'_>, query: &Query, head: &Parts) -> Result<Response, Refusal> {
    let (wanted, (pod, id)) = (wanted(query)?, running(door, target).await?);
    let ((agreement, headers), runtime) =
        (agree(Purpose::Command, &head.headers).map_err(refused)?, door.context.runtime.clone());
    // Whether there is a terminal was settled when the container started.
    let tty = has_terminal(&pod, target.container);
    let run = async move |Streams { stdin, stdout, stderr, sizes, .. }| {
        let streams = Streams { stdin, stdout, stderr: stderr.filter(|_| !tty), tty, sizes: sizes.filter(|_| tty) };
        runtime.attach(&id, streams).await.map(|()| 0).map_err(|error| error.to_string())
    };
    switch(door, head, headers, move |socket| agreement.serve_command(socket, wanted, run))
}

pub(super) async fn forward(door: &Door, target: Target<'_>, query: &Query, head: &Parts) -> Result<Response, Refusal> {
    let read = |port: &str| port.parse::<u16>().map_err(|_| Refusal::bad(format_args!("{port:?} is not a port")));
    let ports = query.all("port").flat_map(|list| list.split(',')).map(read).collect::<Result<Vec<_>, _>>()?;
    let (pod, runtime) = (door.pod(target).await?, door.context.runtime.clone());
    let sandbox =
        runtime.pod(&pod.metadata.uid).await.map_err(Refusal::failed)?.sandboxes.into_iter().find(|it| it.ready);
    let sandbox = sandbox.ok_or_else(|| Refusal::bad(format_args!("the pod {:?} is not running", target.pod)))?.id;
    let (agreement, headers) = agree(Purpose::Forward, &head.headers).map_err(refused)?;
    agreement.check_ports(&ports).map_err(refused)?;
    switch(door, head, headers, async move |socket| {
        let connect = |port| runtime.connect(&sandbox, port).map_err(|error| error.to_string());
        agreement.serve_forward(socket, &ports, connect).await;
    })
}

fn refused(refusal: setpoint_stream::server::Refusal) -> Refusal {
    Refusal(refusal.code, refusal.to_string())
}

fn wanted(query: &Query) -> Result<Wanted, Refusal> {
    let [stdin, stdout, stderr, tty] = ["input", "output", "error", "tty"].map(|name| query.flag(name));
    let wanted = Some(Wanted { stdin, stdout, stderr, tty }).filter(|wanted| !wanted.is_nothing());
    wanted.ok_or_else(|| Refusal::bad("ask for at least one of stdin, stdout and stderr"))
}

/// The pod, and the ID of its running container.
async fn running(door: &Door, target: Target<'_>) -> Result<(Arc<Pod>, String), Refusal> {
    let pod = door.pod(target).await?;
    let mut containers =
        door.context.runtime.pod(&pod.metadata.uid).await.map_err(Refusal::failed)?.containers.into_iter();
    match containers.find(|it| it.name == target.container && matches!(it.state, State::Running { .. })) {
        Some(container) => Ok((pod, container.id)),
        // Tools retry on this phrase and code.
        None => Err(Refusal::failed(format_args!("container not found ({:?})", target.container))),
    }
}

fn has_terminal(pod: &Pod, name: &str) -> bool {
    let mut ephemeral = pod.spec.ephemeral_containers.iter().map(|it| &it.ephemeral_container_common);
    let mut planned = pod.spec.init_containers.iter().chain(pod.spec.containers());
    planned.any(|it| it.name == name && it.tty) || ephemeral.any(|it| it.name == name && it.tty)
}

/// Answers with `headers`, and then hands the connection to `serve`.
fn switch<F: Future<Output = ()> + Send>(
    door: &Door,
    head: &Parts,
    headers: HeaderMap,
    serve: impl FnOnce(TokioIo<Upgraded>) -> F + Send + 'static,
) -> Result<Response, Refusal> {
    let upgrade =
        head.extensions.get::<OnUpgrade>().cloned().ok_or_else(|| Refusal::bad("an upgrade needs HTTP/1.1"))?;
    let place = door.place()?;
    tokio::spawn(door.context.shutdown.clone().run_until_cancelled_owned(async move {
        if let Ok(socket) = upgrade.await {
            serve(TokioIo::new(socket)).await;
        }
        drop(place);
    }));
    let mut response = Response::default();
    (*response.status_mut(), *response.headers_mut()) = (StatusCode::SWITCHING_PROTOCOLS, headers);
    Ok(response)
}
