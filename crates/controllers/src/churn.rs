//! Slows down a workload whose new pods keep ending at once, as when they name a node that evicts or refuses them.
//!
//! What counts is a chain: a pod that ended at once, its replacement that did the same, and so on. The loss of many
//! pods together is one link, and any change to the workload's spec ends the chain. Chains are kept in memory only, so
//! a restart costs a few more pods.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, MicroTime};
use setpoint_reconcile::{Cache, Key};

use crate::claim;
use crate::pods::{DISRUPTION_TARGET, is_live};

/// A pod that ends before this age has ended at once.
const YOUNG: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// A chain that has not grown for this long after its pause is over.
const CALM: Duration = Duration::from_secs(10);

/// The chains of all workloads of one kind. Cheap to clone.
///
/// Make it before adding the handler that wakes the workloads, so that a loss is counted before it is acted on.
#[derive(Clone)]
pub(crate) struct Churn {
    pace: Pace,
    /// By the workload's uid.
    workloads: Arc<Mutex<HashMap<String, Chains>>>,
}

#[derive(Clone, Copy)]
struct Pace {
    /// Each place has a chain of its own.
    place: fn(&Pod) -> &str,
    /// This many replacements in a row may end at once before the next has to wait.
    free: u32,
    first_pause: Duration,
}

/// The next pod may well go to a better node, so a few are tried at once.
const ANYWHERE: Pace = Pace { place: |_| "", free: 3, first_pause: Duration::from_millis(250) };

#[derive(Default)]
struct Chains {
    generation: i64,
    by_place: BTreeMap<String, Chain>,
}

struct Chain {
    /// The uids of the pods that have appeared since the last link.
    replacements: HashSet<String>,
    lost: u32,
    paused_until: MicroTime,
}

/// How long until a workload may create a pod again, for each place where it must wait.
pub(crate) type Pauses = BTreeMap<String, Duration>;

impl Churn {
    /// For workloads whose pods are interchangeable. Ask [`pause`](Self::pause).
    pub(crate) fn of_whole<O: Kind>(owners: &Cache<O>, pods: &Cache<Pod>) -> Self {
        Self::new(ANYWHERE).following(owners, pods)
    }

    /// For workloads that keep one pod in each `place`, such as a node or a name. Ask [`pauses`](Self::pauses).
    pub(crate) fn by_place<O: Kind>(owners: &Cache<O>, pods: &Cache<Pod>, place: fn(&Pod) -> &str) -> Self {
        Self::new(Pace::in_place(place)).following(owners, pods)
    }

    /// How long until `owner` may create pods again.
    pub(crate) fn pause(&self, owner: &ObjectMeta, now: MicroTime) -> Duration {
        self.pauses(owner, now).into_values().max().unwrap_or_default()
    }

    pub(crate) fn pauses(&self, owner: &ObjectMeta, now: MicroTime) -> Pauses {
        let mut workloads = self.workloads.lock();
        let Some(chains) = workloads.get_mut(&owner.uid) else { return Pauses::new() };
        let chains = chains.of_generation(owner.generation);
        chains.retain(|_, chain| !chain.is_over(now));
        let paused = chains.iter().filter(|(_, chain)| chain.paused_until > now);
        let pauses = paused.map(|(place, chain)| (place.clone(), chain.paused_until.since(now))).collect();
        if chains.is_empty() {
            workloads.remove(&owner.uid);
        }
        pauses
    }

    fn new(pace: Pace) -> Self {
        Self { pace, workloads: Arc::default() }
    }

    fn following<O: Kind>(self, owners: &Cache<O>, pods: &Cache<Pod>) -> Self {
        let (churn, cached) = (self.clone(), owners.clone());
        pods.on_change(move |before, after| match (before, after) {
            (None, Some(pod)) => churn.appeared(pod),
            (Some(pod), _) if ended_at_once(pod, after.map(Arc::as_ref), MicroTime::now) => {
                churn.lost(pod, |key| cached.get(key), MicroTime::now());
            }
            _ => {}
        });
        let churn = self.clone();
        owners.on_change(move |before, after| {
            if let (Some(gone), None) = (before, after) {
                churn.workloads.lock().remove(&gone.metadata().uid);
            }
        });
        self
    }

