//! Calls to nodes and pods, for requests that have passed authorization and admission.
//!
//! A node sees the server's own certificate, and never the caller's credentials.

mod links;
pub(crate) mod proxy;
mod settings;
pub(crate) mod streams;

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Method, Request, StatusCode};
use http_body_util::{BodyExt, Limited};
use quick_cache::sync::Cache;
use setpoint_api::core::v1::Node;
pub use settings::NodeAccess;

use crate::error::ApiError;
use crate::outbound::{CallError, Client, Credentials, Payload, SIMULATED_LABEL, Trusted, authority, successful};
use crate::server::Shared;

/// A Node's annotation with the hash of the key that its port serves with.
const PIN_ANNOTATION: &str = "setpoint.dev/serving-key";
const DEFAULT_PORT: u16 = 10250;
/// For how many nodes with a key of their own connections are kept.
const KEPT_CLIENTS: usize = 1024;
/// How much of a node's refusal is passed on.
const MAX_REFUSAL_BYTES: usize = 16 << 10;

/// The connections to nodes and pods. There are none before the first call.
pub(crate) struct Callers {
    pinned: Cache<String, Arc<Client>>,
    unpinned: Arc<Client>,
    /// For pods, and a node's other ports. It shows no certificate, and as in Kubernetes verifies none.
    anonymous: Arc<Client>,
}

impl Callers {
    pub(crate) fn new(settings: &NodeAccess) -> Self {
        let trusted = settings.authorities.clone().map_or(Trusted::Anyone, Trusted::Bundle);
        Self {
            pinned: Cache::new(KEPT_CLIENTS),
            unpinned: Client::new(trusted, None, settings.credentials.clone()).into(),
            anonymous: Client::new(Trusted::Anyone, None, Credentials::default()).into(),
        }
    }
}

/// The port of a node's agent.
pub(crate) struct Port {
    node: String,
    host: String,
    number: u16,
    client: Arc<Client>,
}

/// The addresses of a simulated node and its pods are made up, and on this network may be a stranger's.
pub(crate) fn require_real(node: &Node) -> Result<(), ApiError> {
    if node.metadata.labels.get(SIMULATED_LABEL).is_some_and(|value| value == "true") {
        let why = format_args!("the node {} is simulated, and runs no containers", node.metadata.name);
        return Err(ApiError::new(StatusCode::NOT_IMPLEMENTED, "NotImplemented", why));
    }
    Ok(())
}

/// Gets `target`, a path with any query, on the server's own behalf.
pub(crate) async fn get(server: &Shared, node: &Node, target: &str) -> Result<Bytes, ApiError> {
    let port = Port::of(server, node)?;
    let fetch = async {
        let request = Request::get(port.url(target)).body(Bytes::new())?;
        port.client.fetch(request, server.config.nodes.timeout).await.and_then(successful)
    };
    fetch.await.map(http::Response::into_body).map_err(|cause| port.unreachable(&cause))
}

impl Port {
    pub(crate) fn of(server: &Shared, node: &Node) -> Result<Self, ApiError> {
        let (settings, callers, name) = (&server.config.nodes, &server.callers, &node.metadata.name);
        require_real(node)?;
        let host = host_of(node, &settings.address_types).ok_or_else(|| {
            let types = settings.address_types.join(", ");
            ApiError::internal(format_args!("the node {name} has no usable address of the types {types}"))
        })?;
        let number = u16::try_from(node.status.daemon_endpoints.kubelet_endpoint.port).ok().filter(|port| *port > 0);
        let client = match node.metadata.annotations.get(PIN_ANNOTATION) {
            Some(pin) => callers.pinned.get(pin).unwrap_or_else(|| {
                let client = Arc::new(Client::new(Trusted::Key(pin.into()), None, settings.credentials.clone()));
                callers.pinned.insert(pin.into(), client.clone());
                client
            }),
            None => callers.unpinned.clone(),
        };
        Ok(Self { node: name.into(), host: host.into(), number: number.unwrap_or(DEFAULT_PORT), client })
    }

    fn url(&self, target: &str) -> String {
        format!("https://{}{target}", authority(&self.host, self.number))
    }

    /// Gives the reply as soon as its head has come, whatever its status.
    async fn send(
        &self,
        method: &Method,
        target: &str,
        headers: HeaderMap,
    ) -> Result<http::Response<Payload>, ApiError> {
        let exchange = async {
            let mut request = Request::builder().method(method).uri(self.url(target)).body(Payload::default())?;
            *request.headers_mut() = headers;
            self.client.send(request).await
        };
        exchange.await.map_err(|cause| self.unreachable(&cause))
    }

    fn unreachable(&self, cause: &CallError) -> ApiError {
        let address = authority(&self.host, self.number);
        ApiError::internal(format_args!("cannot call the node {} at {address}: {cause}", self.node))
    }

    /// For a reply that is not the one that was hoped for.
    async fn refusal(&self, reply: http::Response<Payload>) -> ApiError {
        let code = reply.status();
        let body = Payload::new(Limited::new(reply.into_body(), MAX_REFUSAL_BYTES)).collect().await;
        let body = body.map(|body| body.to_bytes()).unwrap_or_default();
        let (node, why) = (&self.node, String::from_utf8_lossy(body.trim_ascii()));
        match code {
            StatusCode::BAD_REQUEST => ApiError::bad_request(why),
            StatusCode::NOT_FOUND => ApiError::new(code, "NotFound", why),
            StatusCode::TOO_MANY_REQUESTS => ApiError::too_many_requests(why),
            StatusCode::INTERNAL_SERVER_ERROR => ApiError::internal(why),
            // To pass these on would tell the caller that its own credentials are at fault.
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => ApiError::internal(format_args!(
                "the node {node} turned the API server away; check --kubelet-client-certificate: {why}"
            )),
            _ => ApiError::internal(format_args!("the node {node} answered {code}: {why}")),
        }
    }
}

/// A node writes its own addresses, so one that could be more than a host in a URL does not count.
fn host_of<'a>(node: &'a Node, types: &[String]) -> Option<&'a str> {
    let is_host = |text: &str| text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_:".contains(&byte));
    let usable = || node.status.addresses.iter().filter(|it| !it.address.is_empty() && is_host(&it.address));
    types.iter().find_map(|wanted| usable().find(|it| it.type_ == *wanted)).map(|it| it.address.as_str())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_best_address_that_is_only_a_host_is_called() {
        let node = br#"{"status": {"addresses": [{"type": "Hostname", "address": "one"},
            {"type": "InternalIP", "address": "192.0.2.1/exec/a/b/c?"}, {"type": "ExternalIP", "address": "2001:db8::1"}]}}"#;
        let node = setpoint_api::json::from_slice(node).unwrap();
        assert_eq!(host_of(&node, &NodeAccess::default().address_types), Some("2001:db8::1"));
        assert_eq!(host_of(&node, &["InternalIP".into()]), None);
    }
}
