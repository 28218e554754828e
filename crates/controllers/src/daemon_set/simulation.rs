//! Whole rollouts in seeded orders of events. A turn's writes arrive in any order or not at all, and users change their
//! minds; the strategy's promises are checked after every step.

use fastrand::Rng;
use serde_json::json;
use setpoint_api::core::v1::Pod;

use super::Seen;
use super::blueprint::node_of;
use super::world::{BROKEN, World, image, rolling};
use crate::replica_set::fixtures::with;

const SEEDS: u64 = 60;
const STEPS: usize = 400;

/// Worked out here from the spec, and not by the code under test.
fn check(world: &World, surge: usize, unavailable: usize, seed: u64) {
    let ready_by = world.now.plus_seconds((-world.set.spec.min_ready_seconds).into());
    let is_available = |pod: &Pod| pod.status.condition("Ready").is_some_and(|it| it.last_transition_time <= ready_by);
    let (mut doubled, mut unserved) = (0, 0);
    for node in &world.seen.nodes {
        let here = Vec::from_iter(world.seen.pods.iter().filter(|pod| node_of(pod) == node.metadata.name));
        let live = Vec::from_iter(here.iter().filter(|pod| !pod.metadata.is_deleting()));
        assert!(if surge == 0 { here.len() <= 1 } else { live.len() <= 2 }, "seed {seed}: a node has too many pods");
        doubled += usize::from(live.len() > 1);
        unserved += usize::from(!live.iter().any(|pod| is_available(pod)));
    }
    assert!(doubled <= surge, "seed {seed}: {doubled} nodes have two pods");
    assert!(unserved <= unavailable, "seed {seed}: {unserved} nodes have no available pod");
}

fn simulate(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let (nodes, limit, history) = (rng.usize(1..8), rng.usize(1..4), rng.usize(0..3));
    let (surge, unavailable) = if rng.bool() { (limit, 0) } else { (0, limit) };
    let mut world = World::new(nodes, &rolling(surge, unavailable));
    let spec = json!({"minReadySeconds": rng.i32(0..2) * 3, "revisionHistoryLimit": history});
    world.set = with(&world.set, &json!({ "spec": spec }));
    world.settle().wait(10);

    let mut unsent = Vec::new();
    for _ in 0..STEPS {
        match rng.u8(..100) {
            0..4 => _ = world.set_image(rng.choice(["app:1", "app:2", "app:3", BROKEN]).unwrap()),
            4..8 => unsent.clear(),
            8..16 => _ = world.wait(1),
            16..60 if unsent.is_empty() => unsent.extend(world.decide().writes().cloned()),
            16..60 => world.apply(&unsent.swap_remove(rng.usize(..unsent.len()))),
            _ => _ = rng.choice(0..world.seen.pods.len()).map(|index| world.run_pod(index)),
        }
        check(&world, surge, unavailable, seed);
    }

    world.set_image("app:9");
    for _ in 0..=nodes {
        check(world.settle(), surge, unavailable, seed);
        world.wait(3);
    }
    let Seen { pods, revisions, .. } = &world.settle().seen;
    assert_eq!(Vec::from_iter(pods.iter().map(|pod| image(pod))), vec!["app:9"; nodes], "seed {seed}");
    assert!(revisions.len() <= history + 1, "seed {seed}");
}

#[test]
fn rollouts_keep_their_bounds_at_every_step_and_then_converge() {
    (0..SEEDS).for_each(simulate);
}
