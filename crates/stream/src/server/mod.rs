//! The server's side: agreeing on a protocol, and then serving it.
//!
//! [`agree`] gives the headers of a `101` reply. Once that is sent, the [`Agreement`] serves the connection.

mod command;
mod forward;

use std::io;

use bytes::Bytes;
pub use command::Wanted;
use futures_util::{Stream, StreamExt};
use http::header::{
    CONNECTION, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY, SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::io::AsyncWriteExt;
use tokio_tungstenite::tungstenite::handshake::derive_accept_key;

use crate::channels::{Channels, Framing};
pub use crate::status::Outcome;
use crate::{COMMAND_V4, COMMAND_V5, PORT_FORWARD, PROTOCOL_HEADER, SPDY, Socket};

/// All of a SPDY connection, as the payload of a WebSocket.
const TUNNEL: &str = "SPDY/3.1+portforward.k8s.io";
const V4_BASE64: &str = "v4.base64.channel.k8s.io";
const V1: &str = "channel.k8s.io";
const V2: &str = "v2.channel.k8s.io";

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// Exec or attach.
    Command,
    Forward,
    Log,
}

impl Purpose {
    /// Over a WebSocket, a client that names no protocol gets the oldest.
    fn protocols(self, is_websocket: bool) -> &'static [&'static str] {
        match (self, is_websocket) {
            (Self::Command, false) => &[COMMAND_V5, COMMAND_V4, "v3.channel.k8s.io", V2, V1],
            (Self::Command, true) => &[COMMAND_V5, COMMAND_V4, V4_BASE64, V1, "base64.channel.k8s.io"],
            (Self::Forward, false) => &[PORT_FORWARD],
            (Self::Forward, true) => &[TUNNEL, COMMAND_V4, V4_BASE64],
            (Self::Log, false) => &[],
            (Self::Log, true) => &["binary.k8s.io", "base64.binary.k8s.io"],
        }
    }
}

/// Why a request cannot be upgraded.
#[derive(Debug, thiserror::Error)]
#[error("{why}")]
pub struct Refusal {
    pub code: StatusCode,
    why: String,
}

/// What will be spoken.
#[derive(Clone, Copy, Debug)]
pub struct Agreement {
    is_websocket: bool,
    /// Empty if the client named none.
    protocol: &'static str,
}

/// Picks the first of the client's protocols that serves `purpose`, and gives the headers that say so.
pub fn agree(purpose: Purpose, request: &HeaderMap) -> Result<(Agreement, HeaderMap), Refusal> {
    let bad = |why: &str| Refusal { code: StatusCode::BAD_REQUEST, why: why.into() };
    let has = |name, word| words(request, &name).iter().any(|given| given.eq_ignore_ascii_case(word));
    let is_websocket = has(UPGRADE, "websocket");
    if !has(CONNECTION, "upgrade") || !(is_websocket || has(UPGRADE, SPDY)) {
        return Err(bad("Upgrade request required: ask for a WebSocket or for SPDY/3.1, over HTTP/1.1"));
    }
    let mut reply =
        vec![(CONNECTION, "Upgrade".to_owned()), (UPGRADE, if is_websocket { "websocket" } else { SPDY }.into())];
    if is_websocket {
        let key = request.get(SEC_WEBSOCKET_KEY).filter(|_| has(SEC_WEBSOCKET_VERSION, "13"));
        let key = key.ok_or_else(|| bad("a WebSocket needs a Sec-WebSocket-Key, and Sec-WebSocket-Version 13"))?;
        reply.push((SEC_WEBSOCKET_ACCEPT, derive_accept_key(key.as_bytes())));
    }
    let header = if is_websocket { SEC_WEBSOCKET_PROTOCOL } else { HeaderName::from_static(PROTOCOL_HEADER) };
    let (offered, known) = (words(request, &header), purpose.protocols(is_websocket));
    let protocol = match offered.iter().find_map(|offer| known.iter().find(|it| *it == offer)) {
        Some(protocol) => *protocol,
        None if offered.is_empty() && is_websocket => "",
        None => {
            let why = format!("the client offers none of the protocols {}", known.join(", "));
            return Err(Refusal {
                code: if offered.is_empty() { StatusCode::BAD_REQUEST } else { StatusCode::FORBIDDEN },
                why,
            });
        }
    };
    reply.extend((!protocol.is_empty()).then(|| (header, protocol.into())));
    let reply = reply.into_iter().filter_map(|(name, value)| Some((name, HeaderValue::try_from(value).ok()?)));
    Ok((Agreement { is_websocket, protocol }, reply.collect()))
}

fn words<'a>(headers: &'a HeaderMap, name: &HeaderName) -> Vec<&'a str> {
    let values = headers.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
    values.flat_map(|value| value.split(',')).map(str::trim).filter(|word| !word.is_empty()).collect()
}

impl Agreement {
    /// Whether it is SPDY within a WebSocket, which Kubernetes' kubelet does not speak.
    pub fn is_tunnel(self) -> bool {
        self.protocol == TUNNEL
    }

    pub fn is_websocket(self) -> bool {
        self.is_websocket
    }

    /// Sends a log, until it or the client ends.
    pub async fn send_log(self, socket: impl Socket, pieces: impl Stream<Item = io::Result<Bytes>>) {
        let channels = Channels::start(socket, self.framing(false), std::iter::empty()).await;
        let sending = async {
            let mut pieces = std::pin::pin!(pieces);
            // Clients take an empty message as the sign that the log is open.
            channels.send(0, Bytes::new()).await;
            let mut writer = channels.writer(0);
            while let Some(Ok(piece)) = pieces.next().await {
                let _ = writer.write_all(&piece).await;
            }
        };
        tokio::select! { () = sending => {}, () = channels.link.lost() => {} }
        channels.close().await;
    }

    fn framing(self, is_numbered: bool) -> Framing {
        Framing { is_numbered, is_base64: self.protocol.contains("base64") }
    }
}
