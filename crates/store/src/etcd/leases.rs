//! Lifetimes, as etcd's leases. A grant is a write, so keys that are written at about the same time share one.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_etcd::messages::LeaseGrantRequest;
use setpoint_etcd::{Client, Error};
use tokio::time::Instant;

/// A lease is shared for this part of its lifetime, up to a minute. A key may live that much longer than was asked.
const SHARING: (u32, Duration) = (20, Duration::from_secs(60));
/// They are all deleted in one revision, which a watch cannot split.
const MOST_KEYS: usize = 1000;
/// The most that etcd grants.
const LONGEST: u64 = 9_000_000_000;

/// By lifetime, of which a server has two or three.
#[derive(Default)]
pub(super) struct Leases(Mutex<HashMap<Duration, Arc<tokio::sync::Mutex<Option<Lease>>>>>);

struct Lease {
    id: i64,
    granted: Instant,
    keys: usize,
}

impl Leases {
    pub(super) async fn lasting(&self, client: &Client, lifetime: Duration) -> Result<i64, Error> {
        let (current, sharing) =
            (self.0.lock().entry(lifetime).or_default().clone(), SHARING.1.min(lifetime / SHARING.0));
        let mut current = current.lock().await;
        if let Some(lease) = current.as_mut().filter(|it| it.keys < MOST_KEYS && it.granted.elapsed() < sharing) {
            lease.keys += 1;
            return Ok(lease.id);
        }
        let (granted, seconds) = (Instant::now(), lifetime.saturating_add(sharing).as_secs_f64().ceil() as u64);
        // A lease that is granted twice only runs out unused.
        let reply = client.read(&LeaseGrantRequest { ttl: seconds.min(LONGEST) as i64 }, super::PATIENCE).await?;
        Ok(current.insert(Lease { id: reply.id, granted, keys: 1 }).id)
    }

    /// For when one has been revoked.
    pub(super) fn forget(&self) {
        self.0.lock().clear();
    }
}
