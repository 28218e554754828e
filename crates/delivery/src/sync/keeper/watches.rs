//! Follows a Sync's objects: one watch for each resource and namespace, which the Sync's label narrows.

use std::time::Duration;

use bytes::Bytes;
use setpoint_reconcile::{Error, News, Resource};
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use super::link::Link;

/// How often objects that cannot be watched are read.
pub(super) const POLL: Duration = Duration::from_secs(5);
const BACKLOG: usize = 256;

/// With the place of the watch among those that were asked for.
pub(super) type Heard = (usize, Result<News<Bytes>, Error>);

/// They end when this is dropped.
pub(super) struct Watches {
    pub(super) news: mpsc::Receiver<Heard>,
    _tasks: JoinSet<()>,
}

impl Watches {
    pub(super) fn start<'a>(link: &Link, scopes: impl Iterator<Item = &'a (Resource, String)>) -> Self {
        let ((sender, news), mut tasks) = (mpsc::channel(BACKLOG), JoinSet::new());
        for (place, (resource, namespace)) in scopes.enumerate() {
            let mut follower = link.client.follow(resource.clone(), link.marks.query(namespace), false);
            let sender = sender.clone();
            tasks.spawn(async move {
                loop {
                    let heard = follower.next(|json| Some(Bytes::copy_from_slice(json))).await;
                    let has_failed = heard.is_err();
                    if sender.send((place, heard)).await.is_err() {
                        return;
                    }
                    if has_failed {
                        tokio::time::sleep(POLL).await;
                    }
                }
            });
        }
        Self { news, _tasks: tasks }
    }
}
