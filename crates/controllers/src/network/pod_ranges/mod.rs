//! Gives each node a range of addresses for its pods, in each IP family.
//!
//! The nodes are the record of who has what. A range that was offered to a node stays set aside until the node is seen
//! with ranges or is gone, whatever the reply was. Its ranges cannot change, so after that no late write can land.

mod pool;

use std::collections::BTreeMap;
use std::sync::Arc;

use ipnet::IpNet;
use parking_lot::Mutex;
pub use pool::PodRange;
use pool::Pool;
use serde_json::json;
use setpoint_api::core::v1::Node;
use setpoint_api::networking::v1::ServiceCIDR;
use setpoint_reconcile::{Decision, Key, Note, Patch, Write};

use super::{Networking, parse_ranges};
use crate::Context;

pub(crate) async fn run(context: Context) {
    if context.config.networking.pod_ranges.is_empty() {
        return;
    }
    let driver = context.driver_signing("node-controller", "cidrAllocator");
    let (nodes, services) = (context.caches.of::<Node>(), context.caches.of::<ServiceCIDR>());
    let ledger = Arc::new(Mutex::new(Ledger::new(&context.config.networking)));
    let (shared, queue) = (Arc::clone(&ledger), driver.queue().clone());
    nodes.on_change(move |before, after| {
        shared.lock().observe(before.map(Arc::as_ref), after).into_iter().for_each(|key| queue.add(key));
    });
    let (shared, queue) = (Arc::clone(&ledger), driver.queue().clone());
    services.on_change(move |before, after| {
        let [before, after] = [before, after].map(|range| range.map_or(&[][..], |range| &range.spec.cidrs));
        shared.lock().exchange(parse_ranges(before), parse_ranges(after)).into_iter().for_each(|key| queue.add(key));
    });
    tokio::join!(nodes.synced(), services.synced());
    driver.run(move |key, _| ledger.lock().decide(key)).await;
}

/// Decisions read this alone, and not the cache that feeds it, so they never see a node before its ranges are held.
struct Ledger {
    pools: Vec<Pool>,
    /// The nodes that have no ranges yet.
    lacking: BTreeMap<Key, Lacking>,
}

struct Lacking {
    node: Arc<Node>,
    offered: Vec<IpNet>,
    /// It has found no room, and an Event has said so.
    is_waiting: bool,
}

impl Ledger {
    fn new(settings: &Networking) -> Self {
        let mut ledger =
            Self { pools: settings.pod_ranges.iter().copied().map(Pool::new).collect(), lacking: BTreeMap::new() };
        ledger.exchange([], settings.service_ranges.iter().copied());
        ledger
    }

    /// Takes in a change to a node, and returns the nodes that are due a turn.
    fn observe(&mut self, before: Option<&Node>, after: Option<&Arc<Node>>) -> Vec<Key> {
        let [had, has] = [before, after.map(Arc::as_ref)].map(|node| node.map(|node| node.spec.pod_cidrs.as_slice()));
        let Some(node) = after.map(Arc::as_ref).or(before).filter(|_| had != has) else { return Vec::new() };
        let key = Key::of(node);
        let offered = self.lacking.remove(&key).map(|lacking| lacking.offered).unwrap_or_default();
        let given_up = parse_ranges(had.unwrap_or_default()).chain(offered);
        let mut due = self.exchange(given_up, parse_ranges(has.unwrap_or_default()));
        if let Some(node) = after.filter(|node| node.spec.pod_cidrs.is_empty() && !node.metadata.is_deleting()) {
            self.lacking
                .insert(key.clone(), Lacking { node: Arc::clone(node), offered: Vec::new(), is_waiting: false });
            due.push(key);
        }
        due
    }

    /// Returns the nodes for which that may have made room.
    fn exchange(&mut self, old: impl IntoIterator<Item = IpNet>, new: impl IntoIterator<Item = IpNet>) -> Vec<Key> {
        new.into_iter().for_each(|range| self.pools.iter_mut().for_each(|pool| pool.hold(range)));
        let mut has_room = false;
        old.into_iter().for_each(|range| self.pools.iter_mut().for_each(|pool| has_room |= pool.release(range)));
        if !has_room {
            return Vec::new();
        }
        self.lacking.iter().filter(|(_, lacking)| lacking.is_waiting).map(|(key, _)| key.clone()).collect()
    }

    fn decide(&mut self, key: &Key) -> Decision {
        let Some(Lacking { node, offered, is_waiting }) = self.lacking.get_mut(key) else { return Decision::default() };
        let note = |reason: &'static str, why: &str| {
            Note::normal(&**node, reason, format!("Node {key} status is now: {reason}: {why}"))
        };
        if offered.is_empty() {
            let found: Result<_, IpNet> = self.pools.iter_mut().map(|pool| pool.find().ok_or(pool.whole())).collect();
            let was_waiting = std::mem::replace(is_waiting, found.is_err());
            *offered = match found {
                Ok(parts) => parts,
                Err(_) if was_waiting => return Decision::default(),
                Err(full) => {
                    return Decision::default().note(note("CIDRNotAvailable", &format!("all of {full} is in use")));
                }
            };
            self.pools.iter_mut().zip(&*offered).for_each(|(pool, part)| pool.take(*part));
        }
        let ranges = Vec::from_iter(offered.iter().map(IpNet::to_string));
        let patch =
            json!({"metadata": {"uid": node.metadata.uid}, "spec": {"podCIDR": ranges.first(), "podCIDRs": ranges}});
        Decision::new([Write::patch(&**node, Patch::Merge(patch)).on_failure(note("CIDRAssignmentFailed", ""))])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{bodies, object};

