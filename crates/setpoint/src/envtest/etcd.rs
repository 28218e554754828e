//! The stand-in for etcd, and the API server's one request to it.
//!
//! API servers that share an etcd share its objects, and Setpoint's would not. So each says, as it starts, where it
//! keeps its own. The first answer is noted in etcd's data folder, and any server that would not find the first one's
//! objects is refused.

use std::convert::Infallible;
use std::error::Error as StdError;
use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::HOST;
use http::{Method, Request, Response, StatusCode};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

use crate::tasks::Tasks;
use crate::{Error, console, files, flags};

/// Takes the path of the caller's data folder, or nothing from one that keeps its objects in memory.
const CLAIM: &str = "/setpoint/claim";
/// In etcd's data folder: the body of the first claim.
const NOTE: &str = "setpoint-claim";
const MAX_BODY: usize = 8 << 10;
const MAX_CONNECTIONS: usize = 256;
const TIMEOUT: Duration = Duration::from_secs(10);

type BoxError = Box<dyn StdError + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum EtcdError {
    #[error("cannot listen on {0}: {1}\n  Pick another address with --listen-client-urls.")]
    Listen(String, io::Error),
    #[error("cannot write to {0}: {1}\n  Pick another folder with --data-dir.")]
    Unwritable(PathBuf, io::Error),
    #[error("{0} holds the data of a real etcd, which Setpoint cannot read\n  Pick an empty folder with --data-dir.")]
    RealData(PathBuf),
    #[error("cannot ask the etcd at {0}: {1}\n  Give --etcd-servers the address of Setpoint's running stand-in.")]
    Unreachable(String, BoxError),
    #[error(
        "cannot honour --etcd-servers: {0} is not Setpoint's stand-in for etcd, and nothing would be read from it or \
         written to it\n  Start the etcd that `setpoint envtest` puts in its folder."
    )]
    Foreign(String),
    #[error(
        "cannot honour --etcd-servers: the etcd at {0} has had another API server, whose objects this one would not \
         find\n  To restart with them, give every start the same --data-dir. For an empty cluster, start an etcd on \
         an empty folder."
    )]
    Claimed(String),
}

/// Answers until it is dropped, or fails.
pub(crate) async fn serve(flags: flags::Etcd) -> Error {
    match start(flags).await {
        Ok(mut listeners) => listeners.failure().await,
        Err(error) => error.into(),
    }
}

async fn start(flags::Etcd { listen_client_urls, data_dir, .. }: flags::Etcd) -> Result<Tasks, EtcdError> {
    if data_dir.join("member").exists() {
        return Err(EtcdError::RealData(data_dir));
    }
    fs::create_dir_all(&data_dir).map_err(|cause| EtcdError::Unwritable(data_dir.clone(), cause))?;
    let (note, mut listeners) = (Arc::new(Mutex::new(data_dir.join(NOTE))), Tasks::default());
    for address in listen_client_urls {
        let listener = TcpListener::bind(&address).await.map_err(|cause| EtcdError::Listen(address, cause))?;
        listeners.try_spawn("the stand-in for etcd", accept(listener, note.clone()));
    }
    console::say("Setpoint's stand-in for etcd is ready.");
    Ok(listeners)
}

async fn accept(listener: TcpListener, note: Arc<Mutex<PathBuf>>) -> Result<(), Error> {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            Some(_) = connections.join_next() => {}
            accepted = listener.accept(), if connections.len() < MAX_CONNECTIONS => match accepted {
                Ok((socket, _)) => {
                    let note = note.clone();
                    let service = service_fn(move |request| answer(request, note.clone()));
                    let connection = http1::Builder::new().serve_connection(TokioIo::new(socket), service);
                    connections.spawn(tokio::time::timeout(TIMEOUT, connection));
                }
                Err(cause) if cause.kind() == ErrorKind::ConnectionAborted => {}
                Err(cause) => return Err(Error::System(cause)),
            },
        }
    }
}

async fn answer(request: Request<Incoming>, note: Arc<Mutex<PathBuf>>) -> Result<Response<Full<Bytes>>, Infallible> {
    let (status, text) = match (request.method(), request.uri().path()) {
        (&Method::GET, "/health") => (StatusCode::OK, r#"{"health":"true","reason":""}"#.into()),
        (&Method::PUT, CLAIM) => match Limited::new(request.into_body(), MAX_BODY).collect().await {
            Ok(folder) => match record(&note.lock(), &folder.to_bytes()) {
                Ok(true) => (StatusCode::CREATED, String::new()),
                Ok(false) => (StatusCode::CONFLICT, String::new()),
                Err(cause) => (StatusCode::INSUFFICIENT_STORAGE, format!("it cannot use its data folder: {cause}")),
            },
            Err(cause) => (StatusCode::BAD_REQUEST, cause.to_string()),
        },
        _ => (StatusCode::NOT_IMPLEMENTED, "this is Setpoint's stand-in for etcd, which stores no objects\n".into()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    Ok(response)
}

/// Whether a server with its objects in `folder` finds those of all servers before it.
fn record(note: &Path, folder: &[u8]) -> io::Result<bool> {
    match files::read(note) {
        Ok(first) => Ok(!first.is_empty() && first == folder),
        Err(cause) if cause.kind() == ErrorKind::NotFound => fs::write(note, folder).map(|()| true),
        Err(cause) => Err(cause),
    }
}

/// Tells the etcd at `HOST:PORT` that an API server is starting with its objects in `folder`, or in memory.
pub(crate) async fn claim(address: &str, folder: Option<&Path>) -> Result<(), EtcdError> {
    let folder = Bytes::copy_from_slice(folder.map_or(&[], |folder| folder.as_os_str().as_bytes()));
    let unreachable = |cause| EtcdError::Unreachable(address.into(), cause);
    let reply = tokio::time::timeout(TIMEOUT, ask(address, folder)).await;
    match reply.map_err(|cause| unreachable(cause.into()))?.map_err(unreachable)? {
        (StatusCode::CREATED, _) => Ok(()),
        (StatusCode::CONFLICT, _) => Err(EtcdError::Claimed(address.into())),
        (StatusCode::INSUFFICIENT_STORAGE, why) => Err(unreachable(console::inert(&why).into())),
        _ => Err(EtcdError::Foreign(address.into())),
    }
}

async fn ask(address: &str, folder: Bytes) -> Result<(StatusCode, String), BoxError> {
    let socket = TokioIo::new(TcpStream::connect(address).await?);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(socket).await?;
    // It ends when the sender is dropped, and its failure is the request's too.
    tokio::spawn(connection);
    let response = sender.send_request(Request::put(CLAIM).header(HOST, address).body(Full::new(folder))?).await?;
    let status = response.status();
    let body = Limited::new(response.into_body(), MAX_BODY).collect().await?.to_bytes();
    Ok((status, String::from_utf8_lossy(&body).into()))
}
