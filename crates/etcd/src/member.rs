//! The connection to one member, and one call on it.

use std::convert::Infallible;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http_body_util::combinators::BoxBody;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{Builder, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use rustls::ClientConfig;
use setpoint_grpc::Frames;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::runtime::Handle;
use tokio::sync::Mutex;
use tokio::time::Instant;
use tokio_rustls::TlsConnector;

use crate::messages::Call;
use crate::{Endpoint, Error};

const CONNECT_PATIENCE: Duration = Duration::from_millis(1500);
const LARGEST_MESSAGE: usize = 2 << 30;
/// For a stream and for the connection. A watch that is not being read must leave room for the other calls.
const WINDOWS: (u32, u32) = (2 << 20, 32 << 20);

pub(crate) type Body = BoxBody<Bytes, Infallible>;
type BoxError = Box<dyn std::error::Error + Send + Sync>;

type Attempt = (Result<SendRequest<Body>, Error>, Instant);

pub(crate) struct Member {
    pub(crate) endpoint: Endpoint,
    tls: Option<Arc<ClientConfig>>,
    runtime: Handle,
    /// How the last try to connect ended, and when.
    connection: Mutex<Option<Attempt>>,
}

/// The messages that answer a call.
pub(crate) struct Replies {
    endpoint: Endpoint,
    body: Incoming,
    frames: Frames,
}

impl Member {
    pub(crate) fn new(endpoint: Endpoint, tls: Option<Arc<ClientConfig>>, runtime: Handle) -> Self {
        Self { endpoint, tls, runtime, connection: Mutex::default() }
    }

    /// The next call connects anew. Those under way keep the old connection.
    pub(crate) fn hang_up(&self) {
        drop(self.connection.try_lock().map(|mut connection| connection.take()));
    }

    /// Callers that have waited for a try share its outcome.
    pub(crate) async fn connect(&self) -> Result<SendRequest<Body>, Error> {
        let (asked, mut last) = (Instant::now(), self.connection.lock().await);
        match &*last {
            Some((Ok(sender), _)) if !sender.is_closed() => return Ok(sender.clone()),
            Some((Err(error), at)) if *at > asked => return Err(error.clone()),
            _ => {}
        }
        let dialling = dial(self.endpoint.clone(), self.tls.clone());
        let dialled = match self.runtime.spawn(async { tokio::time::timeout(CONNECT_PATIENCE, dialling).await }).await {
            Ok(Ok(dialled)) => dialled,
            _ => Err(format!("no connection within {CONNECT_PATIENCE:?}").into()),
        };
        let outcome = dialled.map_err(|cause| Error::Unreachable(format!("{}: {cause}", self.endpoint)));
        last.insert((outcome, Instant::now())).0.clone()
    }

    /// With `needs_leader`, a member that has none refuses the call, and ends it if it loses the one that it had.
    pub(crate) async fn open(
        &self,
        mut sender: SendRequest<Body>,
        method: &str,
        needs_leader: bool,
        body: Body,
    ) -> Result<Replies, Error> {
        let mut request = setpoint_grpc::request(&format!("{}/etcdserverpb.{method}", self.endpoint));
        if needs_leader {
            request = request.header("hasleader", "true");
        }
        let request = request.body(body).map_err(|cause| Error::Refused(cause.to_string()))?;
        let reply = sender.try_send_request(request).await.map_err(|mut failed| match failed.take_message() {
            Some(_unsent) => Error::Unreachable(format!("{}: the connection has closed", self.endpoint)),
            None => broken(&self.endpoint, failed.into_error()),
        })?;
        if let Some((code, message)) = setpoint_grpc::status(reply.headers()) {
            return Err(Error::of_status(&self.endpoint, code, &message));
        }
        if !reply.status().is_success() {
            return Err(unanswered(&self.endpoint, format_args!("it answered {}", reply.status())));
        }
        Ok(Replies { endpoint: self.endpoint.clone(), body: reply.into_body(), frames: Frames::new(LARGEST_MESSAGE) })
    }

    pub(crate) async fn call<C: Call>(
        &self,
        request: &C,
        needs_leader: bool,
        patience: Duration,
    ) -> Result<C::Reply, Error> {
        let (sender, body) = (self.connect().await?, Full::new(setpoint_grpc::frame(request)).boxed());
        let exchange = async {
            let mut replies = self.open(sender, C::METHOD, needs_leader, body).await?;
            loop {
                if let Some(reply) = replies.take()? {
                    // Dropping the stream before its end would reset it, which servers take for an attack.
                    while replies.receive().await.is_ok() {}
                    return Ok(reply);
                }
                replies.receive().await?;
            }
        };
        let late = |_| unanswered(&self.endpoint, format_args!("no answer within {patience:?}"));
        tokio::time::timeout(patience, exchange).await.map_err(late)?
    }
}

impl Replies {
    /// The next message, if all of it has been received.
    pub(crate) fn take<M: Message + Default>(&mut self) -> Result<Option<M>, Error> {
        self.frames.take().map_err(|cause| unanswered(&self.endpoint, cause))
    }

    /// Waits for more bytes. It is cancel-safe, and the end of the call is an error.
    pub(crate) async fn receive(&mut self) -> Result<(), Error> {
        let frame = self.body.frame().await.ok_or_else(|| unanswered(&self.endpoint, "it ended the call"))?;
        let frame = frame.map_err(|cause| broken(&self.endpoint, cause))?;
        if let Some(bytes) = frame.data_ref() {
            self.frames.push(bytes);
        }
        match frame.trailers_ref().and_then(setpoint_grpc::status) {
            Some((code @ 1.., message)) => Err(Error::of_status(&self.endpoint, code, &message)),
            _ => Ok(()),
        }
    }
}

async fn dial(endpoint: Endpoint, tls: Option<Arc<ClientConfig>>) -> Result<SendRequest<Body>, BoxError> {
    let socket = TcpStream::connect((&*endpoint.host.to_str(), endpoint.port)).await?;
    socket.set_nodelay(true)?;
    if !endpoint.is_tls() {
        return handshake(socket).await;
    }
    let tls = tls.ok_or("there is no authority to check its certificate with")?;
    handshake(TlsConnector::from(tls).connect(endpoint.host, socket).await?).await
}

async fn handshake(
    socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
) -> Result<SendRequest<Body>, BoxError> {
    let mut http = Builder::new(TokioExecutor::new());
    http.initial_stream_window_size(WINDOWS.0).initial_connection_window_size(WINDOWS.1);
    let (sender, connection) = http.handshake(TokioIo::new(socket)).await?;
    tokio::spawn(connection);
    Ok(sender)
}

pub(crate) fn unanswered(endpoint: &Endpoint, why: impl Display) -> Error {
    Error::Unanswered(format!("{endpoint}: {why}"))
}

/// With its root, such as the alert by which TLS refuses a certificate.
fn broken(endpoint: &Endpoint, error: hyper::Error) -> Error {
    let root = std::iter::successors(std::error::Error::source(&error), |cause| cause.source()).last();
    unanswered(endpoint, root.map_or_else(|| error.to_string(), |root| format!("{error}: {root}")))
}
