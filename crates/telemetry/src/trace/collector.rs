//! The server that spans are sent to.

use std::time::Duration;

use bytes::Bytes;
use http::header::{CONTENT_TYPE, USER_AGENT};
use http::{HeaderMap, Request, Uri};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use prost::Message;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;

use super::otlp::{self, ExportRequest, ExportResponse, KeyValue, PartialSuccess, ResourceSpans, ScopeSpans};

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_REPLY: usize = 1 << 20;
/// The refusals that OTLP allows a client to try again.
const PASSING_HTTP: [u16; 4] = [429, 502, 503, 504];
const PASSING_GRPC: [u32; 6] = [1, 4, 10, 11, 14, 15];

/// OTLP's two transports, both with protobuf.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// Usually on port 4317.
    Grpc,
    /// Usually on port 4318.
    Http,
}

/// Why spans cannot be sent there.
#[derive(Debug, thiserror::Error)]
pub enum CollectorError {
    /// It does not repeat the address, which may hold a password.
    #[error("the address must be an http or https URL, without a user or a password")]
    Address,
    /// The authorities cannot be used.
    #[error("cannot set up TLS: {0}")]
    Tls(#[from] rustls::Error),
}

/// Why one export failed.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub(super) struct Refusal {
    why: String,
    pub(super) may_pass: bool,
}

/// No connection is made before the first span.
pub struct Collector {
    url: Uri,
    protocol: Protocol,
    headers: HeaderMap,
    resource: otlp::Resource,
    client: Client<HttpsConnector<HttpConnector>, Full<Bytes>>,
}

impl Collector {
    /// Over HTTP, `url` has the path too. Without `authorities`, the machine's own are trusted.
    pub fn new(
        url: &str,
        protocol: Protocol,
        authorities: Vec<CertificateDer<'static>>,
    ) -> Result<Self, CollectorError> {
        let path = if protocol == Protocol::Grpc { otlp::GRPC_PATH } else { "" };
        let url = if path.is_empty() { url.into() } else { [url.trim_end_matches('/'), path].concat() };
        let url: Uri = url.parse().map_err(|_| CollectorError::Address)?;
        let has_host = url.authority().is_some_and(|it| !it.host().is_empty() && !it.as_str().contains('@'));
        let tls = ClientConfig::builder_with_provider(setpoint_tls::crypto()).with_safe_default_protocol_versions()?;
        let tls = match url.scheme_str().filter(|_| has_host) {
            Some("https") if authorities.is_empty() => tls.with_platform_verifier()?,
            Some("https" | "http") => {
                let mut roots = RootCertStore::empty();
                authorities.into_iter().try_for_each(|authority| roots.add(authority))?;
                tls.with_root_certificates(roots)
            }
            _ => return Err(CollectorError::Address),
        };
        let connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth()).https_or_http();
        let connector = match protocol {
            Protocol::Grpc => connector.enable_http2().build(),
            Protocol::Http => connector.enable_http1().build(),
        };
        let mut pool = Client::builder(TokioExecutor::new());
        let client = pool.pool_timer(TokioTimer::new()).http2_only(protocol == Protocol::Grpc).build(connector);
        Ok(Self { url, protocol, headers: HeaderMap::new(), resource: otlp::Resource::default(), client })
    }

    /// Sends these with each export.
    #[must_use]
    pub fn with_headers(self, headers: HeaderMap) -> Self {
        Self { headers, ..self }
    }

    /// Says who the spans are from, with keys such as `service.name`.
    #[must_use]
    pub fn with_resource(self, attributes: impl IntoIterator<Item = (String, String)>) -> Self {
        let attributes = attributes.into_iter().map(|(key, text)| KeyValue::text(&key, text)).collect();
        Self { resource: otlp::Resource { attributes }, ..self }
    }

    /// Its host and port. The rest of an address may hold a key.
    pub(super) fn place(&self) -> &str {
        self.url.authority().map_or("", |authority| authority.as_str())
    }

    pub(super) fn encode(&self, spans: Vec<otlp::Span>) -> Bytes {
        let scope_spans = vec![ScopeSpans { scope: Some(otlp::Scope { name: "setpoint".into() }), spans }];
        let resource_spans = vec![ResourceSpans { resource: Some(self.resource.clone()), scope_spans }];
        match self.protocol {
            Protocol::Grpc => setpoint_grpc::frame(&ExportRequest { resource_spans }),
            Protocol::Http => ExportRequest { resource_spans }.encode_to_vec().into(),
        }
    }

    /// Gives what the collector has left out, if anything.
    pub(super) async fn send(&self, body: Bytes) -> Result<PartialSuccess, Refusal> {
        let late = Refusal { why: format!("it did not answer within {TIMEOUT:?}"), may_pass: true };
        let reply = tokio::time::timeout(TIMEOUT, self.exchange(body)).await.unwrap_or(Err(late))?;
        Ok(reply.and_then(|reply| reply.partial_success).unwrap_or_default())
    }

    async fn exchange(&self, body: Bytes) -> Result<Option<ExportResponse>, Refusal> {
        let request = match self.protocol {
            Protocol::Grpc => setpoint_grpc::request(&self.url.to_string()),
            Protocol::Http => Request::post(&self.url).header(CONTENT_TYPE, "application/x-protobuf"),
        };
        let request = request.header(USER_AGENT, concat!("setpoint/", env!("CARGO_PKG_VERSION")));
        let mut request = request.body(Full::new(body)).map_err(|cause| broken(&cause))?;
        request.headers_mut().extend(self.headers.clone());
        let (head, body) = self.client.request(request).await.map_err(|cause| broken(&cause))?.into_parts();
        if !head.status.is_success() {
            let may_pass = PASSING_HTTP.contains(&head.status.as_u16());
            return Err(Refusal { why: format!("it answered {}", head.status), may_pass });
        }
        let body = Limited::new(body, MAX_REPLY).collect().await.map_err(|cause| broken(&*cause))?;
        if self.protocol == Protocol::Http {
            return Ok(ExportResponse::decode(body.to_bytes()).ok());
        }
        match body.trailers().and_then(setpoint_grpc::status).or_else(|| setpoint_grpc::status(&head.headers)) {
            Some((0, _)) => Ok(setpoint_grpc::unframe(&body.to_bytes())),
            Some((code, text)) => Err(Refusal {
                why: format!("it answered with the gRPC status {code}: {text:.200}"),
                may_pass: PASSING_GRPC.contains(&code),
            }),
            None => Err(Refusal { why: "its answer is not gRPC's".into(), may_pass: false }),
        }
    }
}

fn broken(error: &(dyn std::error::Error + 'static)) -> Refusal {
    let root = std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error);
    Refusal { why: root.to_string(), may_pass: true }
}
