//! One connection: the handshake, and then HTTP/2, or HTTP/1.1 and perhaps a WebSocket.

use std::convert::Infallible;
use std::io;
use std::net::IpAddr;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::rt::Executor;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use parking_lot::Mutex;
use setpoint_tls::Serving;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::server::TlsStream;
use tokio_util::sync::CancellationToken;

use super::gzip;
use super::websocket::{Offer, Session};
use super::wire::Wire;
use crate::authn::{Credentials, Proxy, Trust};
use crate::body::RequestBody;
use crate::dispatch::Origin;
use crate::flow::{self, Arrival, Deliveries, Link, Metered, Paced, UNREAD_BODY};
use crate::server::Shared;
use crate::{User, dispatch};

pub(super) const HTTP2: &[u8] = b"h2";
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a new connection has to bring the headers of its first request.
const FIRST_REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// A connection is closed after this long with no request open. One of HTTP/2 that has some is pinged.
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
/// How long an idle client has to take its leave.
const FAREWELL: Duration = Duration::from_secs(1);
/// What the kernel takes for a client that is not reading. It would otherwise take megabytes.
#[cfg(target_os = "linux")]
const UNSENT_IN_SOCKET: u32 = 128 << 10;
const MAX_HEADER_BYTES: u32 = 256 << 10;
/// The first byte of every TLS connection.
const HANDSHAKE_RECORD: u8 = 0x16;
const USE_HTTPS: &[u8] = b"HTTP/1.0 400 Bad Request\r\n\r\nThis port speaks HTTPS. Use an https:// address.\n";

/// What all connections of a listener share.
pub(super) struct Door {
    pub(super) server: Arc<Shared>,
    pub(super) serving: Serving,
    pub(super) trust: Trust,
    /// `None` if no front proxy is trusted.
    pub(super) proxy_trust: Option<Trust>,
    pub(super) deliveries: Arc<Deliveries>,
    pub(super) long_heads: Arc<Semaphore>,
}

struct Peer {
    door: Arc<Door>,
    origin: Origin,
    link: Arc<Link>,
    closing: CancellationToken,
    /// What the connection goes on as, once it has been upgraded.
    successor: Mutex<Option<Box<Session>>>,
}

/// Runs the requests of an HTTP/2 connection in its user's turns.
#[derive(Clone)]
struct InTurn(Arc<Link>);

impl<F: Future<Output = ()> + Send + 'static> Executor<F> for InTurn {
    fn execute(&self, stream: F) {
        tokio::spawn(Paced::stream(stream, self.0.clone()));
    }
}

pub(super) fn serve(
    socket: TcpStream,
    address: IpAddr,
    door: Arc<Door>,
    closing: CancellationToken,
) -> impl Future<Output = ()> {
    let link = Link::new(&door.server.flow.accounts);
    let own = link.clone();
    let work = async move {
        tokio::select! {
            biased;
            () = talk(socket, address, door, &link, &closing) => {}
            () = link.hang_up.cancelled() => tracing::debug!(%address, "hung up on a client that held too much"),
            () = outlast(&link, &closing) => {}
        }
    };
    Paced::new(work, own)
}

/// Returns when the connection has been idle for too long, was asked to end, and has not.
async fn outlast(link: &Link, closing: &CancellationToken) {
    link.idle_for(FIRST_REQUEST_TIMEOUT).await;
    if link.requests() > 0 {
        link.idle_for(IDLE_TIMEOUT).await;
    }
    closing.cancel();
    tokio::time::sleep(FAREWELL).await;
    link.idle_for(FAREWELL).await;
}

