//! The connections to one party.

use std::sync::OnceLock;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures_util::{StreamExt, future};
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_LENGTH, CONTENT_TYPE, TRANSFER_ENCODING, USER_AGENT};
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response};
use http_body::Body;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, LengthLimitError, Limited, StreamBody};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use setpoint_telemetry::trace;
use setpoint_tls::{anyone, judged_by};

use super::bundle::Bundle;
use super::pinned::Pinned;
use super::{CallError, Credentials};
use crate::BoxError;
use crate::media::JSON;
use crate::transport::crypto;

pub(super) const MAX_REPLY_BYTES: usize = 64 << 20;
/// How much of a refusal's body an error repeats.
const MAX_QUOTED_BYTES: usize = 512;
const MAX_IDLE_CONNECTIONS: usize = 32;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// So that a watch of a host that has vanished ends.
const KEEPALIVE: Duration = Duration::from_secs(30);
const AGENT: &str = concat!("setpoint/", env!("CARGO_PKG_VERSION"));

pub(crate) type Payload = UnsyncBoxBody<Bytes, BoxError>;
type Pool = legacy::Client<HttpsConnector<HttpConnector>, Payload>;

/// Which servers are believed to be who they say.
#[derive(Clone, Default)]
pub(crate) enum Trusted {
    /// Those that the machine's own authorities vouch for.
    #[default]
    System,
    /// Those that these PEM certificates vouch for.
    Bundle(Vec<u8>),
    /// The one whose key has this hash, written as `sha256:HEX`.
    Key(String),
    Anyone,
}

impl Trusted {
    /// An empty bundle stands for the machine's authorities.
    pub(crate) fn bundle(pem: &[u8]) -> Self {
        if pem.is_empty() { Self::System } else { Self::Bundle(pem.into()) }
    }
}

/// It keeps its connections open between calls, and makes none before the first.
#[derive(Default)]
pub(crate) struct Client {
    trusted: Trusted,
    /// What the certificate must name, if that is not the host of the request.
    server_name: Option<String>,
    pub(super) credentials: Credentials,
    pool: OnceLock<Result<Pool, String>>,
}

impl Client {
    pub(crate) fn new(trusted: Trusted, server_name: Option<String>, credentials: Credentials) -> Self {
        Self { trusted, server_name, credentials, pool: OnceLock::new() }
    }

    /// Gives the reply as soon as its head has come, whatever its status.
    pub(crate) async fn send(&self, mut request: Request<Payload>) -> Result<Response<Payload>, CallError> {
        let pool = self.pool.get_or_init(|| self.pool().map_err(|cause| cause.to_string()));
        let pool = pool.as_ref().map_err(|why| CallError::Unusable(why.clone()))?;
        if request.uri().scheme_str() == Some("https") {
            request.headers_mut().extend(self.credentials.authorization().map(|value| (AUTHORIZATION, value)));
        }
        let span = trace::current().and_then(|span| HeaderValue::try_from(span.to_string()).ok());
        request.headers_mut().extend(span.map(|span| (trace::PARENT_HEADER, span)));
        let reply = pool.request(request).await.map_err(|cause| CallError::broken(&cause))?;
        let is_framed = [CONTENT_LENGTH, TRANSFER_ENCODING].iter().any(|name| reply.headers().contains_key(name));
        let reply = reply.map(payload);
        Ok(if is_framed { reply } else { reply.map(until_closed) })
    }

