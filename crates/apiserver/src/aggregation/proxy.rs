//! Passing an authorized request on to a back end, and its reply back. Neither body is held in memory.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use http::header::{CONNECTION, HOST, LOCATION, UPGRADE};
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use super::{Registered, headers};
use crate::audit::AUDIT_ID;
use crate::body::RequestBody;
use crate::dispatch::{Inquiry, Origin};
use crate::error::ApiError;
use crate::outbound::{CallError, Payload};
use crate::server::Shared;
use crate::system::{describer, plain_text};
use crate::{Body, Response, User, transport};

/// How long one side of a joined connection may go on after the other has ended.
const HALF_OPEN: Duration = Duration::from_secs(60);

/// What is escaped in a path.
pub(crate) const ESCAPED: &AsciiSet = &{
    let (mut set, mut rest) = (CONTROLS.add(b' '), br##""#%<>?[\]^`{|}"##.as_slice());
    while let [first, others @ ..] = rest {
        (set, rest) = (set.add(*first), others);
    }
    set
};

/// Marks a back end's reply, which is encoded as the caller asked already, and may arrive slowly.
#[derive(Clone, Copy)]
pub(crate) struct Relayed;

/// Marks a switch of protocols. The token is cancelled when the joined connections end.
#[derive(Clone)]
pub(crate) struct Spliced(pub(crate) CancellationToken);

/// A request that is a back end's to answer.
pub(crate) struct Passage {
    registered: Arc<Registered>,
    /// False for an OpenAPI document, where a hash that has just gone stale would draw a redirect.
    keeps_query: bool,
}

impl Passage {
    pub(crate) fn find(server: &Shared, path: &str) -> Option<Self> {
        match path.strip_prefix("/openapi/v3/") {
            None => Some(Self { registered: server.aggregator.find(path)?, keeps_query: true }),
            Some(document) => Some(Self { registered: describer(server, document)?, keeps_query: false }),
        }
    }

    pub(crate) async fn pass(
        self,
        server: &Shared,
        user: &User,
        inquiry: &Inquiry<'_>,
        audit_id: HeaderValue,
        body: &mut RequestBody,
    ) -> Result<Response, ApiError> {
        let Some(backend) = self.registered.backend.as_ref().filter(|_| self.registered.is_available) else {
            return Ok(plain_text(StatusCode::SERVICE_UNAVAILABLE, "service unavailable\n".into()));
        };
        let (target, upgrade) = (self.target(inquiry)?, wanted_upgrade(inquiry.head));
        let mut headers = headers::of_caller(&inquiry.head.headers, &server.config.front_proxy);
        headers::introduce(user, &mut headers).map_err(ApiError::bad_request)?;
        headers.insert(AUDIT_ID, audit_id);
        tell_origin(inquiry, &mut headers);
        if let Some((protocol, _)) = &upgrade {
            transport::refuse_foreign_page(&inquiry.head.headers)?;
            headers.extend(upgrading_to(protocol.clone()));
        }
        let place = backend.room.clone().try_acquire_owned().map_err(|_| {
            let (most, name) = (server.config.aggregation.max_requests, &backend.group_version);
            ApiError::too_many_requests(format_args!("{most} requests for {name} are under way already"))
        })?;
        let exchange = async {
            let request = backend.service.request(server, &target)?.method(&inquiry.head.method);
            let mut request: Request<_> = request.body(body.take())?;
            request.headers_mut().extend(headers);
            backend.client.send(request).await
        };
        match exchange.await {
            Ok(reply) if reply.status().is_redirection() && reply.headers().contains_key(LOCATION) => {
                Ok(bad_gateway("it tried to redirect this request, which is not permitted"))
            }
            Ok(reply) if reply.status() == StatusCode::SWITCHING_PROTOCOLS => Ok(match upgrade {
                Some((_, caller)) => splice(reply, caller, place),
                None => bad_gateway("it switched protocols unasked"),
            }),
            Ok(reply) => Ok(relay(reply, inquiry.is_long_running() && upgrade.is_none(), place)),
            Err(cause) => {
                if matches!(cause, CallError::Connection(_)) {
                    backend.doubted.notify_one();
                }
                Ok(plain_text(StatusCode::SERVICE_UNAVAILABLE, format!("error trying to reach service: {cause}\n")))
            }
        }
    }

    /// The path and the query as they were authorized, so that the back end cannot read others into them.
    fn target(&self, inquiry: &Inquiry) -> Result<String, ApiError> {
        if inquiry.path.split('/').any(|segment| matches!(segment, "." | "..")) {
            return Err(ApiError::bad_request("the path must not have . or .. as a segment"));
        }
        let path = utf8_percent_encode(inquiry.path, ESCAPED);
        let query = Some(inquiry.query.encoded()).filter(|query| self.keeps_query && !query.is_empty());
        Ok(query.map_or_else(|| path.to_string(), |query| format!("{path}?{query}")))
    }
}

pub(crate) fn wanted_upgrade(head: &Parts) -> Option<(HeaderValue, OnUpgrade)> {
    let is_asked = headers::items(&head.headers, CONNECTION).any(|item| item.eq_ignore_ascii_case(b"upgrade"));
    // Whatever came after a switch to HTTP/2 would be requests that the door has not seen.
    let is_http = headers::items(&head.headers, UPGRADE).any(|item| item.to_ascii_lowercase().starts_with(b"h2"));
    let protocol = head.headers.get(UPGRADE).filter(|_| is_asked && !is_http && head.version == Version::HTTP_11)?;
    Some((protocol.clone(), head.extensions.get::<OnUpgrade>()?.clone()))
}

pub(crate) fn upgrading_to(protocol: HeaderValue) -> [(http::HeaderName, HeaderValue); 2] {
    [(CONNECTION, HeaderValue::from_static("Upgrade")), (UPGRADE, protocol)]
}

pub(crate) fn tell_origin(inquiry: &Inquiry, headers: &mut HeaderMap) {
    let Parts { uri, headers: given, .. } = inquiry.head;
    let host = uri.authority().map(|host| host.as_str().as_bytes()).or(given.get(HOST).map(HeaderValue::as_bytes));
    let mut hops = Vec::from_iter(given.get_all("x-forwarded-for").iter().map(|hop| hop.as_bytes().to_vec()));
    if let Origin::Network { address, .. } = inquiry.origin {
        hops.push(address.to_string().into());
    }
    for (name, value) in [
        ("x-forwarded-for", &*hops.join(&b", "[..])),
        ("x-forwarded-host", host.unwrap_or_default()),
        ("x-forwarded-proto", b"https"),
        ("x-forwarded-uri", uri.path().as_bytes()),
    ] {
        match HeaderValue::from_bytes(value).ok().filter(|value| !value.is_empty()) {
            Some(value) => headers.insert(name, value),
            None => headers.remove(name),
        };
    }
}

fn bad_gateway(why: &str) -> Response {
    plain_text(StatusCode::BAD_GATEWAY, format!("the back end's reply was refused: {why}\n"))
}

/// `place` is given back when the body ends.
pub(crate) fn relay(reply: http::Response<Payload>, is_endless: bool, place: impl Send + 'static) -> Response {
    let (head, body) = reply.into_parts();
    let chunks = body.into_data_stream().map_err(move |cause| {
        let _held = &place;
        ApiError::internal(format_args!("the back end's reply broke off: {cause}"))
    });
    let is_endless = is_endless && head.status.is_success();
    let mut response = Response::new(if is_endless { Body::endless(chunks) } else { Body::chunks(chunks) });
    (*response.status_mut(), *response.headers_mut()) = (head.status, headers::end_to_end(&head.headers));
    response.extensions_mut().insert(Relayed);
    response
}

/// Joins the two connections once the caller has been told of the switch.
pub(crate) fn splice(mut reply: http::Response<Payload>, caller: OnUpgrade, place: impl Send + 'static) -> Response {
    let (backend, ended) = (hyper::upgrade::on(&mut reply), CancellationToken::new());
    let held = (place, ended.clone().drop_guard());
    tokio::spawn(async move {
        let _held = held;
        let Ok((caller, backend)) = tokio::try_join!(caller, backend) else { return };
        if let Err(error) = join(TokioIo::new(caller), TokioIo::new(backend)).await {
            tracing::debug!(%error, "an upgraded connection to a back end broke");
        }
    });
    let mut response = Response::new(Body::whole(""));
    (*response.status_mut(), *response.headers_mut()) = (reply.status(), headers::end_to_end(reply.headers()));
    response.headers_mut().extend(reply.headers().get(UPGRADE).cloned().into_iter().flat_map(upgrading_to));
    response.extensions_mut().insert(Spliced(ended));
    response
}

/// A side that has ended is not read, so nothing would tell that it has gone, if the other stayed open and silent.
async fn join(one: impl AsyncRead + AsyncWrite, other: impl AsyncRead + AsyncWrite) -> io::Result<()> {
    async fn pass(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> io::Result<()> {
        tokio::io::copy(&mut from, &mut to).await?;
        to.shutdown().await
    }
    let ((from_one, to_one), (from_other, to_other)) = (tokio::io::split(one), tokio::io::split(other));
    let (mut there, mut back) = (pin!(pass(from_one, to_other)), pin!(pass(from_other, to_one)));
    tokio::select! {
        end = &mut there => { end?; tokio::time::timeout(HALF_OPEN, back).await? }
        end = &mut back => { end?; tokio::time::timeout(HALF_OPEN, there).await? }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_back_end_may_answer_after_its_caller_has_ended_but_not_stay_for_good() {
        let ((mut caller, one), (mut backend, other)) = (duplex(100), duplex(100));
        let joined = tokio::spawn(join(one, other));
        caller.shutdown().await.unwrap();
        backend.read_to_end(&mut Vec::new()).await.unwrap();
        backend.write_u8(7).await.unwrap();
        assert_eq!(caller.read_u8().await.unwrap(), 7);
        assert!(tokio::time::timeout(2 * HALF_OPEN, joined).await.is_ok());
    }
}
