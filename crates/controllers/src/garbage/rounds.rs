//! Lets the owners that are being orphaned in one namespace share a round of lists.
//!
//! An owner is only given a round that began after it joined, so the round shows every dependent that it had by then.
//! It is given each round once, so a turn that is repeated never repeats a conflict.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::meta::v1::ObjectMeta;

/// The owners that wait for a round with the result `T`, by namespace.
pub(super) struct Rounds<T>(Mutex<HashMap<String, Waiting<T>>>);

struct Waiting<T> {
    /// Held during a round.
    floor: Arc<tokio::sync::Mutex<()>>,
    /// By uid, with the round that each has yet to pick up.
    owners: HashMap<String, Option<Arc<T>>>,
}

impl<T> Rounds<T> {
    pub(super) fn new() -> Self {
        Self(Mutex::default())
    }

    pub(super) fn join(&self, owner: &ObjectMeta) {
        let mut namespaces = self.0.lock();
        let nobody = || Waiting { floor: Arc::default(), owners: HashMap::new() };
        namespaces.entry(owner.namespace.clone()).or_insert_with(nobody).owners.entry(owner.uid.clone()).or_default();
    }

    pub(super) fn leave(&self, owner: &ObjectMeta) {
        let mut namespaces = self.0.lock();
        let Some(waiting) = namespaces.get_mut(&owner.namespace) else { return };
        waiting.owners.remove(&owner.uid);
        if waiting.owners.is_empty() {
            namespaces.remove(&owner.namespace);
        }
    }

    /// The round that is ready for `owner`, or else a new one, which `run` makes for the uids that it is given.
    pub(super) async fn next<F>(&self, owner: &ObjectMeta, run: impl FnOnce(HashSet<String>) -> F) -> Arc<T>
    where
        F: Future<Output = T>,
    {
        let floor = self.with(owner, |waiting| Arc::clone(&waiting.floor)).unwrap_or_default();
        let _floor = floor.lock().await;
        if let Some(round) = self.with(owner, |waiting| waiting.owners.get_mut(&owner.uid)?.take()).flatten() {
            return round;
        }
        let unserved = |waiting: &mut Waiting<T>| {
            let others = waiting.owners.iter().filter(|(uid, round)| round.is_none() && **uid != owner.uid);
            Vec::from_iter(others.map(|(uid, _)| uid.clone()))
        };
        let others = self.with(owner, unserved).unwrap_or_default();
        let round = Arc::new(run(others.iter().chain([&owner.uid]).cloned().collect()).await);
        self.with(owner, |waiting| {
            for uid in others {
                waiting.owners.entry(uid).and_modify(|ready| *ready = Some(Arc::clone(&round)));
            }
        });
        round
    }

    fn with<R>(&self, owner: &ObjectMeta, visit: impl FnOnce(&mut Waiting<T>) -> R) -> Option<R> {
        self.0.lock().get_mut(&owner.namespace).map(visit)
    }
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[test]
    fn a_round_serves_once_each_owner_that_joined_before_it_began() {
        let owner = |namespace, uid: &str| ObjectMeta { uid: uid.into(), ..ObjectMeta::named(namespace, uid) };
        let [a, b, late, far] = [owner("shop", "a"), owner("shop", "b"), owner("shop", "late"), owner("blog", "far")];
        let rounds = Rounds::new();
        [&a, &b, &far].into_iter().for_each(|owner| rounds.join(owner));
        let next = |owner, number: u8| {
            let run = |uids: HashSet<String>| {
                rounds.join(&late);
                std::future::ready((number, uids.len()))
            };
            *rounds.next(owner, run).now_or_never().unwrap()
        };
        assert_eq!([next(&a, 1), next(&b, 2)], [(1, 2), (1, 2)]);
        assert_eq!([next(&far, 3), next(&late, 4), next(&b, 5), next(&b, 6)], [(3, 1), (4, 3), (4, 3), (6, 2)]);
        [&a, &b, &late, &far].into_iter().for_each(|owner| rounds.leave(owner));
        assert!(rounds.0.lock().is_empty());
    }
}
