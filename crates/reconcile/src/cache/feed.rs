//! Keeps a mirror current: list, then watch from there, and list again only when the server has forgotten the way.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use setpoint_api::meta::v1::{Status, TypeMeta};
use setpoint_api::{Object, json};
use setpoint_telemetry::trace;
use tokio::time::Instant;

use super::mirror::Mirror;
use super::objects::Shared;
use crate::backoff::Backoff;
use crate::client::{Form, Head, cause_of, read_event};
use crate::{CancellationToken, Client, Error, Key, Query, Resource};

const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(10) };
/// A watch that ends sooner than this with nothing to show is not reopened at once.
const HEALTHY_WATCH: Duration = Duration::from_secs(1);

pub(super) struct Feed {
    client: Client,
    resource: Resource,
    query: Query,
    form: Form,
    decode: fn(&[u8]) -> Result<Shared, Error>,
    mirror: Arc<Mirror>,
    /// Where to watch from; `None` when a list is needed.
    version: Option<String>,
    /// Attempts in a row that led nowhere.
    setbacks: u32,
}

enum Event {
    Stored(Shared),
    Deleted {
        key: Key,
        version: String,
    },
    /// A bookmark, or a version of an object that cannot be read.
    Bookmark {
        version: String,
    },
    Failed(Status),
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.mirror.drop_handlers();
    }
}

impl Feed {
    /// Starts a task that feeds a new mirror with objects of type `T` until `stop`.
    pub(super) fn start<T: Object + Default>(
        client: Client,
        resource: Resource,
        query: Query,
        form: Form,
        stop: CancellationToken,
    ) -> Arc<Mirror> {
        let mirror = Arc::<Mirror>::default();
        let decode = decode::<T>;
        Self { client, resource, query, form, decode, mirror: Arc::clone(&mirror), version: None, setbacks: 0 }
            .spawn(stop);
        mirror
    }

    fn spawn(self, stop: CancellationToken) {
        tokio::spawn(stop.run_until_cancelled_owned(self.run()));
    }

    async fn run(mut self) {
        // An outage is told once for each cause, and not once for each attempt.
        let mut told = String::new();
        loop {
            match self.follow().await {
                Ok(()) => {}
                Err(error) if error.needs_new_list() => {
                    tracing::debug!(resource = %self.resource, %error, "listing again");
                    self.version = None;
                    if !told.is_empty() {
                        // The outage is over, and its long pause has been served once already.
                        self.setbacks = 0;
                    }
                }
                // As when thousands of caches start together.
                Err(error) if error.code() == Some(429) && self.setbacks <= 3 => {
                    tracing::debug!(resource = %self.resource, %error, "turned away; trying again");
                    tokio::time::sleep(error.retry_after().unwrap_or_default()).await;
                }
                // A custom kind's watch outlives its definition by a moment.
                Err(error) if error.code() == Some(404) => {
                    tracing::info!(resource = %self.resource, "not served; trying again")
                }
                Err(error) => {
                    if std::mem::replace(&mut told, error.to_string()) != told {
                        tracing::warn!(resource = %self.resource, %error, "cannot follow changes; trying again");
                    }
                    if matches!(error, Error::Reply(_)) {
                        // The same watch would bring the same unreadable event.
                        self.version = None;
                    }
                }
            }
            match self.setbacks.checked_sub(1) {
                Some(earlier) => tokio::time::sleep(RETRY.jittered(earlier)).await,
                None => told.clear(),
            }
        }
    }

    /// Follows one watch to its end, after a list if one is needed.
    async fn follow(&mut self) -> Result<(), Error> {
        self.setbacks = self.setbacks.saturating_add(1);
        let watch = async {
            let version = match self.version.clone() {
                Some(version) => version,
                // Boxed, as is the request below, so that a waiting feed is small: there can be thousands.
                None => Box::pin(self.list()).await?,
            };
            Box::pin(self.client.watch(&self.resource, &self.query, self.form, &version)).await
        }
        .await;
        self.mirror.note_contact(watch.is_ok());
        let mut watch = watch?;
        let opened = Instant::now();
        let outcome = async {
            while let Some(line) = watch.next().await? {
                let event = read_event(&line, |type_, object| self.read(type_, object))?;
                // So that each key which a handler queues is known to follow from that write.
                trace::enter(cause_of(&line), || self.apply(event))?;
                self.setbacks = 0;
            }
            Ok(())
        }
        .await;
        if opened.elapsed() >= HEALTHY_WATCH {
            self.setbacks = 0;
        }
        outcome
    }

