//! Logs, commands and forwarded ports, between a caller and a node.
//!
//! A caller's SPDY is joined to the node's as it is. A WebSocket ends here and goes on as SPDY, since a kubelet lacks
//! the newer protocols, and since joining would merge the TLS records by which some clients tell messages apart. Only
//! the older port-forward, which has no such clients, stays a WebSocket.

use std::io;

use futures_util::TryStreamExt;
use http::header::{CONTENT_TYPE, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Method, StatusCode};
use http_body_util::BodyExt;
use hyper::upgrade::{OnUpgrade, Upgraded};
use hyper_util::rt::TokioIo;
use setpoint_stream::client;
use setpoint_stream::server::{Agreement, Purpose, Wanted, agree};
use tokio_util::sync::CancellationToken;

use super::Port;
use crate::aggregation::headers;
use crate::aggregation::proxy::{Spliced, relay, splice, upgrading_to, wanted_upgrade};
use crate::error::ApiError;
use crate::outbound::Payload;
use crate::{Body, Response, transport};

/// A caller's wish to switch protocols, which can be met.
struct Switch {
    agreement: Agreement,
    /// For the caller, if this server is the one to speak that protocol.
    reply: HeaderMap,
    /// For the node, if it is.
    request: HeaderMap,
    caller: OnUpgrade,
}

impl Port {
    pub(crate) async fn log(&self, target: &str, follows: bool, head: &Parts) -> Result<Response, ApiError> {
        let switch = wanted_upgrade(head).map(|_| Switch::of(Purpose::Log, head)).transpose()?;
        let reply = self.send(&Method::GET, target, HeaderMap::new()).await?;
        if reply.status() != StatusCode::OK {
            return Err(self.refusal(reply).await);
        }
        let Some(switch) = switch else {
            let mut response = relay(reply, follows, ());
            *response.headers_mut() = HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("text/plain"))]);
            return Ok(response);
        };
        let pieces = reply.into_body().into_data_stream().map_err(io::Error::other);
        Ok(switch.take_over(|agreement, caller| agreement.send_log(caller, pieces)))
    }

    pub(crate) async fn command(&self, target: &str, wanted: Wanted, head: &Parts) -> Result<Response, ApiError> {
        let switch = Switch::of(Purpose::Command, head)?;
        if !switch.agreement.is_websocket() {
            return self.join(target, &head.method, switch).await;
        }
        let node = self.connect(target, client::command_headers()).await?;
        let run = async |streams| client::run(node, streams).await.map_err(|error| error.to_string());
        Ok(switch.take_over(move |agreement, caller| agreement.serve_command(caller, wanted, run)))
    }

    pub(crate) async fn forward(&self, target: &str, head: &Parts) -> Result<Response, ApiError> {
        let switch = Switch::of(Purpose::Forward, head)?;
        if !switch.agreement.is_tunnel() {
            return self.join(target, &head.method, switch).await;
        }
        let node = self.connect(target, client::forward_headers()).await?;
        Ok(switch.take_over(|agreement, caller| agreement.tunnel(caller, node)))
    }

    async fn join(&self, target: &str, method: &Method, switch: Switch) -> Result<Response, ApiError> {
        Ok(splice(self.upgrade(method, target, switch.request).await?, switch.caller, ()))
    }

    async fn connect(&self, target: &str, headers: HeaderMap) -> Result<TokioIo<Upgraded>, ApiError> {
        let reply = self.upgrade(&Method::POST, target, headers).await?;
        hyper::upgrade::on(reply).await.map(TokioIo::new).map_err(ApiError::internal)
    }

    /// A connection that the node did not switch is never the caller's, who could go on with requests of its own.
    async fn upgrade(
        &self,
        method: &Method,
        target: &str,
        headers: HeaderMap,
    ) -> Result<http::Response<Payload>, ApiError> {
        match self.send(method, target, headers).await? {
            reply if reply.status() == StatusCode::SWITCHING_PROTOCOLS => Ok(reply),
            reply => Err(self.refusal(reply).await),
        }
    }
}

impl Switch {
    fn of(purpose: Purpose, head: &Parts) -> Result<Self, ApiError> {
        let (protocol, caller) =
            wanted_upgrade(head).ok_or_else(|| ApiError::bad_request("Upgrade request required"))?;
        transport::refuse_foreign_page(&head.headers)?;
        // A token can pose as a WebSocket's protocol, and is left out here.
        let safe = headers::of_caller(&head.headers, &crate::FrontProxy::default());
        let mut request = HeaderMap::from_iter(upgrading_to(protocol));
        let spdy_protocols = http::HeaderName::from_static("x-stream-protocol-version");
        for name in [SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_VERSION, SEC_WEBSOCKET_PROTOCOL, spdy_protocols] {
            safe.get_all(&name).iter().for_each(|value| _ = request.append(&name, value.clone()));
        }
        let (agreement, reply) = agree(purpose, &request).map_err(ApiError::bad_request)?;
        Ok(Self { agreement, reply, request, caller })
    }

    /// Tells the caller of the switch, and then hands its connection to `serve`.
    fn take_over<F>(self, serve: impl FnOnce(Agreement, TokioIo<Upgraded>) -> F + Send + 'static) -> Response
    where
        F: Future<Output = ()> + Send,
    {
        let (Self { agreement, reply, caller, .. }, ended) = (self, CancellationToken::new());
        let open = ended.clone().drop_guard();
        tokio::spawn(async move {
            if let Ok(caller) = caller.await {
                serve(agreement, TokioIo::new(caller)).await;
            }
            drop(open);
        });
        let mut response = Response::new(Body::whole(""));
        (*response.status_mut(), *response.headers_mut()) = (StatusCode::SWITCHING_PROTOCOLS, reply);
        response.extensions_mut().insert(Spliced(ended));
        response
    }
}
