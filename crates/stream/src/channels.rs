//! Byte pipes over a WebSocket.

use std::collections::HashMap;
use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use futures_util::{SinkExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::mpsc;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::Message;
use tokio_tungstenite::tungstenite::protocol::frame::coding::CloseCode;
use tokio_tungstenite::tungstenite::protocol::{CloseFrame, Role, WebSocketConfig};

use crate::link::{Link, Next, Outbox};
use crate::pipe::{self, PIECE_BYTES, Piece, Reader};
use crate::{Socket, invalid};

/// Some clients send a whole file as one message.
const MAX_MESSAGE_BYTES: usize = 32 << 20;
/// Answers to pings pile up here if the client does not read. Each of our own messages is far smaller.
const MAX_UNSENT_BYTES: usize = 256 << 10;
/// The channel on which version 5 names another one that has ended.
const CLOSE: u8 = 255;

pub(crate) type Writer = pipe::Writer<Outgoing>;

/// How bytes become messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Framing {
    /// Whether a message begins with a channel's number. If not, there is only channel 0.
    pub(crate) is_numbered: bool,
    pub(crate) is_base64: bool,
}

pub(crate) enum Outgoing {
    Piece(Piece),
    Close,
}

impl From<Piece> for Outgoing {
    fn from(piece: Piece) -> Self {
        Self::Piece(piece)
    }
}

/// The server's side of a WebSocket.
pub(crate) struct Channels {
    pub(crate) link: Link<Outgoing>,
    readers: HashMap<u8, Reader>,
}

impl Channels {
    /// What arrives on any channel but the `readable` ones is dropped.
    pub(crate) async fn start(socket: impl Socket, framing: Framing, readable: impl Iterator<Item = u8>) -> Self {
        let (mut inboxes, mut readers) = (HashMap::new(), HashMap::new());
        for channel in readable {
            let (inbox, reader) = Reader::new(Arc::default());
            inboxes.insert(channel, inbox);
            readers.insert(channel, reader);
        }
        let limit = Some(if readers.is_empty() { PIECE_BYTES } else { MAX_MESSAGE_BYTES });
        let config = WebSocketConfig::default().read_buffer_size(PIECE_BYTES).max_write_buffer_size(MAX_UNSENT_BYTES);
        let config = config.max_message_size(limit).max_frame_size(limit);
        let socket = WebSocketStream::from_raw_socket(socket, Role::Server, Some(config)).await.into();
        let shared = Arc::new(Shared { socket, framing, pings: false.into(), is_held_up: false.into() });
        let link = Link::start(|_| shared.clone().receive(inboxes), |outbox| shared.clone().send(outbox));
        Self { link, readers }
    }

    pub(crate) fn reader(&mut self, channel: u8) -> Option<Reader> {
        self.readers.remove(&channel)
    }

    pub(crate) fn writer(&self, channel: u8) -> Writer {
        Writer::new(channel.into(), self.link.queue.clone(), Arc::default())
    }

    /// Sends one short message, which may be empty.
    pub(crate) async fn send(&self, channel: u8, bytes: impl Into<Bytes>) {
        let _ = self.link.queue.send(Piece::Data(channel.into(), bytes.into()).into()).await;
    }

    /// Says farewell after all that was written, and waits for the client's.
    pub(crate) async fn close(mut self) {
        self.readers.clear();
        let _ = self.link.queue.send(Outgoing::Close).await;
        self.link.linger().await;
    }
}

impl Framing {
    fn wrap(self, channel: u8, bytes: Bytes) -> Message {
        match (self.is_base64, self.is_numbered) {
            (false, false) => Message::Binary(bytes),
            (false, true) => Message::binary([&[channel][..], &bytes].concat()),
            (true, false) => Message::text(STANDARD.encode(bytes)),
            (true, true) => {
                Message::text(format!("{}{}", char::from(b'0'.wrapping_add(channel)), STANDARD.encode(bytes)))
            }
        }
    }

