//! The connections to one party.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, USER_AGENT};
use http::request::Builder;
use http::{HeaderValue, Method, Request, Response};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::Incoming;
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;

use super::bundle::{Anyone, Bundle};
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

type Payload = UnsyncBoxBody<Bytes, BoxError>;
type Pool = legacy::Client<HttpsConnector<HttpConnector>, Payload>;

/// Which servers are believed to be who they say.
#[derive(Clone, Default)]
pub(crate) enum Trusted {
    /// Those that the machine's own authorities vouch for.
    #[default]
    System,
    /// Those that these PEM certificates vouch for.
    Bundle(Vec<u8>),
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
    pub(crate) async fn send(&self, mut request: Request<Payload>) -> Result<Response<Incoming>, CallError> {
        let pool = self.pool.get_or_init(|| self.pool().map_err(|cause| cause.to_string()));
        let pool = pool.as_ref().map_err(|why| CallError::Unusable(why.clone()))?;
        if request.uri().scheme_str() == Some("https") {
            request.headers_mut().extend(self.credentials.authorization().map(|value| (AUTHORIZATION, value)));
        }
        pool.request(request).await.map_err(|cause| CallError::broken(&cause))
    }

    /// Gives the whole of a reply, whatever its status.
    pub(crate) async fn fetch(
        &self,
        mut request: Request<Bytes>,
        timeout: Duration,
    ) -> Result<Response<Bytes>, CallError> {
        request.headers_mut().entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        let exchange = async {
            let request = request.map(|body| Full::new(body).map_err(Into::into).boxed_unsync());
            let (head, body) = self.send(request).await?.into_parts();
            match Limited::new(body, MAX_REPLY_BYTES).collect().await {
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
            Trusted::Bundle(pem) => tls.dangerous().with_custom_certificate_verifier(Arc::new(Bundle::new(pem)?)),
            Trusted::Anyone => tls.dangerous().with_custom_certificate_verifier(Arc::new(Anyone)),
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

/// Turns any status but a success into an error.
pub(crate) fn successful(reply: Response<Bytes>) -> Result<Response<Bytes>, CallError> {
    if reply.status().is_success() {
        return Ok(reply);
    }
    let start = reply.body().slice(..reply.body().len().min(MAX_QUOTED_BYTES));
    Err(CallError::Status { code: reply.status(), quoted: String::from_utf8_lossy(&start).into() })
}
