//! What the controller writes in a Sync.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::release::{Recipe, ReleaseId, Scope};
use crate::address::Reference;
use crate::condition::{Condition, Truth};

/// How many items each list in a status has at most.
pub(super) const MOST_LISTED: usize = 20;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Status {
    pub(super) observed_generation: i64,
    pub(super) conditions: Vec<Condition>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) source_revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) applied_revision: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) failed_revision: String,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) clusters: Vec<ClusterStatus>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) drift: Vec<Drift>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) waiting_for: Vec<Reference>,
    pub(super) record: Record,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct ClusterStatus {
    pub(super) name: String,
    pub(super) wave: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) revision: String,
    pub(super) ready: Truth,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) message: String,
}

/// A field that differs from Git. It never has the value, which may be secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Drift {
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) cluster: String,
    pub(super) kind: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) namespace: String,
    pub(super) name: String,
    /// Empty if the object is gone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) field: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(super) writer: String,
}

/// What must outlast a restart. It is stored before anything is done that rests on it, and later releases read it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Record {
    /// Each release that is named below, other than as a failure.
    pub(super) recipes: BTreeMap<ReleaseId, Recipe>,
    /// The last that passed every wave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) good: Option<ReleaseId>,
    /// Oldest first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) failures: Vec<Failure>,
    /// By the Cluster's name, which is empty for this cluster.
    pub(super) places: BTreeMap<String, Place>,
    /// Where objects of this Sync may be.
    pub(super) scopes: BTreeSet<Scope>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Failure {
    pub(super) release: ReleaseId,
    pub(super) cause: String,
}

/// How far one cluster has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Place {
    /// What it is kept equal to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) current: Option<ReleaseId>,
    /// Whether every object of that has been applied.
    pub(super) is_complete: bool,
    /// What it has been told to go to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) next: Option<ReleaseId>,
    /// The last that passed its wave.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) good: Option<ReleaseId>,
    /// When the trial of `current` began, in microseconds since 1970. None runs while nothing can be judged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) tried_since: Option<i64>,
}

impl Record {
    pub(super) fn failure_of(&self, release: &ReleaseId) -> Option<&Failure> {
        self.failures.iter().find(|failure| failure.release == *release)
    }

    /// Whether any cluster has `release`, or is on its way there.
    pub(super) fn has_begun(&self, release: &ReleaseId) -> bool {
        self.places.values().flat_map(|place| place.current.iter().chain(&place.next)).any(|it| it == release)
    }

    /// The releases that a cluster has, or may have to go back to.
    pub(super) fn in_use(&self) -> BTreeSet<ReleaseId> {
        let of_places = self.places.values().flat_map(|place| [&place.current, &place.next, &place.good]);
        of_places.chain([&self.good]).flatten().cloned().collect()
    }
}

/// Such as `ConfigMap shop/flags: data.theme was changed by hotfix`.
impl fmt::Display for Drift {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { kind, namespace, name, field, writer, .. } = self;
        write!(formatter, "{kind} {namespace}{}{name}", if namespace.is_empty() { "" } else { "/" })?;
        if field.is_empty() {
            write!(formatter, " was deleted")?
        } else {
            write!(formatter, ": {field} was changed")?
        }
        if writer.is_empty() { Ok(()) } else { write!(formatter, " by {writer}") }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_first_form_of_a_record_reads_back_whole() {
        let scopes = json!([{"group": "apps", "kind": "Deployment", "namespace": "shop"}]);
        let helm = json!({"valuesFiles": ["prod.yaml"], "values": {"replicas": 2}});
        let stored = json!({
            "recipes": {"c1/0a": {"path": "deploy", "namespace": "shop", "helm": helm, "scopes": scopes}},
            "good": "c1/0a",
            "failures": [{"release": "c2/0a", "cause": "it broke"}],
            "places": {"": {"current": "c2/0a", "isComplete": true, "next": "c1/0a", "good": "c1/0a", "triedSince": 7}},
            "scopes": scopes,
        });
        assert_eq!(json!(Record::deserialize(&stored).unwrap()), stored);
    }
}
