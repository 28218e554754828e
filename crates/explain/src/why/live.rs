//! Questions that are asked again and again, of objects that the caller keeps current.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use setpoint_api::{Object, Time};
use setpoint_reconcile::{Client, Discovery, Key, Resource};
use tokio::time::{Instant, timeout_at};

use super::world::{Objects, Want, World};
use super::{Answer, Followed, Question, answer, fetch};
use crate::Error;

/// For all the requests of one question. What has not come by then counts as unreadable, and is asked for next time.
const PATIENCE: Duration = Duration::from_secs(3);
const KEPT: Duration = Duration::from_secs(10);
/// Each try is a line in an audit log.
const KEPT_REFUSED: Duration = Duration::from_secs(60);
/// For a reply about an object whose changes show in the mirror.
const KEPT_UNCHANGED: Duration = Duration::from_secs(300);

/// Holds what [`Followed::all`] names.
pub trait Mirror: Sync {
    /// How `resource` is followed, if it is.
    fn followed(&self, resource: &Resource) -> Option<Followed>;

    /// Its objects as [`Followed::read`] gave them, or why they cannot be read. An empty namespace or name in `key`
    /// stands for all.
    fn objects(&self, resource: &Resource, key: &Key) -> Result<Vec<Arc<dyn Object>>, String>;
}

/// Answers from a [`Mirror`]. The little that it must fetch besides, it keeps for a while.
pub struct Inquirer {
    client: Client,
    kept: BTreeMap<Want, Kept>,
}

struct Kept {
    objects: Objects,
    /// Of the object in the mirror, before it was fetched.
    version: Option<String>,
    until: Instant,
}

impl Inquirer {
    /// It reads with `client`'s rights, and writes nothing.
    pub fn new(client: Client) -> Self {
        Self { client, kept: BTreeMap::new() }
    }

    /// As [`ask`](super::ask), but a server that cannot be reached is no error.
    pub async fn ask(
        &mut self,
        mirror: &impl Mirror,
        discovery: &Discovery,
        question: &Question,
    ) -> Result<Answer, Error> {
        let (mut world, began) = (World::new(discovery, question, Time::now()), Instant::now());
        self.kept.retain(|_, kept| began < kept.until);
        let mut patience = PATIENCE;
        loop {
            let outcome = answer(&world, question);
            let wants = world.next_round();
            if wants.is_empty() {
                return outcome;
            }
            let mut lacking = BTreeMap::new();
            for want in wants {
                match self.recall(mirror, &want) {
                    Ok(objects) => world.take(want, objects),
                    Err(version) => drop(lacking.insert(want, version)),
                }
            }
            let deadline = Instant::now() + patience;
            self.fetch(&mut world, lacking, deadline).await;
            patience = deadline.saturating_duration_since(Instant::now());
        }
    }

    /// If it must be fetched, gives the version of the object that it is about, where that is known.
    fn recall(&self, mirror: &impl Mirror, want: &Want) -> Result<Objects, Option<String>> {
        let covers = |it: &Followed| it.query.namespace.is_empty() || it.query.namespace == want.namespace;
        let mut version = None;
        if let Some(followed) = mirror.followed(&want.resource).filter(covers) {
            match mirror.objects(&want.resource, &Key::new(&want.namespace, &want.name)) {
                Ok(objects) if !objects.is_empty() && !want.is_met_by(followed.shape) => {
                    let only = objects.first().filter(|_| !want.name.is_empty());
                    version = only.map(|object| object.metadata().resource_version.clone());
                }
                objects => return Ok(objects),
            }
        }
        self.kept.get(want).filter(|kept| kept.version == version).map(|kept| kept.objects.clone()).ok_or(version)
    }

    async fn fetch(&mut self, world: &mut World<'_>, mut lacking: BTreeMap<Want, Option<String>>, deadline: Instant) {
        let mut replies = pin!(fetch::each(&self.client, lacking.keys().cloned().collect()));
        while let Ok(Some(Ok((want, reply)))) = timeout_at(deadline, replies.next()).await {
            let (version, objects) = (lacking.remove(&want).flatten(), world.decode(&want, reply));
            let lifetime = match (&objects, &version) {
                (Err(_), _) => KEPT_REFUSED,
                (Ok(_), Some(_)) => KEPT_UNCHANGED,
                (Ok(_), None) => KEPT,
            };
            world.take(want.clone(), objects.clone());
            self.kept.insert(want, Kept { objects, version, until: Instant::now() + lifetime });
        }
        for want in lacking.into_keys() {
            let objects = if want.is_for_history() { Ok(Vec::new()) } else { Err("no answer has come".into()) };
            world.take(want, objects);
        }
    }
}
