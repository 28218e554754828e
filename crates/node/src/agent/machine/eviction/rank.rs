//! Which pod goes first.

use std::cmp::Reverse;
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_api::{Quantity, Time};
use setpoint_quota::{Counted, Footprint};

use super::strain::Shortage;
use crate::agent::machine::settings::Signal;

/// The priority of `system-cluster-critical`.
const CRITICAL: i32 = 2_000_000_000;

/// A pod, and how much it uses of what is short.
pub(super) struct Candidate {
    pub(super) pod: Arc<Pod>,
    pub(super) used: u64,
}

/// Whether it is never evicted.
pub(super) fn is_critical(pod: &Pod) -> bool {
    pod.spec.priority.is_some_and(|priority| priority >= CRITICAL)
}

/// A whole pod's request or limit, by its name in a quota.
pub(super) fn stated(pod: &Pod, name: &str) -> Quantity {
    // At the dawn of time, no pod's grace period has run out.
    Footprint::of(Counted::of::<Pod>(), pod, Time::default()).amount(name)
}

fn request(pod: &Pod, signal: Signal) -> Quantity {
    stated(pod, &format!("requests.{}", signal.resource()))
}

/// Pods that use more than they asked for go first, then those of lower priority, then those furthest over.
pub(super) fn victim(candidates: Vec<Candidate>, signal: Signal) -> Option<Candidate> {
    candidates.into_iter().min_by_key(|Candidate { pod, used }| {
        let excess = i128::from(*used) - i128::from(request(pod, signal).units());
        // Nobody can ask for inodes or process IDs.
        let is_within = excess <= 0 && !matches!(signal.resource(), "inodes" | "pids");
        (is_within, pod.spec.priority.unwrap_or_default(), Reverse(excess))
    })
}

/// For the victim's status. Clients match on its first sentence.
pub(super) fn message(shortage: &Shortage, victim: &Candidate) -> String {
    let Shortage { threshold, level } = shortage;
    let signal = threshold.signal;
    let [least, available, used] =
        [threshold.least.of(level.capacity), level.available, victim.used].map(|amount| shown(signal, amount));
    format!(
        "The node was low on resource: {}. {} was {available}, below the threshold of {least}. \
         The pod used {used}, and requests {}.",
        signal.resource(),
        signal.name(),
        request(&victim.pod, signal),
    )
}

pub(super) fn shown(signal: Signal, amount: u64) -> String {
    match signal {
        Signal::NodeInodes | Signal::ImageInodes | Signal::Processes => amount.to_string(),
        _ if amount >= 10 << 20 => format!("{}Mi", amount >> 20),
        _ => format!("{}Ki", amount >> 10),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json::from_value;

    use super::*;
    use crate::agent::machine::host::Level;

    /// A name, a priority, and the memory that is requested and used.
    type Row = (&'static str, i32, u64, u64);

    fn candidate((name, priority, request, used): Row) -> Candidate {
        let container = json!({"name": "main", "resources": {"requests": {"memory": request.to_string()}}});
        let pod = json!({"metadata": {"name": name}, "spec": {"priority": priority, "containers": [container]}});
        Candidate { pod: Arc::new(from_value(pod).unwrap()), used }
    }

    fn order(mut rows: Vec<Row>, signal: Signal) -> Vec<String> {
        let next = || {
            let name = victim(rows.iter().copied().map(candidate).collect(), signal)?.pod.metadata.name.clone();
            rows.retain(|row| row.0 != name);
            Some(name)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn excess_comes_before_priority_and_priority_before_size() {
        let rows = vec![("within", -5, 900, 900), ("valued", 9, 0, 800), ("over", 0, 500, 510), ("far", 0, 0, 50)];
        assert_eq!(order(rows, Signal::Memory), ["far", "over", "valued", "within"]);
    }

    #[test]
    fn for_process_ids_priority_comes_first() {
        let rows = vec![("valued", 9, 0, 800), ("few", 0, 0, 0), ("many", 0, 0, 50)];
        assert_eq!(order(rows, Signal::Processes), ["many", "few", "valued"]);
    }

    #[test]
    fn the_message_has_the_numbers() {
        let level = Level { capacity: 1 << 30, available: 5 << 20 };
        let shortage = Shortage { threshold: "memory.available<100Mi".parse().unwrap(), level };
        assert_eq!(
            message(&shortage, &candidate(("web", 0, 0, 300 << 20))),
            "The node was low on resource: memory. memory.available was 5120Ki, below the threshold of 100Mi. \
             The pod used 300Mi, and requests 0."
        );
    }
}