async fn talk(socket: TcpStream, address: IpAddr, door: Arc<Door>, link: &Arc<Link>, closing: &CancellationToken) {
    // Boxed, so that its large state is freed once the connection is up.
    let handshake = Box::pin(tokio::time::timeout(HANDSHAKE_TIMEOUT, handshake(socket, &door.serving)));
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
    let origin =
        Origin::Network { credentials: credentials.into(), proxy, address: address.to_canonical(), link: link.clone() };
    let wire = TokioIo::new(Wire::new(stream, link.clone(), door.long_heads.clone()));
    let streams = door.server.config.overload.max_streams;
    let peer =
        Arc::new(Peer { door, origin, link: link.clone(), closing: closing.clone(), successor: Mutex::default() });
    let service = service_fn(|request| {
        let (arrival, peer) = (link.arrive(&request), peer.clone());
        async move {
            // The large state is made when the request starts, and freed when its reply is ready.
            let response = Box::pin(peer.answer(request, arrival)).await;
            if response.status() == StatusCode::TOO_MANY_REQUESTS {
                peer.link.pace_refusal().await;
            }
            Ok::<_, Infallible>(response)
        }
    });
    let outcome = if is_http2 {
        let connection = http2::Builder::new(InTurn(link.clone()))
            .timer(TokioTimer::new())
            .keep_alive_interval(IDLE_TIMEOUT)
            .max_concurrent_streams(streams)
            .initial_stream_window_size(UNREAD_BODY)
            // Enough for all, or the bodies of requests that wait would block those that run.
            .initial_connection_window_size(UNREAD_BODY.saturating_mul(streams).clamp(UNREAD_BODY, 1 << 30))
            .max_header_list_size(MAX_HEADER_BYTES)
            .serve_connection(wire, service);
        drive(Box::pin(connection), closing, http2::Connection::graceful_shutdown).await
    } else {
        let connection = http1::Builder::new()
            .header_read_timeout(None)
            .max_buf_size(MAX_HEADER_BYTES as usize)
            .serve_connection(wire, service)
            .with_upgrades();
        drive(Box::pin(connection), closing, http1::UpgradeableConnection::graceful_shutdown).await
    };
    if let Err(error) = outcome {
        tracing::debug!(%error, "a connection broke");
    }
    let successor = peer.successor.lock().take();
    if let Some(session) = successor
        && let Err(error) = Box::pin(session.run(closing)).await
    {
        tracing::debug!(%error, "a WebSocket broke");
    }
}

async fn handshake(mut socket: TcpStream, serving: &Serving) -> io::Result<TlsStream<TcpStream>> {
    socket.set_nodelay(true)?;
    // HTTP/1.1 has no pings, and a quiet command or log must not outlast a client that has vanished.
    socket2::SockRef::from(&socket).set_tcp_keepalive(&socket2::TcpKeepalive::new().with_time(IDLE_TIMEOUT))?;
    // Some sandboxes lack it, and only the kernel's memory is at stake.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_notsent_lowat(UNSENT_IN_SOCKET);
    let mut first = [HANDSHAKE_RECORD];
    socket.peek(&mut first).await?;
    if first != [HANDSHAKE_RECORD] {
        // Closing with the request unread would reset the connection, and lose the hint.
        let _ = socket.read(&mut [0; 4096]).await?;
        socket.write_all(USE_HTTPS).await?;
        return Err(io::Error::other("the client does not speak TLS"));
    }
    let begun = LazyConfigAcceptor::new(Default::default(), socket).await?;
    let config = serving.for_client(&begun.client_hello());
    begun.into_stream(config).await
}

/// Runs a connection to its end, asking it to wind down at `closing`.
async fn drive<C: Future>(
    mut connection: Pin<Box<C>>,
    closing: &CancellationToken,
    wind_down: fn(Pin<&mut C>),
) -> C::Output {
    tokio::select! {
        biased;
        outcome = &mut connection => return outcome,
        () = closing.cancelled() => wind_down(connection.as_mut()),
    }
    connection.await
}

impl Peer {
    async fn answer(&self, mut request: Request<Incoming>, arrival: Arrival) -> Response<Metered> {
        let Arrival { busy, unstarted, in_hand } = arrival;
        drop(unstarted);
        let (server, deliveries) = (&self.door.server, &self.door.deliveries);
        let Some(in_hand) = in_hand else {
            crate::telemetry::count_rejection(server, None, "user-limit");
            let refusal = dispatch::turn_away(&flow::busy("this user has too many open"), &request.into_parts().0);
            return deliveries.meter(refusal, busy);
        };
        let (offer, takes_gzip) = (Offer::of(&mut request), gzip::is_accepted(request.headers()));
        let mut response = dispatch::answer(server.clone(), self.origin.clone(), request.map(RequestBody::new)).await;
        // Else those who guess at credentials would take the turns of everyone's new connections.
        if response.status() == StatusCode::UNAUTHORIZED && self.link.is_strange() {
            self.link.serve(&User::anonymous(), &server.flow.accounts);
        }
        if let Some(offer) = offer {
            let session;
            (response, session) = offer.answer(response, |it| deliveries.meter(it, busy.clone()).into_body());
            *self.successor.lock() = session.map(Box::new);
        }
        if takes_gzip {
            response = gzip::compress(response).await;
        }
        drop(in_hand);
        deliveries.meter(response.map(|body| body.until(self.closing.clone())), busy)
    }
}
