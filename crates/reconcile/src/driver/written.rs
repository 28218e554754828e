//! Read your writes: what the caches must show before a key's next turn.

use std::sync::Arc;
use std::time::Duration;

use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use tokio::time::{sleep, timeout};

use crate::backoff::Backoff;
use crate::cache::Mirror;
use crate::{Action, Client, Error, Key, Query, Resource, Write};

/// How long a stalled cache can hold a key back.
const PATIENCE: Duration = Duration::from_secs(60);
/// The same after a conflict. Admission can answer with one too, and then no newer object is on its way.
const CONFLICT_PATIENCE: Duration = Duration::from_secs(1);
const RETRY: Backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };

#[derive(Default)]
pub(super) struct Written {
    revisions: Vec<(Arc<Mirror>, u64)>,
    removals: Vec<(Arc<Mirror>, Key, String)>,
    /// Objects, and the versions of them that the server has called out of date.
    conflicts: Vec<(Arc<Mirror>, Key, String)>,
    /// Where to look for objects that may or may not have been written.
    doubts: Vec<(Arc<Mirror>, Resource, Query)>,
}

impl Written {
    /// A write was answered with an object at `revision`. A cache passes it by that very event or by a later list, and
    /// is already there if the write changed nothing.
    pub(super) fn stored(&mut self, mirror: Arc<Mirror>, revision: u64) {
        match self.revisions.iter_mut().find(|(known, _)| Arc::ptr_eq(known, &mirror)) {
            Some((_, highest)) => *highest = revision.max(*highest),
            None => self.revisions.push((mirror, revision)),
        }
    }

    /// The object with `uid` is gone, and the answer did not say since when.
    pub(super) fn removed(&mut self, mirror: Arc<Mirror>, key: Key, uid: String) {
        self.removals.push((mirror, key, uid));
    }

    /// Even a failure can tell that the cache is behind.
    pub(super) fn failed(&mut self, mirror: Arc<Mirror>, write: &Write, error: &Error) {
        if let Some(version) = write.based_on().filter(|_| error.is_conflict()) {
            self.conflicts.push((mirror, write.key.clone(), version.into()));
        } else if error.leaves_doubt() {
            let query = match &write.action {
                Action::Create(object) if write.key.name().is_empty() => alike(object.metadata()),
                // A repeat would be refused, but the next turn may write something else as if this had not happened.
                _ => Query::named(&write.key),
            };
            let is_known = self.doubts.iter().any(|(known, _, asked)| Arc::ptr_eq(known, &mirror) && *asked == query);
            if !is_known {
                self.doubts.push((mirror, write.resource.clone(), query));
            }
        }
    }

    /// Waits until the caches show all of it. False if they did not in time. `client` must be theirs, since a
    /// controller may write what it may not list.
    pub(super) async fn shown(self, client: &Client) -> bool {
        let conflicts = async {
            for (mirror, key, version) in &self.conflicts {
                mirror.moved_on(key, version).await;
            }
        };
        let _ = timeout(CONFLICT_PATIENCE, conflicts).await;
        let all = async {
            for (mirror, revision) in &self.revisions {
                mirror.reached(*revision).await;
            }
            for (mirror, key, uid) in &self.removals {
                mirror.dropped(key, uid).await;
            }
            for (mirror, resource, query) in &self.doubts {
                // Boxed, since every turn would otherwise carry room for a request.
                mirror.reached(Box::pin(newest(client, resource, query)).await).await;
            }
        };
        timeout(PATIENCE, all).await.is_ok()
    }
}

fn alike(object: &ObjectMeta) -> Query {
    let labels = LabelSelector { match_labels: object.labels.clone(), ..LabelSelector::default() };
    Query { labels: (&labels).try_into().unwrap_or_default(), ..Query::in_namespace(&object.namespace) }
}

/// The revision of the last write to any object that `query` selects. Asks until it is dropped.
async fn newest(client: &Client, resource: &Resource, query: &Query) -> u64 {
    let mut failures = 0;
    loop {
        match client.list_metadata(resource, query).await {
            Ok(found) => {
                return found.iter().filter_map(|it| it.metadata.resource_version.parse().ok()).fold(0, u64::max);
            }
            // Refusals too: a server that has just restarted forbids everything until it has read its roles.
            Err(_) => sleep(RETRY.jittered(failures)).await,
        }
        failures += 1;
    }
}