    fn appeared(&self, pod: &Pod) {
        let Some(owner) = pod.metadata.controller() else { return };
        if let Some(chains) = self.workloads.lock().get_mut(&owner.uid)
            && let Some(chain) = chains.by_place.get_mut((self.pace.place)(pod))
        {
            chain.replacements.insert(pod.metadata.uid.clone());
        }
    }

    fn lost<O: Kind>(&self, pod: &Pod, owner_at: impl FnOnce(&Key) -> Option<Arc<O>>, now: MicroTime) {
        let Some(key) = claim::controller_key::<O>(&pod.metadata) else { return };
        // Locked before the owner is read, so that one that is gone is forgotten after this and not before.
        let mut workloads = self.workloads.lock();
        let Some(owner) = owner_at(&key) else { return };
        let ObjectMeta { uid, generation, .. } = owner.metadata();
        let chains = workloads.entry(uid.clone()).or_default().of_generation(*generation);
        let place = (self.pace.place)(pod);
        match chains.get_mut(place).filter(|chain| !chain.is_over(now)) {
            Some(chain) if chain.replacements.contains(&pod.metadata.uid) => {
                let lost = chain.lost.saturating_add(1);
                *chain = Chain::new(lost, now + self.pace.pause_after(lost));
            }
            Some(_) => {}
            None => _ = chains.insert(place.into(), Chain::new(0, now)),
        }
    }
}

impl Pace {
    /// The next pod meets the same conditions as the last.
    fn in_place(place: fn(&Pod) -> &str) -> Self {
        Self { place, free: 0, first_pause: Duration::from_secs(1) }
    }

    fn pause_after(self, lost: u32) -> Duration {
        let doubled = |times| self.first_pause.saturating_mul(2_u32.saturating_pow(times)).min(LONGEST_PAUSE);
        lost.checked_sub(self.free + 1).map_or(Duration::ZERO, doubled)
    }
}

impl Chains {
    fn of_generation(&mut self, generation: i64) -> &mut BTreeMap<String, Chain> {
        if generation > self.generation {
            *self = Self { generation, ..Self::default() };
        }
        &mut self.by_place
    }
}

impl Chain {
    fn new(lost: u32, paused_until: MicroTime) -> Self {
        Self { replacements: HashSet::new(), lost, paused_until }
    }

    fn is_over(&self, now: MicroTime) -> bool {
        now.since(self.paused_until) > CALM
    }
}

/// Whether this change loses a young pod. One that is deleted, or evicted through the API, is somebody's choice.
fn ended_at_once(before: &Pod, after: Option<&Pod>, now: impl FnOnce() -> MicroTime) -> bool {
    let last = after.unwrap_or(before);
    let is_lost = || match after {
        // Released, as when the labels that its workload or a webhook gave it defeat the selector.
        Some(after) if is_live(after) => after.metadata.controller().is_none(),
        _ => last.is_finished() || is_driven_out(last),
    };
    is_live(before)
        && before.metadata.controller().is_some()
        && is_lost()
        && now().since(before.metadata.creation_timestamp) < YOUNG
}

