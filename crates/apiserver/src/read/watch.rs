//! Watches. One holds no queue: it takes from the store what is ready whenever its client can take more.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::{self, BoxFuture};
use futures_util::{FutureExt, stream};
use http::StatusCode;
use setpoint_schema::protobuf::{self, Envelope};
use setpoint_store::{Change, Ended, Revision, Watch};
use setpoint_telemetry::trace::{self, Context};
use tokio::time::{Instant, Sleep};

use super::filter::Filter;
use super::options::WatchOptions;
use super::reach;
use super::selection::Selection;
use crate::chunk::Chunk;
use crate::dispatch::Exchange;
use crate::error::ApiError;
use crate::flow::Tether;
use crate::media::{Encoding, Form, JSON};
use crate::render::{self, Item, Renderer, Reply};
use crate::server::Call;
use crate::{Body, Response};

const PROTOBUF_STREAM: &str = "application/vnd.kubernetes.protobuf;stream=watch";
const BOOKMARK_EVERY: Duration = Duration::from_secs(60);
const LONGEST: Duration = Duration::from_secs(365 * 24 * 3600);
/// A write to a socket costs far more than one more event in it. So after each write, a watch lets changes gather for
/// this long for each watch that gets the same ones. The first change after a quiet time never waits.
const PAUSE_PER_WATCHER: Duration = Duration::from_micros(125);
/// A shorter pause is not taken, and a longer one is cut short.
const PAUSES: (Duration, Duration) = (Duration::from_millis(2), Duration::from_millis(25));
const EVENT_OVERHEAD: usize = 32;
/// One event is taken in hand for each of these in a chunk, so a watcher that has stopped reading keeps few.
const BYTES_PER_EVENT: usize = 512;

pub(crate) async fn watch(call: Call, exchange: Exchange<'_>) -> Result<Response, ApiError> {
    let renderer = Renderer::negotiate(&call, exchange.headers, exchange.query, Reply::Events)?;
    let (filter, options) = (Arc::new(Filter::parse(&call, exchange.query)?), WatchOptions::parse(exchange.query)?);
    let collection = call.served.collection();

    let (start, existing) = if options.initial_events {
        if let Err(error) = reach(&call, options.revision).await {
            return Ok(Writer::failed(call, renderer, error));
        }
        let snapshot = collection.snapshot();
        let objects = Box::new(Selection::of(&call, &snapshot, &filter, None));
        Box::pin(objects.shorten_later_walks(&call, &snapshot)).await;
        let end = options.marks_initial_end.then(|| Event::InitialEnd(snapshot.revision()));
        (snapshot.revision(), Some((objects, end)))
    } else {
        (options.revision.unwrap_or_else(|| call.server.store.revision()), None)
    };
    let changes = match collection.watch(start, filter.scope.clone()) {
        Ok(changes) => changes,
        Err(too_old) => return Ok(Writer::failed(call, renderer, ApiError::expired(too_old))),
    };
    let lifetime = options.timeout.unwrap_or_else(|| spread(call.server.config.overload.min_watch_timeout));
    let names_causes = trace::is_on() && exchange.headers.contains_key(trace::CAUSES_HEADER);
    let source = Source {
        existing,
        names_causes,
        ..Source::new(&call, changes, filter, lifetime.min(LONGEST), options.bookmarks)
    };
    Ok(Writer::reply(call, renderer, start, Vec::new(), Some(source)))
}

/// From `least` to twice as long, so that clients do not all come back at once.
fn spread(least: Duration) -> Duration {
    if least.is_zero() { LONGEST } else { least.min(LONGEST).mul_f64(1.0 + fastrand::f64()) }
}

/// When the pause ends that a watch takes now.
fn pause(audience: usize) -> Option<Instant> {
    let length = PAUSE_PER_WATCHER.saturating_mul(audience.try_into().unwrap_or(u32::MAX));
    (length >= PAUSES.0).then(|| Instant::now() + length.min(PAUSES.1))
}

enum Event {
    /// With the event's type, and the span that caused it.
    Object(&'static str, Item, Option<Box<Context>>),
    Bookmark(Revision),
    InitialEnd(Revision),
    Error(ApiError),
}

/// Turns the store's changes, and the passing of time, into events.
struct Source {
    /// The objects that are still to be shown before the first change, and what marks their end.
    existing: Option<(Box<Selection>, Option<Event>)>,
    changes: Watch,
    filter: Arc<Filter>,
    ends_at: Instant,
    bookmarks: bool,
    names_causes: bool,
    alarm: Pin<Box<Sleep>>,
    /// When it may next take changes, if many others get them too.
    pause_until: Option<Instant>,
    /// Ends when a custom kind's definition changes what its objects look like, or when this server has lost etcd.
    era: BoxFuture<'static, ()>,
}

impl Source {
    fn new(call: &Call, changes: Watch, filter: Arc<Filter>, lifetime: Duration, bookmarks: bool) -> Self {
        let ends_at = Instant::now() + lifetime;
        let era = match &call.served.custom {
            Some(custom) => custom.era.ended.clone().cancelled_owned().boxed(),
            None => std::future::pending().boxed(),
        };
        let era = match call.server.store.silence() {
            Some(silence) => future::select(era, Box::pin(silence)).map(drop).boxed(),
            None => era,
        };
        let alarm = Box::pin(tokio::time::sleep_until(ends_at));
        let mut source = Self {
            existing: None,
            changes,
            filter,
            ends_at,
            bookmarks,
            era,
            alarm,
            pause_until: None,
            names_causes: false,
        };
        source.set_alarm();
        source
    }