    async fn list(&mut self) -> Result<String, Error> {
        let mut listed = BTreeMap::new();
        let keep = |item: &[u8]| {
            let object = match self.decode(item) {
                Ok(object) => object,
                Err(error) => {
                    let (key, _) = self.pass_over(item, error)?;
                    listed.extend(self.mirror.objects.read().by_key.get(&key).cloned().map(|held| (key, held)));
                    return Ok(());
                }
            };
            let key = Key::of(object.as_ref());
            // Keeping the old copy of what has not changed stops a second list from doubling the memory.
            let held = self.mirror.objects.read().by_key.get(&key).filter(|held| is_same(held, &object)).cloned();
            listed.insert(key, held.unwrap_or(object));
            Ok(())
        };
        let version = self.client.list_each(&self.resource, &self.query, self.form, keep).await?;
        self.mirror.replace(listed);
        self.advance(version.clone());
        Ok(version)
    }

    fn decode(&self, json: &[u8]) -> Result<Shared, Error> {
        let afresh = || setpoint_heap::apart(|| (self.decode)(json));
        self.mirror.twins.get().map_or_else(afresh, |twins| twins.get_or(json, afresh))
    }

    fn read(&self, type_: &[u8], object: &[u8]) -> Result<Event, Error> {
        Ok(match type_ {
            b"ADDED" | b"MODIFIED" => match self.decode(object) {
                Ok(object) => Event::Stored(object),
                Err(error) => Event::Bookmark { version: self.pass_over(object, error)?.1 },
            },
            b"DELETED" => {
                let gone = Head::of(object)?.metadata;
                Event::Deleted { key: Key::new(&gone.namespace, &gone.name), version: gone.resource_version.into() }
            }
            b"BOOKMARK" => Event::Bookmark { version: Head::of(object)?.metadata.resource_version.into() },
            b"ERROR" => Event::Failed(json::from_slice(object).map_err(Error::reply)?),
            other => return Err(Error::reply(format_args!("a watch event has the type {}", other.escape_ascii()))),
        })
    }

    /// One object that cannot be read must not stop the cache. Its last readable version stays, since absence would
    /// read as a deletion. Returns its key and version, or `error` if it is no object at all.
    fn pass_over(&self, json: &[u8], error: Error) -> Result<(Key, String), Error> {
        let Some(Head { metadata }) = Head::of(json).ok().filter(|head| !head.metadata.name.is_empty()) else {
            return Err(error);
        };
        let key = Key::new(&metadata.namespace, &metadata.name);
        tracing::warn!(resource = %self.resource, ?key, %error, "ignoring this version of an object");
        Ok((key, metadata.resource_version.into()))
    }

    fn apply(&mut self, event: Event) -> Result<(), Error> {
        let version = match event {
            Event::Stored(object) => {
                self.mirror.set(Key::of(object.as_ref()), Some(&object));
                object.metadata().resource_version.clone()
            }
            Event::Deleted { key, version } => {
                self.mirror.set(key, None);
                version
            }
            Event::Bookmark { version } => version,
            Event::Failed(status) => return Err(Error::Refused(Box::new(status))),
        };
        self.advance(version);
        Ok(())
    }

    fn advance(&mut self, version: String) {
        self.mirror.advance(&version);
        self.version = Some(version);
    }
}

fn is_same(one: &Shared, other: &Shared) -> bool {
    let (one, other) = (one.metadata(), other.metadata());
    one.uid == other.uid && one.resource_version == other.resource_version
}

fn decode<T: Object + Default>(json: &[u8]) -> Result<Shared, Error> {
    let mut object: T = json::from_slice(json).map_err(Error::reply)?;
    // No controller reads these, and an update that leaves out the managed fields keeps them.
    object.metadata_mut().managed_fields = Vec::new();
    *object.type_meta_mut() = TypeMeta::default();
    Ok(Arc::new(object))
}