    /// Gives the whole of a reply, whatever its status.
    pub(crate) async fn fetch(
        &self,
        mut request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, CallError> {
        request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        let exchange = async {
            let request = request.map(Full::new).map(payload);
            let (head, body) = self.send(request).await?.into_parts();
            match payload(Limited::new(body, MAX_REPLY_BYTES)).collect().await {
                Ok(body) => Ok(Response::from_parts(head, body.to_bytes())),
                Err(cause) if cause.is::<LengthLimitError>() => Err(CallError::TooLarge),
                Err(cause) => Err(CallError::broken(&*cause)),
            }
        };
        Box::pin(tokio::time::timeout(timeout, exchange)).await.unwrap_or(Err(CallError::Timeout(timeout)))
    }

    /// Posts `json`, or without it gets. Gives the body of a successful reply.
    pub(super) async fn call(&self, to: Builder, json: Option<Bytes>, timeout: Duration) -> Result<Bytes, CallError> {
        let request = match json {
            Some(json) => to.method(Method::POST).header(CONTENT_TYPE, JSON).header(ACCEPT, JSON).body(json),
            None => to.header(ACCEPT, "application/json, */*").body(Bytes::new()),
        };
        successful(self.fetch(request?, timeout).await?).map(Response::into_body)
    }

    fn pool(&self) -> Result<Pool, BoxError> {
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let tls = match &self.trusted {
            Trusted::System => tls.with_platform_verifier()?,
            Trusted::Bundle(pem) => tls.dangerous().with_custom_certificate_verifier(judged_by(Bundle::new(pem)?)),
            Trusted::Key(hash) => tls.dangerous().with_custom_certificate_verifier(judged_by(Pinned(hash.clone()))),
            Trusted::Anyone => tls.dangerous().with_custom_certificate_verifier(anyone()),
        };
        let tls = match &self.credentials.certificate {
            Some(certificate) => tls.with_client_cert_resolver(certificate.clone()),
            None => tls.with_no_client_auth(),
        };
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls).https_or_http();
        if let Some(name) = self.server_name.clone() {
            connector = connector.with_server_name_resolver(FixedServerNameResolver::new(name.try_into()?));
        }
        let mut sockets = HttpConnector::new();
        sockets.enforce_http(false);
        sockets.set_nodelay(true);
        sockets.set_connect_timeout(Some(CONNECT_TIMEOUT));
        sockets.set_keepalive(Some(KEEPALIVE));
        let mut pool = legacy::Client::builder(TokioExecutor::new());
        pool.pool_timer(TokioTimer::new()).pool_max_idle_per_host(MAX_IDLE_CONNECTIONS);
        Ok(pool.build(connector.enable_http1().wrap_connector(sockets)))
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Client").finish_non_exhaustive()
    }
}

fn payload(body: impl Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static) -> Payload {
    body.map_err(Into::into).boxed_unsync()
}

/// For a body that ends with its connection. Simple servers close that without TLS's own farewell, which Go accepts.
fn until_closed(body: Payload) -> Payload {
    let is_close = |error: &BoxError| {
        let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
        cause.is_some_and(|cause| cause.kind() == io::ErrorKind::UnexpectedEof)
    };
    let frames = BodyStream::new(body).take_while(move |frame| future::ready(!frame.as_ref().is_err_and(is_close)));
    StreamBody::new(frames).boxed_unsync()
}

/// Turns any status but a success into an error.
pub(crate) fn successful(reply: Response<Bytes>) -> Result<Response<Bytes>, CallError> {
    if reply.status().is_success() {
        return Ok(reply);
    }
    let start = reply.body().slice(..reply.body().len().min(MAX_QUOTED_BYTES));
    Err(CallError::Status { code: reply.status(), quoted: String::from_utf8_lossy(&start).into() })
}

#[cfg(test)]
mod tests {
    use rustls::ServerConfig;
    use rustls::pki_types::PrivateKeyDer;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;
    use tokio_rustls::TlsAcceptor;

    use super::*;

    /// Calls a server that sends `reply` and then drops its socket.
    async fn call(reply: &str) -> Result<Bytes, CallError> {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
        let tls = ServerConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions().unwrap();
        let tls = tls.with_no_client_auth().with_single_cert(vec![own.cert.der().clone()], key).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let to = Request::builder().uri(format!("https://{}/", listener.local_addr().unwrap()));
        let serve = async {
            let socket = listener.accept().await.unwrap().0;
            let (mut stream, mut head) =
                (TlsAcceptor::from(std::sync::Arc::new(tls)).accept(socket).await.unwrap(), Vec::new());
            while !head.ends_with(b"\r\n\r\n") {
                head.push(stream.read_u8().await.unwrap());
            }
            stream.write_all(reply.as_bytes()).await.unwrap();
            stream.flush().await.unwrap();
        };
        let client = Client::new(Trusted::bundle(own.cert.pem().as_bytes()), None, Credentials::default());
        tokio::join!(client.call(to, None, Duration::MAX), serve).0
    }

    #[tokio::test]
    async fn a_closed_connection_ends_only_a_body_that_has_no_length() {
        assert_eq!(call("HTTP/1.0 200 OK\r\n\r\n{}").await.unwrap(), "{}");
        for framing in ["Content-Length: 9\r\n\r\n", "Transfer-Encoding: chunked\r\n\r\n9\r\n"] {
            let outcome = call(&format!("HTTP/1.1 200 OK\r\n{framing}{{}}")).await;
            assert!(matches!(outcome, Err(CallError::Connection(_))), "{outcome:?}");
        }
    }

    #[tokio::test]
    async fn a_redirect_is_an_error_and_is_not_followed() {
        let outcome = call("HTTP/1.1 307 Moved\r\nLocation: /elsewhere\r\nContent-Length: 0\r\n\r\n").await;
        assert!(matches!(outcome, Err(CallError::Status { code, .. }) if code == 307), "{outcome:?}");
    }
}
