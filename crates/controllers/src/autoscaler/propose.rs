//! How many replicas one metric calls for.
//!
//! Amounts are 64-bit thousandths. Their sums and products are taken in 128 bits, so they are exact.

use std::cmp::Ordering;
use std::collections::HashMap;
use std::sync::Arc;

use setpoint_api::autoscaling::v1::Scale;
use setpoint_api::autoscaling::v2::MetricValueStatus;
use setpoint_api::core::v1::Pod;
use setpoint_api::{MicroTime, Quantity};
use setpoint_quota::{Counted, Footprint};

use super::Autoscaling;
use super::metric::{Fault, Goal, Metric, Reading, Sample, Source};

/// The target as it is now.
pub(super) struct Load<'a> {
    pub(super) scale: &'a Scale,
    pub(super) pods: &'a [Arc<Pod>],
    pub(super) settings: &'a Autoscaling,
    pub(super) now: MicroTime,
}

pub(super) struct Proposal {
    pub(super) replicas: i32,
    pub(super) current: MetricValueStatus,
}

/// Some pods, with what they use and what that is measured against.
#[derive(Clone, Copy, Default)]
struct Tally {
    pods: i128,
    used: i128,
    /// For a utilization their requests. For an average, [`PERCENT`] for each, which makes one formula fit both.
    base: i128,
}

const PERCENT: i128 = 100;

impl Tally {
    fn and(self, other: Self) -> Self {
        Self { pods: self.pods + other.pods, used: self.used + other.used, base: self.base + other.base }
    }

    /// Their utilization, or their average.
    fn level(self) -> Result<i128, Fault> {
        (self.used * PERCENT).checked_div(self.base).ok_or(Fault::ZeroRequests)
    }
}

