//! Watches over WebSocket, with one event to a message: text for JSON, and binary for protobuf.

mod frames;
mod messages;

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::{Buf, Bytes};
use frames::Reason;
use futures_util::{StreamExt, TryStreamExt, stream};
use http::header::{
    CONNECTION, CONTENT_TYPE, HOST, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL,
    SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version};
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use messages::Messages;
use ring::digest;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_util::sync::CancellationToken;

use crate::authn::bearer::{TOKEN_PROTOCOL, words};
use crate::error::{About, ApiError};
use crate::flow::Metered;
use crate::media::{Form, JSON};
use crate::{Body, Response, render};

/// What RFC 6455 has a server append to the client's key.
const KEY_SUFFIX: &[u8] = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11";
/// How long a client gets to answer the server's close.
const FAREWELL: Duration = Duration::from_secs(1);
/// How long a client that pings gets to take the answer.
const PONG_TIMEOUT: Duration = Duration::from_secs(10);

/// A client's wish to switch to WebSocket.
pub(super) struct Offer {
    headers: HeaderMap,
    upgrade: OnUpgrade,
}

/// A watch that takes over its connection once HTTP is done with it.
pub(super) struct Session {
    upgrade: OnUpgrade,
    frames: Metered,
    /// The bytes that are framed and not yet written. Nothing else may be sent in between.
    owed: Arc<AtomicUsize>,
}

impl Offer {
    pub(super) fn of<B>(request: &mut Request<B>) -> Option<Self> {
        let has = |name, word| words(request.headers(), name).any(|given| given.eq_ignore_ascii_case(word));
        let is_offered =
            request.version() == Version::HTTP_11 && has(UPGRADE, "websocket") && has(CONNECTION, "upgrade");
        // It stays in the request too, for an aggregated API to take up.
        let upgrade = request.extensions().get::<OnUpgrade>().filter(|_| is_offered)?.clone();
        Some(Self { headers: request.headers().clone(), upgrade })
    }

    /// Takes it up if `response` is a watch. Any other reply stays as it is.
    pub(super) fn answer(
        self,
        response: Response,
        meter: impl FnOnce(Response) -> Metered,
    ) -> (Response, Option<Session>) {
        if !response.body().is_endless() {
            return (response, None);
        }
        let agreement = match agree(&self.headers) {
            Ok(agreement) => agreement,
            Err(error) => return (render::status(&error.0, error.code(), Form::default()), None),
        };
        let (mut head, events) = response.into_parts();
        let is_text = head.headers.remove(CONTENT_TYPE).is_some_and(|media_type| media_type == JSON);
        head.status = StatusCode::SWITCHING_PROTOCOLS;
        head.headers.extend(agreement);
        let (mut messages, owed) = (Messages::new(if is_text { frames::TEXT } else { frames::BINARY }), Arc::default());
        let debt = Arc::<AtomicUsize>::clone(&owed);
        let frames = events.into_chunks().map(move |chunk| {
            let parts = messages.feed(chunk?)?;
            debt.fetch_add(parts.iter().map(Bytes::len).sum(), Ordering::Relaxed);
            Ok::<_, ApiError>(stream::iter(parts).map(Ok))
        });
        let mut framed = Response::new(Body::endless(frames.try_flatten()));
        *framed.extensions_mut() = std::mem::take(&mut head.extensions);
        (
            Response::from_parts(head, Body::whole("")),
            Some(Session { upgrade: self.upgrade, frames: meter(framed), owed }),
        )
    }
}

pub(crate) fn refuse_foreign_page(request: &HeaderMap) -> Result<(), ApiError> {
    let text = |name| request.get(name).map(|value| value.to_str().unwrap_or("(not text)"));
    if let Some(origin) = text(ORIGIN).filter(|origin| !is_own(origin, text(HOST).unwrap_or_default())) {
        let why = format_args!("a page from {origin:?} may not watch this server; send no Origin, or the server's own");
        return Err(ApiError::forbidden(About { group: "", kind: "", name: "" }, why));
    }
    Ok(())
}

