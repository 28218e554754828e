//! Watches. One holds no queue: it takes from the store what is ready whenever its client can take more.

use std::pin::Pin;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{FutureExt, stream};
use http::StatusCode;
use setpoint_schema::protobuf;
use setpoint_store::{Change, Ended, Revision, Watch};
use tokio::time::{Instant, Sleep};

use super::filter::Filter;
use super::list::by_name;
use super::options::WatchOptions;
use super::reach;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::media::{Encoding, Form, JSON};
use crate::render::{self, Item, Renderer, Reply};
use crate::server::Call;
use crate::{Body, Response};

const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
/// The seconds that a watch without a timeout lasts, spread so that clients do not all come back at once.
const USUAL_SECONDS: std::ops::Range<u64> = 1800..3600;
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// A chunk is sent once it is this large, so a client that has stopped reading holds little memory.
const CHUNK_BYTES: usize = 128 << 10;
const EVENT_OVERHEAD: usize = 32;
const CHANGES_AT_ONCE: usize = 256;

pub(crate) async fn watch(call: Call, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::Events)?;
    let (filter, options) = (Filter::parse(&call, exchange.query)?, WatchOptions::parse(exchange.query)?);

    let mut events = Vec::new();
    let start = if options.initial_events {
        if let Err(error) = reach(&call, options.revision).await {
            return Ok(Writer::new(call, renderer, vec![Event::Error(error)], None).reply());
        }
        let snapshot = call.served.collection().snapshot();
        let existing = by_name(&call, &snapshot, &filter).unwrap_or_else(|| {
            snapshot.range(filter.scope.namespace.as_deref(), None).filter(|object| filter.matches(object)).collect()
        });
        events
            .extend(filter.sift(&call, existing).await?.iter().map(|object| Event::Object("ADDED", Item::of(object))));
        events.extend(options.marks_initial_end.then(|| Event::InitialEnd(snapshot.revision())));
        snapshot.revision()
    } else {
        options.revision.unwrap_or_else(|| call.server.store.revision())
    };
    let lifetime = options.timeout.unwrap_or_else(|| Duration::from_secs(fastrand::u64(USUAL_SECONDS)));
    let source = match call.served.collection().watch(start, filter.scope.clone()) {
        Ok(changes) => Some(Source::new(&call, changes, filter, lifetime.min(LONGEST), options.bookmarks)),
        Err(too_old) => {
            events.push(Event::Error(ApiError::expired(too_old)));
            None
        }
    };
    Ok(Writer::new(call, renderer, events, source).reply())
}

enum Event {
    /// With the event's type.
    Object(&'static str, Item),
    Bookmark(Revision),
    InitialEnd(Revision),
    Error(ApiError),
}

/// Turns the store's changes, and the passing of time, into events.
struct Source {
    changes: Watch,
    filter: Filter,
    ends_at: Instant,
    bookmarks: bool,
    alarm: Pin<Box<Sleep>>,
    /// Ends when a custom kind's definition changes what its objects look like.
    era: BoxFuture<'static, ()>,
}

impl Source {
    fn new(call: &Call, changes: Watch, filter: Filter, lifetime: Duration, bookmarks: bool) -> Self {
        let ends_at = Instant::now() + lifetime;
        let era = match &call.served.custom {
            Some(custom) => custom.era.ended.clone().cancelled_owned().boxed(),
            None => std::future::pending().boxed(),
        };
        let mut source =
            Self { changes, filter, ends_at, bookmarks, era, alarm: Box::pin(tokio::time::sleep_until(ends_at)) };
        source.set_alarm();
        source
    }

    /// The next events, which may be none, and whether more will follow.
    async fn next(&mut self, call: &Call) -> (Vec<Event>, bool) {
        let mut changes = Vec::new();
        tokio::select! {
            // The alarm first, or a busy collection would keep it from being heard.
            biased;
            () = &mut self.alarm => {
                let goes_on = self.alarm.deadline() < self.ends_at;
                self.set_alarm();
                (Vec::from_iter(self.bookmarks.then(|| Event::Bookmark(self.changes.progress()))), goes_on)
            }
            taken = self.changes.next(&mut changes, CHANGES_AT_ONCE) => match taken {
                Ok(()) => match events(call, &self.filter, changes).await {
                    Ok(events) => (events, true),
                    Err(error) => (vec![Event::Error(error)], false),
                },
                Err(Ended::TooOld(too_old)) => (vec![Event::Error(ApiError::expired(too_old))], false),
                Err(Ended::Closed) => (Vec::new(), false),
            },
            () = &mut self.era => (Vec::new(), false),
        }
    }

