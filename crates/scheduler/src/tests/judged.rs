//! Seeded histories with every rule about other pods, in which the [`Oracle`] judges each decision, and each wait.

use fastrand::Rng;
use setpoint_api::core::v1::Namespace;

use super::oracle::Oracle;
use super::*;
use crate::planner::BindFailure;

const NAMESPACES: [&str; 2] = ["shop", "bank"];

fn pick<'a>(rng: &mut Rng, among: &[&'a str]) -> &'a str {
    among[rng.usize(..among.len())]
}

fn some(rng: &mut Rng, make: fn(&mut Rng) -> Value) -> Value {
    let count = rng.usize(..7).saturating_sub(4);
    (0..count).map(|_| make(rng)).collect()
}

fn selector(rng: &mut Rng) -> Value {
    let (app, other) = (pick(rng, &["a", "b", "c"]), pick(rng, &["a", "b"]));
    match pick(rng, &["", "", "In", "NotIn"]) {
        "" => json!({"matchLabels": {"app": app}}),
        operator => json!({"matchExpressions": [{"key": "app", "operator": operator, "values": [app, other]}]}),
    }
}

fn term(rng: &mut Rng) -> Value {
    let mut term = json!({"labelSelector": selector(rng), "topologyKey": pick(rng, &["zone", HOSTNAME])});
    match rng.u8(..6) {
        0 => term["namespaces"] = json!(["bank"]),
        1 => term["namespaceSelector"] = json!({}),
        2 => term["namespaceSelector"] = json!({"matchLabels": {"team": "red"}}),
        _ => {}
    }
    term
}

fn constraint(rng: &mut Rng) -> Value {
    json!({
        "labelSelector": selector(rng),
        "topologyKey": pick(rng, &["zone", HOSTNAME]),
        "whenUnsatisfiable": "DoNotSchedule",
        "maxSkew": rng.u8(1..3),
        "minDomains": rng.u8(1..4),
        "nodeAffinityPolicy": pick(rng, &["Honor", "Ignore"]),
        "nodeTaintsPolicy": pick(rng, &["Honor", "Ignore"]),
    })
}

fn any_pod(rng: &mut Rng, name: &str) -> Pod {
    let mut spec = cpu(pick(rng, &["1", "1", "2"]));
    spec["affinity"] =
        json!({"podAffinity": {REQUIRED: some(rng, term)}, "podAntiAffinity": {REQUIRED: some(rng, term)}});
    spec["topologySpreadConstraints"] = some(rng, constraint);
    spec["priority"] = json!(rng.u8(..3));
    spec["preemptionPolicy"] = json!(pick(rng, &["Never", "PreemptLowerPriority"]));
    spec["nodeSelector"] = if rng.u8(..4) == 0 { json!({"disk": "ssd"}) } else { json!({}) };
    let mut pod = labelled(name, pick(rng, &["a", "b", "c"]), spec);
    pod.metadata.namespace = NAMESPACES[usize::from(rng.u8(..4) == 0)].into();
    pod
}

fn any_node(rng: &mut Rng, name: &str) -> Node {
    let (label, domain) = (pick(rng, &["zone", "zone", "zone", "rack"]), pick(rng, &["x", "y", "z"]));
    let labels = json!({label: domain, "disk": pick(rng, &["ssd", "hdd"])});
    let taints = if rng.u8(..6) == 0 { json!([{"key": "k", "effect": "NoSchedule"}]) } else { json!([]) };
    node(name, json!({"labels": labels, "spec": {"taints": taints}, "room": {"cpu": "4"}}))
}

struct Trial {
    seed: u64,
    bench: Bench,
    oracle: Oracle,
}

impl Trial {
    fn change_something(&mut self, rng: &mut Rng, turn: u32) {
        let (node, namespace) = (format!("n{}", rng.u8(..5)), pick(rng, &NAMESPACES));
        let known = rng.choice(self.bench.pods.values()).map(|pod| Pod::clone(pod));
        match (rng.u8(..14), known) {
            (0 | 1, _) => {
                let made = any_node(rng, &node);
                self.bench.put_node(made.clone());
                self.oracle.nodes.insert(node, made);
            }
            (2, _) if rng.bool() => {
                self.bench.delete_node(&node);
                self.oracle.nodes.remove(&node);
            }
            (2, _) => {
                let metadata = json!({"name": namespace, "labels": {"team": pick(rng, &["red", "blue"])}});
                let made: Namespace = from_value(json!({"metadata": metadata})).unwrap();
                self.oracle.namespaces.insert(namespace.into(), made.metadata.labels.clone());
                self.bench.observe(Update::put(made));
            }
            (3 | 4, Some(pod)) => self.delete(&pod),
            (5, Some(mut pod)) => {
                pod.metadata.labels.insert("app".into(), pick(rng, &["a", "b", "c"]).into());
                self.put(pod);
            }
            (6, Some(pod)) => self.terminate(pod),
            (7..10, _) => self.answer(rng.u8(..4) == 0),
            _ => self.put(any_pod(rng, &format!("p{turn}"))),
        }
    }

