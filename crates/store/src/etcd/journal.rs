//! The journal as keys outside Kubernetes' own, which no watch follows. An entry's revision is its key's.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use setpoint_etcd::messages::{KeyValue, RangeRequest, RequestOp, TxnRequest};
use setpoint_etcd::{Client, Error};
use tokio::sync::Notify;

use super::pages::Pages;
use super::{Link, PATIENCE};
use crate::journal::{self, Entry, MOST_ENTRIES, TRIM_AFTER};
use crate::{Commit, Failure};

pub(super) const ROOT: &str = "/setpoint/history/";

/// Each server trims after its own additions.
pub(super) struct Trimming {
    added: AtomicUsize,
    due: Notify,
}

impl Default for Trimming {
    fn default() -> Self {
        Self { added: TRIM_AFTER.into(), due: Notify::new() }
    }
}

impl Trimming {
    /// The key ends with the note's length, so that trimming needs no values.
    pub(super) fn put(&self, place: &str, note: &Bytes) -> RequestOp {
        if self.added.fetch_add(journal::cost(note.len()), Ordering::Relaxed) >= TRIM_AFTER {
            self.added.store(0, Ordering::Relaxed);
            self.due.notify_one();
        }
        let key = format!("{ROOT}{place}/{:016x}-{}", RandomState::new().hash_one(()), note.len());
        RequestOp::put(key.into(), note.clone(), 0)
    }

    pub(super) async fn run(&self, client: &Client) {
        loop {
            self.due.notified().await;
            trim(client).await.unwrap_or_else(|error| tracing::warn!("cannot trim the history in etcd: {error}"));
        }
    }
}

fn place_and_length(entry: &KeyValue) -> Option<(&str, usize)> {
    let (place, end) = str::from_utf8(&entry.key).ok()?.strip_prefix(ROOT)?.rsplit_once('/')?;
    Some((place, end.split_once('-')?.1.parse::<u32>().ok()? as usize))
}

async fn trim(client: &Client) -> Result<(), Error> {
    let (mut pages, mut all) = (Pages::new(client, ROOT, 0).keys_only(), Vec::new());
    while let Some(page) = pages.next().await {
        all.extend(page?);
    }
    all.sort_by_key(|entry| entry.mod_revision);
    let all = all.iter().filter_map(|it| place_and_length(it).map(|(place, bytes)| (&it.key, place.into(), bytes)));
    for keys in journal::surplus(all.collect()).chunks(Commit::MAX_OPERATIONS) {
        let success = keys.iter().map(|key| RequestOp::delete(Bytes::clone(key), Bytes::new())).collect();
        client.write(&TxnRequest { success, ..TxnRequest::default() }).await?;
    }
    Ok(())
}

/// Newest first.
pub(super) async fn read(link: &Link, place: &str) -> Result<Vec<Entry>, Failure> {
    let request = RangeRequest::of_prefix(&format!("{ROOT}{place}/"));
    let mut found = link.client.read(&request, PATIENCE).await.map_err(|error| link.failure(error))?.kvs;
    found.retain(|entry| place_and_length(entry).is_some_and(|(its, _)| its == place));
    found.sort_by_key(|entry| Reverse(entry.mod_revision));
    let entry = |found: KeyValue| Entry { revision: link.ours(found.mod_revision), note: found.value };
    Ok(found.into_iter().take(MOST_ENTRIES).map(entry).collect())
}
