//! Whole rollouts in seeded orders of events. Decisions go stale before they are sent, controllers crash between
//! writes, and users change their minds; the strategy's promises are checked after every step.

use std::collections::BTreeSet;

use fastrand::Rng;
use serde_json::json;
use setpoint_api::core::v1::Pod;

use super::world::{Actor, BROKEN, World};
use crate::replica_set::size;

const SEEDS: u64 = 60;
const STEPS: usize = 600;

/// Worked out here from the spec, and not by the code under test.
#[derive(Clone, Copy)]
struct Promises {
    seed: u64,
    most: i32,
    least_available: i32,
    one_version: bool,
}

impl Promises {
    fn check(self, world: &World) {
        let count = |holds: &dyn Fn(&Pod) -> bool| {
            i32::try_from(world.pods.values().filter(|pod| !pod.metadata.is_deleting() && holds(pod)).count()).unwrap()
        };
        let ready_by = world.now.plus_seconds((-world.deployment.spec.min_ready_seconds).into());
        let available =
            count(&|pod| pod.status.condition("Ready").is_some_and(|it| it.last_transition_time <= ready_by));
        let versions: BTreeSet<_> = world.pods.values().map(|pod| &pod.spec.containers()[0].image).collect();
        let templates: BTreeSet<_> =
            world.sets.values().map(|set| &set.spec.template.spec.containers()[0].image).collect();
        for (holds, fault) in [
            (world.sets.values().map(|set| size(set)).sum::<i32>() <= self.most, "the sets are too large"),
            (count(&|_| true) <= self.most, "there are too many pods"),
            (available >= self.least_available, "too few pods are available"),
            (!self.one_version || versions.len() <= 1, "two versions run"),
            (templates.len() == world.sets.len(), "a template has two sets"),
        ] {
            assert!(
                holds,
                "seed {}: {fault}: {} after {:#?}",
                self.seed,
                world.sizes(),
                world.writes.last_chunk::<12>()
            );
        }
    }
}

fn simulate(seed: u64, scales: bool) {
    let mut rng = Rng::with_seed(seed);
    let (replicas, surge, recreates) = (rng.i32(1..9), rng.i32(0..4), rng.u8(..4) == 0);
    let unavailable = rng.i32(i32::from(surge == 0)..4);
    let strategy = json!({
        "type": if recreates { "Recreate" } else { "RollingUpdate" },
        "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable},
    });
    let (surge, unavailable) = if recreates { (0, replicas) } else { (surge, unavailable) };
    let (min_ready, history) = (rng.i32(0..2) * 3, rng.usize(0..3));
    let spec = json!({"strategy": strategy, "minReadySeconds": min_ready, "revisionHistoryLimit": history});
    let mut world = World::new(replicas, &spec);
    world.settle().now = world.now.plus_seconds(10);
    let mut promises =
        Promises { seed, most: replicas + surge, least_available: replicas - unavailable, one_version: recreates };

    for _ in 0..STEPS {
        let actors = world.actors();
        match rng.u8(..100) {
            0..2 => _ = world.set_image(rng.choice(["app:1", "app:2", "app:3", BROKEN]).unwrap()),
            2 => _ = world.pause(rng.u8(..3) == 0),
            3 if scales => {
                let replicas = rng.i32(0..9);
                // Sets that are resized at once act in any order, so for a moment old and new pods can add up.
                promises = Promises { most: promises.most + replicas, least_available: 0, ..promises };
                world.scale(replicas);
            }
            4..7 => world.unsent.clear(),
            7..12 => world.now = world.now.plus_seconds(1),
            12..35 => _ = world.step(&Actor::Deployment),
            35..75 => _ = world.step(&actors[rng.usize(..=world.sets.len())]),
            _ => _ = world.step(&actors[rng.usize(..actors.len())]),
        }
        promises.check(&world);
    }

    world.set_image("app:9").pause(false);
    for _ in 0..20 {
        world.settle_with(|_| true, |world| promises.check(world)).now = world.now.plus_seconds(3);
    }
    let (wanted, status) = (world.deployment.spec.replicas.unwrap(), &world.deployment.status);
    let counts = [status.replicas, status.updated_replicas, status.available_replicas, world.pods.len() as i32];
    assert_eq!(counts, [wanted; 4], "seed {seed}: {}", world.sizes());
    assert!(status.conditions.iter().any(|it| it.reason == "NewReplicaSetAvailable"), "seed {seed}: {status:?}");
    assert!(world.sets.len() <= history + 1, "seed {seed}: {}", world.sizes());
}

#[test]
fn rollouts_keep_their_bounds_at_every_step_and_then_converge() {
    (0..SEEDS).for_each(|seed| simulate(seed, false));
}

#[test]
fn rollouts_that_are_scaled_on_the_way_converge() {
    (0..SEEDS).for_each(|seed| simulate(seed, true));
}