    fn put(&mut self, mut pod: Pod) {
        self.bench.put(pod.clone());
        if let Some(known) = self.oracle.pods.get(&pod.metadata.name) {
            pod.spec.node_name = known.spec.node_name.clone();
        }
        self.oracle.pods.insert(pod.metadata.name.clone(), pod);
    }

    fn terminate(&mut self, mut pod: Pod) {
        if pod.spec.node_name.is_empty() {
            return self.delete(&pod);
        }
        pod.metadata.deletion_timestamp = Some(Default::default());
        self.put(pod);
    }

    fn delete(&mut self, pod: &Pod) {
        self.bench.pods.remove(&Key::of(pod));
        self.bench.observe(Update::gone::<Pod>(Key::of(pod)));
        self.oracle.pods.remove(&pod.metadata.name);
    }

    /// Lets a binding show, or refuses it.
    fn answer(&mut self, refuse: bool) {
        let Some(placement) = self.bench.placements.pop() else { return };
        let Some(pod) = self.oracle.pods.get_mut(&placement.pod.metadata.name) else { return };
        if refuse {
            pod.spec.node_name.clear();
            self.bench.planner.bind_failed(&placement, BindFailure::Refused("denied".into()), self.bench.now);
        } else {
            self.bench.put(pod.clone());
        }
    }

    /// The pods that room is held for on `node`, against `pod`.
    fn held(&self, pod: &Pod, node: &str) -> Vec<String> {
        let is_nominated = |other: &Pod| {
            let verdict = self.bench.planner.verdict(&Key::of(other), other);
            verdict.is_some_and(|verdict| verdict.nominated.as_deref() == Some(node))
        };
        let ahead = self.oracle.pods.values().filter(|other| {
            other.metadata.name != pod.metadata.name && other.spec.priority >= pod.spec.priority && is_nominated(other)
        });
        ahead.map(|other| other.metadata.name.clone()).collect()
    }

    /// Takes every step there is. A pod is bound only where it fits, and preempts only lesser pods that are in its way.
    fn decide(&mut self) -> usize {
        let mut preemptions = 0;
        while let Some(line) = self.bench.step() {
            let context = format!("seed {}: {line}", self.seed);
            if let Some((name, node)) = line.split_once(" -> ") {
                let pod = &self.oracle.pods[name];
                assert!(self.oracle.admits(pod, node, &self.held(pod, node), |_| false), "{context}");
                self.oracle.pods.get_mut(name).unwrap().spec.node_name = node.into();
            } else if let Some(Preemption { pod, node, victims, .. }) = self.bench.preemptions.pop() {
                let is_lesser = |other: &Pod| other.spec.node_name == node && other.spec.priority < pod.spec.priority;
                let is_victim = |other: &Pod| victims.iter().any(|victim| victim.metadata.name == other.metadata.name);
                let fits_without =
                    |gone: &dyn Fn(&Pod) -> bool| self.oracle.admits(&pod, &node, &self.held(&pod, &node), gone);
                let is_terminating = |other: &Pod| is_lesser(other) && other.metadata.is_deleting();
                assert!(fits_without(&|other| is_victim(other) || is_terminating(other)), "{context}");
                for needed in victims.iter().map(|victim| &self.oracle.pods[&victim.metadata.name]) {
                    assert!(
                        is_lesser(needed) && !fits_without(&|other| is_victim(other) && other != needed),
                        "{context}"
                    );
                }
                victims.iter().for_each(|victim| self.terminate(Pod::clone(&self.bench.pods[&Key::of(&**victim)])));
                preemptions += 1;
            }
        }
        preemptions
    }

    fn assert_nobody_is_forgotten(&self) {
        for pod in self.oracle.pods.values().filter(|pod| pod.spec.node_name.is_empty()) {
            let verdict = self.bench.planner.verdict(&Key::of(pod), pod).unwrap();
            let may_preempt = pod.spec.preemption_policy.as_deref() != Some("Never") && verdict.nominated.is_none();
            for node in self.oracle.nodes.keys() {
                let is_lesser = |other: &Pod| other.spec.node_name == *node && other.spec.priority < pod.spec.priority;
                let (held, context) = (self.held(pod, node), format!("seed {}: {}", self.seed, pod.metadata.name));
                assert!(!self.oracle.admits(pod, node, &held, |_| false), "{context} fits on {node}");
                let could_preempt = may_preempt && self.oracle.admits(pod, node, &held, is_lesser);
                assert!(!could_preempt, "{context} could preempt on {node}");
            }
        }
    }
}

#[test]
fn each_decision_is_one_that_the_plain_rules_allow_and_no_pod_waits_that_need_not() {
    let mut preemptions = 0;
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let mut trial = Trial { seed, bench: Bench::with([]), oracle: Oracle::default() };
        for turn in 0..80 {
            (0..rng.u8(1..3)).for_each(|each| trial.change_something(&mut rng, turn * 2 + u32::from(each)));
            preemptions += trial.decide();
            // A review would hide a wake that was missed.
            while let Some(wake) = trial.bench.planner.next_wake_without_review() {
                trial.bench.now = trial.bench.now.max(wake);
                preemptions += trial.decide();
            }
            trial.assert_nobody_is_forgotten();
        }
    }
    assert!(preemptions > 40, "{preemptions}");
}
