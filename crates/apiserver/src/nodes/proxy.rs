//! Passing any HTTP request on to a pod or a node, and its reply back.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;

use http::header::LOCATION;
use http::{HeaderValue, Method, Request, StatusCode};
use percent_encoding::utf8_percent_encode;

use super::{Port, links};
use crate::aggregation::headers;
use crate::aggregation::proxy::{ESCAPED, relay, splice, tell_origin, upgrading_to, wanted_upgrade};
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::outbound::{Client, authority};
use crate::server::Shared;
use crate::{Body, Response, transport};

/// Where a proxied request goes.
pub(crate) struct Destination {
    is_secure: bool,
    /// A host and a port.
    authority: String,
    client: Arc<Client>,
}

impl Destination {
    /// Without a port, the scheme's own.
    pub(crate) fn at(server: &Shared, scheme: &str, address: IpAddr, port: Option<u16>) -> Result<Self, ApiError> {
        let is_secure = scheme == "https";
        let authority =
            SocketAddr::new(allowed(address)?, port.unwrap_or(if is_secure { 443 } else { 80 })).to_string();
        Ok(Self { is_secure, authority, client: server.callers.anonymous.clone() })
    }

    /// Only the agent's own port sees the server's certificate.
    pub(crate) async fn on_node(
        server: &Shared,
        agent: Port,
        scheme: &str,
        port: Option<u16>,
    ) -> Result<Self, ApiError> {
        let unknown =
            |why: &dyn std::fmt::Display| ApiError::bad_request(format_args!("cannot find {}: {why}", agent.host));
        let found = tokio::net::lookup_host((agent.host.as_str(), 0)).await.map_err(|cause| unknown(&cause))?;
        let addresses = found.map(|address| allowed(address.ip())).collect::<Result<Vec<_>, _>>()?;
        match port.filter(|port| *port != agent.number) {
            Some(_) => Self::at(server, scheme, *addresses.first().ok_or_else(|| unknown(&"it has no address"))?, port),
            None => Ok(Self { is_secure: true, authority: authority(&agent.host, agent.number), client: agent.client }),
        }
    }

    /// `prefix` is the caller's path up to `proxy`, and `path` what is asked for there. Neither is escaped.
    pub(crate) async fn pass(
        self,
        server: &Shared,
        prefix: &str,
        path: &str,
        exchange: Exchange<'_>,
    ) -> Result<Response, ApiError> {
        let (head, upgrade) = (exchange.inquiry.head, wanted_upgrade(exchange.inquiry.head));
        let prefix = utf8_percent_encode(prefix, ESCAPED).to_string();
        let query = head.uri.query().map(|query| format!("?{query}")).unwrap_or_default();
        // A page's relative links lead below the proxy only from a path that ends in a slash.
        if path.is_empty() && upgrade.is_none() && [Method::GET, Method::HEAD].contains(&head.method) {
            let mut moved = Body::whole("").reply(StatusCode::MOVED_PERMANENTLY, "text/plain");
            let location = HeaderValue::try_from(format!("{prefix}/{query}")).map_err(ApiError::bad_request)?;
            moved.headers_mut().insert(LOCATION, location);
            return Ok(moved);
        }
        let mut headers = headers::of_caller(&head.headers, &server.config.front_proxy);
        tell_origin(exchange.inquiry, &mut headers);
        if let Some((protocol, _)) = &upgrade {
            transport::refuse_foreign_page(&head.headers)?;
            headers.extend(upgrading_to(protocol.clone()));
        }
        let scheme = if self.is_secure { "https" } else { "http" };
        let path = utf8_percent_encode(path.strip_prefix('/').unwrap_or(path), ESCAPED);
        let request =
            Request::builder().method(&head.method).uri(format!("{scheme}://{}/{path}{query}", self.authority));
        let mut request = request.body(exchange.body.take()).map_err(ApiError::bad_request)?;
        *request.headers_mut() = headers;
        let unavailable = |why: &dyn std::fmt::Display| {
            let message = format_args!("error trying to reach service: {why}");
            ApiError::new(StatusCode::SERVICE_UNAVAILABLE, "ServiceUnavailable", message)
        };
        match (self.client.send(request).await.map_err(|cause| unavailable(&cause))?, upgrade) {
            (reply, Some((_, caller))) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => {
                Ok(splice(reply, caller, ()))
            }
            (reply, None) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => {
                Err(unavailable(&"it switched protocols unasked"))
            }
            (reply, upgrade) => Ok(relay(links::lead_back(reply, prefix, &self.authority), upgrade.is_none(), ())),
        }
    }
}

/// Whoever writes an address into a status must not reach the server's own host or its link through it.
fn allowed(address: IpAddr) -> Result<IpAddr, ApiError> {
    let address = address.to_canonical();
    let is_local = match address {
        IpAddr::V4(address) => address.is_link_local() || address.is_broadcast(),
        IpAddr::V6(address) => address.is_unicast_link_local(),
    };
    if is_local || address.is_loopback() || address.is_unspecified() || address.is_multicast() {
        return Err(ApiError::bad_request(format_args!("address not allowed: no proxy leads to {address}")));
    }
    Ok(address)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_ordinary_addresses_are_allowed() {
        let is_allowed = |text: &str| allowed(text.parse().unwrap()).is_ok();
        assert!(["10.0.0.1", "192.0.2.1", "fd00::1", "::ffff:10.0.0.1"].into_iter().all(is_allowed));
        let local = ["127.0.0.2", "::1", "::ffff:127.0.0.1", "169.254.0.1", "fe80::1", "0.0.0.0", "::", "224.0.0.1"];
        assert!(!local.into_iter().any(is_allowed));
    }
}
