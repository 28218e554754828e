//! TaintNodesByCondition and DefaultTolerationSeconds: what a node that is not ready means for pods.

use setpoint_api::Object;
use setpoint_api::core::v1::{Node, Pod, Taint, Toleration};

use super::{Request, Verdict};

const NOT_READY: &str = "node.kubernetes.io/not-ready";
const UNREACHABLE: &str = "node.kubernetes.io/unreachable";
const SECONDS: i64 = 300;

/// Nothing is scheduled to a node before the node controller has looked at its conditions.
pub(super) fn taint_new_node(sent: &mut dyn Object, request: &Request) -> Verdict {
    if let Some(node) = sent.downcast_mut::<Node>().filter(|_| request.creates())
        && !node.spec.taints.iter().any(|taint| taint.key == NOT_READY && taint.effect == "NoSchedule")
    {
        node.spec.taints.push(Taint { key: NOT_READY.into(), effect: "NoSchedule".into(), ..Taint::default() });
    }
    Ok(())
}

/// A pod outlasts a short failure of its node, unless it says otherwise.
pub(super) fn tolerate_short_failures(sent: &mut dyn Object, request: &Request) -> Verdict {
    let Some(pod) = sent.downcast_mut::<Pod>().filter(|_| request.is_whole()) else { return Ok(()) };
    let tolerations = &mut pod.spec.tolerations;
    for key in [NOT_READY, UNREACHABLE] {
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
    Ok(())
}
