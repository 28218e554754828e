//! Accepting connections, and keeping strangers from using them up.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use rustls::pki_types::CertificateDer;
use setpoint_reconcile::CancellationToken;
use setpoint_tls::Serving;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, JoinSet};
use tokio_rustls::LazyConfigAcceptor;

use crate::reply::Refusal;
use crate::tls::HTTP2;
use crate::{Door, Routes};

const MAX_CONNECTIONS: usize = 2048;
/// A connection is a stranger's until a request on it is authorized. Past this many, the oldest is closed.
const MAX_STRANGERS: usize = 256;
const STRANGER_TIMEOUT: Duration = Duration::from_secs(30);
/// Longer than the API server keeps a connection idle, so that it is the one to close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// A command's arguments travel in the query, which HTTP here limits to 64 KiB.
const MAX_HEAD_BYTES: u32 = 128 << 10;
const MAX_HTTP2_STREAMS: u32 = 100;
/// The pause after a failed accept, which mostly means that the process is out of file descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(250);

/// What is known of a connection's client.
pub(crate) struct Peer {
    pub(crate) chain: Vec<CertificateDer<'static>>,
    /// Cancelled once it is no stranger.
    pub(crate) known: CancellationToken,
}

pub(crate) async fn listen(listener: TcpListener, serving: Serving, door: Arc<Door<impl Routes>>) -> Infallible {
    let (mut connections, mut strangers) = (JoinSet::new(), VecDeque::<(AbortHandle, CancellationToken)>::new());
    loop {
        let accepted = tokio::select! {
            Some(_) = connections.join_next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((socket, _)) if connections.len() < MAX_CONNECTIONS => {
                strangers.retain(|(task, known)| !task.is_finished() && !known.is_cancelled());
                if strangers.len() >= MAX_STRANGERS {
                    strangers.pop_front().inspect(|(task, _)| task.abort());
                }
                let known = CancellationToken::new();
                strangers
                    .push_back((connections.spawn(serve(socket, serving.clone(), door.clone(), known.clone())), known));
            }
            Ok((_, peer)) => tracing::debug!(%peer, "over the limit of {MAX_CONNECTIONS} connections"),
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection on this role's port");
                tokio::time::sleep(ACCEPT_PAUSE).await;
            }
        }
    }
}

async fn serve(socket: TcpStream, serving: Serving, door: Arc<Door<impl Routes>>, known: CancellationToken) {
    tokio::select! {
        outcome = talk(socket, serving, door, known.clone()) => {
            outcome.unwrap_or_else(|error| tracing::debug!(%error, "a connection to this role's port broke"));
        }
        Err(_) = tokio::time::timeout(STRANGER_TIMEOUT, known.cancelled()) => {}
    }
}

async fn talk(
    socket: TcpStream,
    serving: Serving,
    door: Arc<Door<impl Routes>>,
    known: CancellationToken,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    socket.set_nodelay(true)?;
    // So that the follower of a quiet log does not outlast a client that has vanished.
    rustix::net::sockopt::set_socket_keepalive(&socket, true)?;
    rustix::net::sockopt::set_tcp_keepidle(&socket, IDLE_TIMEOUT)?;
    let begun = LazyConfigAcceptor::new(Default::default(), socket).await?;
    let config = serving.for_client(&begun.client_hello());
    let stream = begun.into_stream(config).await?;
    let session = stream.get_ref().1;
    let is_http2 = session.alpn_protocol() == Some(HTTP2);
    let peer = Arc::new(Peer { chain: session.peer_certificates().unwrap_or_default().into(), known });
    let service = service_fn(move |request: http::Request<_>| {
        let (door, peer, (head, _)) = (door.clone(), peer.clone(), request.into_parts());
        async move { Ok::<_, Infallible>(door.answer(&peer, &head).await.unwrap_or_else(Refusal::into_response)) }
    });
    let stream = TokioIo::new(stream);
    if is_http2 {
        let mut http = http2::Builder::new(TokioExecutor::new());
        http.max_concurrent_streams(MAX_HTTP2_STREAMS).max_header_list_size(MAX_HEAD_BYTES);
        Ok(http.serve_connection(stream, service).await?)
    } else {
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(IDLE_TIMEOUT).max_buf_size(MAX_HEAD_BYTES as usize);
        Ok(http.serve_connection(stream, service).with_upgrades().await?)
    }
}
