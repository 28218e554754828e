//! A watcher that lists, and then resumes from its last revision on any server, until it is told 410.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use http_body_util::BodyExt;
use tokio::time::{Instant, sleep, timeout_at};

use super::https::{Connection, Endpoint};
use super::recorder::Recorder;
use super::{RETRY, wire};
use crate::Result;
use crate::history::{Answer, Key, Request, Revision, Step};

/// How long a server may be late, before the watcher tries another.
const PATIENCE: Duration = Duration::from_secs(2);

pub(super) struct Watcher {
    pub(super) recorder: Arc<Recorder>,
    pub(super) endpoints: Vec<Endpoint>,
    /// Its place in the history.
    pub(super) number: usize,
    pub(super) only: Option<Key>,
    /// Each watch ends with a bookmark after this many seconds.
    pub(super) seconds: u64,
    /// It hangs up in the middle of events and stays away a little, so that it resumes from behind.
    pub(super) is_fickle: bool,
    pub(super) chance: Rng,
    /// `None` while it has to list.
    pub(super) position: Option<Revision>,
}

impl Watcher {
    pub(super) async fn run(mut self) {
        loop {
            let server = self.chance.usize(..self.endpoints.len());
            // A watch's reply may begin only with its first event.
            let patience = PATIENCE + Duration::from_secs(self.seconds);
            let mut connection = Connection::new(&self.endpoints[server], patience);
            if self.position.is_none()
                && let Answer::Listed(listing) = self.recorder.perform(server, &mut connection, Request::List).await
            {
                self.record(Step::Listed(listing));
            }
            if let Some(from) = self.position {
                match self.watch(server, connection, from, Instant::now() + patience).await {
                    Ok(true) => return,
                    Ok(false) => {}
                    Err(cause) => self.recorder.surprises.lock().push(format!("server {server}, on a watch: {cause}")),
                }
            }
            sleep(if self.is_fickle { RETRY * self.chance.u32(1..10) } else { RETRY }).await;
        }
    }

    /// Says whether the watcher has reached the end of the run.
    async fn watch(&mut self, server: usize, mut connection: Connection, from: Revision, end: Instant) -> Result<bool> {
        let path = wire::watch_path(from, self.only, self.seconds);
        let Ok(response) = connection.open(Method::GET, &path, String::new()).await else { return Ok(false) };
        if !response.status().is_success() {
            wire::watch_error(response.status().as_u16())?.into_iter().for_each(|step| self.record(step));
            return Ok(false);
        }
        self.record(Step::Opened { server });
        let (mut body, mut unread) = (response.into_body(), Vec::new());
        while let Ok(Some(Ok(frame))) = timeout_at(end, body.frame()).await {
            unread.extend_from_slice(frame.data_ref().map_or(&[], |data| data));
            // A line that a fault cuts short is dropped with the connection.
            let whole = unread.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            for line in str::from_utf8(&unread[..whole])?.lines() {
                let Some(step) = wire::decode_step(line.as_bytes())? else { return Ok(false) };
                let is_last = matches!(step, Step::Bookmark(at) if at >= self.recorder.watchers_stop_at.load(Relaxed));
                self.record(step);
                if is_last || self.position.is_none() || (self.is_fickle && self.chance.u8(..200) == 0) {
                    return Ok(is_last);
                }
            }
            unread.drain(..whole);
        }
        Ok(false)
    }

    fn record(&mut self, step: Step) {
        self.position = match &step {
            Step::Listed(listing) => Some(listing.revision),
            Step::Opened { .. } => self.position,
            Step::Event(event) => Some(event.version.revision),
            Step::Bookmark(revision) => Some(*revision),
            Step::Expired => None,
        };
        self.recorder.history.lock().watchers[self.number].steps.push((self.recorder.now(), step));
    }
}
