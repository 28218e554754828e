//! Whether an object that was applied has come to work.

use serde_json::Value;
use setpoint_convergence::{Rule, State};

use crate::address::Address;
use crate::condition::brief;

/// With this annotation set to `false`, an object is healthy once it is stored.
const WAIT: &str = "setpoint.dev/wait";
/// Their status waits for an add-on that a cluster may lack, and says nothing about the manifest.
const HEALTHY_WHEN_STORED: [&str; 3] = ["Service", "Ingress", "HorizontalPodAutoscaler"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Good,
    /// Nothing is wrong, but nothing shows either that a controller has seen this version.
    Unconfirmed,
    /// With the rest of a sentence about the object.
    Lacking(String),
}

pub(crate) fn of(address: &Address, object: &Value) -> Health {
    let rule = Rule::of(&address.resource.group, &address.kind);
    let rule = rule.filter(|rule| rule.is_custom() || !HEALTHY_WHEN_STORED.contains(&&*address.kind));
    let is_suspended = address.resource.group == "setpoint.dev" && object["spec"]["suspend"] == true;
    let is_awaited = object["metadata"]["annotations"][WAIT] != "false" && !is_suspended;
    let reading = rule.filter(|_| is_awaited).and_then(|rule| rule.read(object.to_string().as_bytes()));
    let Some(reading) = reading else { return Health::Good };
    let state = match reading.state {
        State::Converged if reading.is_undated => return Health::Unconfirmed,
        State::Converged => return Health::Good,
        // Many custom kinds never get a status.
        State::Unseen if !reading.has_status => return Health::Unconfirmed,
        State::Unseen => return Health::Lacking("waits for its controller".into()),
        State::Deleting => return Health::Lacking("is being deleted".into()),
        State::Progressing => "is not ready yet",
        State::Failing => "is failing",
        State::Failed => "has failed",
    };
    Health::Lacking(complaint(object).map_or_else(|| state.into(), |words| format!("{state}: {}", brief(words, 300))))
}

fn complaint(object: &Value) -> Option<&str> {
    let is_bad = |condition: &&Value| match condition["type"].as_str() {
        Some("ReplicaFailure" | "Failed" | "Stalled" | "Degraded" | "Error") => condition["status"] == "True",
        Some("Ready" | "Available" | "Progressing" | "PodScheduled" | "NamesAccepted") => condition["status"] != "True",
        _ => false,
    };
    let bad = object["status"]["conditions"].as_array()?.iter().rev().filter(is_bad);
    bad.filter_map(|condition| condition["message"].as_str()).find(|message| !message.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_reconcile::Resource;

    use super::*;

    fn health(group: &'static str, kind: &str, object: Value) -> Health {
        let resource = Resource { group: group.into(), version: "v1".into(), plural: "any".into(), namespaced: true };
        of(&Address::new(&resource, kind, "shop", "web"), &object)
    }

    #[test]
    fn only_what_a_status_can_tell_is_awaited() {
        let unmet = json!([{"type": "Ready", "status": "False", "reason": "Failed", "message": "no disk"}]);
        let unwaited = json!({"metadata": {"generation": 2, "annotations": {WAIT: "false"}}});
        for (group, kind, object, expected) in [
            ("", "ConfigMap", json!({"metadata": {}}), Health::Good),
            ("", "Service", json!({"metadata": {}, "spec": {"type": "LoadBalancer"}}), Health::Good),
            ("apps", "Deployment", unwaited, Health::Good),
            (
                "apps",
                "Deployment",
                json!({"metadata": {"generation": 2}, "status": {"observedGeneration": 1}}),
                Health::Lacking("waits for its controller".into()),
            ),
            ("setpoint.dev", "Sync", json!({"metadata": {}, "spec": {"suspend": true}}), Health::Good),
            ("shop.example", "Service", json!({"metadata": {}}), Health::Unconfirmed),
            (
                "shop.example",
                "Site",
                json!({"metadata": {}, "status": {"conditions": unmet}}),
                Health::Lacking("is failing: no disk".into()),
            ),
        ] {
            assert_eq!(health(group, kind, object), expected, "{kind}");
        }
    }
}
