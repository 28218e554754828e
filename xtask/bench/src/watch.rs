//! An open watch.

use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::Incoming;

use crate::Result;
use crate::wire::{Encoding, Event, Events};

pub(crate) struct Watch {
    body: Incoming,
    events: Events,
    pub(crate) bytes: usize,
    /// How often it had to wait for bytes. The server wrote at least as often.
    pub(crate) bursts: usize,
}

impl Watch {
    pub(crate) fn new(body: Incoming, encoding: Encoding) -> Self {
        Self { body, events: Events::new(encoding), bytes: 0, bursts: 0 }
    }

    /// Gives nothing if the server has ended the watch. No event is lost if this is cancelled.
    pub(crate) async fn next(&mut self) -> Result<Option<Event<'_>>> {
        while !self.events.advance() {
            let frame = match self.body.frame().now_or_never() {
                Some(frame) => frame,
                None => {
                    self.bursts += 1;
                    self.body.frame().await
                }
            };
            let Some(frame) = frame.transpose()? else { return Ok(None) };
            if let Some(chunk) = frame.data_ref() {
                self.bytes += chunk.len();
                self.events.push(chunk);
            }
        }
        self.events.current().map(Some)
    }
}
