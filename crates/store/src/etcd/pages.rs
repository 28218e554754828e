//! All keys under a prefix at one revision, a page at a time.

use std::time::Duration;

use bytes::Bytes;
use setpoint_etcd::messages::{KeyValue, RangeRequest};
use setpoint_etcd::{Client, Error};

use super::Link;
use super::contact::Threads;
use crate::key;
use crate::mirror::Row;

/// etcd counts all remaining keys for each page, so pages grow until they have about this many bytes.
const PAGE_BYTES: usize = 8 << 20;
/// The keys in the first page, and in the largest.
const PAGE_KEYS: (usize, usize) = (64, 10_000);
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct Pages {
    client: Client,
    /// `None` after the last page.
    request: Option<RangeRequest>,
}

impl Pages {
    pub(super) fn new(client: &Client, prefix: &str, revision: i64) -> Self {
        let request = RangeRequest { revision, limit: PAGE_KEYS.0 as i64, ..RangeRequest::of_prefix(prefix) };
        Self { client: client.clone(), request: Some(request) }
    }

    pub(super) fn keys_only(mut self) -> Self {
        self.request.iter_mut().for_each(|request| request.keys_only = true);
        self
    }

    pub(super) async fn next(&mut self) -> Option<Result<Vec<KeyValue>, Error>> {
        let request = self.request.take()?;
        let page = self.client.read(&request, PATIENCE).await.map(|reply| {
            if let Some(last) = reply.kvs.last().filter(|_| reply.more) {
                let each = reply.kvs.iter().map(|entry| entry.value.len() + 1).sum::<usize>() / reply.kvs.len();
                let limit = (PAGE_BYTES / each).clamp(1, PAGE_KEYS.1.min(reply.kvs.len() * 4)) as i64;
                self.request = Some(RangeRequest { key: [&last.key[..], b"\0"].concat().into(), limit, ..request });
            }
            reply.kvs
        });
        Some(page)
    }

    /// Ends after an error.
    pub(super) fn blocking(self, threads: &Threads) -> impl Iterator<Item = Result<KeyValue, Error>> {
        let mut pages = Some(self);
        let pages = std::iter::from_fn(move || {
            let mut moved = pages.take().filter(|pages| pages.request.is_some())?;
            let (page, back) = threads.wait(async move { (moved.next().await, moved) });
            pages = Some(back);
            page
        });
        pages.flat_map(|page| {
            let (entries, error) = page.map_or_else(|error| (Vec::new(), Some(error)), |entries| (entries, None));
            entries.into_iter().map(Ok).chain(error.map(Err))
        })
    }
}

impl Link {
    /// `None` for a key that no object could have. It is someone else's, and is left alone.
    pub(super) fn row(&self, prefix: &str, entry: KeyValue) -> Option<Row> {
        let key = str::from_utf8(&entry.key).ok()?.strip_prefix(prefix)?;
        let (namespace, name) = key::split(key);
        (key::join(namespace, name)? == key).then(|| Row {
            key: setpoint_heap::apart(|| key.into()),
            revision: self.ours(entry.mod_revision),
            expires_at: None,
            value: entry.value,
        })
    }
}

pub(super) fn whole_key(prefix: &str, key: &str) -> Bytes {
    [prefix, key].concat().into()
}
