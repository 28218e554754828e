//! A list and then its changes, for a caller that keeps the objects itself, and must learn when it loses the right to.

use std::time::Duration;

use setpoint_api::json;
use tokio::time::{Instant, sleep_until};

use super::watch::Watch;
use super::{Client, Error, Form, Head, Query, Resource, read_event};
use crate::Key;

/// In seconds. A server checks the right to watch only when a watch begins, so none may last long.
const WATCH_LIFETIME: std::ops::Range<u64> = 18..26;
/// For a server that does not end a watch when it is asked to.
const GRACE: Duration = Duration::from_secs(3);
const _: () = assert!(WATCH_LIFETIME.end + GRACE.as_secs() <= 30, "what `Follower` promises");
/// The least time from one watch to the next.
const SHORTEST_WATCH: Duration = Duration::from_secs(1);

/// Follows the objects of one resource. Within 30 s of losing the right to watch them, it gives an error.
pub struct Follower {
    client: Client,
    resource: Resource,
    query: Query,
    form: Form,
    /// Where to watch from; `None` when a list is needed.
    version: Option<String>,
    watch: Option<Watch>,
    next_watch: Instant,
}

/// What a [`Follower`] has learned.
#[derive(Debug, PartialEq)]
pub enum News<T> {
    /// All the objects, in place of any that were known.
    Listed(Vec<T>),
    /// A new object, or a new version of one.
    Stored(T),
    /// An object is gone.
    Deleted(Key),
}

impl Client {
    /// Nothing is sent yet.
    pub fn follow(&self, resource: Resource, query: Query, only_metadata: bool) -> Follower {
        let form = if only_metadata { Form::Metadata } else { Form::Whole };
        Follower { client: self.clone(), resource, query, form, version: None, watch: None, next_watch: Instant::now() }
    }
}

impl Follower {
    /// Waits for news, of which the first is a list. So is the next after an error. `read` takes an object's JSON, and
    /// passes over that version with `None`.
    pub async fn next<T>(&mut self, read: impl Fn(&[u8]) -> Option<T>) -> Result<News<T>, Error> {
        loop {
            let was_listed = self.version.is_some();
            match self.step(&read).await {
                Ok(Some(news)) => return Ok(news),
                Ok(None) => {}
                Err(error) => {
                    (self.version, self.watch) = (None, None);
                    if !(was_listed && error.needs_new_list()) {
                        return Err(error);
                    }
                }
            }
        }
    }

    async fn step<T>(&mut self, read: &impl Fn(&[u8]) -> Option<T>) -> Result<Option<News<T>>, Error> {
        if let Some(watch) = &mut self.watch {
            tokio::task::consume_budget().await;
            // Its own timeout would never end a watch that always has more.
            let line = if Instant::now() < watch.deadline { watch.next().await? } else { None };
            let Some(line) = line else {
                self.watch = None;
                return Ok(None);
            };
            let (version, news) = read_event(&line, |type_, object| news_in(type_, object, read))?;
            self.version = Some(version);
            return Ok(news);
        }
        sleep_until(self.next_watch).await;
        self.next_watch = Instant::now() + SHORTEST_WATCH;
        let (version, news) = match self.version.take() {
            Some(version) => (version, None),
            None => {
                let mut objects = Vec::new();
                let keep = |item: &[u8]| {
                    objects.extend(read(item));
                    Ok(())
                };
                let version = self.client.list_each(&self.resource, &self.query, self.form, keep).await?;
                (version, Some(News::Listed(objects)))
            }
        };
        // Before the list is given, so that one that cannot be kept current is never shown.
        self.watch = Some(self.open(&version).await?);
        self.version = Some(version);
        Ok(news)
    }

    async fn open(&mut self, version: &str) -> Result<Watch, Error> {
        let seconds = fastrand::u64(WATCH_LIFETIME);
        let deadline = Instant::now() + Duration::from_secs(seconds) + GRACE;
        let mut watch = self.client.watch_for(seconds, &self.resource, &self.query, self.form, version).await?;
        watch.deadline = deadline;
        Ok(watch)
    }
}

/// With the version that the event leads to.
fn news_in<T>(
    type_: &[u8],
    object: &[u8],
    read: impl Fn(&[u8]) -> Option<T>,
) -> Result<(String, Option<News<T>>), Error> {
    if type_ == b"ERROR" {
        return Err(Error::Refused(Box::new(json::from_slice(object).map_err(Error::reply)?)));
    }
    let Head { metadata } = Head::of(object)?;
    let news = match type_ {
        b"ADDED" | b"MODIFIED" => read(object).map(News::Stored),
        b"DELETED" => Some(News::Deleted(Key::new(&metadata.namespace, &metadata.name))),
        b"BOOKMARK" => None,
        other => return Err(Error::reply(format_args!("a watch event has the type {}", other.escape_ascii()))),
    };
    Ok((metadata.resource_version.into(), news))
}
