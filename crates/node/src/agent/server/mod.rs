//! The node's port, with the part of the kubelet's API that the API server and metrics collectors call.
//!
//! ```text
//! connection ─▶ guard: who, and may they? ─▶ route ─▶ log, streams, or the machine's usage
//! ```
//!
//! Every request passes the guard, whatever its path.

mod connection;
mod guard;
mod log;
mod reply;
mod route;
mod streams;
mod tls;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use http::StatusCode;
use http::request::Parts;
use rustls::sign::CertifiedKey;
use setpoint_api::core::v1::{Pod, PodList};
use setpoint_api::json;
use setpoint_api::meta::v1::TypeMeta;
use setpoint_reconcile::Key;
use tokio::net::TcpListener;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

use self::connection::Peer;
use self::guard::Guard;
use self::reply::{JSON, Refusal, Response, TEXT};
use self::route::{Query, Route, Target};
use self::tls::Tls;
use super::Context;
use super::logs::Watcher;
use super::machine::Machine;

/// The Node's annotation with the hash of the serving key, by which the API server recognises the port.
const PIN_ANNOTATION: &str = "setpoint.dev/serving-key";
/// How many logs, commands and port-forwards may be open at once.
const MAX_STREAMS: usize = 1024;
/// How long a request waits for an agent that has just started to learn of its pods.
const SYNC_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a request waits for a pod that the node has not heard of, which may have been bound a moment ago.
const NEWS_TIMEOUT: Duration = Duration::from_millis(500);

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The authorities that sign callers' certificates, as PEM. Without any, only tokens are accepted.
    pub client_authorities: Vec<u8>,
    /// What the port shows, instead of a certificate that it signs itself.
    pub certificate: Option<Arc<CertifiedKey>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Error {
    #[error("cannot save the key of the node's port as {path}: {cause}")]
    Key { path: PathBuf, cause: io::Error },
    #[error("cannot set up TLS for the node's port: {0}")]
    Tls(String),
    #[error("cannot use the node's port: {0}")]
    Socket(io::Error),
}

impl Error {
    fn tls(cause: impl ToString) -> Self {
        Self::Tls(cause.to_string())
    }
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
    listener: TcpListener,
    port: u16,
    tls: Tls,
}

/// What all connections share.
struct Door {
    context: Arc<Context>,
    machine: Machine,
    guard: Guard,
    /// `None` if the host has no inotify instance to spare.
    watcher: Option<Arc<Watcher>>,
    pod_changes: watch::Receiver<()>,
    streams: Arc<Semaphore>,
}

impl Server {
    pub(super) fn new(context: &Arc<Context>, listener: TcpListener) -> Result<Self, Error> {
        let config = &context.config;
        let names = config.addresses.iter().map(ToString::to_string).chain([config.name.clone()]).collect();
        let tls = Tls::new(&config.server, &config.folder, names)?;
        Ok(Self { context: context.clone(), port: listener.local_addr().map_err(Error::Socket)?.port(), listener, tls })
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint { port: self.port, annotations: vec![(PIN_ANNOTATION.into(), self.tls.pin.clone())] }
    }

    /// Never returns.
    pub(super) async fn run(self, machine: &Machine) {
        let (Self { context, listener, tls, .. }, (changed, pod_changes)) = (self, watch::channel(()));
        context.pods.on_change(move |_, _| changed.send_replace(()));
        let guard = Guard::new(&context.config.name, &context.client, tls.trust);
        let (watcher, streams) = (Watcher::new().ok(), Semaphore::new(MAX_STREAMS).into());
        let door = Arc::new(Door { context, machine: machine.clone(), guard, watcher, pod_changes, streams });
        let watching = OptionFuture::from(door.watcher.as_deref().map(Watcher::run));
        tokio::join!(watching, connection::listen(listener, tls.serving, door.clone()));
    }
}

impl Door {
    async fn answer(self: &Arc<Self>, peer: &Peer, head: &Parts) -> Result<Response, Refusal> {
        let (route, user) = (Route::parse(head.uri.path()), self.guard.identify(&peer.chain, &head.headers).await?);
        let (verb, subresources) = route.right(&head.method);
        self.guard.require(&user, verb, subresources).await?;
        peer.known.cancel();
        if !route.allows(&head.method) {
            return Err(Refusal(StatusCode::METHOD_NOT_ALLOWED, format!("{} is not allowed here", head.method)));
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
            Route::Summary => Ok(reply::whole(JSON, self.machine.summary(query.flag("only_cpu_and_memory")).await?)),
            Route::ResourceMetrics => {
                Ok(reply::whole("text/plain; version=0.0.4; charset=utf-8", self.machine.resource_metrics().await?))
            }
            Route::Log(target) => log::answer(self, target, &query).await,
            Route::Exec(target) => streams::exec(self, target, &query, head).await,
            Route::Attach(target) => streams::attach(self, target, &query, head).await,
            Route::Forward(target) => streams::forward(self, target, &query, head).await,
            Route::Unknown => Err(Refusal::missing("this node serves nothing at that path")),
        }
    }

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
