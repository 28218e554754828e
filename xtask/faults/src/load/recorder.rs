//! The history in the making, and what the clients share.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use parking_lot::Mutex;

use super::https::Connection;
use super::wire;
use crate::history::{Answer, History, Key, Operation, Request, Stamp, Time, Version};

pub(super) struct Recorder {
    began: Instant,
    stamps: AtomicU64,
    latest: Mutex<BTreeMap<Key, Version>>,
    pub(super) history: Mutex<History>,
    /// Replies that no fault excuses.
    pub(super) surprises: Mutex<Vec<String>>,
    pub(super) only_reads: AtomicBool,
    pub(super) clients_stop: AtomicBool,
    /// A watcher stops at its first bookmark for this revision or a later one.
    pub(super) watchers_stop_at: AtomicU64,
}

impl Recorder {
    pub(super) fn new() -> Self {
        Self {
            began: Instant::now(),
            stamps: AtomicU64::new(1),
            latest: Mutex::default(),
            history: Mutex::default(),
            surprises: Mutex::default(),
            only_reads: AtomicBool::new(false),
            clients_stop: AtomicBool::new(false),
            watchers_stop_at: AtomicU64::new(u64::MAX),
        }
    }

    pub(super) fn now(&self) -> Time {
        self.began.elapsed().as_nanos().try_into().unwrap_or(Time::MAX)
    }

    pub(super) fn new_stamp(&self) -> Stamp {
        self.stamps.fetch_add(1, Relaxed)
    }

    pub(super) fn latest(&self, key: Key) -> Option<Version> {
        self.latest.lock().get(&key).copied()
    }

    pub(super) async fn perform(&self, server: usize, connection: &mut Connection, request: Request) -> Answer {
        let (method, path, body) = wire::encode(request);
        let began = self.now();
        let reply = connection.call(method, &path, body).await;
        let ended = self.now();
        let answer = wire::decode(request, reply).unwrap_or_else(|cause| {
            self.surprises.lock().push(format!("server {server}, on {request:?}: {cause}"));
            Answer::Unknown(cause.to_string())
        });
        match (request.key(), &answer) {
            (Some(key), Answer::Object(version)) => drop(self.latest.lock().insert(key, *version)),
            (Some(key), Answer::Deleted | Answer::Missing) => drop(self.latest.lock().remove(&key)),
            _ => {}
        }
        self.history.lock().operations.push(Operation { server, began, ended, request, answer: answer.clone() });
        answer
    }
}