/// The headers that complete the handshake.
fn agree(request: &HeaderMap) -> Result<HeaderMap, ApiError> {
    refuse_foreign_page(request)?;
    let text = |name| request.get(name).map(|value| value.to_str().unwrap_or("(not text)"));
    let (Some(key), Some("13")) = (text(SEC_WEBSOCKET_KEY), text(SEC_WEBSOCKET_VERSION)) else {
        return Err(ApiError::bad_request("a WebSocket needs a Sec-WebSocket-Key, and Sec-WebSocket-Version 13"));
    };
    let proof = digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, &[key.as_bytes(), KEY_SUFFIX].concat());
    // A browser gives up unless one of its subprotocols is chosen, though none changes what a watch sends.
    let protocol = words(request, SEC_WEBSOCKET_PROTOCOL).find(|name| !name.starts_with(TOKEN_PROTOCOL));
    let fields = [
        (UPGRADE, Some("websocket")),
        (CONNECTION, Some("Upgrade")),
        (SEC_WEBSOCKET_ACCEPT, Some(&STANDARD.encode(proof))),
        (SEC_WEBSOCKET_PROTOCOL, protocol),
    ];
    Ok(fields.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::from_str(value?).ok()?))).collect())
}

/// A browser lends its client certificate to any page's WebSocket, and leaves it to the server to check whose page it
/// is. Some libraries say `http` for the server itself, which is safe where a port makes it the same socket.
fn is_own(origin: &str, host: &str) -> bool {
    let has_port = host.rsplit_once(':').is_some_and(|(_, port)| port.parse::<u16>().is_ok());
    let authority = origin.strip_prefix("https://").or(origin.strip_prefix("http://").filter(|_| has_port));
    authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host))
}

impl Session {
    pub(super) async fn run(self, closing: &CancellationToken) -> io::Result<()> {
        let mut socket = TokioIo::new(self.upgrade.await.map_err(io::Error::other)?);
        let reason = relay(&mut socket, self.frames, &self.owed, closing).await?;
        let farewell = async {
            let mut out = Vec::new();
            frames::write(frames::CLOSE, &(reason as u16).to_be_bytes(), &mut out);
            socket.write_all(&out).await?;
            socket.shutdown().await?;
            // To close with the client's answer unread would reset the connection, and could lose the last events.
            tokio::io::copy(&mut socket, &mut tokio::io::sink()).await.map(drop)
        };
        tokio::time::timeout(FAREWELL, farewell).await?
    }
}

/// Sends events and answers pings, until there is a reason to close.
async fn relay(
    socket: &mut (impl AsyncRead + AsyncWrite + Unpin),
    mut frames: Metered,
    owed: &AtomicUsize,
    closing: &CancellationToken,
) -> io::Result<Reason> {
    let mut unread = Vec::new();
    loop {
        let is_between = owed.load(Ordering::Relaxed) == 0;
        tokio::select! {
            () = closing.cancelled(), if is_between => return Ok(Reason::GoingAway),
            piece = frames.frame() => match piece.map(|piece| piece.map(|it| it.into_data())) {
                Some(Ok(Ok(piece))) => {
                    owed.fetch_sub(piece.remaining(), Ordering::Relaxed);
                    // The piece counts as unread until it is dropped, after the flush.
                    socket.write_all(piece.chunk()).await?;
                    socket.flush().await?;
                }
                Some(_) => return Ok(Reason::Failed),
                None => return Ok(Reason::Done),
            },
            count = socket.read_buf(&mut unread), if is_between => {
                if count? == 0 {
                    return Err(io::ErrorKind::UnexpectedEof.into());
                }
                let mut out = Vec::new();
                if let Err(reason) = answer_frames(&mut unread, &mut out) {
                    return Ok(reason);
                }
                let answered = async { socket.write_all(&out).await.and(socket.flush().await) };
                tokio::time::timeout(PONG_TIMEOUT, answered).await??;
            }
        }
    }
}

fn answer_frames(unread: &mut Vec<u8>, out: &mut Vec<u8>) -> Result<(), Reason> {
    let mut input = &unread[..];
    while let Some((opcode, payload)) = frames::take(&mut input)? {
        match opcode {
            frames::PING => frames::write(frames::PONG, &payload, out),
            frames::CLOSE => return Err(Reason::Done),
            _ => {}
        }
    }
    unread.drain(..unread.len() - input.len());
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_servers_own_origin_is_its_own() {
        for (origin, host, expected) in [
            ("https://API.example:6443", "api.example:6443", true),
            ("http://api.example:6443", "api.example:6443", true),
            ("https://api.example", "api.example", true),
            ("http://api.example", "api.example", false),
            ("http://[::1]", "[::1]", false),
            ("https://api.example", "api.example:6443", false),
            ("https://api.example.other", "api.example", false),
            ("null", "api.example", false),
        ] {
            assert_eq!(is_own(origin, host), expected, "{origin} at {host}");
        }
    }
}
