//! What lies between each client and the API server, and goes wrong.

mod plants;
mod watch;
mod weather;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::TryStreamExt;
use http::{Method, Request, Response, StatusCode};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use parking_lot::Mutex;
use setpoint_apiserver::{ApiServer, Body, LocalService, User};
use setpoint_reconcile::{CancellationToken, Client, RequestBody};
use tokio::time::sleep;
use tower::{BoxError, Service};

pub(crate) use self::plants::Plant;
pub(crate) use self::weather::Weather;
use self::weather::{Fate, LONGEST_DELAY};
use crate::checks::{Invariant, Verdict};
use crate::clock;
use crate::cluster::NODE_PREFIX;
use crate::history::{Author, Journal};

type Reply = Response<UnsyncBoxBody<Bytes, BoxError>>;

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Network {
    server: ApiServer,
    journal: Journal,
    verdict: Verdict,
    plant: Option<Plant>,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    weather: Weather,
    /// The clients that are cut off.
    down: BTreeSet<String>,
    last_write: Attempt,
    last_change: Attempt,
}

/// A request to write, whatever came of it.
#[derive(Clone, Default)]
pub(crate) struct Attempt {
    pub(crate) at: Duration,
    pub(crate) author: Arc<str>,
    pub(crate) method: Method,
    pub(crate) path: String,
}

impl Network {
    pub(crate) fn new(server: ApiServer, journal: Journal, verdict: Verdict, plant: Option<Plant>) -> Self {
        Self { server, journal, verdict, plant, state: Arc::default() }
    }

    /// A client that the history calls `name`. It belongs to a process that lasts as long as `life`.
    pub(crate) fn client(&self, name: &str, user: User, component: &str, life: &CancellationToken) -> Client {
        let link = self.link(name, user, life.clone());
        Client::in_process(tower::service_fn(move |request| link.clone().carry(request)), component)
    }

    /// An administrator's client, which meets no faults.
    pub(crate) fn administrator(&self) -> Client {
        let link = self.link("user", User::new("user", ["system:masters"]), CancellationToken::new());
        let send =
            |link: Link, request| async move { Ok::<_, BoxError>(link.deliver(whole(request).await?, false).await) };
        Client::in_process(tower::service_fn(move |request| send(link.clone(), request)), "kubectl")
    }

    pub(crate) fn set_weather(&self, weather: Weather) {
        self.state.lock().weather = weather;
    }

    pub(crate) fn set_down(&self, name: &str, is_down: bool) {
        let down = &mut self.state.lock().down;
        _ = if is_down { down.insert(name.into()) } else { down.remove(name) };
    }

    pub(crate) fn is_down(&self, name: &str) -> bool {
        self.state.lock().down.contains(name)
    }

    /// The last one that was no node's heartbeat.
    pub(crate) fn last_write(&self) -> Attempt {
        self.state.lock().last_write.clone()
    }

    /// The last one that was no Event either.
    pub(crate) fn last_change(&self) -> Attempt {
        self.state.lock().last_change.clone()
    }

    pub(crate) fn count(&self, what: &'static str) {
        self.verdict.count(what);
    }

    fn weather(&self) -> Weather {
        self.state.lock().weather
    }

    fn link(&self, name: &str, user: User, life: CancellationToken) -> Link {
        Link { network: self.clone(), name: name.into(), service: self.server.service_for(user), life }
    }
}

/// One client's way to the server.
#[derive(Clone)]
struct Link {
    network: Network,
    name: Arc<str>,
    service: LocalService,
    life: CancellationToken,
}

impl Link {
    async fn carry(self, request: Request<RequestBody>) -> Result<Reply, BoxError> {
        let (mut request, weather) = (whole(request).await?, self.network.weather());
        let is_write = request.method() != Method::GET;
        let is_watch = request.uri().query().is_some_and(|query| query.contains("watch=true"));
        sleep(weather.latency()).await;
        self.check()?;
        if is_write && !(self.is_node() && request.uri().path().contains("/leases")) {
            let (author, method, path) = (self.name.clone(), request.method().clone(), request.uri().path().into());
            let state = &mut *self.network.state.lock();
            state.last_write = Attempt { at: clock::elapsed(), author, method, path };
            if !state.last_write.path.contains("/events") {
                state.last_change = state.last_write.clone();
            }
        }
        self.network.plant.inspect(|plant| plant.tamper(&self.name, &mut request));
        let response = match weather.fate(is_write) {
            Fate::Answered => self.deliver(request, false).await,
            fate => return self.mishap(fate, request).await,
        };
        let (head, body) = response.into_parts();
        if is_watch && head.status.is_success() {
            let events = watch::troubled(self, body).map_ok(Frame::data);
            return Ok(Response::from_parts(head, StreamBody::new(events).boxed_unsync()));
        }
        let body = body.collect().await?.to_bytes();
        // A node may ask about a pod that is no longer its own. The others' rights do not change.
        if head.status == StatusCode::FORBIDDEN && !self.is_node() {
            let text = String::from_utf8_lossy(&body);
            if text.contains(" cannot ") && text.contains("system:") {
                self.network.verdict.fail(Invariant::Rights, &self.name, format!("{} was refused: {text}", self.name));
            }
        }
        sleep(weather.latency()).await;
        Ok(Response::from_parts(head, full(self.as_seen(body))))
    }

    async fn mishap(self, fate: Fate, request: Request<Bytes>) -> Result<Reply, BoxError> {
        self.network.count(match fate {
            Fate::Answered | Fate::Failed => "fault: requests failed",
            Fate::ReplyLost => "fault: replies lost",
            Fate::Late => "fault: writes late",
            Fate::Crash => "fault: crashes after a write",
        });
        if matches!(fate, Fate::ReplyLost | Fate::Crash) {
            self.deliver(request, false).await;
        } else if fate == Fate::Late {
            let link = self.clone();
            tokio::spawn(async move {
                sleep(clock::up_to(LONGEST_DELAY)).await;
                // Leader election leaves a dead process's writes more time than this before another takes over.
                if link.check().is_ok() {
                    link.deliver(request, true).await;
                }
            });
        }
        if fate == Fate::Crash {
            self.life.cancel();
        }
        if fastrand::bool() {
            return Err("the connection was reset".into());
        }
        Ok(Response::builder().status(StatusCode::GATEWAY_TIMEOUT).body(full("no answer in time".into()))?)
    }

    async fn deliver(&self, request: Request<Bytes>, is_late: bool) -> Response<Body> {
        let (author, call) =
            (Author { name: self.name.clone(), is_late }, self.service.clone().call(request.map(Full::new)));
        let Ok(response) = self.network.journal.clone().attribute(author, call).await;
        response
    }

    fn check(&self) -> Result<(), BoxError> {
        if self.life.is_cancelled() || self.network.is_down(&self.name) {
            Err("there is no route".into())
        } else {
            Ok(())
        }
    }

    fn is_node(&self) -> bool {
        self.name.starts_with(NODE_PREFIX)
    }

    fn as_seen(&self, reply: Bytes) -> Bytes {
        self.network.plant.and_then(|plant| plant.distort(&self.name, &reply)).unwrap_or(reply)
    }
}

async fn whole(request: Request<RequestBody>) -> Result<Request<Bytes>, BoxError> {
    let (head, body) = request.into_parts();
    Ok(Request::from_parts(head, body.collect().await?.to_bytes()))
}

fn full(bytes: Bytes) -> UnsyncBoxBody<Bytes, BoxError> {
    Full::new(bytes).map_err(BoxError::from).boxed_unsync()
}
