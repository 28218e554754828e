//! Calling a webhook, at a URL or behind a Service.

mod bundle;

use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bundle::Bundle;
use bytes::Bytes;
use http::Request;
use http::header::{ACCEPT, CONTENT_TYPE, HOST};
use http_body_util::{BodyExt, Full, Limited};
use hyper_rustls::{FixedServerNameResolver, HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioTimer};
use rustls::ClientConfig;
use rustls_platform_verifier::BuilderVerifierExt;
use setpoint_api::apiextensions::v1::{ServiceReference, WebhookClientConfig};
use setpoint_api::core::v1::Service;
use setpoint_api::json;

use crate::BoxError;
use crate::media::JSON;
use crate::server::Shared;
use crate::transport::crypto;

const MAX_REPLY_BYTES: usize = 64 << 20;
/// How much of a refusal's body an error repeats.
const MAX_QUOTED_BYTES: usize = 512;

type Pool = Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// It keeps its connections open between calls, and makes none before the first.
pub(crate) struct Webhook {
    config: WebhookClientConfig,
    pool: OnceLock<Result<Pool, String>>,
}

impl Webhook {
    pub(crate) fn new(config: WebhookClientConfig) -> Self {
        Self { config, pool: OnceLock::new() }
    }

    /// Sends JSON, and gives the body of a successful reply.
    pub(crate) async fn post(&self, server: &Shared, json: Vec<u8>, timeout: Duration) -> Result<Bytes, BoxError> {
        let pool = self.pool.get_or_init(|| self.connect().map_err(|cause| cause.to_string())).as_ref();
        let request = match (&self.config.url, &self.config.service) {
            (Some(url), _) => Request::post(url),
            (None, Some(service)) => {
                let path = service.path.as_deref().unwrap_or_default();
                let host = format!("{}:{}", dns_name(service), port(service));
                Request::post(format!("https://{}{path}", locate(server, service)?)).header(HOST, host)
            }
            (None, None) => return Err("it has neither a URL nor a Service".into()),
        };
        let request = request.header(CONTENT_TYPE, JSON).header(ACCEPT, JSON).body(json.into())?;
        let exchange = async {
            let (head, body) =
                pool.map_err(String::as_str)?.request(request).await.map_err(|it| chain(&it))?.into_parts();
            let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?.to_bytes();
            if head.status.is_success() {
                return Ok(body);
            }
            let quoted = String::from_utf8_lossy(&body[..body.len().min(MAX_QUOTED_BYTES)]);
            Err(format!("it answered {}: {quoted:?}", head.status).into())
        };
        tokio::time::timeout(timeout, exchange).await.map_err(|_| format!("it did not answer within {timeout:?}"))?
    }

    fn connect(&self) -> Result<Pool, BoxError> {
        let tls = ClientConfig::builder_with_provider(crypto()).with_safe_default_protocol_versions()?;
        let tls = if self.config.ca_bundle.0.is_empty() {
            tls.with_platform_verifier()?
        } else {
            tls.dangerous().with_custom_certificate_verifier(Arc::new(Bundle::new(&self.config.ca_bundle.0)?))
        };
        let mut connector = HttpsConnectorBuilder::new().with_tls_config(tls.with_no_client_auth()).https_only();
        if let (None, Some(service)) = (&self.config.url, &self.config.service) {
            connector =
                connector.with_server_name_resolver(FixedServerNameResolver::new(dns_name(service).try_into()?));
        }
        let mut sockets = HttpConnector::new();
        sockets.enforce_http(false);
        sockets.set_nodelay(true);
        let connector = connector.enable_http1().wrap_connector(sockets);
        Ok(Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
    }
}

/// What a Service's certificate must name.
fn dns_name(service: &ServiceReference) -> String {
    format!("{}.{}.svc", service.name, service.namespace)
}

fn port(service: &ServiceReference) -> i32 {
    service.port.unwrap_or(443)
}

/// The host and port at which a Service is now.
fn locate(server: &Shared, reference: &ServiceReference) -> Result<String, BoxError> {
    let (namespace, name, port) = (&reference.namespace, &reference.name, port(reference));
    let found = server.registry.of::<Service>().collection().get(namespace, name);
    let spec =
        json::from_slice::<Service>(found.ok_or_else(|| format!("there is no Service {namespace}/{name}"))?.json())?
            .spec;
    if spec.type_ == "ExternalName" {
        return Ok(format!("{}:{port}", spec.external_name));
    }
    let address = spec.cluster_ip.parse::<IpAddr>().ok().filter(|_| spec.ports.iter().any(|it| it.port == port));
    let address = address.ok_or_else(|| format!("the Service {namespace}/{name} has no address with port {port}"))?;
    Ok(SocketAddr::new(address, port.try_into()?).to_string())
}

/// An error with all its causes, since the outermost says only that a connection failed.
fn chain(error: &(dyn std::error::Error + 'static)) -> String {
    Vec::from_iter(std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string)).join(": ")
}
