//! Commits objects together with the quotas that they are charged to.
//!
//! The writes in one namespace take turns, since each changes the same quotas. Those that pile up during one turn share
//! the next: one commit, one sync of the disk, and one new version of each quota.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::ResourceQuota;
use setpoint_store::{Commit, Draft, Expect, Failure, Outcome};
use tokio::sync::oneshot;

use super::WriteOptions;
use super::ownership::Ownership;
use super::versions::Conversions;
use crate::admission::quota::{Demand, Quota};
use crate::error::ApiError;
use crate::server::{Call, Shared};

/// How many writes share a commit. A create has two or three operations, and the quotas need some too.
const MOST_JOINED: usize = 32;

/// The writes that wait to be charged, by namespace.
#[derive(Default)]
pub(crate) struct Charges(Mutex<HashMap<String, Vec<Waiting>>>);

struct Waiting {
    demand: Arc<Demand>,
    commit: Commit,
    reply: oneshot::Sender<Result<Outcome, ApiError>>,
}

/// A race that is lost on a quota alone is run again here, so neither admission nor the client learns of it.
pub(super) async fn commit(call: &Call, demand: Arc<Demand>, commit: Commit) -> Result<Outcome, ApiError> {
    let (reply, outcome) = oneshot::channel();
    let write = Waiting { demand, commit, reply };
    match call.server.charges.0.lock().entry(call.namespace.clone()) {
        Entry::Occupied(others) => others.into_mut().push(write),
        Entry::Vacant(nobody) => {
            nobody.insert(vec![write]);
            // A task of its own, since it may carry others' writes, which must not depend on this client's patience.
            tokio::spawn(take_turn(call.server.clone(), call.namespace.clone()));
        }
    }
    outcome.await.map_err(ApiError::internal)?
}

/// The key of the turns at a namespace's quotas. They only save lost races: expectations are what keeps usage exact.
pub(super) fn turn_key(namespace: &str) -> String {
    format!("quotas of {namespace}")
}

/// Answers all that are waiting by the time the turn comes.
async fn take_turn(server: Arc<Shared>, namespace: String) {
    let _turn = server.turns.take(turn_key(&namespace)).await;
    let waiting = server.charges.0.lock().remove(&namespace).unwrap_or_default();
    // In etcd they would share a revision too, and a watch could not resume between them.
    let most = if server.store.is_shared() { 1 } else { MOST_JOINED };
    let mut line = Line { server: &server, namespace: &namespace, waiting: waiting.into(), most };
    while !line.waiting.is_empty() {
        if let Err(error) = line.advance().await {
            line.waiting.drain(..).for_each(|write| write.answer(Err(ApiError(error.0.clone()))));
        }
    }
}

struct Line<'a> {
    server: &'a Arc<Shared>,
    namespace: &'a str,
    waiting: VecDeque<Waiting>,
    /// How many may share the next commit.
    most: usize,
}

impl Line<'_> {
    /// Tries one commit for the writes at the front, and answers those that it settles.
    async fn advance(&mut self) -> Result<(), ApiError> {
        self.waiting.retain(|write| !write.reply.is_closed());
        let (commit, count) = self.join()?;
        if count == 0 {
            return Ok(());
        }
        match self.server.store.commit(commit).await {
            Outcome::Committed { revision, objects } => {
                let mut objects = objects.into_iter();
                for write in self.waiting.drain(..count) {
                    let objects = objects.by_ref().take(write.commit.operations()).collect();
                    write.answer(Ok(Outcome::Committed { revision, objects }));
                }
            }
            Outcome::Conflict { operation } => self.dismiss_loser(count, operation),
            // Two of them write the same key, or they are too much for one commit.
            Outcome::Failed(Failure::Invalid(_) | Failure::TooLarge(_)) if count > 1 => self.most = count / 2,
            failed => self.waiting.drain(..count).for_each(|write| write.answer(Ok(failed.clone()))),
        }
        Ok(())
    }

    /// One commit for the writes at the front that the quotas have room for, and how many those are.
    fn join(&mut self) -> Result<(Commit, usize), ApiError> {
        let mut quotas = Quota::all_in(self.server, self.namespace)?;
        let (mut commit, mut count, mut originals) = (Commit::new(), 0, BTreeMap::new());
        while let Some(write) = self.waiting.get(count).filter(|_| count < self.most) {
            match write.demand.charge(&quotas) {
                Ok(charges) => {
                    for (position, used) in charges {
                        let quota = &mut quotas[position].object;
                        originals.entry(position).or_insert_with(|| quota.clone());
                        quota.status.used = used;
                    }
                    (commit, count) = (commit.then(write.commit.clone()), count + 1);
                }
                // Those before it may yet fail, and leave it their room.
                Err(_) if count > 0 => break,
                Err(refusal) => self.answer(0, Err(refusal)),
            }
        }
        // Last, since the controller relies on a quota being no older than what it was charged for.
        let collection = self.server.registry.of::<ResourceQuota>().collection();
        for (position, old) in originals {
            let Quota { object, revision } = &quotas[position];
            let draft = self.draft(object.clone(), &old)?;
            commit = commit.put(collection, self.namespace, &old.metadata.name, Expect::At(*revision), draft, None);
        }
        Ok((commit, count))
    }

    /// Answers the write that `operation` belongs to, among the first `count`. One beyond them is a quota's.
    fn dismiss_loser(&mut self, count: usize, mut operation: usize) {
        for position in 0..count {
            match operation.checked_sub(self.waiting[position].commit.operations()) {
                Some(further) => operation = further,
                None => return self.answer(position, Ok(Outcome::Conflict { operation })),
            }
        }
    }

    fn answer(&mut self, position: usize, outcome: Result<Outcome, ApiError>) {
        if let Some(write) = self.waiting.remove(position) {
            write.answer(outcome);
        }
    }

    /// `new` as the server's own update of its status leaves it.
    fn draft(&self, mut new: ResourceQuota, old: &ResourceQuota) -> Result<Draft, ApiError> {
        let status = self.server.registry.part_of::<ResourceQuota>("status");
        let call = &Call::internal(self.server, status, self.namespace, &old.metadata.name);
        let (options, conversions) = (&WriteOptions::internal(), &mut Conversions::default());
        Ownership { call, options, conversions }.update(&mut new, Some(old))?;
        new.metadata.resource_version.clear();
        status.storage.codec.draft(&new).map_err(ApiError::internal)
    }
}

impl Waiting {
    fn answer(self, outcome: Result<Outcome, ApiError>) {
        let _client_may_be_gone = self.reply.send(outcome);
    }
}