impl Load<'_> {
    pub(super) fn propose(&self, metric: &Metric, reading: &Reading) -> Result<Proposal, Fault> {
        match (reading, metric.goal) {
            (Reading::PerPod(samples), _) => self.per_pod(metric, samples),
            (Reading::Total(total), Goal::Total(goal)) => self.in_all(*total, goal.into()),
            (Reading::Total(total), goal) => Ok(self.shared_out(*total, goal.level())),
        }
    }

    /// The pods with a sample give the direction. Those without can only shorten the step.
    fn per_pod(&self, metric: &Metric, samples: &HashMap<String, Sample>) -> Result<Proposal, Fault> {
        let [measured, silent, starting] = self.sort(metric, samples)?;
        let (first, goal, size) = (measured.level()?, metric.goal.level(), self.scale.spec.replicas);
        let is_share = matches!(metric.goal, Goal::Utilization(_));
        let direction = first.cmp(&goal);
        let cautious = match direction {
            // The others may be idle.
            Ordering::Greater => measured.and(silent).and(starting),
            // The silent ones may be on target, or use all that they request if that is more.
            Ordering::Less => {
                let level = if is_share { goal.max(PERCENT) } else { goal };
                measured.and(Tally { used: silent.base * level / PERCENT, ..silent })
            }
            Ordering::Equal => measured,
        };
        let level = cautious.level()?;
        let needed = replicas(level.saturating_mul(cautious.pods), goal);
        let replicas = if level.cmp(&goal) != direction || self.tolerates(level, goal) {
            size
        } else if cautious.pods == measured.pods {
            needed
        } else if direction.is_gt() {
            needed.max(size)
        } else {
            needed.min(size)
        };
        let average = quantity(measured.used / measured.pods);
        let is_bytes = matches!(metric.source, Source::Resource { name: "memory", .. }) && average.is_whole();
        let current = MetricValueStatus {
            value: None,
            average_value: Some(if is_bytes { Quantity::from_bytes(average.units()) } else { average }),
            average_utilization: is_share.then(|| i32::try_from(first).unwrap_or(i32::MAX)),
        };
        Ok(Proposal { replicas, current })
    }

    /// The pods with a sample that counts, of which there is at least one; those that lack one; and those starting up.
    fn sort(&self, metric: &Metric, samples: &HashMap<String, Sample>) -> Result<[Tally; 3], Fault> {
        if self.pods.is_empty() {
            return Err(Fault::NoPods);
        }
        let is_cpu = matches!(metric.source, Source::Resource { name: "cpu", .. });
        let [mut measured, mut silent, mut starting] = [Tally::default(); 3];
        for pod in self.pods.iter().filter(|pod| !pod.metadata.is_deleting() && pod.status.phase != "Failed") {
            let (tally, used) = match samples.get(&pod.metadata.name) {
                _ if pod.status.phase == "Pending" => (&mut starting, 0),
                None => (&mut silent, 0),
                Some(sample) if is_cpu && self.is_warming_up(pod, sample) => (&mut starting, 0),
                Some(sample) => (&mut measured, sample.value.into()),
            };
            let base = match (metric.source, metric.goal) {
                (Source::Resource { name, container }, Goal::Utilization(_)) => self.request(pod, name, container)?,
                _ => PERCENT,
            };
            *tally = tally.and(Tally { pods: 1, used, base });
        }
        if measured.pods == 0 { Err(Fault::NoSamples) } else { Ok([measured, silent, starting]) }
    }

    /// Whether a sample of CPU shows the work of starting, and not the load.
    fn is_warming_up(&self, pod: &Pod, sample: &Sample) -> bool {
        let Some((ready, started)) = pod.status.condition("Ready").zip(pod.status.start_time) else { return true };
        let (is_unready, since) = (ready.status == "False", ready.last_transition_time);
        if self.now.since(started) < self.settings.cpu_initialization_period {
            is_unready || MicroTime::from(sample.taken) < MicroTime::from(since) + sample.window
        } else {
            is_unready && since.since(started) < self.settings.initial_readiness_delay
        }
    }

    fn request(&self, pod: &Pod, resource: &str, only: Option<&str>) -> Result<i128, Fault> {
        let missing = |place: String| Fault::NoRequest { resource: resource.into(), place };
        if only.is_none() && pod.spec.resources.as_ref().is_some_and(|own| !own.requests.is_empty()) {
            let footprint = Footprint::of(Counted::of::<Pod>(), pod, self.now.into());
            let amount = footprint.amount(&format!("requests.{resource}"));
            if amount.is_zero() && !pod.is_finished() {
                return Err(missing(format!("Pod {}", pod.metadata.name)));
            }
            return Ok(amount.millis().into());
        }
        let running = pod.spec.containers().iter().chain(pod.spec.init_containers.iter().filter(|it| it.is_sidecar()));
        let requests = running.filter(|container| only.is_none_or(|only| container.name == only)).map(|container| {
            let amount = container.resources.requests.get(resource).map(|amount| i128::from(amount.millis()));
            amount.ok_or_else(|| missing(format!("container {} of Pod {}", container.name, pod.metadata.name)))
        });
        requests.sum()
    }

    /// For a value that falls as ready pods are added, such as a latency.
    fn in_all(&self, total: i128, goal: i128) -> Result<Proposal, Fault> {
        let ready = self.pods.iter().filter(|pod| pod.status.phase == "Running" && pod.is_ready());
        let replicas = match self.scale.spec.replicas {
            0 => replicas(total, goal),
            size if self.tolerates(total, goal) => size,
            _ if self.pods.is_empty() => return Err(Fault::NoPods),
            _ => replicas(ready.map(|_| total).sum(), goal),
        };
        Ok(Proposal { replicas, current: MetricValueStatus { value: Some(quantity(total)), ..Default::default() } })
    }

    /// For work that the pods share, such as a queue.
    fn shared_out(&self, total: i128, goal: i128) -> Proposal {
        let size = self.scale.status.replicas;
        let replicas = if self.tolerates(total, goal * i128::from(size)) { size } else { replicas(total, goal) };
        let average_value = Some(quantity(divide_up(total, size.max(1).into())));
        Proposal { replicas, current: MetricValueStatus { average_value, ..Default::default() } }
    }

    fn tolerates(&self, level: i128, goal: i128) -> bool {
        let tolerance = self.settings.tolerance;
        (1.0 - tolerance..=1.0 + tolerance).contains(&(level as f64 / goal as f64))
    }
}

/// How many replicas carry `load` with at most `goal` each.
fn replicas(load: i128, goal: i128) -> i32 {
    i32::try_from(divide_up(load, goal).max(0)).unwrap_or(i32::MAX)
}

fn divide_up(amount: i128, by: i128) -> i128 {
    amount.div_euclid(by) + i128::from(amount.rem_euclid(by) != 0)
}

