//! Slows down a set whose new pods keep ending at once, as when they name a node that evicts or refuses them.
//!
//! What counts is a chain: a pod that ended at once, its replacement that did the same, and so on. The loss of many
//! pods together is one link, and any change to the set's spec ends the chain.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use setpoint_api::MicroTime;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::core::v1::Pod;
use setpoint_reconcile::Key;

use super::is_live;

/// A pod that ends before this age has ended at once.
const YOUNG: Duration = Duration::from_secs(5);
/// This many replacements in a row may end at once before the next has to wait.
const FREE: u32 = 3;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A chain that has not grown for this long after its pause is over.
const CALM: Duration = Duration::from_secs(10);

/// The chain of each set that has one.
#[derive(Default)]
pub(super) struct Churn(HashMap<Key, Chain>);

struct Chain {
    /// The set's uid and generation.
    spec: (String, i64),
    /// The uids of the pods that have appeared since the last link.
    replacements: HashSet<String>,
    lost: u32,
    paused_until: MicroTime,
}

impl Churn {
    pub(super) fn appeared(&mut self, set: &ReplicaSet, pod: &Pod, now: MicroTime) {
        if let Some(chain) = self.chain(set, now) {
            chain.replacements.insert(pod.metadata.uid.clone());
        }
    }

    /// Notes a pod that has [`ended_at_once`].
    pub(super) fn lost(&mut self, set: &ReplicaSet, pod: &Pod, now: MicroTime) {
        let Some(chain) = self.chain(set, now) else {
            let spec = (set.metadata.uid.clone(), set.metadata.generation);
            self.0.insert(Key::of(set), Chain { spec, replacements: HashSet::new(), lost: 0, paused_until: now });
            return;
        };
        if chain.replacements.contains(&pod.metadata.uid) {
            chain.replacements.clear();
            chain.lost = chain.lost.saturating_add(1);
            let doubled = |times| FIRST_PAUSE.saturating_mul(2_u32.saturating_pow(times)).min(LONGEST_PAUSE);
            chain.paused_until = now + chain.lost.checked_sub(FREE + 1).map_or(Duration::ZERO, doubled);
        }
    }

    /// How long until `set` may create pods again.
    pub(super) fn pause(&mut self, set: &ReplicaSet, now: MicroTime) -> Duration {
        self.chain(set, now).map_or(Duration::ZERO, |chain| chain.paused_until.since(now))
    }

    pub(super) fn forget(&mut self, set: &Key) {
        self.0.remove(set);
    }

    fn chain(&mut self, set: &ReplicaSet, now: MicroTime) -> Option<&mut Chain> {
        let key = Key::of(set);
        let Chain { spec: (uid, generation), paused_until, .. } = self.0.get(&key)?;
        if *uid != set.metadata.uid || *generation != set.metadata.generation || now.since(*paused_until) > CALM {
            self.forget(&key);
        }
        self.0.get_mut(&key)
    }
}

/// Whether this change is the end of a young pod. Deleting a ready one is somebody's choice, and does not count.
pub(super) fn ended_at_once(before: &Pod, after: Option<&Pod>, now: MicroTime) -> bool {
    let last = after.unwrap_or(before);
    let is_failure = !last.is_ready() || last.is_finished() || last.status.holds("DisruptionTarget");
    is_live(before)
        && !after.is_some_and(is_live)
        && is_failure
        && now.since(before.metadata.creation_timestamp) < YOUNG
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::replica_set::fixtures::{at, pod, with, workload};

    /// The pause in milliseconds after each of so many pods has come and gone.
    fn pauses(churn: &mut Churn, set: &ReplicaSet, pods: usize, mut now: MicroTime) -> Vec<u128> {
        let live = |index| {
            let pod = pod(set, &format!("p{index}"));
            churn.appeared(set, &pod, now);
            churn.lost(set, &pod, now);
            let pause = churn.pause(set, now);
            now = now + pause;
            pause.as_millis()
        };
        (0..pods).map(live).collect()
    }

    #[test]
    fn the_pause_doubles_and_ends_with_calm_or_a_new_spec() {
        let (mut churn, mut set) = (Churn::default(), workload::<ReplicaSet>(1));
        let growing = [0, 0, 0, 0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000];
        assert_eq!(pauses(&mut churn, &set, 13, at(0).into()), growing);
        assert_eq!(pauses(&mut churn, &set, 6, at(200).into()), growing[..6]);
        assert!(!churn.pause(&set, at(200).into()).is_zero());
        set.metadata.generation += 1;
        assert!(churn.pause(&set, at(200).into()).is_zero());
    }

    #[test]
    fn losing_many_pods_one_after_another_is_no_chain() {
        let (mut churn, set, now) = (Churn::default(), workload::<ReplicaSet>(100), at(0).into());
        for index in 0..100 {
            churn.lost(&set, &pod(&set, &format!("old{index}")), now);
            churn.appeared(&set, &pod(&set, &format!("new{index}")), now);
        }
        assert!(churn.pause(&set, now).is_zero());
    }

    #[test]
    fn only_a_young_pod_that_fails_or_is_evicted_counts() {
        let ready = pod(&workload(1), "p");
        let deleted = with(&ready, &json!({"metadata": {"deletionTimestamp": at(0).to_string()}}));
        let mut evicted = deleted.clone();
        evicted.status.conditions.push(crate::fixtures::object(json!({"type": "DisruptionTarget", "status": "True"})));
        let failed = with(&ready, &json!({"status": {"phase": "Failed"}}));
        let pending = with(&ready, &json!({"status": {"conditions": []}}));
        for (case, (before, after, age, counts)) in [
            (&ready, Some(&evicted), 1, true),
            (&ready, Some(&failed), 1, true),
            (&pending, None, 1, true),
            (&ready, Some(&evicted), 60, false),
            (&ready, Some(&deleted), 1, false),
            (&ready, Some(&pending), 1, false),
            (&failed, None, 1, false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(ended_at_once(before, after, at(age - 3600).into()), counts, "case {case}");
        }
    }
}
