//! Unary gRPC calls on a Unix socket, which is all of gRPC that CRI needs here.

use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::client::conn::http2::{SendRequest, handshake};
use hyper_util::rt::{TokioExecutor, TokioIo};
use prost::Message;
use setpoint_grpc::{frame, unframe};
use setpoint_runtime::Error;
use tokio::net::UnixStream;
use tokio::sync::Mutex;

/// How long a call may take, unless it says otherwise.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);
const LARGEST_REPLY: usize = 32 << 20;

/// A request, which knows its method and its reply.
pub(crate) trait Call: Message {
    const SERVICE: &str;
    const METHOD: &str;
    type Reply: Message + Default;
}

/// A call that did not succeed.
#[derive(Debug)]
pub(crate) struct Status {
    pub(crate) code: Code,
    pub(crate) message: String,
}

/// The codes that are told apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Code {
    InvalidArgument,
    DeadlineExceeded,
    NotFound,
    Unimplemented,
    Unavailable,
    Other,
}

pub(crate) struct Client {
    socket: PathBuf,
    connection: Mutex<Option<SendRequest<Full<Bytes>>>>,
}

impl Client {
    pub(crate) fn new(socket: PathBuf) -> Self {
        Self { socket, connection: Mutex::new(None) }
    }

    /// Dropping the future cancels the call in the runtime too.
    pub(crate) async fn call<C: Call>(&self, request: C) -> Result<C::Reply, Status> {
        self.call_within(PATIENCE, request).await
    }

    pub(crate) async fn call_within<C: Call>(&self, patience: Duration, request: C) -> Result<C::Reply, Status> {
        let url = format!("http://localhost/runtime.v1.{}/{}", C::SERVICE, C::METHOD);
        let late = |_| self.unavailable(format_args!("no answer to {} within {patience:?}", C::METHOD));
        let reply = tokio::time::timeout(patience, self.exchange(url, frame(&request))).await.map_err(late)??;
        let unreadable = || format!("the runtime's answer to {} cannot be read", C::METHOD);
        unframe(&reply).ok_or_else(|| Status { code: Code::Other, message: unreadable() })
    }

    async fn exchange(&self, url: String, body: Bytes) -> Result<Bytes, Status> {
        let request = setpoint_grpc::request(&url).body(Full::new(body)).map_err(|error| self.unavailable(error))?;
        let response = self.connect().await?.send_request(request).await.map_err(|error| self.unavailable(error))?;
        let (head, body) = response.into_parts();
        let body = Limited::new(body, LARGEST_REPLY).collect().await.map_err(|error| {
            if !error.is::<LengthLimitError>() {
                return self.unavailable(error);
            }
            Status { code: Code::Other, message: format!("the runtime's answer exceeds {LARGEST_REPLY} bytes") }
        })?;
        // A call that fails at once has its status in the headers.
        let outcome = body.trailers().and_then(outcome).or_else(|| outcome(&head.headers));
        outcome.ok_or_else(|| self.unavailable("it does not speak gRPC"))??;
        Ok(body.to_bytes())
    }

    async fn connect(&self) -> Result<SendRequest<Full<Bytes>>, Status> {
        let mut current = self.connection.lock().await;
        if let Some(sender) = current.as_ref().filter(|sender| !sender.is_closed()) {
            return Ok(sender.clone());
        }
        let socket = UnixStream::connect(&self.socket).await.map_err(|error| self.unavailable(error))?;
        let opened = handshake(TokioExecutor::new(), TokioIo::new(socket)).await;
        let (sender, connection) = opened.map_err(|error| self.unavailable(error))?;
        tokio::spawn(connection);
        Ok(current.insert(sender).clone())
    }

    fn unavailable(&self, why: impl Display) -> Status {
        Status { code: Code::Unavailable, message: format!("{}: {why}", self.socket.display()) }
    }
}

fn outcome(headers: &HeaderMap) -> Option<Result<(), Status>> {
    let (code, message) = setpoint_grpc::status(headers)?;
    let code = match code {
        0 => return Some(Ok(())),
        3 => Code::InvalidArgument,
        4 => Code::DeadlineExceeded,
        5 => Code::NotFound,
        12 => Code::Unimplemented,
        14 => Code::Unavailable,
        // containerd listens before it has read its state.
        _ if message == "server is not initialized yet" => Code::Unavailable,
        _ => Code::Other,
    };
    Some(Err(Status { code, message }))
}

impl Status {
    /// The error of a call that names one container or sandbox.
    pub(crate) fn about(self, kind: &str, id: &str) -> Error {
        if self.code == Code::NotFound { Error::NotFound(format!("{kind} {id}")) } else { self.into() }
    }
}

impl From<Status> for Error {
    fn from(Status { code, message }: Status) -> Self {
        match code {
            Code::Unavailable => Self::Unavailable(message),
            Code::InvalidArgument => Self::Refused(message),
            Code::Unimplemented => {
                Self::Refused(format!("the runtime lacks this, or its CRI plugin is off: {message}"))
            }
            Code::DeadlineExceeded | Code::NotFound | Code::Other => Self::Failed(message),
        }
    }
}

/// `None` if what the call named is gone.
pub(crate) fn unless_gone<T>(outcome: Result<T, Status>) -> Result<Option<T>, Status> {
    match outcome {
        Err(Status { code: Code::NotFound, .. }) => Ok(None),
        outcome => outcome.map(Some),
    }
}
