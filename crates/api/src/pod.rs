//! Questions about pods and nodes that both the server and its clients ask.

use crate::core::v1::{Container, Node, NodeCondition, Pod, PodCondition, PodStatus, Taint, Toleration};

impl Pod {
    /// Whether its `Ready` condition holds.
    pub fn is_ready(&self) -> bool {
        self.status.holds("Ready")
    }

    /// Whether it has succeeded or failed, and so will never run again.
    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }
}

impl PodStatus {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&PodCondition> {
        self.conditions.iter().find(|condition| condition.type_ == type_)
    }

    /// Whether the condition of this type is `True`.
    pub fn holds(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition.status == "True")
    }

    /// Adds or replaces a condition. Its transition time moves only if its status changes.
    pub fn set_condition(&mut self, mut condition: PodCondition) {
        match self.conditions.iter_mut().find(|old| old.type_ == condition.type_) {
            Some(old) => {
                if old.status == condition.status {
                    condition.last_transition_time = old.last_transition_time;
                }
                *old = condition;
            }
            None => self.conditions.push(condition),
        }
    }
}

impl Container {
    /// Whether, as an init container, it keeps running beside the pod's other containers.
    pub fn is_sidecar(&self) -> bool {
        self.restart_policy.as_deref() == Some("Always")
    }
}

impl Node {
    /// The condition of this type.
    pub fn condition(&self, type_: &str) -> Option<&NodeCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

impl Toleration {
    /// Whether it covers `taint`. An empty key or effect covers all keys or effects.
    pub fn tolerates(&self, taint: &Taint) -> bool {
        let value_fits = match self.operator.as_str() {
            "Exists" => true,
            "" | "Equal" => self.value == taint.value,
            _ => false,
        };
        value_fits
            && (self.key.is_empty() || self.key == taint.key)
            && (self.effect.is_empty() || self.effect == taint.effect)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Time;
    use crate::json::from_value;

    #[test]
    fn a_toleration_covers_by_key_value_and_effect() {
        let taint: Taint = from_value(json!({"key": "gpu", "value": "big", "effect": "NoSchedule"})).unwrap();
        for (toleration, covers) in [
            (json!({"operator": "Exists"}), true),
            (json!({"key": "gpu", "value": "big"}), true),
            (json!({"key": "gpu", "value": "small"}), false),
            (json!({"key": "disk", "operator": "Exists"}), false),
            (json!({"key": "gpu", "operator": "Exists", "effect": "NoExecute"}), false),
        ] {
            assert_eq!(from_value::<Toleration>(toleration.clone()).unwrap().tolerates(&taint), covers, "{toleration}");
        }
    }

    #[test]
    fn a_transition_time_moves_only_with_the_status() {
        let ready = |status: &str, at| PodCondition {
            type_: "Ready".into(),
            status: status.into(),
            last_transition_time: Time::from_unix(at).unwrap(),
            ..PodCondition::default()
        };
        let mut status = PodStatus::default();
        status.set_condition(ready("True", 1));
        status.set_condition(ready("True", 2));
        assert_eq!(status.conditions, [ready("True", 1)]);
        status.set_condition(ready("False", 3));
        assert_eq!(status.conditions, [ready("False", 3)]);
    }
}
