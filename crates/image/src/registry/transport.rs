//! Single HTTP exchanges, each within a time limit.

use std::error::Error;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::header::USER_AGENT;
use http::{HeaderValue, Request, Response, Uri};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioExecutor;
use setpoint_runtime::blocking;
use tokio::sync::OnceCell;
use tokio::time::{Instant, timeout, timeout_at};

use super::{Proxy, trust};
use crate::error::{Failure, explain};

const CONNECT_TIME: Duration = Duration::from_secs(15);
/// How long a server may take to begin its answer, and then for each [`LEAST_BYTES`] of it.
const STALL_TIME: Duration = Duration::from_secs(60);
const LEAST_BYTES: usize = 64 << 10;

type Pool<C> = Client<C, Full<Bytes>>;

/// One pull's connections. An idle node so holds neither sockets nor the system's certificates.
pub(super) struct Transport {
    plain: Pool<HttpConnector>,
    secure: OnceCell<Secure>,
    authorities: Option<PathBuf>,
    proxy: Option<Proxy>,
}

struct Secure {
    direct: Pool<HttpsConnector<HttpConnector>>,
    proxied: Option<Pool<HttpsConnector<Tunnel<HttpConnector>>>>,
}

impl Transport {
    /// Trusts the `*.crt` files in the folder `authorities`, beside the system's.
    pub(super) fn new(authorities: Option<PathBuf>, proxy: Option<Proxy>) -> Self {
        Self { plain: Client::builder(TokioExecutor::new()).build(tcp()), secure: OnceCell::new(), authorities, proxy }
    }

    pub(super) async fn send(&self, mut request: Request<Full<Bytes>>) -> Result<Response<Incoming>, Failure> {
        let agent = HeaderValue::from_static(concat!("setpoint/", env!("CARGO_PKG_VERSION")));
        request.headers_mut().insert(USER_AGENT, agent);
        let server = origin(request.uri());
        let answer = if is_secure(request.uri()) {
            let secure = self.secure.get_or_try_init(|| self.prepare_tls()).await?;
            match (&secure.proxied, &self.proxy) {
                (Some(proxied), Some(proxy)) if proxy.carries(request.uri()) => proxied.request(request),
                _ => secure.direct.request(request),
            }
        } else {
            self.plain.request(request)
        };
        match timeout(STALL_TIME, answer).await {
            Ok(Ok(response)) => Ok(response),
            // The next attempt would meet the same closed port or certificate, and the pod's back-off is for that.
            Ok(Err(error)) if error.is_connect() => {
                let cause = error.source().unwrap_or(&error);
                Err(Failure::Lasting(format!("cannot connect to {server}: {}", explain(cause))))
            }
            Ok(Err(error)) => Err(Failure::Passing(format!("{server} did not answer: {}", explain(&error)))),
            Err(_) => Err(Failure::Passing(format!("{server} did not answer within {STALL_TIME:?}"))),
        }
    }

    async fn prepare_tls(&self) -> Result<Secure, Failure> {
        let authorities = self.authorities.clone();
        let tls = blocking(move || trust::settings(authorities.as_deref())).await;
        let tls = Arc::new(tls.map_err(|error| Failure::Lasting(format!("cannot load certificates: {error}")))?);
        let builder = Client::builder(TokioExecutor::new());
        let proxied = self.proxy.as_ref().map(|proxy| {
            let tunnel = Tunnel::new(proxy.address.clone(), tcp());
            let tunnel = proxy.authorization.clone().into_iter().fold(tunnel, Tunnel::with_auth);
            builder.build(HttpsConnector::from((tunnel, tls.clone())))
        });
        Ok(Secure { direct: builder.build(HttpsConnector::from((tcp(), tls))), proxied })
    }
}

fn tcp() -> HttpConnector {
    let mut connector = HttpConnector::new();
    connector.enforce_http(false);
    connector.set_nodelay(true);
    connector.set_connect_timeout(Some(CONNECT_TIME));
    connector
}

pub(super) fn is_secure(url: &Uri) -> bool {
    url.scheme_str() == Some("https")
}

/// A URL's scheme, host and port. The rest can hold a signature, which must stay out of messages.
pub(super) fn origin(url: &Uri) -> String {
    let usual = if is_secure(url) { 443 } else { 80 };
    let port = url.port_u16().filter(|port| *port != usual).map(|port| format!(":{port}")).unwrap_or_default();
    format!("{}://{}{port}", url.scheme_str().unwrap_or_default(), url.host().unwrap_or_default().to_ascii_lowercase())
}

/// A body that must keep coming.
pub(super) struct Paced<B> {
    body: B,
    /// The bytes still due by the deadline.
    due: usize,
    deadline: Instant,
}

impl<B: Body<Data = Bytes, Error: Error + 'static> + Unpin> Paced<B> {
    pub(super) fn new(body: B) -> Self {
        Self { body, due: 0, deadline: Instant::now() }
    }

    pub(super) async fn piece(&mut self) -> Result<Option<Bytes>, Failure> {
        if self.due == 0 {
            (self.due, self.deadline) = (LEAST_BYTES, Instant::now() + STALL_TIME);
        }
        let piece = match timeout_at(self.deadline, self.body.frame()).await {
            Ok(Some(Ok(frame))) => frame.into_data().unwrap_or_default(),
            Ok(None) => return Ok(None),
            Ok(Some(Err(error))) => {
                return Err(Failure::Passing(format!("the download broke off: {}", explain(&error))));
            }
            Err(_) => {
                return Err(Failure::Passing(format!(
                    "the download stalled: under {LEAST_BYTES} bytes in {STALL_TIME:?}"
                )));
            }
        };
        self.due = self.due.saturating_sub(piece.len());
        Ok(Some(piece))
    }
}

/// A whole body of at most `most` bytes.
pub(super) async fn whole(body: Incoming, most: usize) -> Result<Vec<u8>, Failure> {
    let (mut body, mut content) = (Paced::new(body), Vec::new());
    while let Some(piece) = body.piece().await? {
        if content.len() + piece.len() > most {
            return Err(Failure::Lasting(format!("the registry sent a document of more than {most} bytes")));
        }
        content.extend_from_slice(&piece);
    }
    Ok(content)
}
