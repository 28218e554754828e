//! What the planner promises a [`Rule`].

use parking_lot::Mutex;
use setpoint_api::core::v1::ConfigMap;
use setpoint_reconcile::Write;

use super::*;
use crate::hosts::Host;
use crate::planner::BindFailure;
use crate::rule::{Blocked, Change, Check, Progress};

/// Asks for a ConfigMap for each pod, waits for it, and panics over a pod with a poisonous name.
#[derive(Default)]
struct Permits {
    granted: Vec<Key>,
    reserved: Arc<Mutex<i32>>,
}

impl Rule for Permits {
    fn observe(&mut self, update: &Update, changes: &mut Vec<Change>) {
        if update.of::<ConfigMap>().is_some() {
            self.granted.push(update.key.clone());
            changes.push(Change("permit", update.key.clone()));
        }
    }

    fn prepare<'a>(&'a self, pod: &'a Pod) -> Result<Option<Box<dyn Check + 'a>>, Blocked> {
        assert_ne!(pod.metadata.name, "poison");
        Ok(None)
    }

    fn reserve(&mut self, pod: &Pod, _: &Host) -> Vec<Write> {
        *self.reserved.lock() += 1;
        vec![Write::create(ConfigMap { metadata: pod.metadata.clone(), ..ConfigMap::default() })]
    }

    fn progress(&self, pod: &Pod, _: &Host) -> Progress {
        let key = Key::of(pod);
        if self.granted.contains(&key) { Progress::Done } else { Progress::Waiting(vec![Change("permit", key)]) }
    }

    fn release(&mut self, _: &Pod, _: &mut Vec<Change>) {
        *self.reserved.lock() -= 1;
    }
}

/// `a` has been chosen for the only node, and `b` finds it full.
fn reserved() -> (Bench, Arc<Mutex<i32>>) {
    let rule = Permits::default();
    let reserved = Arc::clone(&rule.reserved);
    let mut bench = Bench::with_rules([node("n", json!({}))], vec![Box::new(rule)]);
    let lines = bench.put(pod("a", cpu("2"))).put(pod("b", cpu("2"))).run();
    assert_eq!(lines, ["a => n", "b: 0/1 nodes are available: 1 Insufficient cpu."]);
    (bench, reserved)
}

#[test]
fn a_pod_is_bound_once_the_work_for_it_is_done_and_released_once_that_shows() {
    let (mut bench, reserved) = reserved();
    assert_eq!(bench.prepared().run(), ["a: node n is held for the pod until its claims are bound to volumes"]);
    let permit = ConfigMap { metadata: pod("a", json!({})).metadata, ..ConfigMap::default() };
    assert_eq!(bench.observe(Update::put(permit)).run(), ["a -> n"]);
    assert_eq!((*reserved.lock(), bench.planner.next_wake()), (1, None));
    bench.edit("a", |pod| pod.spec.node_name = "n".into());
    assert_eq!(*reserved.lock(), 0);
}

#[test]
fn work_that_fails_or_takes_too_long_gives_the_room_back() {
    let (mut bench, reservations) = reserved();
    bench.planner.bind_failed(&bench.placements.pop().unwrap(), BindFailure::Unknown("lost".into()), bench.now);
    assert_eq!((bench.run(), *reservations.lock()), (vec!["b => n".into()], 1));

    let (mut bench, reservations) = reserved();
    bench.prepared().run();
    let lines = bench.wait(600_000).run();
    assert_eq!(lines, ["a: the pod's volumes were not ready on node n in 10 minutes", "b => n"]);
    assert_eq!(*reservations.lock(), 1);
}

#[test]
fn a_panic_costs_one_pod_a_rest() {
    let mut bench = Bench::with_rules([node("n", json!({}))], vec![Box::new(Permits::default())]);
    let told = "poison: the scheduler met an internal error; see its log";
    assert_eq!(bench.put(pod("poison", json!({}))).put(pod("sound", json!({}))).run(), [told, "sound => n"]);
    assert_eq!(bench.wait(100).run(), [told]);
    assert_eq!(bench.wait(199).run(), NOTHING);
}
