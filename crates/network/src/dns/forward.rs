//! Names outside the cluster: a small cache in front of the host's servers.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use hickory_proto::op::Message;
use hickory_proto::rr::{RData, Record};
use parking_lot::Mutex;
use tokio::sync::{OnceCell, Semaphore};
use tokio::time::Instant;

use super::answer::MOST_BYTES;
use super::upstream::{Question, Upstream};

/// How many queries may wait for other servers. More fail at once, and the cluster's own names are not held up.
pub(super) const MOST_WAITING: usize = 256;
const MOST_KEPT: usize = 1024;
const LONGEST_KEPT: u32 = 30;

pub(super) struct Forwarder {
    pub(super) upstream: Upstream,
    /// A question that is already under way is not sent again. That also ends a loop through a server that asks us.
    replies: Mutex<HashMap<Question, Arc<OnceCell<Option<Reply>>>>>,
    waiting: Semaphore,
}

struct Reply {
    /// As it came, which is far smaller than parsed.
    bytes: Vec<u8>,
    came: Instant,
    keeps: Duration,
}

impl Forwarder {
    pub(super) fn new(upstream: Upstream) -> Self {
        Self { upstream, replies: Mutex::default(), waiting: Semaphore::new(MOST_WAITING) }
    }

    pub(super) async fn ask(&self, question: Question) -> Option<Message> {
        let slot = self.slot(&question);
        let _permit = if slot.initialized() { None } else { Some(self.waiting.try_acquire().ok()?) };
        let fetch = async || {
            let bytes = self.upstream.ask(&question).await?;
            let keeps = Duration::from_secs(lifetime(&Message::from_vec(&bytes).ok()?).into());
            Some(Reply { bytes, came: Instant::now(), keeps })
        };
        let reply = slot.get_or_init(fetch).await.as_ref()?;
        if reply.bytes.len() > MOST_BYTES.into() {
            self.replies.lock().remove(&question);
        }
        let mut message = Message::from_vec(&reply.bytes).ok()?;
        let age = reply.came.elapsed().as_secs() as u32;
        for record in message.answers.iter_mut().chain(&mut message.authorities).chain(&mut message.additionals) {
            record.ttl = record.ttl.saturating_sub(age);
        }
        Some(message)
    }

    fn slot(&self, question: &Question) -> Arc<OnceCell<Option<Reply>>> {
        let is_good = |slot: &Arc<OnceCell<Option<Reply>>>| match slot.get() {
            None => Arc::strong_count(slot) > 1,
            Some(reply) => reply.as_ref().is_some_and(|reply| reply.came.elapsed() < reply.keeps),
        };
        let mut replies = self.replies.lock();
        if let Some(slot) = replies.get(question).filter(|slot| is_good(slot)) {
            return Arc::clone(slot);
        }
        if replies.len() >= MOST_KEPT {
            // Makes room for many at once. The map's order is random, and so is the choice of what stays.
            let mut spared = 0..MOST_KEPT / 2;
            replies.retain(|_, slot| is_good(slot) && (!slot.initialized() || spared.next().is_some()));
        }
        let slot = Arc::default();
        replies.insert(question.clone(), Arc::clone(&slot));
        slot
    }
}

/// For how many seconds a reply may be given again. An empty one says so in its SOA record, or is not kept.
fn lifetime(reply: &Message) -> u32 {
    let of = |record: &Record| match &record.data {
        RData::SOA(start) => record.ttl.min(start.minimum),
        _ => record.ttl,
    };
    reply.answers.iter().chain(&reply.authorities).map(of).min().unwrap_or(0).min(LONGEST_KEPT)
}
