//! One watch request, as a stream of lines.

use std::time::Duration;

use bytes::{Bytes, BytesMut};
use http::Method;
use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use setpoint_telemetry::trace::{CAUSED_EVENT, Context};
use tokio::time::{Instant, timeout_at};

use super::{Client, Error, Form, Query, REQUEST_TIMEOUT, ReplyBody, Resource, within};

/// Far above the largest object that a server stores.
const MAX_LINE: usize = 64 << 20;

/// The events of one watch request.
pub(crate) struct Watch {
    body: ReplyBody,
    lines: Lines,
    /// By now the server should have ended the watch; if it has not, the connection is dead.
    pub(super) deadline: Instant,
}

impl Client {
    /// Watches for what happens after `version`.
    pub(crate) async fn watch(
        &self,
        resource: &Resource,
        query: &Query,
        form: Form,
        version: &str,
    ) -> Result<Watch, Error> {
        // Spread out, so that watches which began together do not all end together.
        self.watch_for(fastrand::u64(300..600), resource, query, form, version).await
    }

    /// The same, and asks the server to end it after `seconds`.
    pub(super) async fn watch_for(
        &self,
        seconds: u64,
        resource: &Resource,
        query: &Query,
        form: Form,
        version: &str,
    ) -> Result<Watch, Error> {
        let parameters = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &seconds.to_string()),
        ];
        let url = query.url(resource, &parameters)?;
        let body = within(self.open(Method::GET, &url, form.accept_object(), None)).await?;
        let deadline = Instant::now() + Duration::from_secs(seconds) + REQUEST_TIMEOUT;
        Ok(Watch { body, lines: Lines::default(), deadline })
    }
}

impl Watch {
    /// The next event's line, or `None` once the watch has ended.
    pub(crate) async fn next(&mut self) -> Result<Option<Bytes>, Error> {
        loop {
            if let Some(line) = self.lines.next()? {
                return Ok(Some(line));
            }
            // For each chunk and not each event: a cache gets no more turns than each of the tasks whose writes it follows.
            tokio::task::consume_budget().await;
            let Ok(Some(frame)) = timeout_at(self.deadline, self.body.frame()).await else { return Ok(None) };
            self.lines.unread = frame.map_err(Error::Transport)?.into_data().unwrap_or_default();
        }
    }
}

/// Cuts chunks into lines, copying only a line that spans chunks.
#[derive(Default)]
pub(super) struct Lines {
    pub(super) unread: Bytes,
    begun: BytesMut,
}

impl Lines {
    /// The next line that is not blank, or `None` when `unread` is used up.
    pub(super) fn next(&mut self) -> Result<Option<Bytes>, Error> {
        while let Some(end) = memchr::memchr(b'\n', &self.unread) {
            let mut line = self.unread.split_to(end + 1);
            if !self.begun.is_empty() {
                self.begun.extend_from_slice(&line);
                line = std::mem::take(&mut self.begun).freeze();
            }
            if !line.trim_ascii().is_empty() {
                return Ok(Some(line));
            }
        }
        self.begun.extend_from_slice(&std::mem::take(&mut self.unread));
        if self.begun.len() > MAX_LINE {
            return Err(Error::reply(format_args!("a watch event is longer than {MAX_LINE} bytes")));
        }
        Ok(None)
    }
}

/// Hands an event's type and its object's JSON to `read`.
pub(crate) fn read_event<T>(line: &[u8], read: impl Fn(&[u8], &[u8]) -> Result<T, Error>) -> Result<T, Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }

    if let Some(Ok(event)) = split_usual(line).map(|(type_, object)| read(type_, object)) {
        return Ok(event);
    }
    let event: Event<'_> = serde_json::from_slice(line).map_err(Error::reply)?;
    read(event.r#type.as_bytes(), event.object.get().as_bytes())
}

/// The span of the write behind an event, if the server has named it.
pub(crate) fn cause_of(line: &[u8]) -> Option<Context> {
    Context::parse(split_cause(line)?.0)
}

fn split_cause(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let inner = line.strip_prefix(CAUSED_EVENT.as_bytes())?;
    let (cause, rest) = inner.split_at_checked(memchr::memchr(b'"', inner)?)?;
    Some((cause, rest.strip_prefix(br#"","#)?))
}

/// Servers spell the envelope one way, which saves a pass over the object.
fn split_usual(line: &[u8]) -> Option<(&[u8], &[u8])> {
    let members = split_cause(line).map(|(_, rest)| rest).or(line.strip_prefix(b"{"))?;
    let inner = members.trim_ascii_end().strip_prefix(br#""type":""#)?.strip_suffix(b"}")?;
    let (type_, rest) = inner.split_at_checked(memchr::memchr(b'"', inner)?)?;
    Some((type_, rest.strip_prefix(br#"","object":"#)?))
}
