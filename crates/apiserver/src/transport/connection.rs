//! One connection: the handshake, and then HTTP/2, or HTTP/1.1 and perhaps a WebSocket.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use hyper::body::Incoming;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::gzip;
use super::websocket::{Offer, Session};
use crate::authn::{Credentials, Proxy, Trust};
use crate::body::RequestBody;
use crate::dispatch::Origin;
use crate::server::Shared;
use crate::{Response, dispatch};

pub(super) const HTTP2: &[u8] = b"h2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// HTTP/1.1 is closed after this long without a request. HTTP/2 is pinged, and closed if it does not answer.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_STREAMS: u32 = 1000;
const MAX_HEADER_BYTES: u32 = 256 << 10;
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;
const USE_HTTPS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS. Use an https:// address.\n";

/// What all connections of a listener share.
pub(super) struct Door {
    pub(super) server: Arc<Shared>,
    pub(super) acceptor: TlsAcceptor,
    pub(super) trust: Trust,
    /// `None` if no front proxy is trusted.
    pub(super) proxy_trust: Option<Trust>,
}

struct Peer {
    door: Arc<Door>,
    origin: Origin,
    closing: CancellationToken,
    /// What the connection goes on as, once it has been upgraded.
    successor: Mutex<Option<Box<Session>>>,
}

pub(super) async fn serve(socket: TcpStream, address: IpAddr, door: Arc<Door>, closing: CancellationToken) {
    // Boxed, so that its large state is freed once the connection is up.
    let handshake = Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(socket, &door.acceptor)));
    let stream = match closing.run_until_cancelled(handshake).await {
        Some(Ok(Ok(stream))) => stream,
        Some(Ok(Err(error))) => return tracing::debug!(%error, "a TLS handshake failed"),
        Some(Err(_)) | None => return,
    };
    let session = stream.get_ref().1;
    let is_http2 = session.alpn_protocol() == Some(HTTP2);
    let chain = session.peer_certificates().unwrap_or_default();
    let credentials = Credentials::of(chain, &door.trust);
    let proxy = door.proxy_trust.as_ref().and_then(|trust| Proxy::of(chain, trust, &door.server.config.front_proxy));
    let origin = Origin::Network { credentials: credentials.into(), proxy, address: address.to_canonical() };
    let peer = Arc::new(Peer { door, origin, closing: closing.clone(), successor: Mutex::default() });
    let service = service_fn(|request| Box::pin(peer.clone().answer(request)));
    let outcome = if is_http2 {
        let connection = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_concurrent_streams(MAX_STREAMS)
            .max_header_list_size(MAX_HEADER_BYTES)
            .serve_connection(TokioIo::new(stream), service);
        drive(connection, &closing, http2::Connection::graceful_shutdown).await
    } else {
        let connection = http1::Builder::new()
            .timer(TokioTimer::new())
            .header_read_timeout(IDLE_TIMEOUT)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .serve_connection(TokioIo::new(stream), service)
            .with_upgrades();
        drive(connection, &closing, http1::UpgradeableConnection::graceful_shutdown).await
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection broke");
    }
    let successor = peer.successor.lock().take();
    if let Some(session) = successor
        && let Err(error) = Box::pin(session.run(&closing)).await
    {
        tracing::debug!(%error, "a WebSocket broke");
    }
}

async fn handshake(mut socket: TcpStream, acceptor: &TlsAcceptor) -> io::Result<TlsStream<TcpStream>> {
    socket.set_nodelay(true)?;
    let mut first = [HANDSHAKE_RECORD];
    socket.peek(&mut first).await?;
    if first != [HANDSHAKE_RECORD] {
        // Closing with the request unread would reset the connection, and lose the hint.
        let _ = socket.read(&mut [0; 4096]).await?;
        socket.write_all(USE_HTTPS).await?;
        return Err(io::Error::other("the client does not speak TLS"));
    }
    acceptor.accept(socket).await
}

/// Runs a connection to its end, asking it to wind down at `closing`.
async fn drive<C: Future>(connection: C, closing: &CancellationToken, wind_down: fn(Pin<&mut C>)) -> C::Output {
    let mut connection = pin!(connection);
    tokio::select! {
        biased;
        outcome = &mut connection => return outcome,
        () = closing.cancelled() => wind_down(connection.as_mut()),
    }
    connection.await
}

impl Peer {
    async fn answer(self: Arc<Self>, mut request: Request<Incoming>) -> Result<Response, Infallible> {
        let server = self.door.server.clone();
        let (offer, takes_gzip) = (Offer::of(&mut request), gzip::is_accepted(request.headers()));
        let mut response = dispatch::answer(server, self.origin.clone(), request.map(RequestBody::new)).await;
        if let Some(offer) = offer {
            let session;
            (response, session) = offer.answer(response);
            *self.successor.lock() = session.map(Box::new);
        }
        if takes_gzip {
            response = gzip::compress(response).await;
        }
        Ok(response.map(|body| body.until(self.closing.clone())))
    }
}
