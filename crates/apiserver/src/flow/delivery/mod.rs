//! Replies on their way to clients that may not be reading.
//!
//! HTTP is given a reply a piece at a time, and each piece is counted until it is in the socket. While little is
//! unsent, pieces are large and several may be out. Past that, each reply has one small piece out. Everything else that
//! a reply holds stays here, where the [`sweeper`] can drop it.

mod sweeper;
#[cfg(test)]
mod tests;

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use futures_util::task::AtomicWaker;
use http_body::{Body as _, Frame, SizeHint};
use parking_lot::Mutex;
use setpoint_store::{Collection, Revision};
pub(crate) use sweeper::Deliveries;

use super::account::Account;
use super::cost::Span;
use super::tally::Part;
use super::{Busy, Link, Pass};
use crate::chunk::Chunk;
use crate::{Body, BoxError, Response};

const LARGE_PIECE: usize = 64 << 10;
const SMALL_PIECE: usize = 8 << 10;
/// What a piece is taken to hold beside its bytes.
const PIECE_OVERHEAD: usize = 512;
/// With more unsent than this, of one user's or of everyone's, pieces are small.
const CROWDED: (usize, usize) = (2 << 20, 32 << 20);
/// With more of a user's unsent, their streams wait, and those that are not being read are cut off.
const MAX_UNSENT: usize = 32 << 20;

/// What a list or a watch and its delivery tell each other. It travels in the reply's extensions.
pub(crate) struct Tether {
    collection: Collection,
    /// The reply keeps objects alive that were current at this revision or later.
    revision: AtomicU64,
    chunk_bytes: AtomicUsize,
}

impl Tether {
    pub(crate) fn new(collection: &Collection, revision: Revision) -> Arc<Self> {
        Arc::new(Self {
            collection: collection.clone(),
            revision: revision.get().into(),
            chunk_bytes: LARGE_PIECE.into(),
        })
    }

    pub(crate) fn move_to(&self, revision: Revision) {
        self.revision.store(revision.get(), Ordering::Relaxed);
    }

    /// How large the next chunk should be.
    pub(crate) fn chunk_bytes(&self) -> usize {
        self.chunk_bytes.load(Ordering::Relaxed)
    }

    /// Whether the reply may keep objects alive that the store has let go of.
    fn is_outdated(&self) -> bool {
        !self.collection.remembers(Revision::new(self.revision.load(Ordering::Relaxed)))
    }
}

/// The body of a reply over the network.
pub(crate) struct Metered {
    meter: Arc<Meter>,
    /// If its length is known, the bytes that are still to be given out.
    left: Option<u64>,
}

struct Meter {
    deliveries: Arc<Deliveries>,
    link: Arc<Link>,
    account: Arc<Account>,
    /// Bytes handed to HTTP, and those of them that HTTP is done with.
    given: AtomicU64,
    sent: AtomicU64,
    is_blocked: AtomicBool,
    waker: AtomicWaker,
    /// `None` once it is finished or cut off.
    source: Mutex<Option<Source>>,
}

struct Source {
    body: Body,
    /// What is left of the latest chunk, and its count unless other replies share it.
    rest: (Bytes, Option<Count>),
    tether: Option<Arc<Tether>>,
    pass: Option<Arc<Pass>>,
    _busy: Busy,
}

/// Bytes, as counted for their connection, their user and the server.
type Count = [Part; 3];

/// A part of a reply that HTTP holds.
pub(crate) struct Piece {
    bytes: Bytes,
    meter: Arc<Meter>,
    _count: Count,
}

impl Deliveries {
    /// Takes over the body of `response`, and all that the request holds until that is sent.
    pub(crate) fn meter(self: &Arc<Self>, response: Response, busy: Busy) -> http::Response<Metered> {
        let (mut head, body) = response.into_parts();
        let (link, left) = (busy.0.clone(), body.size_hint().exact());
        let account = link.account();
        // Short replies are made before they can be held back, so a client that asks on without reading must go.
        if account.unsent.get() > MAX_UNSENT + MAX_UNSENT / 4 && link.unsent.get() > LARGE_PIECE {
            link.hang_up.cancel();
        }
        let (tether, pass) = (head.extensions.remove(), head.extensions.remove());
        let meter = Arc::new(Meter {
            deliveries: self.clone(),
            link,
            account,
            given: 0.into(),
            sent: 0.into(),
            is_blocked: false.into(),
            waker: AtomicWaker::new(),
            source: Mutex::new(Some(Source { body, rest: Default::default(), tether, pass, _busy: busy })),
        });
        self.follow(&meter);
        http::Response::from_parts(head, Metered { meter, left })
    }
}

