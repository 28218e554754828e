//! The pods of each workload and the endpoints of each Service, before and after.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::Serialize;
use setpoint_api::apps::v1::ReplicaSet;
use setpoint_api::core::v1::Pod;
use setpoint_api::discovery::v1::EndpointSlice;
use setpoint_reconcile::{Client, Error, Key, Query};

use super::stand_ins::lacking;
use crate::text::count;
use crate::why::Name;

#[derive(Default)]
pub(super) struct Tally {
    /// Their uids. A pod without a controller is a workload by itself.
    pods: BTreeMap<Name, HashSet<String>>,
    unready: HashSet<String>,
    /// What a pod that is ready would lack if it had to start again.
    lacking: BTreeMap<Name, Option<String>>,
    ready_endpoints: BTreeMap<Name, usize>,
}

#[derive(Debug, PartialEq, Serialize)]
#[serde(tag = "type", rename_all = "camelCase")]
pub(super) enum Effect {
    Pods { replaced: usize, added: usize, removed: usize, unready: usize },
    CannotRestart { lacks: String },
    Endpoints { before: usize, after: usize },
}

#[derive(Debug, Serialize)]
pub(super) struct Consequence {
    pub(super) object: Name,
    #[serde(flatten)]
    pub(super) effect: Effect,
}

impl Tally {
    /// The ConfigMaps and Secrets of the namespaces `copied` are there.
    pub(super) async fn take(client: &Client, copied: &HashSet<String>) -> Result<Self, Error> {
        let (all, mut tally) = (Query::default(), Self::default());
        let sets = client.list::<ReplicaSet>(&all).await?;
        let owners = HashMap::<_, _>::from_iter(
            sets.iter().filter_map(|set| Some((&set.metadata.uid, set.metadata.controller()?))),
        );
        for pod in client.list::<Pod>(&all).await?.iter().filter(|pod| !pod.metadata.is_deleting()) {
            let metadata = &pod.metadata;
            let owner = metadata.controller().map(|owner| owners.get(&owner.uid).copied().unwrap_or(owner));
            let (kind, name) = owner.map_or(("Pod", &metadata.name), |owner| (&owner.kind, &owner.name));
            let workload = Name::new(kind, &Key::new(&metadata.namespace, name));
            if pod.is_ready() && copied.contains(&metadata.namespace) && !tally.lacking.contains_key(&workload) {
                tally.lacking.insert(workload.clone(), lacking(client, pod).await?);
            }
            tally.unready.extend((!pod.is_ready() && !pod.is_finished()).then(|| metadata.uid.clone()));
            tally.pods.entry(workload).or_default().insert(metadata.uid.clone());
        }
        for slice in client.list::<EndpointSlice>(&all).await? {
            let Some(service) = slice.metadata.labels.get("kubernetes.io/service-name") else { continue };
            let ready = slice.endpoints().iter().filter(|it| it.conditions.ready != Some(false)).count();
            *tally
                .ready_endpoints
                .entry(Name::new("Service", &Key::new(&slice.metadata.namespace, service)))
                .or_default() += ready;
        }
        Ok(tally)
    }

    pub(super) fn changes_to(&self, later: &Self) -> Vec<Consequence> {
        let (none, mut all) = (HashSet::new(), Vec::new());
        for object in BTreeSet::from_iter(self.pods.keys().chain(later.pods.keys())) {
            let [before, after] = [self, later].map(|tally| tally.pods.get(object).unwrap_or(&none));
            let (gone, new) = (before.difference(after).count(), after.difference(before).count());
            let replaced = gone.min(new);
            let unready = after.difference(before).filter(|uid| later.unready.contains(*uid)).count();
            let effect = Effect::Pods { replaced, added: new - replaced, removed: gone - replaced, unready };
            all.extend((gone + new > 0).then(|| Consequence { object: object.clone(), effect }));
        }
        for (object, lacks) in later.lacking.iter().filter(|(object, _)| self.lacking.get(object) == Some(&None)) {
            all.extend(
                lacks
                    .clone()
                    .map(|lacks| Consequence { object: object.clone(), effect: Effect::CannotRestart { lacks } }),
            );
        }
        for object in BTreeSet::from_iter(self.ready_endpoints.keys().chain(later.ready_endpoints.keys())) {
            let [before, after] =
                [self, later].map(|tally| tally.ready_endpoints.get(object).copied().unwrap_or_default());
            all.extend(
                (before != after)
                    .then(|| Consequence { object: object.clone(), effect: Effect::Endpoints { before, after } }),
            );
        }
        all
    }
}

impl Effect {
    pub(super) fn to_text(&self) -> String {
        match *self {
            Self::CannotRestart { ref lacks } => format!("its pods could not start again without {lacks}"),
            Self::Pods { replaced, added, removed, unready } => {
                let parts = [(replaced, "replaced"), (added, "added"), (removed, "removed")]
                    .into_iter()
                    .filter(|(pods, _)| *pods > 0);
                Vec::from_iter(parts.map(|(pods, what)| format!("{} {what}", count(pods, "pod")))).join(", ")
                    + &if unready > 0 { format!("; {unready} of the new will not be ready") } else { String::new() }
            }
            Self::Endpoints { before, after } => format!("{}, from {before}", count(after, "ready endpoint")),
        }
    }
}
