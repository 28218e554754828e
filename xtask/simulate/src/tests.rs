//! The run catches what is planted, and repeats itself.

use clap::ValueEnum;

use crate::checks::Invariant;
use crate::network::Plant;
use crate::run::Plan;
use crate::user::Workload;

/// Which invariant a plant breaks, and under which workload it does so soonest.
fn expectation(plant: Plant) -> (Invariant, Workload) {
    match plant {
        Plant::WideSurge => (Invariant::Surge, Workload::Deployment),
        Plant::HastyShrink => (Invariant::Availability, Workload::Deployment),
        Plant::ForgottenCreate => (Invariant::Replicas, Workload::ReplicaSet),
        Plant::ForcedDelete => (Invariant::Ordinals, Workload::StatefulSet),
        Plant::NoOrder => (Invariant::Order, Workload::StatefulSet),
        Plant::LargeNodes | Plant::NoPorts => (Invariant::Room, Workload::ReplicaSet),
        Plant::TrustedCache => (Invariant::Garbage, Workload::Deployment),
        Plant::OneVolume => (Invariant::Volumes, Workload::StatefulSet),
        Plant::WrongCount => (Invariant::Jobs, Workload::Job),
        Plant::FrozenEndpoints => (Invariant::Convergence, Workload::ReplicaSet),
        Plant::UnstableStatus => (Invariant::Silence, Workload::Deployment),
    }
}

/// No seed is named, since any change to the product changes what a seed does.
#[test]
fn each_planted_bug_breaks_its_invariant() {
    let catch = |plant| {
        let (invariant, workload) = expectation(plant);
        let broken = |seed| Plan { seed, workloads: vec![workload], plant: Some(plant) }.run().violation;
        assert!((1..=20).filter_map(broken).any(|found| found.invariant == invariant), "{plant:?} was not caught");
    };
    std::thread::scope(|scope| {
        Plant::value_variants().iter().for_each(|&plant| drop(scope.spawn(move || catch(plant))))
    });
}

#[test]
fn a_seed_repeats_its_history_and_another_does_not() {
    let run = |seed| Plan { seed, workloads: Workload::value_variants().to_vec(), plant: None }.run();
    let (mut first, mut other) = (run(1), run(2));
    first.compare(&run(1));
    assert_eq!(first.violation.as_ref().map(|violation| &violation.message), None);
    other.compare(&first);
    assert_eq!(other.violation.map(|violation| violation.invariant), Some(Invariant::Replay));
}
