//! The queue before a destination, and the task that empties it in batches.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc, oneshot};
use tokio::time::{Instant, timeout, timeout_at};

use super::destination::Destination;
use super::event::Event;

/// What may wait for one destination. It is also the most that one event may be.
const MAX_QUEUED_BYTES: usize = 64 << 20;
/// How long a request waits for its event to be taken.
const PATIENCE: Duration = Duration::from_secs(30);

/// How events travel to a log or a webhook.
#[derive(Clone, Debug)]
pub struct AuditDelivery {
    /// Without it, a request waits for its events.
    pub batching: Option<AuditBatching>,
    /// Whether a request is refused if its arrival cannot be recorded.
    pub is_strict: bool,
    /// A larger event loses its objects, and is dropped if that is not enough.
    pub max_event_bytes: usize,
    /// A batch ends before it is larger.
    pub max_batch_bytes: usize,
}

/// How events are gathered while requests go on.
#[derive(Clone, Debug)]
pub struct AuditBatching {
    /// Further events are dropped.
    pub buffer_size: usize,
    /// The most events in a batch.
    pub max_size: usize,
    /// How long its first event waits for others.
    pub max_wait: Duration,
    /// The average time between batches, and how many may go at once all the same.
    pub throttle: Option<(Duration, u32)>,
}

/// Requests that wait share a write, and none waits for another to come.
const AS_THEY_COME: AuditBatching =
    AuditBatching { buffer_size: 10_000, max_size: 400, max_wait: Duration::ZERO, throttle: None };

pub(super) struct Sink {
    delivery: AuditDelivery,
    is_text: bool,
    queue: mpsc::Sender<Entry>,
    room: Arc<Semaphore>,
    /// Events that were dropped, and not yet reported.
    lost: Arc<AtomicU64>,
}

/// One without an event asks for all before it to be sent at once.
struct Entry {
    event: Option<(Vec<u8>, OwnedSemaphorePermit)>,
    /// Told once the event has been delivered, and else dropped.
    done: Option<oneshot::Sender<()>>,
}

impl Sink {
    pub(super) fn start(destination: Destination, delivery: AuditDelivery, is_text: bool) -> Self {
        let batching = delivery.batching.clone().unwrap_or(AS_THEY_COME);
        let (queue, entries) = mpsc::channel(batching.buffer_size.clamp(1, Semaphore::MAX_PERMITS));
        let (lost, max_bytes) = (Arc::<AtomicU64>::default(), delivery.max_batch_bytes);
        tokio::spawn(Courier { destination, batching, max_bytes, entries, next: None, lost: lost.clone() }.run());
        Self { delivery, is_text, queue, room: Semaphore::new(MAX_QUEUED_BYTES).into(), lost }
    }

    /// False if the request must be refused.
    pub(super) async fn record(&self, event: &Event) -> bool {
        if self.delivery.batching.is_some() {
            self.offer(event);
            return true;
        }
        let delivered = async {
            let line = self.encode(event)?;
            let room = self.room.clone().acquire_many_owned(line.len().try_into().ok()?).await.ok()?;
            self.send(Some((line, room))).await
        };
        match timeout(PATIENCE, delivered).await {
            Ok(outcome) => outcome.is_some() || !self.delivery.is_strict,
            Err(_) => {
                tracing::warn!("an audit event has waited for {PATIENCE:?}, and may be lost");
                !self.delivery.is_strict
            }
        }
    }

    /// Queues the event if there is room, and does not wait.
    pub(super) fn offer(&self, event: &Event) {
        let Some(line) = self.encode(event) else { return };
        let room = line.len().try_into().ok().and_then(|bytes| self.room.clone().try_acquire_many_owned(bytes).ok());
        if room.is_none_or(|room| self.queue.try_send(Entry { event: Some((line, room)), done: None }).is_err()) {
            self.lost.fetch_add(1, Ordering::Relaxed);
        }
    }

    /// Waits until all that is queued has been tried.
    pub(super) async fn flush(&self) {
        self.send(None).await;
    }

    async fn send(&self, event: Option<(Vec<u8>, OwnedSemaphorePermit)>) -> Option<()> {
        let (done, delivered) = oneshot::channel();
        self.queue.send(Entry { event, done: Some(done) }).await.ok()?;
        delivered.await.ok()
    }

    fn encode(&self, event: &Event) -> Option<Vec<u8>> {
        let max_bytes = self.delivery.max_event_bytes.min(MAX_QUEUED_BYTES);
        let line = if self.is_text { Some(event.to_text().into()) } else { event.to_json(max_bytes) };
        if line.is_none() {
            tracing::warn!("dropped an audit event that is over {max_bytes} bytes even without its objects");
        }
        line
    }
}

struct Courier {
    destination: Destination,
    batching: AuditBatching,
    max_bytes: usize,
    entries: mpsc::Receiver<Entry>,
    /// Taken from the queue, but too large for the last batch.
    next: Option<Entry>,
    lost: Arc<AtomicU64>,
}

impl Courier {
    async fn run(mut self) {
        self.destination.tidy();
        // When the throttle has no debt left.
        let mut paid_at = Instant::now();
        while let Some(mut batch) = self.gather().await {
            let (events, _room): (Vec<_>, Vec<_>) = batch.iter_mut().filter_map(|entry| entry.event.take()).unzip();
            if let Some((gap, burst)) = self.batching.throttle {
                paid_at = paid_at.max(Instant::now()) + gap;
                tokio::time::sleep((paid_at - Instant::now()).saturating_sub(gap.saturating_mul(burst))).await;
            }
            let (count, name) = (events.len(), self.destination.name());
            match if count > 0 { self.destination.deliver(events).await } else { Ok(()) } {
                Ok(()) => batch.into_iter().filter_map(|entry| entry.done).for_each(|done| _ = done.send(())),
                Err(error) => tracing::error!(%error, "lost {count} events for {name}"),
            }
            if let lost @ 1.. = self.lost.swap(0, Ordering::Relaxed) {
                tracing::error!("lost {lost} events for {name}, whose queue was full");
            }
        }
    }

    /// `None` once the server has gone.
    async fn gather(&mut self) -> Option<Vec<Entry>> {
        let size = |entry: &Entry| entry.event.as_ref().map(|(line, _)| line.len());
        let first = match self.next.take() {
            Some(entry) => entry,
            None => self.entries.recv().await?,
        };
        let (due, mut bytes, mut batch) = (Instant::now() + self.batching.max_wait, size(&first), vec![first]);
        while let Some(so_far) = bytes.filter(|_| batch.len() < self.batching.max_size) {
            let entry = match self.entries.try_recv() {
                Err(_) if self.batching.max_wait.is_zero() => None,
                Err(_) => timeout_at(due, self.entries.recv()).await.ok().flatten(),
                ready => ready.ok(),
            };
            let Some(entry) = entry else { break };
            bytes = size(&entry).map(|more| so_far + more);
            if bytes > Some(self.max_bytes) {
                self.next = Some(entry);
                break;
            }
            batch.push(entry);
        }
        Some(batch)
    }
}