fn quantity(millis: i128) -> Quantity {
    Quantity::from_millis(i64::try_from(millis).unwrap_or(if millis < 0 { i64::MIN } else { i64::MAX }))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use serde_json::{Value, json};
    use setpoint_api::autoscaling::v2::MetricSpec;

    use super::super::fixtures::{NOW, cpu, external, pod, pods, samples, scale};
    use super::*;
    use crate::fixtures::{at, object};

    fn propose(spec: Value, size: i32, pods: &[Arc<Pod>], reading: &Reading) -> Result<i32, String> {
        let spec: MetricSpec = object(spec);
        let load = Load { scale: &scale(size), pods, settings: &Autoscaling::default(), now: at(NOW).into() };
        let proposal = load.propose(&Metric::of(&spec).unwrap(), reading);
        proposal.map(|proposal| proposal.replicas).map_err(|fault| fault.to_string())
    }

    #[test]
    fn pods_without_a_sample_that_counts_only_shorten_the_step() {
        let rate = |goal| json!({"type": "Pods", "pods": {"target": {"averageValue": goal}}});
        for (metric, size, states, used, expected) in [
            (cpu(50), 2, "rr", &[100, 100][..], 4),
            (cpu(50), 4, "rrrr", &[10, 20, 30, 20], 2),
            (cpu(50), 2, "rr", &[55, 55], 2),
            (cpu(50), 2, "rr", &[56, 56], 3),
            (cpu(50), 2, "rrdf", &[100, 100, 900, 900], 4),
            // Silent pods are idle on the way up, and busy on the way down.
            (cpu(50), 4, "rrrr", &[200, 200], 8),
            (cpu(50), 4, "rrrr", &[80, 80], 4),
            (cpu(50), 4, "rrrr", &[0, 0, 0], 2),
            (cpu(200), 4, "rrrr", &[0, 0], 2),
            (rate("50m"), 4, "rrrr", &[0, 0, 0], 1),
            // Starting pods are idle on the way up, and left out on the way down.
            (cpu(50), 4, "rrpw", &[100, 100, 900, 900], 4),
            (cpu(50), 4, "rrnw", &[10, 10, 900, 900], 1),
            (rate("50m"), 2, "rw", &[100, 100], 4),
            // A pod that was once ready counts.
            (cpu(50), 2, "ru", &[100, 100], 4),
            // More pods than the size, as in a rollout, do not turn a step down into one up.
            (cpu(50), 2, "rrrrrr", &[20, 20, 20, 20, 20], 2),
        ] {
            let found = propose(metric.clone(), size, &pods(states), &samples(used));
            assert_eq!(found, Ok(expected), "{metric} {states} {used:?}");
        }
        for (states, cause) in [("", "no pods"), ("pw", "did not receive metrics")] {
            assert!(propose(cpu(50), 2, &pods(states), &samples(&[9, 9])).unwrap_err().contains(cause));
        }
    }

    #[test]
    fn utilization_is_a_share_of_what_runs_or_of_the_pods_own_request() {
        let asks = |name: &str, cpu: &str| json!({"name": name, "resources": {"requests": {"cpu": cpu}}});
        let mut sidecar = asks("proxy", "100m");
        sidecar["restartPolicy"] = json!("Always");
        let two = json!({"containers": [asks("main", "100m")], "initContainers": [asks("setup", "9"), sidecar]});
        let source = json!({"name": "cpu", "container": "proxy", "target": {"averageUtilization": 50}});
        let of_proxy = json!({"type": "ContainerResource", "containerResource": source});
        let own = |resource: &str| json!({"containers": [{}], "resources": {"requests": {resource: "400m"}}});
        for (metric, spec, expected) in [
            (cpu(50), two.clone(), Ok(4)),
            (of_proxy, two, Ok(8)),
            (cpu(50), own("cpu"), Ok(2)),
            (cpu(50), own("memory"), Err("missing request for cpu in Pod web-0")),
            (
                cpu(50),
                json!({"containers": [{"name": "a"}]}),
                Err("missing request for cpu in container a of Pod web-0"),
            ),
            (cpu(50), json!({"containers": [asks("main", "0")]}), Err("the pods request none of it")),
        ] {
            let pod = Arc::new(Pod { spec: object(spec.clone()), ..pod(0, 'r') });
            assert_eq!(propose(metric, 1, &[pod], &samples(&[400])), expected.map_err(String::from), "{spec}");
        }
    }

    #[test]
    fn a_total_scales_the_ready_pods_or_is_shared_out() {
        for (field, size, states, total, expected) in [
            ("value", 3, "rru", 20, 4),
            ("value", 3, "rrr", 11, 3),
            ("value", 0, "", 25, 3),
            ("value", 3, "rrr", -5, 0),
            ("averageValue", 3, "", 32, 3),
            ("averageValue", 3, "", 41, 5),
            ("averageValue", 0, "", 1, 1),
            ("averageValue", 0, "", 0, 0),
        ] {
            let found = propose(external(field, "10"), size, &pods(states), &Reading::Total(total * 1000));
            assert_eq!(found, Ok(expected), "{field} {size} {total}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn more_load_never_needs_fewer_replicas(used in any::<[i64; 3]>(), more in 0..i64::MAX, goal in 1..i32::MAX) {
            let needed = |used: &[i64]| propose(cpu(goal), 3, &pods("rrr"), &samples(used)).unwrap();
            prop_assert!(needed(&used) <= needed(&used.map(|each| each.saturating_add(more))));
        }
    }
}
