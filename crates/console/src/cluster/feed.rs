//! The tasks that keep the shelves current: one for each kind, and one that learns which kinds there are.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use setpoint_explain::why::Followed;
use setpoint_reconcile::{Discovery, Error, News, Resource};
use tokio::task::{AbortHandle, JoinSet};
use tokio::time::{sleep, timeout};

use super::shelf::{Reader, Shelf};
use super::{Cluster, now};

/// Between two looks at discovery. They also show whether the server is there, which a silent watch does not.
const DISCOVERY_PAUSE: Duration = Duration::from_secs(10);
const DISCOVERY_PATIENCE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);
/// Each try is a line in an audit log, and a narrow role is refused dozens of kinds.
const FIRST_PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(5);
const LONGEST_PAUSE_WHEN_REFUSED: Duration = Duration::from_secs(120);

/// Never ends.
pub(crate) async fn follow(cluster: Arc<Cluster>, discovery: Discovery) {
    tokio::join!(follow_kinds(&cluster, discovery), count_each_second(&cluster));
}

async fn count_each_second(cluster: &Cluster) {
    loop {
        sleep(Duration::from_secs(1)).await;
        let second = now() as i64;
        cluster.update(|known| known.shelves.values_mut().fold(false, |any, shelf| shelf.count(second) | any));
    }
}

async fn follow_kinds(cluster: &Arc<Cluster>, discovery: Discovery) {
    let mut feeds = Feeds::default();
    feeds.fit(cluster, discovery);
    let mut answered = now();
    loop {
        sleep(SHORTEST_PAUSE).await;
        if cluster.known().outage.is_none() {
            let _ = timeout(DISCOVERY_PAUSE - SHORTEST_PAUSE, cluster.doubt.notified()).await;
        }
        let outcome = timeout(DISCOVERY_PATIENCE, cluster.client.discover()).await;
        let trouble = match outcome.unwrap_or(Err(Error::Timeout(DISCOVERY_PATIENCE))) {
            Ok(discovery) => {
                feeds.fit(cluster, discovery);
                None
            }
            // Each kind's own feed tells of that.
            Err(error) if is_refusal(&error) => None,
            Err(error) => Some(error.to_string()),
        };
        // An outage may have begun at any time since the last answer.
        if trouble.is_none() {
            answered = now();
        }
        cluster.update(|known| known.note_contact(trouble, answered as i64));
    }
}

#[derive(Default)]
struct Feeds {
    tasks: JoinSet<()>,
    by_resource: BTreeMap<Resource, AbortHandle>,
}

impl Feeds {
    /// Starts and stops feeds, until there is one for each kind.
    fn fit(&mut self, cluster: &Arc<Cluster>, discovery: Discovery) {
        while self.tasks.try_join_next().is_some() {}
        let wanted = Followed::all(&discovery, &cluster.scope.namespace);
        cluster.update(|known| {
            if *known.discovery == discovery {
                return false;
            }
            known.discovery = Arc::new(discovery);
            known.shelves.retain(|resource, shelf| {
                wanted.iter().any(|it| it.resource == *resource && it.kind == shelf.followed.kind)
            });
            let ended = self.by_resource.extract_if(.., |resource, _| !known.shelves.contains_key(resource));
            ended.for_each(|(_, task)| task.abort());
            for followed in wanted {
                known.shelves.entry(followed.resource.clone()).or_insert_with(|| {
                    let task = self.tasks.spawn(feed(Arc::clone(cluster), followed.clone()));
                    self.by_resource.insert(followed.resource.clone(), task);
                    Shelf::new(followed)
                });
            }
            true
        });
    }
}

async fn feed(cluster: Arc<Cluster>, followed: Followed) {
    let (reader, resource) = (Reader::new(&followed), &followed.resource);
    let mut follower = cluster.client.follow(resource.clone(), followed.query.clone(), reader.needs_only_metadata());
    let mut pause = Duration::ZERO;
    loop {
        match follower.next(|json| reader.read(json)).await {
            Ok(news) => {
                if followed.kind == "CustomResourceDefinition" && !matches!(news, News::Listed(_)) {
                    cluster.doubt.notify_one();
                }
                cluster.update(|known| known.shelves.get_mut(resource).is_some_and(|shelf| shelf.take(news, now())));
                pause = Duration::ZERO;
            }
            Err(error) => {
                let (message, is_refused) = (error.to_string(), is_refusal(&error));
                cluster.update(|known| {
                    let shelf = known.shelves.get_mut(resource);
                    shelf.is_some_and(|shelf| if is_refused { shelf.refuse(message) } else { shelf.stall(message) })
                });
                pause = if is_refused {
                    (pause * 2).clamp(FIRST_PAUSE_WHEN_REFUSED, LONGEST_PAUSE_WHEN_REFUSED)
                } else {
                    // One aggregated API that stays down says nothing more about the server.
                    if pause.is_zero() {
                        cluster.doubt.notify_one();
                    }
                    (pause * 2).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)
                };
                sleep(error.retry_after().map_or(pause, |asked| asked.max(pause))).await;
            }
        }
    }
}

fn is_refusal(error: &Error) -> bool {
    matches!(error.code(), Some(401 | 403))
}