    fn unwrap(self, mut message: Bytes) -> io::Result<(u8, Bytes)> {
        let channel = match self.is_numbered && !message.is_empty() {
            true => message.split_to(1)[0].wrapping_sub(if self.is_base64 { b'0' } else { 0 }),
            false => 0,
        };
        Ok((channel, if self.is_base64 { STANDARD.decode(message).map_err(invalid)?.into() } else { message }))
    }
}

/// Both halves run in one task, so the lock is never contended.
struct Shared<S> {
    socket: Mutex<WebSocketStream<S>>,
    framing: Framing,
    /// Whether the client has sent a ping. One that has not may mistake a heartbeat for empty output.
    pings: AtomicBool,
    /// Whether input waits for its reader. Then only a heartbeat finds out that the client has gone.
    is_held_up: AtomicBool,
}

impl<S: Socket> Shared<S> {
    async fn receive(self: Arc<Self>, mut inboxes: HashMap<u8, mpsc::Sender<Bytes>>) -> io::Result<()> {
        while let Some(message) = poll_fn(|context| self.socket.lock().poll_next_unpin(context)).await {
            let message = message.map_err(io::Error::other)?;
            self.pings.fetch_or(message.is_ping(), Ordering::Relaxed);
            if !message.is_binary() && !message.is_text() {
                continue;
            }
            let (channel, bytes) = self.framing.unwrap(message.into_data())?;
            if let (CLOSE, [ended]) = (channel, &bytes[..]) {
                inboxes.remove(ended);
            }
            let Some(inbox) = inboxes.get(&channel) else { continue };
            self.is_held_up.store(true, Ordering::Relaxed);
            // Copied, so that no queue keeps large messages alive.
            for piece in bytes.chunks(PIECE_BYTES) {
                let _ = inbox.send(Bytes::copy_from_slice(piece)).await;
            }
            self.is_held_up.store(false, Ordering::Relaxed);
        }
        Ok(())
    }

    async fn send(self: Arc<Self>, mut outbox: Outbox<Outgoing>) -> io::Result<()> {
        loop {
            let message = match outbox.next().await {
                Some(Next::Send(Outgoing::Piece(Piece::Data(channel, bytes)))) => {
                    self.framing.wrap(channel as u8, bytes)
                }
                // It needs no answer, and reassures a client whose own pings wait behind input that nobody reads.
                Some(Next::Heartbeat) if self.needs_heartbeat() => Message::Pong(Bytes::new()),
                // Clients expect no channel to end before the connection does.
                Some(Next::Heartbeat | Next::Send(Outgoing::Piece(Piece::End(_)))) => continue,
                Some(Next::Send(Outgoing::Close)) | None => break,
            };
            self.write(message).await?;
        }
        self.write(Message::Close(Some(CloseFrame { code: CloseCode::Normal, reason: "".into() }))).await?;
        // Only this direction ends. Some clients look at what TLS holds for them only when the socket stirs.
        poll_fn(|context| Pin::new(self.socket.lock().get_mut()).poll_shutdown(context)).await
    }

    fn needs_heartbeat(&self) -> bool {
        self.pings.load(Ordering::Relaxed) || self.is_held_up.load(Ordering::Relaxed)
    }

    /// Each message is flushed, and so begins a TLS record. Python's client would overlook a second one in a record.
    async fn write(&self, message: Message) -> io::Result<()> {
        self.socket.lock().start_send_unpin(message).map_err(io::Error::other)?;
        poll_fn(|context| self.socket.lock().poll_flush_unpin(context)).await.map_err(io::Error::other)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bytes_come_back_from_every_framing() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let framing = Framing { is_numbered: random.bool(), is_base64: random.bool() };
            let channel = if framing.is_numbered { random.u8(..80) } else { 0 };
            let bytes = Bytes::from_iter((0..random.usize(..9)).map(|_| random.u8(..)));
            assert_eq!(framing.unwrap(framing.wrap(channel, bytes.clone()).into_data()).unwrap(), (channel, bytes));
        }
        assert!(Framing { is_numbered: true, is_base64: true }.unwrap("0!".into()).is_err());
    }
}
