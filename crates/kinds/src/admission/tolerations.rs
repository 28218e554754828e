//! DefaultTolerationSeconds: a pod outlasts a short failure of its node, unless it says otherwise.

use setpoint_api::core::v1::{Pod, Toleration};

const SECONDS: i64 = 300;

pub(super) fn add_defaults(pod: &mut Pod) {
    let tolerations = &mut pod.spec.tolerations;
    for key in ["node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"] {
        let covers =
            |given: &Toleration| [key, ""].contains(&&*given.key) && ["NoExecute", ""].contains(&&*given.effect);
        if !tolerations.iter().any(covers) {
            let (key, operator, effect) = (key.into(), "Exists".into(), "NoExecute".into());
            tolerations.push(Toleration {
                key,
                operator,
                effect,
                toleration_seconds: Some(SECONDS),
                ..Default::default()
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json;

    use super::*;

    #[test]
    fn only_what_the_pod_leaves_open_is_added() {
        for (given, added) in [
            (json!([]), 2),
            (json!([{"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]), 2),
            (json!([{"key": "node.kubernetes.io/unreachable", "tolerationSeconds": 5}]), 1),
            (json!([{"operator": "Exists"}]), 0),
        ] {
            let mut pod: Pod = json::from_value(json!({"spec": {"tolerations": given}})).unwrap();
            let before = pod.spec.tolerations.len();
            add_defaults(&mut pod);
            assert_eq!(pod.spec.tolerations.len() - before, added, "{given}");
        }
    }
}