impl Source {
    /// Whether it holds a seat or room, which a client must not keep by reading slowly.
    fn is_brief(&self) -> bool {
        self.pass.as_ref().is_some_and(|pass| pass.span == Span::Brief)
    }
}

impl Meter {
    fn outstanding(&self) -> u64 {
        self.given.load(Ordering::SeqCst).saturating_sub(self.sent.load(Ordering::SeqCst))
    }

    fn is_crowded(&self) -> bool {
        self.account.unsent.get() > CROWDED.0 || self.deliveries.unsent.get() > CROWDED.1
    }

    fn count(&self, bytes: usize) -> Count {
        [&self.link.unsent, &self.account.unsent, &self.deliveries.unsent].map(|sum| sum.add(bytes + PIECE_OVERHEAD))
    }

    /// If `condition` holds, the task is woken when a piece is done with, and at the next sweep.
    fn waits_while(&self, condition: impl Fn() -> bool) -> bool {
        if !condition() {
            return false;
        }
        self.is_blocked.store(true, Ordering::SeqCst);
        self.deliveries.rouse();
        condition()
    }

    fn unblock(&self) {
        if self.is_blocked.load(Ordering::SeqCst) && self.is_blocked.swap(false, Ordering::SeqCst) {
            self.waker.wake();
        }
    }

    fn poll_bytes(&self, source: &mut Source, context: &mut Context<'_>) -> Poll<Option<Result<Bytes, BoxError>>> {
        // Seats and room already bound the replies that hold them, and it is best that those end soon.
        let is_crowded = self.is_crowded() && !source.is_brief();
        let (size, allowance) = if is_crowded { (SMALL_PIECE, 1) } else { (LARGE_PIECE, 2 * LARGE_PIECE) };
        if self.waits_while(|| self.outstanding() >= allowance as u64) {
            return Poll::Pending;
        }
        while source.rest.0.is_empty() {
            if self.waits_while(|| self.account.unsent.get() > MAX_UNSENT && source.body.is_endless()) {
                return Poll::Pending;
            }
            source.tether.iter().for_each(|tether| tether.chunk_bytes.store(size, Ordering::Relaxed));
            let Some(frame) = ready!(Pin::new(&mut source.body).poll_frame(context)?) else { return Poll::Ready(None) };
            let chunk = frame.into_data().unwrap_or_default();
            if (1..=size + size / 2).contains(&chunk.len()) {
                return Poll::Ready(Some(Ok(chunk)));
            }
            let count = chunk.is_unique().then(|| self.count(chunk.len()));
            source.rest = (chunk, count);
        }
        // A copy, since a slice in HTTP's hands would keep all of a large object alive.
        let rest = &mut source.rest.0;
        let piece = rest.copy_to_bytes(size.min(rest.len()));
        if rest.is_empty() {
            source.rest = Default::default();
        }
        let mut copy = Chunk::with_room(piece.len());
        copy.push(&piece);
        Poll::Ready(Some(Ok(copy.into())))
    }
}

impl http_body::Body for Metered {
    type Data = Piece;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Piece>, BoxError>>> {
        let Self { meter, left } = self.get_mut();
        meter.waker.register(context.waker());
        let mut source = meter.source.lock();
        let source = source.as_mut().ok_or("the client did not read the reply")?;
        meter.poll_bytes(source, context).map_ok(|bytes| {
            *left = left.map(|left| left.saturating_sub(bytes.len() as u64));
            meter.given.fetch_add(bytes.len() as u64, Ordering::SeqCst);
            meter.deliveries.rouse();
            Frame::data(Piece { _count: meter.count(bytes.len()), bytes, meter: meter.clone() })
        })
    }

    fn is_end_stream(&self) -> bool {
        self.left == Some(0)
    }

    fn size_hint(&self) -> SizeHint {
        self.left.map(SizeHint::with_exact).unwrap_or_default()
    }
}

impl Drop for Metered {
    fn drop(&mut self) {
        self.meter.source.lock().take();
    }
}

impl Buf for Piece {
    fn remaining(&self) -> usize {
        self.bytes.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.bytes
    }

    fn advance(&mut self, count: usize) {
        self.bytes.advance(count);
        self.meter.sent.fetch_add(count as u64, Ordering::SeqCst);
    }
}

impl Drop for Piece {
    fn drop(&mut self) {
        self.advance(self.remaining());
        self.meter.unblock();
    }
}
