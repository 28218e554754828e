//! Asks Git for the latest commit, and renders the releases that a Sync needs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_source::{Remote, Request, Sources};
use tokio::sync::Notify;

use super::release::{Recipe, Release, ReleaseId};
use super::spec::Source;
use crate::secret::Account;
use crate::task::{Backoff, Waker};

const RETRY: Backoff = Backoff { first: Duration::from_secs(1), longest: Duration::from_secs(300) };

/// What is known of Git. It outlasts a change to the Sync, so that a rollback needs no server.
#[derive(Default)]
pub(super) struct Shelf {
    pub(super) stock: Mutex<Stock>,
    /// Makes the poller ask at once.
    pub(super) hurry: Notify,
}

#[derive(Clone, Default)]
pub(super) struct Stock {
    /// What the ref named when it last gave a release, or a lasting fault.
    pub(super) head: Option<ReleaseId>,
    /// Why the last poll gave neither.
    pub(super) outage: Option<String>,
    pub(super) releases: BTreeMap<ReleaseId, Result<Arc<Release>, Fault>>,
    /// What to keep on the shelf beside the head.
    pub(super) needed: BTreeMap<ReleaseId, Recipe>,
}

#[derive(Clone)]
pub(super) struct Fault {
    pub(super) message: String,
    /// Whether it is the commit's own.
    is_lasting: bool,
}

#[derive(Clone)]
pub(super) struct Poller {
    pub(super) sources: Sources,
    pub(super) source: Source,
    pub(super) namespace: String,
    pub(super) interval: Duration,
    pub(super) account: Account,
    pub(super) shelf: Arc<Shelf>,
    pub(super) waker: Waker,
}

impl Stock {
    pub(super) fn release(&self, id: &ReleaseId) -> Option<&Arc<Release>> {
        self.releases.get(id)?.as_ref().ok()
    }

    pub(super) fn fault(&self, id: &ReleaseId) -> Option<&Fault> {
        self.releases.get(id)?.as_ref().err()
    }

    /// Drops what is neither the head nor needed.
    pub(super) fn keep_only(&mut self, needed: &BTreeMap<ReleaseId, Recipe>) {
        self.needed.clone_from(needed);
        self.releases.retain(|id, _| needed.contains_key(id) || self.head.as_ref() == Some(id));
    }

    fn is_settled(&self, id: &ReleaseId) -> bool {
        self.releases.get(id).is_some_and(|it| it.as_ref().err().is_none_or(|fault| fault.is_lasting))
    }
}

impl Poller {
    pub(super) async fn run(self) {
        let mut failures = 0;
        loop {
            let outage = self.poll().await.err();
            let lacks_some = {
                let stock = &mut *self.shelf.stock.lock();
                if std::mem::replace(&mut stock.outage, outage) != stock.outage {
                    self.waker.wake();
                }
                stock.outage.is_some() || stock.needed.keys().any(|id| !stock.is_settled(id))
            };
            failures = if lacks_some { failures + 1 } else { 0 };
            let pause = if lacks_some { RETRY.pause(failures).min(self.interval) } else { self.interval };
            let _ = tokio::time::timeout(pause, self.shelf.hurry.notified()).await;
        }
    }

    async fn poll(&self) -> Result<(), String> {
        let folder = &self.source.folder;
        let remote = folder.remote(&self.account).await.map_err(|error| error.to_string())?;
        let found = self.find_head(&remote).await;
        // Even if the ref is gone, since the clusters are still to be kept as they are.
        let needed = self.shelf.stock.lock().needed.clone();
        for (id, recipe) in needed {
            if !self.shelf.stock.lock().is_settled(&id) {
                let release = self.render(&remote, &id, recipe).await;
                self.shelf.stock.lock().releases.insert(id, release);
                self.waker.wake();
            }
        }
        found
    }

    async fn find_head(&self, remote: &Remote) -> Result<(), String> {
        let Source { folder, helm } = self.source.clone();
        let commit = self.sources.resolve(remote, &folder.reference).await.map_err(|error| error.to_string())?;
        let recipe = Recipe { path: folder.path, namespace: self.namespace.clone(), helm, ..Recipe::default() };
        let id = ReleaseId::new(&commit, &recipe);
        let known = {
            let stock = self.shelf.stock.lock();
            stock.releases.get(&id).filter(|_| stock.is_settled(&id)).cloned()
        };
        let release = match known {
            Some(known) => known,
            None => self.render(remote, &id, recipe).await,
        };
        if let Err(Fault { message, is_lasting: false }) = release {
            return Err(format!("{id}: {message}"));
        }
        let stock = &mut *self.shelf.stock.lock();
        stock.releases.insert(id.clone(), release);
        if stock.head.replace(id) != stock.head {
            self.waker.wake();
        }
        Ok(())
    }

    async fn render(&self, remote: &Remote, id: &ReleaseId, recipe: Recipe) -> Result<Arc<Release>, Fault> {
        let request = Request {
            commit: id.commit().into(),
            reference: self.source.folder.reference.clone(),
            path: recipe.path.clone(),
            namespace: recipe.namespace.clone(),
            release_name: self.waker.key.name().into(),
            helm: recipe
                .helm
                .clone()
                .map(|it| setpoint_source::Helm { values_files: it.values_files, values: it.values }),
        };
        let files = self.sources.render(remote, &request).await;
        let files = files.map_err(|error| Fault { message: error.to_string(), is_lasting: error.is_lasting() })?;
        let id = id.clone();
        match tokio::task::spawn_blocking(move || Release::read(id, recipe, &files)).await {
            Ok(release) => {
                release.map(Arc::new).map_err(|error| Fault { message: error.to_string(), is_lasting: true })
            }
            Err(error) => Err(Fault { message: error.to_string(), is_lasting: false }),
        }
    }
}
