//! A SPDY/3.1 session, in which only the client opens streams.
//!
//! Kubernetes' implementation neither sends window updates nor waits for them, so this one does not either.

mod dictionary;
mod frame;

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Weak};

use bytes::Bytes;
pub(crate) use frame::Frame;
use frame::{Decoder, Encoder, Headers};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};

use crate::link::{Link, Next, Outbox};
use crate::pipe::{self, PIECE_BYTES, QUEUE, Reader, State, gone};
use crate::{Socket, invalid};

/// A forwarded connection takes two.
pub(crate) const MAX_STREAMS: usize = 2048;
/// How much may wait to be read in all the streams together.
pub(crate) const MAX_UNREAD_BYTES: usize = 4 << 20;
pub(crate) const STREAM_TYPE: &str = "streamtype";

pub(crate) type Writer = pipe::Writer<Frame>;

pub(crate) struct Session {
    pub(crate) link: Link<Frame>,
    table: Arc<Mutex<Table>>,
}

pub(crate) struct Stream {
    headers: Headers,
    pub(crate) reader: Reader,
    pub(crate) writer: Writer,
}

#[derive(Default)]
struct Table {
    streams: HashMap<u32, Entry>,
    /// The number of the newest stream.
    last: u32,
    is_closed: bool,
}

struct Entry {
    /// `None` once the other side has ended the stream.
    inbox: Option<mpsc::Sender<Bytes>>,
    /// The stream counts for as long as either of its ends is held.
    state: Weak<State>,
    accepted: Option<oneshot::Sender<()>>,
}

/// Data that counts towards [`MAX_UNREAD_BYTES`] until all of it is read or dropped.
struct Unread {
    bytes: Bytes,
    _room: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Unread {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Ends every stream when the reading half stops, in whatever way.
struct Receiving(Arc<Mutex<Table>>);

impl Drop for Receiving {
    fn drop(&mut self) {
        *self.0.lock() = Table { is_closed: true, ..Table::default() };
    }
}

impl Stream {
    /// Empty if there is none of that name.
    pub(crate) fn header(&self, name: &str) -> &str {
        self.headers.iter().find(|(given, _)| given == name).map_or("", |(_, value)| value)
    }
}

impl Table {
    /// `None` if there is no room.
    fn add(&mut self, number: u32, headers: Headers, queue: &mpsc::Sender<Frame>) -> Option<(Stream, &mut Entry)> {
        if self.streams.len().is_multiple_of(MAX_STREAMS / 32) {
            self.streams.retain(|_, entry| entry.state.strong_count() > 0);
        }
        if self.is_closed || self.streams.len() >= MAX_STREAMS {
            return None;
        }
        self.last = number;
        let state = Arc::<State>::default();
        let (inbox, reader) = Reader::new(state.clone());
        let entry = Entry { inbox: Some(inbox), state: Arc::downgrade(&state), accepted: None };
        let stream = Stream { headers, reader, writer: Writer::new(number, queue.clone(), state) };
        Some((stream, self.streams.entry(number).or_insert(entry)))
    }
}

impl Session {
    pub(crate) fn client(socket: impl Socket) -> Self {
        Self::start(socket, None)
    }

    /// With the streams that the client opens, each already accepted.
    pub(crate) fn server(socket: impl Socket) -> (Self, mpsc::Receiver<Stream>) {
        let (opened, streams) = mpsc::channel(QUEUE);
        (Self::start(socket, Some(opened)), streams)
    }

    fn start(socket: impl Socket, opened: Option<mpsc::Sender<Stream>>) -> Self {
        let (table, (input, output)) = (Arc::<Mutex<Table>>::default(), tokio::io::split(socket));
        // A client's pings are odd, and a server's even.
        let (receiving, own_ping) = (Receiving(table.clone()), if opened.is_some() { 2 } else { 1 });
        let link = Link::start(
            |queue| receive(input, receiving, queue, opened, own_ping),
            |outbox| send(output, outbox, own_ping),
        );
        Self { link, table }
    }

    /// Returns once the server has accepted it. Kubernetes drops data that comes sooner.
    pub(crate) async fn open(&self, headers: &[(&str, &str)]) -> io::Result<Stream> {
        let headers = Vec::from_iter(headers.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())));
        let (place, (accepted, acceptance)) = (self.link.queue.reserve().await.map_err(gone)?, oneshot::channel());
        let stream = {
            // Under one lock, so that numbers go out in their order.
            let mut table = self.table.lock();
            let number = (table.last + 1) | 1;
            let (stream, entry) = table.add(number, headers.clone(), &self.link.queue).ok_or(()).map_err(gone)?;
            entry.accepted = Some(accepted);
            place.send(Frame::Open(number, headers));
            stream
        };
        acceptance.await.map(|()| stream).map_err(|_| io::Error::other("the server did not accept a stream"))
    }
}

async fn receive(
    input: impl AsyncRead + Unpin,
    receiving: Receiving,
    queue: mpsc::Sender<Frame>,
    opened: Option<mpsc::Sender<Stream>>,
    own_ping: u32,
) -> io::Result<()> {
    let (table, mut frames) = (&receiving.0, Decoder::new(BufReader::new(input)));
    let room = Arc::new(Semaphore::new(MAX_UNREAD_BYTES));
    while let Some(frame) = frames.next().await? {
        match frame {
            Frame::Open(number, headers) => {
                if number <= table.lock().last {
                    return Err(invalid("a stream's number was used before"));
                }
                let stream = opened.as_ref().and_then(|_| Some(table.lock().add(number, headers, &queue)?.0));
                let _ = queue.send(if stream.is_some() { Frame::Accept(number) } else { Frame::Reset(number) }).await;
                if let Some((opened, stream)) = opened.as_ref().zip(stream) {
                    let _ = opened.send(stream).await;
                }
            }
            Frame::Accept(number) => {
                let accepted = table.lock().streams.get_mut(&number).and_then(|entry| entry.accepted.take());
                accepted.map(|accepted| accepted.send(()));
            }
            Frame::Data(number, bytes) => {
                let inbox = table.lock().streams.get(&number).and_then(|entry| entry.inbox.clone());
                if let Some(inbox) = inbox {
                    let _room = room.clone().acquire_many_owned(bytes.len() as u32).await.map_err(gone)?;
                    let _ = inbox.send(Bytes::from_owner(Unread { bytes, _room })).await;
                }
            }
            Frame::End(number) => _ = table.lock().streams.get_mut(&number).map(|entry| entry.inbox = None),
            Frame::Reset(number) => {
                table.lock().streams.remove(&number).and_then(|entry| entry.state.upgrade()).map(|state| state.shut());
            }
            // Behind a full queue the answer is left out, or two peers that both send could wait for each other.
            Frame::Ping(id) if id % 2 != own_ping % 2 => _ = queue.try_send(Frame::Ping(id)),
            Frame::Ping(_) => {}
        }
    }
    Ok(())
}

async fn send(mut output: impl AsyncWrite + Unpin, mut outbox: Outbox<Frame>, own_ping: u32) -> io::Result<()> {
    let (mut encoder, mut bytes) = (Encoder::new()?, Vec::new());
    while let Some(next) = outbox.next().await {
        match next {
            Next::Send(frame) => encoder.encode(&frame, &mut bytes)?,
            Next::Heartbeat => encoder.encode(&Frame::Ping(own_ping), &mut bytes)?,
        }
        if outbox.is_empty() || bytes.len() >= PIECE_BYTES {
            output.write_all(&bytes).await?;
            output.flush().await?;
            bytes.clear();
        }
    }
    output.shutdown().await
}
