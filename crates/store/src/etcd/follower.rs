//! The task that keeps the mirror level with etcd.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use setpoint_etcd::messages::{Event, RangeRequest, ResponseHeader};
use setpoint_etcd::{Error, News};
use tokio::time::{Instant, sleep};

use super::contact::RESTORED;
use super::faults::Faults;
use super::pages::Pages;
use super::{Link, PATIENCE, ROOT};
use crate::collection::CollectionId;
use crate::{Change, Collection, Object, Revision};

/// A watch that has been quiet for this long is asked for progress, which shows that it is alive.
const HEARTBEAT: Duration = Duration::from_millis(500);
const PAUSE: Duration = Duration::from_millis(50);
/// A member may need this long to gather what a watch has missed. Patience doubles towards it with each failure.
const MOST_PATIENCE: Duration = Duration::from_secs(32);

struct Follower {
    link: Arc<Link>,
    faults: Faults,
    patience: Duration,
    /// Whether the log has been told that the watch is down.
    is_reported: bool,
}

/// Returns only if the store cannot go on.
pub(super) async fn run(link: Arc<Link>) {
    let mut follower =
        Follower { link: link.clone(), faults: Faults::default(), patience: PATIENCE, is_reported: false };
    while link.unless_ended().is_ok() {
        let error = match follower.follow().await {
            Err(Error::Compacted) => follower.start_over().await.err(),
            ended => ended.err(),
        };
        let Some(failure) = error.map(|error| link.failure(error)) else { continue };
        if link.heard.lock().elapsed() > super::SILENCE && !std::mem::replace(&mut follower.is_reported, true) {
            tracing::error!("{failure}; trying again");
        }
        follower.patience = (follower.patience * 2).min(MOST_PATIENCE);
        sleep(PAUSE).await;
    }
}

impl Follower {
    async fn follow(&mut self) -> Result<(), Error> {
        let link = self.link.clone();
        let mut watch = link.client.watch(ROOT, link.theirs(link.mirror.revision()), self.patience).await?;
        watch.ask_for_progress();
        while link.unless_ended().is_ok() {
            tokio::select! {
                news = watch.next() => {
                    self.publish(news?).await;
                    self.patience = PATIENCE;
                    watch.set_patience(PATIENCE);
                }
                () = link.behind.notified() => watch.ask_for_progress(),
                () = sleep(HEARTBEAT) => watch.ask_for_progress(),
            }
            link.mirror.release_snapshots(link.mirror.now());
        }
        Ok(())
    }

    async fn publish(&mut self, News { events, revision }: News) {
        let (link, revision) = (self.link.clone(), self.link.ours(revision));
        if events.iter().flat_map(|event| &event.kv).any(|entry| entry.key == RESTORED) {
            link.end("a backup was restored into it".into());
        } else if revision > link.mirror.revision() {
            let _no_load_is_under_way = link.gate.write().await;
            let mut changes = Changes::default();
            events.into_iter().for_each(|event| self.add(event, &mut changes));
            for (collection, object) in self.faults.try_again() {
                changes.add(collection, object.shared_key().clone(), Some(object), revision);
            }
            self.show(&changes, revision, Vec::new());
        }
        *link.heard.lock() = Instant::now();
        if std::mem::take(&mut self.is_reported) {
            tracing::warn!("etcd answers again");
        }
    }

    fn add(&mut self, event: Event, changes: &mut Changes) {
        let is_deletion = event.is_deletion();
        let Some(entry) = event.kv else { return };
        let Some(collection) = str::from_utf8(&entry.key).ok().and_then(|key| self.link.mirror.holder_of(key)) else {
            return;
        };
        let Some(row) = self.link.row(collection.prefix(), entry) else { return };
        let (key, revision) = (row.key.clone(), row.revision);
        if is_deletion {
            self.faults.forget(&collection, &key);
            changes.add(collection, key, None, revision);
        } else if let Some(object) = self.faults.decode(&collection, row) {
            changes.add(collection, object.shared_key().clone(), Some(object), revision);
        }
    }

    /// For when etcd has compacted changes that this server has not seen. Every watch then ends.
    async fn start_over(&mut self) -> Result<(), Error> {
        let link = self.link.clone();
        let _no_load_is_under_way = link.gate.write().await;
        let mark = link.client.read(&RangeRequest::of_key(RESTORED), PATIENCE).await?;
        if mark.kvs.iter().any(|mark| link.ours(mark.mod_revision) > link.mirror.revision()) {
            link.end("a backup was restored into it".into());
            return Ok(());
        }
        let at = ResponseHeader::revision_in(&mark.header);
        tracing::warn!("etcd has compacted changes that this server has not seen; reading all objects again");
        let (collections, mut changes, revision) = (link.mirror.collections(), Changes::default(), link.ours(at));
        for collection in &collections {
            let (mut pages, mut found) = (Pages::new(&link.client, collection.prefix(), at), HashSet::new());
            while let Some(page) = pages.next().await {
                for row in page?.into_iter().filter_map(|entry| link.row(collection.prefix(), entry)) {
                    found.insert(row.key.clone());
                    if collection.get_key(&row.key).is_none_or(|held| held.revision() != row.revision)
                        && let Some(object) = self.faults.decode(collection, row)
                    {
                        changes.add(collection.clone(), object.shared_key().clone(), Some(object), revision);
                    }
                }
            }
            self.faults.retain(collection, |key| found.contains(key));
            for gone in collection.snapshot().iter().filter(|held| !found.contains(held.key())) {
                changes.add(collection.clone(), gone.shared_key().clone(), None, revision);
            }
        }
        self.show(&changes, revision, collections);
        Ok(())
    }

    /// `with_gaps` have had changes that are not among these.
    fn show(&mut self, changes: &Changes, revision: Revision, mut with_gaps: Vec<Collection>) {
        let troubled = self.faults.take_troubled();
        with_gaps.extend(troubled.iter().cloned());
        let changes = changes.in_order.iter().map(|(collection, change)| (collection, change));
        self.link.mirror.publish_with_gaps(changes, revision, &with_gaps);
        troubled.iter().for_each(|collection| self.faults.announce(collection));
    }
}

/// Changes that are about to be published together.
#[derive(Default)]
struct Changes {
    in_order: Vec<(Collection, Change)>,
    latest: HashMap<(CollectionId, Arc<str>), Option<Arc<Object>>>,
}

impl Changes {
    fn add(&mut self, collection: Collection, key: Arc<str>, after: Option<Arc<Object>>, revision: Revision) {
        let earlier = self.latest.insert((collection.id(), key.clone()), after.clone());
        let before = earlier.unwrap_or_else(|| collection.get_key(&key));
        if before.is_some() || after.is_some() {
            self.in_order.push((collection, Change { revision, before, after }));
        }
    }
}
