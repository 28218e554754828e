//! A client that keeps to one server, and works on the same few keys as all the others.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use fastrand::Rng;
use http::Method;
use serde_json::json;
use tokio::time::sleep;

use super::https::Connection;
use super::recorder::Recorder;
use super::{KEYS, RETRY};
use crate::history::{Answer, Request, Version};

pub(super) struct Client {
    pub(super) recorder: Arc<Recorder>,
    pub(super) server: usize,
    pub(super) connection: Connection,
    /// The longest rest between two requests.
    pub(super) rest: Duration,
    pub(super) chance: Rng,
}

impl Client {
    pub(super) async fn run(mut self) {
        let mut own = [None; KEYS as usize];
        while !self.recorder.clients_stop.load(Relaxed) {
            let may_write = !self.recorder.only_reads.load(Relaxed);
            if may_write && self.chance.u8(..20) == 0 {
                self.write_elsewhere().await;
            }
            let request = self.choose(may_write, &mut own);
            match self.recorder.perform(self.server, &mut self.connection, request).await {
                Answer::Refused(_) | Answer::Unknown(_) => sleep(RETRY).await,
                _ => sleep(self.rest.mul_f64(self.chance.f64())).await,
            }
        }
    }

    /// Mostly it builds on the latest answer that any client got, which a server that lags would not know yet.
    /// Sometimes it builds on what it last used itself, which should end in a conflict.
    fn choose(&mut self, may_write: bool, own: &mut [Option<Version>]) -> Request {
        let key = self.chance.u8(..KEYS);
        let held = &mut own[usize::from(key)];
        if self.chance.u8(..8) > 0 {
            *held = self.recorder.latest(key);
        }
        match (self.chance.u8(..if may_write { 20 } else { 6 }), *held) {
            (0, _) => Request::List,
            (1..6, _) => Request::Get { key },
            (_, None) => Request::Create { key, stamp: self.recorder.new_stamp() },
            (6..9, Some(base)) => Request::Delete { key, base },
            (_, Some(base)) => Request::Update { key, base, stamp: self.recorder.new_stamp() },
        }
    }

    /// Moves the revision with no event for the watchers, as other resources do in a real cluster.
    async fn write_elsewhere(&mut self) {
        let secret = json!({"metadata": {"name": "noise"}, "stringData": {"n": self.recorder.new_stamp().to_string()}});
        let path = "/api/v1/namespaces/faults/secrets/noise";
        self.connection.call(Method::PUT, path, secret.to_string()).await;
    }
}