    fn set_alarm(&mut self) {
        if self.bookmarks {
            self.alarm.as_mut().reset(self.ends_at.min(Instant::now() + BOOKMARK_EVERY));
        }
    }
}

/// To its watcher, an object that starts or stops matching is added or deleted.
async fn events(call: &Call, filter: &Filter, changes: Vec<Change>) -> Result<Vec<Event>, ApiError> {
    let mut events = Vec::with_capacity(changes.len());
    for Change { revision, before, after } in changes {
        let mut sides = [before, after];
        for side in &mut sides {
            side.take_if(|object| !filter.matches(object));
            if filter.reads_content() {
                *side = filter.sift(call, Vec::from_iter(side.take())).await?.pop();
            }
        }
        events.extend(match sides {
            [None, None] => None,
            [None, Some(new)] => Some(Event::Object("ADDED", Item::of(&new))),
            [Some(_), Some(new)] => Some(Event::Object("MODIFIED", Item::of(&new))),
            [Some(old), None] => Some(Event::Object("DELETED", Item::gone(&old, revision))),
        });
    }
    Ok(events)
}

/// Encodes events, with all that are ready in one chunk.
struct Writer {
    call: Call,
    renderer: Renderer,
    is_first: bool,
    unsent: std::vec::IntoIter<Event>,
    /// `None` once the last events are in `unsent`.
    source: Option<Source>,
}

impl Writer {
    fn new(call: Call, renderer: Renderer, first_events: Vec<Event>, source: Option<Source>) -> Self {
        Self { call, renderer, is_first: true, unsent: first_events.into_iter(), source }
    }

    fn reply(self) -> Response {
        let content_type = if self.renderer.form.encoding == Encoding::Protobuf { PROTOBUF_STREAM } else { JSON };
        let chunks = stream::unfold(self, |mut writer| async { Some((writer.next_chunk().await?, writer)) });
        Body::endless(chunks).reply(StatusCode::OK, content_type)
    }

    async fn next_chunk(&mut self) -> Option<Result<Bytes, ApiError>> {
        tokio::task::coop::consume_budget().await;
        while self.unsent.len() == 0 {
            // Frees the room that the initial events took, before what may be a long wait.
            self.unsent = Default::default();
            let (mut events, goes_on) = self.source.as_mut()?.next(&self.call).await;
            // A watch may start from a revision that the store has yet to reach.
            events.retain(|event| !matches!(event, Event::Bookmark(at) if *at > self.call.server.store.revision()));
            self.unsent = events.into_iter();
            self.source.take_if(|_| !goes_on);
        }
        let (mut count, mut bytes, mut items) = (0, 0, Vec::new());
        for event in self.unsent.as_mut_slice() {
            count += 1;
            if let Event::Object(_, item) = event {
                bytes += item.json.len() + EVENT_OVERHEAD;
                items.push(item);
            }
            if bytes >= CHUNK_BYTES {
                break;
            }
        }
        if let Err(error) = self.renderer.prepare(items).await {
            (self.unsent, self.source) = (vec![Event::Error(error)].into_iter(), None);
        }
        let mut out = Vec::with_capacity(bytes);
        for _ in 0..count {
            if let Some(Err(error)) = self.unsent.next().map(|event| self.write(event, &mut out)) {
                return Some(Err(error));
            }
        }
        Some(Ok(out.into()))
    }

    fn write(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(), ApiError> {
        let (event_type, object) = match event {
            Event::Object(event_type, item) => (event_type, self.encode(&item)?),
            Event::Bookmark(revision) => ("BOOKMARK", self.encode(&self.bookmark(revision, None))?),
            Event::InitialEnd(revision) => {
                ("BOOKMARK", self.encode(&self.bookmark(revision, Some("k8s.io/initial-events-end")))?)
            }
            Event::Error(ApiError(status)) => {
                ("ERROR", render::value(&*status, &status.type_meta, Form { pretty: false, ..self.renderer.form })?)
            }
        };
        if self.renderer.form.encoding == Encoding::Protobuf {
            protobuf::write_watch_frame(event_type, &object, out);
        } else {
            let pieces = [br#"{"type":""#, event_type.as_bytes(), br#"","object":"#, &object, b"}\n"];
            out.reserve(pieces.iter().map(|piece| piece.len()).sum());
            pieces.iter().for_each(|piece| out.extend_from_slice(piece));
        }
        Ok(())
    }

    fn encode(&mut self, item: &Item) -> Result<Bytes, ApiError> {
        match self.renderer.form.encoding {
            Encoding::Protobuf => self.renderer.envelope(item),
            _ => self.renderer.json(item, std::mem::take(&mut self.is_first)),
        }
    }

    /// An object with nothing but a version, and perhaps an annotation.
    fn bookmark(&self, revision: Revision, annotation: Option<&str>) -> Item {
        let mut blank = self.call.served.blank();
        blank.metadata_mut().resource_version = revision.to_string();
        blank.metadata_mut().annotations.extend(annotation.map(|key| (key.into(), "true".into())));
        Item::unsaved(&*blank)
    }
}
