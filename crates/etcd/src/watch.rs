//! One watch of the keys under a prefix, on one member.

use std::time::Duration;

use bytes::Bytes;
use futures_util::stream;
use http_body::Frame;
use http_body_util::{BodyExt, StreamBody};
use tokio::sync::mpsc;
use tokio::time::{Instant, timeout, timeout_at};

use crate::member::{Replies, unanswered};
use crate::messages::{
    Event, ResponseHeader, WatchCreateRequest, WatchProgressRequest, WatchRequest, WatchResponse, end_of,
};
use crate::{Client, Error};

/// After any error, start another from the last revision that was reached.
pub struct Watch {
    client: Client,
    turn: usize,
    requests: mpsc::Sender<Bytes>,
    replies: Replies,
    reached: i64,
    patience: Duration,
    /// When it was first asked for progress, since it last sent anything.
    asked: Option<Instant>,
}

/// All that has happened since the last news.
pub struct News {
    /// Oldest first, and never only part of a revision.
    pub events: Vec<Event>,
    /// The revision that they lead up to.
    pub revision: i64,
}

impl Client {
    /// Follows the changes under `prefix` after the revision `after`. The member has `patience` for each answer.
    pub async fn watch(&self, prefix: &str, after: i64, patience: Duration) -> Result<Watch, Error> {
        let (turn, (requests, mut queued)) = (self.turn(), mpsc::channel(1));
        // Not the revision after it: etcd reports no progress before a watch's start, and may drop a deletion that
        // lies just at the revision of a compaction.
        let create =
            WatchCreateRequest { key: prefix.to_owned().into(), range_end: end_of(prefix), start_revision: after };
        let _is_empty = requests
            .try_send(setpoint_grpc::frame(&WatchRequest { create_request: Some(create), progress_request: None }));
        let body = stream::poll_fn(move |context| queued.poll_recv(context).map(|bytes| Some(Ok(Frame::data(bytes?)))));
        let member = self.member(turn);
        let opening = async {
            let opened = member.open(member.connect().await?, "Watch/Watch", true, StreamBody::new(body).boxed());
            timeout(patience, opened).await.map_err(|_| unanswered(&member.endpoint, "it starts no watch"))?
        };
        let replies = tokio::select! {
            opened = opening => opened.inspect_err(|error| self.blame(turn, error))?,
            () = self.moved_from(turn) => return Err(unanswered(&member.endpoint, "it is silent")),
        };
        Ok(Watch { client: self.clone(), turn, requests, replies, reached: after, patience, asked: None })
    }
}

impl Watch {
    /// Asks for news even if there are no events. The member must then send something in time.
    pub fn ask_for_progress(&mut self) {
        let request = WatchRequest { create_request: None, progress_request: Some(WatchProgressRequest {}) };
        let _one_waits_already = self.requests.try_send(setpoint_grpc::frame(&request));
        self.asked.get_or_insert_with(Instant::now);
    }

    /// Changes the time that the member has for each answer.
    pub fn set_patience(&mut self, patience: Duration) {
        self.patience = patience;
    }

    /// It is cancel-safe.
    pub async fn next(&mut self) -> Result<News, Error> {
        let (client, turn) = (self.client.clone(), self.turn);
        tokio::select! {
            biased;
            () = client.moved_from(turn) => Err(unanswered(&client.member(turn).endpoint, "it is silent")),
            outcome = self.read() => outcome.inspect_err(|error| client.blame(turn, error)),
        }
    }

    async fn read(&mut self) -> Result<News, Error> {
        let member = self.client.member(self.turn);
        loop {
            let Some(reply) = self.replies.take::<WatchResponse>()? else {
                match self.asked {
                    Some(asked) => timeout_at(asked + self.patience, self.replies.receive())
                        .await
                        .map_err(|_| unanswered(&member.endpoint, "its watch is silent"))??,
                    None => self.replies.receive().await?,
                }
                self.asked = None;
                continue;
            };
            self.client.recognise(member, reply.header.as_ref())?;
            let WatchResponse { header, created, canceled, compact_revision, cancel_reason, mut events } = reply;
            match (compact_revision, canceled, created) {
                (1.., ..) => return Err(Error::Compacted),
                (_, true, _) => {
                    return Err(unanswered(&member.endpoint, format_args!("it ended the watch: {cancel_reason}")));
                }
                // Its header is no progress: older events may follow.
                (.., true) => continue,
                _ => {}
            }
            let revision_of = |event: &Event| event.kv.as_ref().map_or(0, |kv| kv.mod_revision);
            let revision = events.last().map_or(ResponseHeader::revision_in(&header), revision_of);
            events.retain(|event| revision_of(event) > self.reached);
            self.reached = self.reached.max(revision);
            return Ok(News { events, revision: self.reached });
        }
    }
}
