//! Seeded histories against a model of the server, with a lagging cache, refusals and lost replies.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use setpoint_api::meta::v1::ObjectMeta;

use super::*;
use crate::planner::BindFailure;

const NODES: [&str; 3] = ["x", "y", "z"];
const CORES: i64 = 4;

struct World {
    bench: Bench,
    /// What the server holds.
    stored: BTreeMap<String, Pod>,
    /// The changes that the planner has yet to see.
    unseen: VecDeque<(String, Option<Pod>)>,
}

fn cores(pod: &Pod) -> i64 {
    pod.spec.containers()[0].resources.requests["cpu"].units()
}

impl World {
    fn store(&mut self, name: String, pod: Option<Pod>) {
        match &pod {
            Some(pod) => self.stored.insert(name.clone(), pod.clone()),
            None => self.stored.remove(&name),
        };
        self.unseen.push_back((name, pod));
    }

    fn show_one(&mut self) {
        match self.unseen.pop_front() {
            Some((_, Some(pod))) => self.bench.put(pod),
            Some((name, None)) => self.bench.delete(&name),
            None => return,
        };
    }

    /// Answers one binding. With `luck` 0 it is refused, with 1 it is lost, and with 2 its reply is lost.
    fn answer(&mut self, position: usize, luck: u8) {
        let placement = self.bench.placements.swap_remove(position);
        let name = placement.pod.metadata.name.clone();
        let open = |pod: &&Pod| pod.metadata.uid == placement.pod.metadata.uid && pod.spec.node_name.is_empty();
        let failure = match (self.stored.get(&name).filter(open).cloned(), luck) {
            (_, 0) => BindFailure::Refused("denied".into()),
            (_, 1) => BindFailure::Unknown("lost".into()),
            (None, _) => BindFailure::Overtaken,
            (Some(mut pod), _) => {
                pod.spec.node_name = placement.node.clone();
                self.store(name, Some(pod));
                if luck != 2 {
                    return;
                }
                BindFailure::Unknown("lost".into())
            }
        };
        self.bench.planner.bind_failed(&placement, failure, self.bench.now);
    }

    /// Carries out a preemption, or fails before it has begun.
    fn preempt(&mut self, fails: bool) {
        let Some(preemption) = self.bench.preemptions.pop() else { return };
        if fails {
            return self.bench.planner.preemption_failed(&preemption, 0, self.bench.now);
        }
        for ObjectMeta { name, uid, .. } in preemption.victims.iter().map(|victim| &victim.metadata) {
            if self.stored.get(name).is_some_and(|pod| pod.metadata.uid == *uid) {
                self.store(name.clone(), None);
            }
        }
    }

    fn free(&self, node: &str) -> i64 {
        CORES - self.stored.values().filter(|pod| pod.spec.node_name == node).map(cores).sum::<i64>()
    }
}

#[test]
fn no_node_is_ever_overcommitted_and_in_the_end_no_pod_that_fits_is_pending() {
    for seed in 0..200 {
        let mut rng = Rng::with_seed(seed);
        let bench = Bench::with(NODES.map(|name| node(name, json!({"room": {"cpu": CORES.to_string()}}))));
        let mut world = World { bench, stored: BTreeMap::new(), unseen: VecDeque::new() };
        for turn in 0..300 {
            let (name, asked) = (format!("p{}", rng.u8(..12)), world.bench.placements.len());
            match rng.u8(..11) {
                0 | 1 if !world.stored.contains_key(&name) => {
                    let mut pod = pod(&name, cpu(&rng.u8(1..4).to_string()));
                    (pod.metadata.uid, pod.spec.priority) = (turn.to_string(), Some(rng.i32(0..3)));
                    world.store(name, Some(pod));
                }
                2 => world.store(name, None),
                3..6 => world.show_one(),
                6 | 7 if asked > 0 => world.answer(rng.usize(..asked), rng.u8(..6)),
                8 => world.preempt(rng.u8(..3) == 0),
                _ => drop(world.bench.wait(rng.u64(..300)).run()),
            }
            assert!(NODES.iter().all(|node| world.free(node) >= 0), "seed {seed}, turn {turn}");
        }
        for _ in 0..10 {
            while !world.bench.preemptions.is_empty() {
                world.preempt(false);
            }
            while !world.bench.placements.is_empty() {
                world.answer(0, u8::MAX);
            }
            while !world.unseen.is_empty() {
                world.show_one();
            }
            world.bench.wait(10_000).run();
        }
        for pending in world.stored.values().filter(|pod| pod.spec.node_name.is_empty()) {
            assert!(NODES.iter().all(|node| (0..cores(pending)).contains(&world.free(node))), "seed {seed}");
        }
        assert_eq!(world.bench.planner.next_wake(), None, "seed {seed}");
    }
}