    /// The next events, which may be none, and whether more will follow.
    async fn next(&mut self, call: &Call, tether: &Tether) -> (Vec<Event>, bool) {
        let outcome = |events| match events {
            Ok(events) => (events, true),
            Err(error) => (vec![Event::Error(error)], false),
        };
        let at_once = tether.chunk_bytes() / BYTES_PER_EVENT;
        if self.existing.is_some() {
            return outcome(Box::pin(self.next_existing(call, at_once)).await);
        }
        if let Some(end) = self.pause_until.take() {
            Box::pin(tokio::time::sleep_until(end)).await;
        }
        let mut changes = Vec::new();
        tokio::select! {
            // The alarm first, or a busy collection would keep it from being heard.
            biased;
            () = &mut self.alarm => {
                let goes_on = self.alarm.deadline() < self.ends_at;
                self.set_alarm();
                tether.move_to(self.changes.progress());
                (Vec::from_iter(self.bookmarks.then(|| Event::Bookmark(self.changes.progress()))), goes_on)
            }
            taken = self.changes.next(&mut changes, at_once) => match taken {
                Ok(()) => {
                    changes.first().inspect(|first| tether.move_to(first.revision));
                    // One that is behind has a full write waiting already.
                    self.pause_until = pause(self.changes.audience()).filter(|_| changes.len() < at_once);
                    outcome(events(call, &self.filter, changes, self.names_causes).await)
                }
                Err(Ended::TooOld(too_old)) => (vec![Event::Error(ApiError::expired(too_old))], false),
                Err(Ended::Closed) => (Vec::new(), false),
            },
            () = &mut self.era => (Vec::new(), false),
        }
    }

    async fn next_existing(&mut self, call: &Call, at_once: usize) -> Result<Vec<Event>, ApiError> {
        let Some((mut objects, end)) = self.existing.take() else { return Ok(Vec::new()) };
        let found = Vec::from_iter(objects.by_ref().take(at_once));
        let is_last = found.len() < at_once;
        let found = self.filter.sift(call, found).await?;
        let mut events = Vec::from_iter(found.iter().map(|object| Event::Object("ADDED", Item::of(object), None)));
        if is_last {
            events.extend(end);
        } else {
            self.existing = Some((objects, end));
        }
        Ok(events)
    }

    fn set_alarm(&mut self) {
        if self.bookmarks {
            self.alarm.as_mut().reset(self.ends_at.min(Instant::now() + BOOKMARK_EVERY));
        }
    }
}

/// To its watcher, an object that starts or stops matching is added or deleted.
async fn events(
    call: &Call,
    filter: &Filter,
    changes: Vec<Change>,
    names_causes: bool,
) -> Result<Vec<Event>, ApiError> {
    let mut events = Vec::with_capacity(changes.len());
    for change in changes {
        let cause = names_causes.then(|| call.server.telemetry.causes.of(call.served.collection(), &change)).flatten();
        let Change { revision, before, after } = change;
        let mut sides = [before, after];
        for side in &mut sides {
            side.take_if(|object| !filter.matches(object));
            if filter.reads_content() {
                *side = Box::pin(filter.sift(call, Vec::from_iter(side.take()))).await?.pop();
            }
        }
        let (event_type, item) = match sides {
            [None, None] => continue,
            [None, Some(new)] => ("ADDED", Item::of(&new)),
            [Some(_), Some(new)] => ("MODIFIED", Item::of(&new)),
            [Some(old), None] => ("DELETED", Item::gone(&old, revision)),
        };
        events.push(Event::Object(event_type, item.changed(), cause.map(Box::new)));
    }
    Ok(events)
}

/// Encodes events, with as many of those that are ready in one chunk as its reader has room for.
struct Writer {
    call: Call,
    renderer: Renderer,
    tether: Arc<Tether>,
    is_first: bool,
    /// The rest of an event that is too large for a chunk, last part first.
    parts: Vec<Bytes>,
    unsent: std::vec::IntoIter<Event>,
    /// `None` once the last events are in `unsent`.
    source: Option<Source>,
}

impl Writer {
    fn failed(call: Call, renderer: Renderer, error: ApiError) -> Response {
        let now = call.server.store.revision();
        Self::reply(call, renderer, now, vec![Event::Error(error)], None)
    }

