//! The two ends of a byte pipe within a connection.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::sync::mpsc;
use tokio_util::sync::PollSender;

/// The most that is passed on at once.
pub(crate) const PIECE_BYTES: usize = 32 << 10;
/// How many pieces may wait in any one queue.
pub(crate) const QUEUE: usize = 8;

/// What a [`Writer`] asks its connection to send, with the pipe's number.
pub(crate) enum Piece {
    Data(u32, Bytes),
    End(u32),
}

/// What the ends of one pipe share with their connection.
#[derive(Default)]
pub(crate) struct State {
    /// Nothing more may be written, because either side has said so.
    is_shut: AtomicBool,
}

impl State {
    /// False if it was shut already.
    pub(crate) fn shut(&self) -> bool {
        !self.is_shut.swap(true, Ordering::Relaxed)
    }

    fn is_shut(&self) -> bool {
        self.is_shut.load(Ordering::Relaxed)
    }
}

/// It ends when the other side ends or resets the pipe, and when the connection is lost.
pub(crate) struct Reader {
    pieces: mpsc::Receiver<Bytes>,
    rest: Bytes,
    _state: Arc<State>,
}

impl Reader {
    pub(crate) fn new(state: Arc<State>) -> (mpsc::Sender<Bytes>, Self) {
        let (sender, pieces) = mpsc::channel(QUEUE);
        (sender, Self { pieces, rest: Bytes::new(), _state: state })
    }
}

impl AsyncRead for Reader {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        while self.rest.is_empty() {
            let Some(piece) = ready!(self.pieces.poll_recv(context)) else { break };
            self.rest = piece;
        }
        let count = self.rest.len().min(out.remaining());
        out.put_slice(&self.rest.split_to(count));
        Poll::Ready(Ok(()))
    }
}

/// `M` is what its connection sends. What is written goes out by itself, so a flush does nothing.
pub(crate) struct Writer<M> {
    number: u32,
    queue: PollSender<M>,
    state: Arc<State>,
}

impl<M: Send> Writer<M> {
    pub(crate) fn new(number: u32, queue: mpsc::Sender<M>, state: Arc<State>) -> Self {
        Self { number, queue: PollSender::new(queue), state }
    }
}

impl<M: Send> Clone for Writer<M> {
    fn clone(&self) -> Self {
        Self { number: self.number, queue: self.queue.clone(), state: self.state.clone() }
    }
}

impl<M: From<Piece> + Send> AsyncWrite for Writer<M> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        if self.state.is_shut() {
            self.queue.abort_send();
            return Poll::Ready(Err(gone(())));
        }
        ready!(self.queue.poll_reserve(context)).map_err(gone)?;
        let count = bytes.len().min(PIECE_BYTES);
        let piece = Piece::Data(self.number, Bytes::copy_from_slice(&bytes[..count]));
        Poll::Ready(self.queue.send_item(piece.into()).map(|()| count).map_err(gone))
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        // A pipe whose connection is gone has ended too.
        if ready!(self.queue.poll_reserve(context)).is_ok() && self.state.shut() {
            let end = Piece::End(self.number);
            let _ = self.queue.send_item(end.into());
        }
        self.queue.abort_send();
        Poll::Ready(Ok(()))
    }
}

/// Drops what the client is no longer there for, so that a failed write does not cut off the input that it left.
pub(crate) struct Lossy<M>(pub(crate) Writer<M>);

impl<M: From<Piece> + Send> AsyncWrite for Lossy<M> {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes).map(|written| written.or(Ok(bytes.len())))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}

pub(crate) fn gone<E>(_: E) -> io::Error {
    io::Error::new(io::ErrorKind::BrokenPipe, "the other side has gone")
}