fn is_driven_out(pod: &Pod) -> bool {
    pod.status
        .condition(DISRUPTION_TARGET)
        .is_some_and(|it| it.status == "True" && it.reason != "EvictionByEvictionAPI")
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::apps::v1::ReplicaSet;

    use super::*;
    use crate::replica_set::fixtures::{at, pod, with, workload};

    fn lose(churn: &Churn, set: &ReplicaSet, pod: &Pod, now: MicroTime) {
        churn.lost(pod, |_| Some(Arc::new(set.clone())), now);
    }

    /// The pause in milliseconds after each of so many pods has come and gone.
    fn pauses(churn: &Churn, set: &ReplicaSet, pods: usize, mut now: MicroTime) -> Vec<u128> {
        let live = |index| {
            let pod = pod(set, &format!("p{index}"));
            churn.appeared(&pod);
            lose(churn, set, &pod, now);
            let pause = churn.pause(&set.metadata, now);
            now = now + pause;
            pause.as_millis()
        };
        (0..pods).map(live).collect()
    }

    #[test]
    fn the_pause_doubles_and_ends_with_calm_or_a_new_spec() {
        let (churn, mut set) = (Churn::new(ANYWHERE), workload::<ReplicaSet>(1));
        let growing = [0, 0, 0, 0, 250, 500, 1000, 2000, 4000, 8000, 16_000, 30_000, 30_000];
        assert_eq!(pauses(&churn, &set, 13, at(0).into()), growing);
        assert_eq!(pauses(&churn, &set, 6, at(200).into()), growing[..6]);
        assert!(!churn.pause(&set.metadata, at(200).into()).is_zero());
        set.metadata.generation += 1;
        assert!(churn.pause(&set.metadata, at(200).into()).is_zero());
        assert!(churn.workloads.lock().is_empty());
    }

    #[test]
    fn each_place_has_its_own_chain() {
        let (churn, set) = (Churn::new(Pace::in_place(|pod| &pod.spec.node_name)), workload::<ReplicaSet>(1));
        assert_eq!(pauses(&churn, &set, 4, at(0).into()), [0, 1000, 2000, 4000]);
        let elsewhere = with(&pod(&set, "other"), &json!({"spec": {"nodeName": "other"}}));
        churn.appeared(&elsewhere);
        lose(&churn, &set, &elsewhere, at(4).into());
        assert_eq!(churn.pauses(&set.metadata, at(4).into()), [("node".into(), Duration::from_secs(3))].into());
    }

    #[test]
    fn losing_many_pods_one_after_another_is_no_chain() {
        let (churn, set, now) = (Churn::new(ANYWHERE), workload::<ReplicaSet>(100), at(0).into());
        for index in 0..100 {
            lose(&churn, &set, &pod(&set, &format!("old{index}")), now);
            churn.appeared(&pod(&set, &format!("new{index}")));
        }
        assert!(churn.pause(&set.metadata, now).is_zero());
    }

    #[test]
    fn only_a_young_pod_that_fails_or_is_driven_out_or_released_counts() {
        let ready = pod(&workload(1), "p");
        let deleted = with(&ready, &json!({"metadata": {"deletionTimestamp": at(0).to_string()}}));
        let disrupted = |reason| {
            let condition = json!({"type": "DisruptionTarget", "status": "True", "reason": reason});
            with(&deleted, &json!({"status": {"conditions": [condition]}}))
        };
        let (evicted, drained) = (disrupted("DeletionByTaintManager"), disrupted("EvictionByEvictionAPI"));
        let released = with(&ready, &json!({"metadata": {"ownerReferences": []}}));
        let failed = with(&ready, &json!({"status": {"phase": "Failed"}}));
        let pending = with(&ready, &json!({"status": {"conditions": []}}));
        let rejected = with(&pending, &json!({"status": {"phase": "Failed", "reason": "OutOfcpu"}}));
        for (case, (before, after, age, counts)) in [
            (&ready, Some(&evicted), 1, true),
            (&ready, Some(&failed), 1, true),
            (&pending, Some(&rejected), 1, true),
            (&ready, Some(&released), 1, true),
            (&released, Some(&released), 1, false),
            (&pending, None, 1, false),
            (&ready, Some(&drained), 1, false),
            (&ready, Some(&evicted), 60, false),
            (&ready, Some(&deleted), 1, false),
            (&ready, Some(&pending), 1, false),
            (&failed, None, 1, false),
        ]
        .into_iter()
        .enumerate()
        {
            assert_eq!(ended_at_once(before, after, || at(age - 3600).into()), counts, "case {case}");
        }
    }
}
