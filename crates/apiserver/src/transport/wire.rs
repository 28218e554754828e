//! The socket as HTTP sees it, which takes in and holds on to no more than it must.

use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::PollSemaphore;

use super::connection::HTTP2;
use crate::flow::Link;

/// A stranger who has sent this much without beginning a request needs a place to go on. HTTP keeps headers that are
/// still arriving, and so would keep the largest on every connection.
const SHORT_HEAD: usize = 16 << 10;
pub(super) const PLACES_FOR_LONG_HEADS: usize = 64;
/// HTTP/1.1 doubles its buffer whenever a read fills it, and keeps that while a request waits. This is one TLS record.
const LONGEST_READ: usize = 16 << 10;
/// HTTP/2 writes and flushes each frame by itself, and most clients take none larger than this.
const FULL_FRAME: usize = 16 << 10;
/// Three frames with their headers. The fourth takes them along.
const MOST_GATHERED: usize = 3 * FULL_FRAME + 1024;

pub(super) struct Wire {
    stream: TlsStream<TcpStream>,
    link: Arc<Link>,
    /// The bytes that were read since the connection was seen to have had this many requests.
    read_since: (usize, u64),
    places: PollSemaphore,
    place: Option<OwnedSemaphorePermit>,
    gathered: Option<Gathered>,
}

/// Full frames of HTTP/2 that wait in TLS for those behind them, to share one write to the socket.
#[derive(Default)]
struct Gathered {
    bytes: usize,
    /// Whether the next flush is the one that follows the latest of them.
    skips_flush: bool,
}

impl Wire {
    pub(super) fn new(mut stream: TlsStream<TcpStream>, link: Arc<Link>, places: Arc<Semaphore>) -> Self {
        let session = stream.get_mut().1;
        let gathered = (session.alpn_protocol() == Some(HTTP2)).then(|| {
            session.set_buffer_limit(Some(MOST_GATHERED + FULL_FRAME));
            Gathered::default()
        });
        Self { stream, link, read_since: (0, 0), places: PollSemaphore::new(places), place: None, gathered }
    }

    fn poll_readable(&mut self, context: &mut Context<'_>) -> Poll<()> {
        if self.link.is_behind() {
            // Those requests are ready to run, so they will have by this task's next turn or soon after.
            context.waker().wake_by_ref();
            return Poll::Pending;
        }
        if self.read_since.0 > SHORT_HEAD {
            let requests = self.link.requests();
            if requests != self.read_since.1 || !self.link.is_strange() {
                // A clone is not in line for a place.
                (self.read_since, self.place, self.places) = ((0, requests), None, self.places.clone());
            } else if self.place.is_none() {
                self.place = ready!(self.places.poll_acquire(context));
            }
        }
        Poll::Ready(())
    }

    /// TLS would take 64 KiB for a socket that is full, where nothing counts it.
    fn poll_writable(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        match self.stream.get_ref().1.wants_write() {
            true => Pin::new(&mut self.stream).poll_flush(context),
            false => Poll::Ready(Ok(())),
        }
    }
}

impl AsyncRead for Wire {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context<'_>, out: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_readable(context));
        let before = out.filled().len();
        if out.remaining() <= LONGEST_READ {
            ready!(Pin::new(&mut self.stream).poll_read(context, out))?;
        } else {
            let mut part = ReadBuf::new(out.initialize_unfilled_to(LONGEST_READ));
            ready!(Pin::new(&mut self.stream).poll_read(context, &mut part))?;
            let count = part.filled().len();
            out.advance(count);
        }
        self.read_since.0 += out.filled().len() - before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Wire {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        if self.gathered.as_ref().is_none_or(|gathered| gathered.bytes == 0) {
            ready!(self.poll_writable(context))?;
        }
        let Self { stream, gathered, .. } = &mut *self;
        if let Some(gathered) = gathered {
            let length = slices.iter().map(|slice| slice.len()).sum::<usize>();
            if length >= FULL_FRAME && gathered.bytes + length <= MOST_GATHERED {
                *gathered = Gathered { bytes: gathered.bytes + length, skips_flush: true };
                return Poll::Ready(stream.get_mut().1.writer().write_vectored(slices));
            }
            *gathered = Gathered::default();
        }
        Pin::new(stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        if let Some(gathered) = &mut self.gathered {
            if std::mem::take(&mut gathered.skips_flush) {
                // Perhaps no frame follows. HTTP/2 flushes whenever it is polled, so this sends them in any case.
                context.waker().wake_by_ref();
                return Poll::Ready(Ok(()));
            }
            gathered.bytes = 0;
        }
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
