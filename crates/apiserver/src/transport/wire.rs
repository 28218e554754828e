//! The socket as HTTP sees it, which takes in and holds on to no more than it must.

use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_rustls::server::TlsStream;
use tokio_util::sync::PollSemaphore;

use crate::flow::Link;

/// A stranger who has sent this much without beginning a request needs a place to go on. HTTP keeps headers that are
/// still arriving, and so would keep the largest on every connection.
const SHORT_HEAD: usize = 16 << 10;
pub(super) const PLACES_FOR_LONG_HEADS: usize = 64;

pub(super) struct Wire {
    stream: TlsStream<TcpStream>,
    link: Arc<Link>,
    /// The bytes that were read since the connection was seen to have had this many requests.
    read_since: (usize, u64),
    places: PollSemaphore,
    place: Option<OwnedSemaphorePermit>,
}

impl Wire {
    pub(super) fn new(stream: TlsStream<TcpStream>, link: Arc<Link>, places: Arc<Semaphore>) -> Self {
        Self { stream, link, read_since: (0, 0), places: PollSemaphore::new(places), place: None }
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
        ready!(Pin::new(&mut self.stream).poll_read(context, out))?;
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
        ready!(self.poll_writable(context))?;
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
