//! Keeps a node's taints in step with its conditions.

use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use setpoint_api::core::v1::{Node, Taint};
use setpoint_reconcile::{Decision, Key, Patch, Turn, Write};
use tokio::time::Instant;

use super::zones::{Admission, Zones};
use super::{ACCOUNT, Health, NO_EXECUTE, NOT_READY, UNREACHABLE};
use crate::Context;

const NO_SCHEDULE: &str = "NoSchedule";
/// Conditions, and the taint that keeps new pods away while each is `True`.
const PRESSURES: [(&str, &str); 4] = [
    ("MemoryPressure", "node.kubernetes.io/memory-pressure"),
    ("DiskPressure", "node.kubernetes.io/disk-pressure"),
    ("PIDPressure", "node.kubernetes.io/pid-pressure"),
    ("NetworkUnavailable", "node.kubernetes.io/network-unavailable"),
];

pub(crate) async fn run(context: Context) {
    let nodes = context.caches.of::<Node>();
    let driver = context.driver(ACCOUNT);
    let zones =
        Arc::new(Mutex::new(Zones::new(context.config.node_monitor_period, context.config.node_monitor_grace_period)));
    nodes.on_change({
        let (zones, queue) = (Arc::clone(&zones), driver.queue().clone());
        move |before, after| {
            let affected = zones.lock().observe(before.map(Arc::as_ref), after.map(Arc::as_ref), Instant::now());
            affected.into_iter().chain(after.map(|node| Key::of(node.as_ref()))).for_each(|key| queue.add(key));
        }
    });
    nodes.synced().await;
    driver
        .run(move |key, turn| {
            nodes.get(key).map(|node| decide(&node, &mut zones.lock(), Instant::now(), turn)).unwrap_or_default()
        })
        .await;
}

fn decide(node: &Node, zones: &mut Zones, now: Instant, turn: &Turn) -> Decision {
    let health = Health::of(node);
    let mut taints = node.spec.taints.clone();
    let mut set = |key: &str, effect: &str, wanted: bool| {
        let is_it = |taint: &Taint| taint.key == key && taint.effect == effect;
        if !wanted {
            taints.retain(|taint| !is_it(taint));
        } else if !taints.iter().any(is_it) {
            let time_added = Some(turn.now.into());
            taints.push(Taint { key: key.into(), effect: effect.into(), time_added, ..Taint::default() });
        }
    };
    set("node.kubernetes.io/unschedulable", NO_SCHEDULE, node.spec.unschedulable);
    for (type_, key) in PRESSURES {
        set(key, NO_SCHEDULE, node.condition(type_).is_some_and(|condition| condition.status == "True"));
    }
    let admission = if !health.is_failing() || zones.are_all_down() {
        Admission::Withheld
    } else if node.spec.taints.iter().any(evicts_for_health) {
        Admission::Now
    } else {
        zones.admit(node, now)
    };
    for key in [NOT_READY, UNREACHABLE] {
        set(key, NO_SCHEDULE, health.taint() == Some(key));
        set(key, NO_EXECUTE, health.taint() == Some(key) && admission == Admission::Now);
    }
    let wake = if let Admission::After(wait) = admission { Some(wait) } else { None };
    Decision::new((taints != node.spec.taints).then(|| replace_taints(node, &taints))).wake_after(wake)
}

fn evicts_for_health(taint: &Taint) -> bool {
    taint.effect == NO_EXECUTE && [NOT_READY, UNREACHABLE].contains(&taint.key.as_str())
}

/// The list can only be replaced whole, so the patch names the version that it was made from.
fn replace_taints(node: &Node, taints: &[Taint]) -> Write {
    let taints: Vec<Value> = taints.iter().map(|taint| setpoint_api::json::to_value(taint)).collect();
    let patch = json!({"metadata": {"resourceVersion": node.metadata.resource_version}, "spec": {"taints": taints}});
    Write::patch(node, Patch::Merge(patch))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::fixtures::{at, bodies, object};
    use crate::node::sample;

    const PREFIX: &str = "node.kubernetes.io/";

    fn tainted(ready: &str, taints: &str) -> Node {
        let taint = |(key, effect)| object(json!({"key": format!("{PREFIX}{key}"), "effect": effect}));
        let mut node = sample("a", ready);
        node.spec.taints = taints.split(' ').filter_map(|text| text.split_once(':')).map(taint).collect();
        node
    }

    fn decide_beside(node: &Node, neighbour: &str, delay: Duration) -> Decision {
        let (mut zones, now) = (Zones::new(delay, Duration::MAX), Instant::now());
        zones.observe(None, Some(&sample("b", neighbour)), now);
        zones.observe(None, Some(node), now);
        decide(node, &mut zones, now, &Turn::at(at(0)))
    }

    /// The taints that the decision writes, if it writes any.
    fn written(decision: &Decision) -> Option<String> {
        let node: Node = object(bodies(decision).pop()?);
        assert_eq!(node.metadata.resource_version, "7");
        let taints = node.spec.taints.iter().map(|taint| format!("{}:{}", taint.key, taint.effect).replace(PREFIX, ""));
        Some(Vec::from_iter(taints).join(" "))
    }

    #[test]
    fn taints_follow_the_ready_condition() {
        let (not_ready, unreachable) =
            ("not-ready:NoSchedule not-ready:NoExecute", "unreachable:NoSchedule unreachable:NoExecute");
        for (ready, before, after) in [
            ("True", "", None),
            ("True", "not-ready:NoSchedule mine:NoSchedule", Some("mine:NoSchedule")),
            ("True", unreachable, Some("")),
            ("False", "", Some(not_ready)),
            ("False", not_ready, None),
            ("Unknown", not_ready, Some(unreachable)),
            ("", "not-ready:NoSchedule", Some("")),
        ] {
            let decision = decide_beside(&tainted(ready, before), "True", Duration::ZERO);
            assert_eq!(written(&decision).as_deref(), after, "{ready} with {before}");
        }
    }

    #[test]
    fn pressure_and_a_cordon_keep_new_pods_away() {
        let mut node = tainted("True", "disk-pressure:NoSchedule");
        node.spec.unschedulable = true;
        node.status.conditions.push(object(json!({"type": "MemoryPressure", "status": "True"})));
        node.status.conditions.push(object(json!({"type": "DiskPressure", "status": "False"})));
        let taints = written(&decide_beside(&node, "True", Duration::ZERO));
        assert_eq!(taints.unwrap(), "unschedulable:NoSchedule memory-pressure:NoSchedule");
    }

    #[test]
    fn eviction_waits_for_its_turn_but_a_change_of_cause_does_not() {
        let delay = Duration::from_secs(5);
        let waiting = decide_beside(&tainted("Unknown", ""), "True", delay);
        assert_eq!((written(&waiting).unwrap().as_str(), waiting.wake()), ("unreachable:NoSchedule", Some(delay)));
        let swapped = decide_beside(&tainted("Unknown", "not-ready:NoExecute"), "True", delay);
        assert_eq!(written(&swapped).unwrap(), "unreachable:NoSchedule unreachable:NoExecute");
    }

    #[test]
    fn nothing_is_evicted_while_all_nodes_are_down() {
        let decision = decide_beside(&tainted("Unknown", "unreachable:NoExecute"), "Unknown", Duration::ZERO);
        assert_eq!((written(&decision).unwrap().as_str(), decision.wake()), ("unreachable:NoSchedule", None));
    }
}