    fn reply(call: Call, renderer: Renderer, start: Revision, events: Vec<Event>, source: Option<Source>) -> Response {
        let content_type = if renderer.form.encoding == Encoding::Protobuf { PROTOBUF_STREAM } else { JSON };
        let (tether, unsent) = (Tether::new(call.served.collection(), start), events.into_iter());
        let writer = Self { call, renderer, tether: tether.clone(), is_first: true, parts: Vec::new(), unsent, source };
        // Boxed, since it is moved for each chunk.
        let chunks =
            stream::unfold(Box::new(writer), |mut writer| async { Some((writer.next_chunk().await?, writer)) });
        let mut response = Body::endless(chunks).reply(StatusCode::OK, content_type);
        response.extensions_mut().insert(tether);
        response
    }

    async fn next_chunk(&mut self) -> Option<Result<Bytes, ApiError>> {
        if let Some(part) = self.parts.pop() {
            return Some(Ok(part));
        }
        tokio::task::coop::consume_budget().await;
        while self.unsent.len() == 0 {
            // Frees its room, before what may be a long wait.
            self.unsent = Default::default();
            let (mut events, goes_on) = self.source.as_mut()?.next(&self.call, &self.tether).await;
            // A watch may start from a revision that the store has yet to reach.
            events.retain(|event| !matches!(event, Event::Bookmark(at) if *at > self.call.server.store.revision()));
            self.unsent = events.into_iter();
            self.source.take_if(|_| !goes_on);
        }
        let (room, mut count, mut bytes, mut items) = (self.tether.chunk_bytes(), 0_usize, 0, Vec::new());
        for event in self.unsent.as_mut_slice() {
            if let Event::Object(_, item, _) = event {
                if count > 0 && bytes + item.json.len() > room {
                    break;
                }
                bytes += item.json.len() + EVENT_OVERHEAD;
                items.push(item);
            }
            count += 1;
        }
        if let Err(error) = self.renderer.prepare(items).await {
            (self.unsent, self.source) = (vec![Event::Error(error)].into_iter(), None);
        }
        let is_large = count == 1 && bytes > room;
        let mut out = Chunk::with_room(if is_large { 0 } else { bytes });
        while count > 0 || (!is_large && self.fits_as_protobuf(room.saturating_sub(out.len()))) {
            count = count.saturating_sub(1);
            match self.unsent.next().map(|event| self.open(event, out.end())) {
                // Every watcher gets the same object, and none a copy to sit on.
                Some(Ok((object, end))) if is_large => self.parts = vec![Bytes::from_static(end), object],
                Some(Ok((object, end))) => [&object, end].iter().for_each(|part| out.push(part)),
                Some(Err(error)) => return Some(Err(error)),
                None => break,
            }
        }
        Some(Ok(out.into()))
    }

    /// Protobuf is shorter than the JSON that a chunk is planned by, and needs nothing prepared.
    fn fits_as_protobuf(&self, room: usize) -> bool {
        self.renderer.form.encoding == Encoding::Protobuf
            && matches!(self.unsent.as_slice(), [Event::Object(_, item, _), ..] if item.json.len() <= room)
    }

    /// Writes the start of an event, and gives its object and its end.
    fn open(&mut self, event: Event, out: &mut Vec<u8>) -> Result<(Bytes, &'static [u8]), ApiError> {
        let is_protobuf = self.renderer.form.encoding == Encoding::Protobuf;
        let (event_type, item, cause) = match event {
            Event::Object(event_type, item, cause) => (event_type, item, cause),
            Event::Bookmark(revision) => ("BOOKMARK", self.bookmark(revision, None), None),
            Event::InitialEnd(revision) => {
                ("BOOKMARK", self.bookmark(revision, Some("k8s.io/initial-events-end")), None)
            }
            Event::Error(ApiError(status)) => {
                let status = render::value(&*status, &status.type_meta, Form { pretty: false, ..self.renderer.form })?;
                if is_protobuf {
                    protobuf::write_watch_frame("ERROR", &status, out);
                    return Ok((Bytes::new(), b""));
                }
                return Ok((status, open_json("ERROR", None, out)));
            }
        };
        if !is_protobuf {
            let object = self.renderer.json(&item, std::mem::take(&mut self.is_first))?;
            return Ok((object, open_json(event_type, cause.as_deref(), out)));
        }
        let ((api_version, kind), message) = (self.renderer.kind(), self.renderer.message(&item)?);
        let end = Envelope { api_version, kind, message: &message }.write_around_event(event_type, out);
        Ok((message, end))
    }

    /// An object with nothing but a version, and perhaps an annotation.
    fn bookmark(&self, revision: Revision, annotation: Option<&str>) -> Item {
        let mut blank = self.call.served.blank();
        blank.metadata_mut().resource_version = revision.to_string();
        blank.metadata_mut().annotations.extend(annotation.map(|key| (key.into(), "true".into())));
        Item::unsaved(&*blank)
    }
}

/// Writes an event up to its object, and gives what follows that.
fn open_json(event_type: &str, cause: Option<&Context>, out: &mut Vec<u8>) -> &'static [u8] {
    match cause {
        Some(cause) => out.extend(format!("{}{cause}\",", trace::CAUSED_EVENT).bytes()),
        None => out.push(b'{'),
    }
    [r#""type":""#, event_type, r#"","object":"#].iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
    b"}\n"
}
