//! Amounts of resources as integers, and how much of them a pod takes.

use std::collections::BTreeMap;

use setpoint_api::core::v1::{Container, ContainerStatus, Pod};
use setpoint_api::{Map, Quantity};

/// Thousandths of a core, or whole units of anything else. It is wide enough that no sum of quantities overflows,
/// so subtracting a pod from a node's total always undoes adding it.
pub(crate) type Amount = i128;

/// What scores take a container to use if it does not say: a tenth of a core, and 200 MiB.
const PRESUMED: [Amount; 2] = [100, 200 << 20];

/// An amount of each resource. What it does not mention is zero.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Resources {
    pub cpu: Amount,
    pub memory: Amount,
    pub pods: Amount,
    /// Ephemeral storage, huge pages and extended resources.
    pub others: BTreeMap<String, Amount>,
}

impl Resources {
    /// The most that `pod` needs at any one time.
    pub(crate) fn requested_by(pod: &Pod) -> Self {
        Self::peak_of(pod, [0, 0])
    }

    /// The same for CPU and memory, with a guess for each container that requests none, so that such pods spread too.
    pub(crate) fn presumed_of(pod: &Pod) -> [Amount; 2] {
        let peak = Self::peak_of(pod, PRESUMED);
        [peak.cpu, peak.memory]
    }

    fn peak_of(pod: &Pod, [cpu, memory]: [Amount; 2]) -> Self {
        let will_resize = pod.status.condition("PodResizePending").is_none_or(|resize| resize.reason != "Infeasible");
        let of_container = |container: &Container, statuses| {
            let mut requests = Self { cpu, memory, ..Self::default() };
            requests.set(&container.resources.requests);
            requests.during_resize(&container.name, statuses, will_resize)
        };
        // Init containers run one by one, each beside the sidecars that started before it.
        let (mut running, mut peak) = (Self::default(), Self::default());
        for container in &pod.spec.init_containers {
            let mut step = of_container(container, &pod.status.init_container_statuses);
            step.add(&running);
            peak.raise_to(&step);
            if container.is_sidecar() {
                running = step;
            }
        }
        for container in pod.spec.containers() {
            running.add(&of_container(container, &pod.status.container_statuses));
        }
        peak.raise_to(&running);
        if let Some(whole_pod) = &pod.spec.resources {
            peak.set(&whole_pod.requests);
        }
        peak.add(&Self::from(&pod.spec.overhead));
        peak.pods = 1;
        peak
    }

    /// A container holds the larger of its old and new requests, or the old if its node has ruled the new ones out.
    fn during_resize(self, container: &str, statuses: &[ContainerStatus], will_resize: bool) -> Self {
        let Some(status) = statuses.iter().find(|status| status.name == container) else { return self };
        let mut held = Self::from(&status.allocated_resources);
        if let Some(actual) = &status.resources {
            held.raise_to(&Self::from(&actual.requests));
        }
        if will_resize || status.resources.is_none() {
            held.raise_to(&self);
        }
        held
    }

    /// The amount of a resource that has no field of its own.
    pub(crate) fn other(&self, name: &str) -> Amount {
        self.others.get(name).copied().unwrap_or(0)
    }

    pub(crate) fn add(&mut self, more: &Self) {
        self.combine(more, |mine, theirs| mine + theirs);
    }

    pub(crate) fn subtract(&mut self, less: &Self) {
        self.combine(less, |mine, theirs| mine - theirs);
    }

    fn raise_to(&mut self, floor: &Self) {
        self.combine(floor, Amount::max);
    }

    fn combine(&mut self, other: &Self, by: impl Fn(Amount, Amount) -> Amount) {
        self.cpu = by(self.cpu, other.cpu);
        self.memory = by(self.memory, other.memory);
        self.pods = by(self.pods, other.pods);
        for (name, &amount) in &other.others {
            self.set_other(name, by(self.other(name), amount));
        }
    }

    fn set(&mut self, list: &Map<Quantity>) {
        for (name, quantity) in list {
            let amount = Amount::from(if name == "cpu" { quantity.millis() } else { quantity.units() }.max(0));
            match name.as_str() {
                "cpu" => self.cpu = amount,
                "memory" => self.memory = amount,
                "pods" => self.pods = amount,
                _ => self.set_other(name, amount),
            }
        }
    }

    fn set_other(&mut self, name: &str, amount: Amount) {
        if amount == 0 {
            self.others.remove(name);
        } else {
            self.others.insert(name.into(), amount);
        }
    }
}

impl From<&Map<Quantity>> for Resources {
    fn from(list: &Map<Quantity>) -> Self {
        let mut resources = Self::default();
        resources.set(list);
        resources
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};
    use setpoint_api::json::from_value;

    use super::*;

    fn asking(cpu: &str) -> Value {
        json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
    }

    fn sidecar(cpu: &str) -> Value {
        json!({"restartPolicy": "Always", "resources": {"requests": {"cpu": cpu}}})
    }

    #[test]
    fn a_pod_requests_the_most_it_needs_at_one_time() {
        let one = [asking("1")];
        for (rule, spec, millis) in [
            ("containers add up", json!({"containers": [asking("1"), asking("250m")]}), 1250),
            ("init containers do not", json!({"initContainers": [asking("2"), asking("3")], "containers": one}), 3000),
            ("a sidecar stays", json!({"initContainers": [sidecar("2")], "containers": one}), 3000),
            ("init after a sidecar", json!({"initContainers": [sidecar("2"), asking("4")], "containers": one}), 6000),
            ("init before a sidecar", json!({"initContainers": [asking("4"), sidecar("2")], "containers": one}), 4000),
            ("overhead adds", json!({"overhead": {"cpu": "100m"}, "containers": one}), 1100),
            ("the pod's own request wins", json!({"resources": {"requests": {"cpu": "5"}}, "containers": one}), 5000),
            ("for what it names", json!({"resources": {"requests": {"memory": "1Gi"}}, "containers": one}), 1000),
        ] {
            assert_eq!(Resources::requested_by(&from_value(json!({"spec": spec})).unwrap()).cpu, millis, "{rule}");
        }
    }

    #[test]
    fn a_container_that_is_being_resized_counts_at_the_most_that_it_may_hold() {
        for (wanted, pending, millis) in [("1", "", 2000), ("3", "Deferred", 3000), ("99", "Infeasible", 2000)] {
            let status = json!({
                "conditions": [{"type": "PodResizePending", "reason": pending}],
                "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "2"}}}],
            });
            let pod = from_value(json!({"spec": {"containers": [asking(wanted)]}, "status": status})).unwrap();
            assert_eq!(Resources::requested_by(&pod).cpu, millis, "{wanted}");
        }
    }

    #[test]
    fn only_a_request_that_is_left_out_is_guessed() {
        let pod = from_value(json!({"spec": {"containers": [asking("0"), {}]}})).unwrap();
        assert_eq!(Resources::presumed_of(&pod), [100, 400 << 20]);
    }

    #[test]
    fn subtracting_undoes_adding_even_for_the_largest_quantities() {
        let list: Map<Quantity> = ["cpu", "example.com/gpu"].map(|name| (name.into(), "8E".parse().unwrap())).into();
        let (huge, mut total) = (Resources::from(&list), Resources::default());
        (0..3).for_each(|_| total.add(&huge));
        (0..3).for_each(|_| total.subtract(&huge));
        assert_eq!(total, Resources::default());
    }
}