    fn ledger(pods: &[(&str, u8)], services: &[&str]) -> Ledger {
        let pod_ranges = pods.iter().map(|(whole, mask)| PodRange::new(whole.parse().unwrap(), *mask).unwrap());
        let service_ranges = services.iter().map(|range| range.parse().unwrap()).collect();
        Ledger::new(&Networking { pod_ranges: pod_ranges.collect(), service_ranges, ..Networking::default() })
    }

    fn node(name: &str, ranges: &[&str]) -> Arc<Node> {
        Arc::new(object(json!({"metadata": {"name": name, "uid": name}, "spec": {"podCIDRs": ranges}})))
    }

    /// The ranges that a turn offers, or the reason of its Event.
    fn turn(ledger: &mut Ledger, name: &str) -> String {
        let decision = ledger.decide(&Key::cluster(name));
        let offers = bodies(&decision).into_iter().flat_map(|it| it["spec"]["podCIDRs"].as_array().unwrap().clone());
        let offers = offers.map(|range| range.as_str().unwrap().to_owned());
        Vec::from_iter(offers.chain(decision.notes().iter().map(|note| note.reason.into()))).join(" ")
    }

    fn join(ledger: &mut Ledger, name: &str) -> String {
        assert_eq!(ledger.observe(None, Some(&node(name, &[]))), [Key::cluster(name)]);
        turn(ledger, name)
    }

    #[test]
    fn a_node_gets_a_part_of_each_range_that_no_node_or_service_has() {
        let mut ledger = ledger(&[("fd00::/48", 64), ("10.0.0.0/16", 24)], &["10.0.0.0/23"]);
        assert_eq!(ledger.observe(None, Some(&node("old", &["fd00::/64", "10.0.2.0/24"]))), []);
        assert_eq!(turn(&mut ledger, "old"), "");
        assert_eq!(join(&mut ledger, "new"), "fd00:0:0:1::/64 10.0.3.0/24");
        assert_eq!(bodies(&ledger.decide(&Key::cluster("new")))[0]["metadata"], json!({"uid": "new"}));
    }

    #[test]
    fn an_offer_stands_until_its_outcome_is_seen() {
        let mut ledger = ledger(&[("10.0.0.0/24", 24)], &[]);
        assert_eq!(join(&mut ledger, "a"), "10.0.0.0/24");
        assert_eq!(join(&mut ledger, "b"), "CIDRNotAvailable");
        assert_eq!(ledger.observe(Some(&node("a", &[])), Some(&node("a", &[]))), []);
        assert_eq!([turn(&mut ledger, "a"), turn(&mut ledger, "b")], ["10.0.0.0/24", ""]);
        assert_eq!(ledger.observe(Some(&node("a", &[])), Some(&node("a", &["10.0.0.0/24"]))), []);
        assert_eq!([turn(&mut ledger, "a"), turn(&mut ledger, "b")], ["", ""]);
    }

    #[test]
    fn a_node_that_waits_gets_what_another_gives_up() {
        let (bare, served, own) = (node("a", &[]), node("a", &["10.0.0.0/24"]), node("a", &["192.168.0.0/24"]));
        for versions in [vec![Some(&bare), None], vec![Some(&bare), Some(&served), None], vec![Some(&bare), Some(&own)]]
        {
            let mut ledger = ledger(&[("10.0.0.0/24", 24)], &[]);
            assert_eq!([join(&mut ledger, "a"), join(&mut ledger, "b")], ["10.0.0.0/24", "CIDRNotAvailable"]);
            let due = versions.windows(2).flat_map(|pair| ledger.observe(pair[0].map(Arc::as_ref), pair[1]));
            assert_eq!(Vec::from_iter(due), [Key::cluster("b")]);
            assert_eq!(turn(&mut ledger, "b"), "10.0.0.0/24");
        }
    }

    #[test]
    fn a_full_family_uses_up_nothing_of_the_other() {
        let mut ledger = ledger(&[("fd00::/48", 64), ("10.0.0.0/24", 24)], &["10.0.0.0/28"]);
        assert_eq!(join(&mut ledger, "a"), "CIDRNotAvailable");
        assert_eq!(ledger.exchange(["10.0.0.0/28".parse().unwrap()], []), [Key::cluster("a")]);
        assert_eq!(turn(&mut ledger, "a"), "fd00::/64 10.0.0.0/24");
    }
}
