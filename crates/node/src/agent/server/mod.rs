//! The node's port, with the part of the kubelet's API that the API server and metrics collectors call.
//!
//! ```text
//! port: who, and may they? ─▶ route ─▶ log, streams, metrics, or the machine's usage
//! ```
//!
//! Every request takes a right, whatever its path.

mod key;
mod log;
mod route;
mod streams;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::StatusCode;
use http::request::Parts;
use setpoint_api::core::v1::{Pod, PodList};
use setpoint_api::json;
use setpoint_api::meta::v1::TypeMeta;
use setpoint_port::reply::{self, Refusal, Response, TEXT};
use setpoint_port::{Port, Right, Routes, SelfSigned, TlsError};
use setpoint_reconcile::Key;
use setpoint_telemetry::metrics;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use self::route::{Query, Route, Target};
use super::Context;
use super::logs::Watcher;
use super::machine::Machine;

const JSON: &str = "application/json";
/// The Node's annotation with the hash of the serving key, by which the API server recognises the port.
const PIN_ANNOTATION: &str = "setpoint.dev/serving-key";
/// How many logs, commands and port-forwards may be open at once.
const MAX_STREAMS: usize = 1024;
/// How long a request waits for an agent that has just started to learn of its pods.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits for a pod that the node has not heard of, which may have been bound a moment ago.
const NEWS_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot save the key of the node's port as {path}: {cause}")]
    Key { path: PathBuf, cause: io::Error },
    #[error("cannot set up TLS for the node's port: {0}")]
    Tls(#[from] TlsError),
    #[error("cannot use the node's port: {0}")]
    Socket(io::Error),
}

/// How the API server finds and recognises the port.
#[derive(Clone, Debug, Default)]
pub(super) struct Endpoint {
    pub(super) port: u16,
    /// For the Node, as name and value.
    pub(super) annotations: Vec<(String, String)>,
}

pub(super) struct Server {
    context: Arc<Context>,
    number: u16,
    port: Port,
}

/// What all connections share.
struct Door {
    context: Arc<Context>,
    machine: Machine,
    /// `None` if the host has no inotify instance to spare.
    watcher: Option<Arc<Watcher>>,
    pod_changes: watch::Receiver<()>,
    streams: Arc<Semaphore>,
}

impl Server {
    pub(super) fn new(context: &Arc<Context>, listener: TcpListener) -> Result<Self, Error> {
        let config = &context.config;
        let names = config.addresses.iter().map(ToString::to_string).chain([config.name.clone()]).collect();
        let key = config.server.certificate.is_none().then(|| key::kept_in(&config.folder)).transpose()?;
        let number = listener.local_addr().map_err(Error::Socket)?.port();
        let port = Port::new(listener, &config.server, SelfSigned { key, names })?;
        Ok(Self { context: context.clone(), number, port })
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint { port: self.number, annotations: vec![(PIN_ANNOTATION.into(), self.port.pin().to_string())] }
    }

    /// Never returns.
    pub(super) async fn run(self, machine: &Machine) {
        let (Self { context, port, .. }, (changed, pod_changes)) = (self, watch::channel(()));
        context.pods.on_change(move |_, _| changed.send_replace(()));
        let (watcher, streams) = (Watcher::new().ok(), Semaphore::new(MAX_STREAMS).into());
        let door = Arc::new(Door { context, machine: machine.clone(), watcher, pod_changes, streams });
        let watching = OptionFuture::from(door.watcher.as_deref().map(Watcher::run));
        tokio::join!(watching, port.serve(&door.context.client, door.clone()));
    }
}

impl Routes for Door {
    fn right<'a>(&'a self, head: &'a Parts) -> Option<Right<'a>> {
        let (verb, subresources) = Route::parse(head.uri.path()).right(&head.method);
        Some(Right::Node { name: &self.context.config.name, verb, subresources })
    }

    async fn answer(self: &Arc<Self>, head: &Parts) -> Result<Response, Refusal> {
        let route = Route::parse(head.uri.path());
        if !route.allows(&head.method) {
            return Err(Refusal::wrong_method(&head.method));
        }
        let query = Query::parse(head.uri.query().unwrap_or_default());
        match route {
            Route::Health => Ok(reply::whole(TEXT, "ok")),
            Route::Pods => {
                self.synced().await?;
                let items = Some(self.context.pods.all().iter().map(|pod| Pod::clone(pod)).collect());
                let list = PodList { type_meta: TypeMeta::new("v1", "PodList"), items, ..PodList::default() };
                Ok(reply::whole(JSON, json::to_vec(&list)))
            }
            Route::Summary => {
                let summary = self.machine.summary(query.flag("only_cpu_and_memory")).await;
                Ok(reply::whole(JSON, summary.map_err(Refusal::failed)?))
            }
            Route::Metrics => Ok(reply::whole(metrics::CONTENT_TYPE, metrics::process_text())),
            Route::ResourceMetrics => {
                let text = self.machine.resource_metrics().await.map_err(Refusal::failed)?;
                Ok(reply::whole("text/plain; version=0.0.4; charset=utf-8", text))
            }
            Route::Log(target) => log::answer(self, target, &query).await,
            Route::Exec(target) => streams::exec(self, target, &query, head).await,
            Route::Attach(target) => streams::attach(self, target, &query, head).await,
            Route::Forward(target) => streams::forward(self, target, &query, head).await,
            Route::Unknown => Err(Refusal::missing("this node serves nothing at that path")),
        }
    }
}

impl Door {
    async fn synced(&self) -> Result<(), Refusal> {
        let synced = tokio::time::timeout(SYNC_TIMEOUT, self.context.pods.synced()).await;
        synced.map_err(|_| Refusal::unavailable("the node has not read its pods from the API server yet"))
    }

    async fn pod(&self, target: Target<'_>) -> Result<Arc<Pod>, Refusal> {
        self.synced().await?;
        let (key, mut changes) = (Key::new(target.namespace, target.pod), self.pod_changes.clone());
        let finding = async {
            loop {
                match self.context.pods.get(&key).filter(|it| target.uid.is_none_or(|uid| uid == it.metadata.uid)) {
                    None => changes.changed().await.ok()?,
                    found => return found,
                }
            }
        };
        let found = tokio::time::timeout(NEWS_TIMEOUT, finding).await.ok().flatten();
        found.ok_or_else(|| Refusal::missing(format_args!("pod {:?} does not exist on this node", target.pod)))
    }

    /// Held for as long as a stream is open.
    fn place(&self) -> Result<OwnedSemaphorePermit, Refusal> {
        let full =
            |_| Refusal(StatusCode::TOO_MANY_REQUESTS, format!("the node has {MAX_STREAMS} streams open already"));
        self.streams.clone().try_acquire_owned().map_err(full)
    }
}
