//! How fast failing nodes may be given the taint that evicts their pods.
//!
//! The more nodes fail at once, the likelier it is that the fault lies between them and the control plane, where
//! evicting would only do harm.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use setpoint_api::core::v1::Node;
use setpoint_reconcile::Key;
use tokio::time::Instant;

use super::Health;

/// The time between two nodes of one zone.
const USUAL_PACE: Duration = Duration::from_secs(10);
/// The same in a large zone where most nodes, but not all, are failing. A small one stops instead.
const CAUTIOUS_PACE: Duration = Duration::from_secs(100);
const LARGEST_SMALL_ZONE: usize = 50;
const MOST_IN_PERCENT: usize = 55;
/// Up to this many failing nodes are never "most".
const FEW: usize = 2;
/// A node with this label does not count towards the health of its zone.
const UNCOUNTED: &str = "node.kubernetes.io/exclude-disruption";

/// The health of all nodes, by zone.
pub(super) struct Zones {
    /// How long a node must have been failing, so that those which fail with it are counted first.
    delay: Duration,
    /// How long the other nodes have to come back, once one is ready after all were down.
    grace: Duration,
    zones: HashMap<ZoneName, Zone>,
    /// For each failing node, when its wait began and how long that is.
    failing: BTreeMap<Key, (Instant, Duration)>,
}

/// A region and a zone in it.
type ZoneName = [String; 2];

#[derive(Default)]
struct Zone {
    members: usize,
    ready: usize,
    unready: usize,
    last_admitted: Option<(Key, Instant)>,
}

/// Whether a failing node may be tainted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Admission {
    Now,
    After(Duration),
    /// Not until [`Zones::observe`] names it.
    Withheld,
}

impl Zones {
    pub(super) fn new(delay: Duration, grace: Duration) -> Self {
        Self { delay, grace, zones: HashMap::new(), failing: BTreeMap::new() }
    }

    /// Counts a change to a node, and returns the failing nodes if it has changed the rules for any of them.
    pub(super) fn observe(&mut self, before: Option<&Node>, after: Option<&Node>, now: Instant) -> Vec<Key> {
        let Some(node) = after.or(before) else { return Vec::new() };
        if after.is_some_and(|node| Health::of(node).is_failing()) {
            self.failing.entry(Key::of(node)).or_insert((now, self.delay));
        } else {
            self.failing.remove(&Key::of(node));
        }
        let names = [before, after].map(|node| node.map(zone_of));
        let rules = |zones: &Self| {
            let paces = names.each_ref().map(|name| zones.zones.get(name.as_ref()?).and_then(Zone::pace));
            (zones.are_all_down(), paces)
        };
        let old_rules @ (were_all_down, _) = rules(self);
        // Added first, so that a zone of one node does not forget its last admission.
        after.into_iter().for_each(|node| self.count(node, 1));
        before.into_iter().for_each(|node| self.count(node, -1));
        if were_all_down && !self.are_all_down() {
            self.failing.values_mut().for_each(|wait| *wait = (now, self.grace.saturating_add(self.delay)));
        }
        if rules(self) == old_rules { Vec::new() } else { self.failing.keys().cloned().collect() }
    }

    /// Whether no node at all is ready, so that there is nowhere to move pods to.
    pub(super) fn are_all_down(&self) -> bool {
        self.zones.values().all(|zone| zone.ready == 0) && self.zones.values().any(|zone| zone.unready > 0)
    }

    /// Takes the zone's next turn for `node` if it has come. The node keeps it while its write is retried.
    pub(super) fn admit(&mut self, node: &Node, now: Instant) -> Admission {
        let key = Key::of(node);
        let (Some(zone), Some((since, wait))) = (self.zones.get_mut(&zone_of(node)), self.failing.get(&key)) else {
            return Admission::Withheld;
        };
        let Some(pace) = zone.pace() else { return Admission::Withheld };
        let queued = match &zone.last_admitted {
            Some((last, at)) if *last != key => pace.saturating_sub(now - *at),
            _ => Duration::ZERO,
        };
        match queued.max(wait.saturating_sub(now - *since)) {
            Duration::ZERO => {
                zone.last_admitted = Some((key, now));
                Admission::Now
            }
            wait => Admission::After(wait),
        }
    }

    fn count(&mut self, node: &Node, change: isize) {
        let name = zone_of(node);
        let zone = self.zones.entry(name.clone()).or_default();
        zone.members = zone.members.saturating_add_signed(change);
        if !node.metadata.labels.contains_key(UNCOUNTED) {
            let tally = if Health::of(node) == Health::Ready { &mut zone.ready } else { &mut zone.unready };
            *tally = tally.saturating_add_signed(change);
        }
        if zone.members == 0 {
            self.zones.remove(&name);
        }
    }
}

impl Zone {
    /// A zone that is wholly down has most likely really failed, and is emptied at the usual pace.
    fn pace(&self) -> Option<Duration> {
        let size = self.ready + self.unready;
        if self.ready > 0 && self.unready > FEW && self.unready * 100 >= size * MOST_IN_PERCENT {
            (size > LARGEST_SMALL_ZONE).then_some(CAUTIOUS_PACE)
        } else {
            Some(USUAL_PACE)
        }
    }
}

fn zone_of(node: &Node) -> ZoneName {
    ["region", "zone"].map(|level| {
        let label = |domain| node.metadata.labels.get(&format!("{domain}.kubernetes.io/{level}"));
        label("failure-domain.beta").or_else(|| label("topology")).cloned().unwrap_or_default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::node::sample;

    const SECOND: Duration = Duration::from_secs(1);

    fn in_zone(zone: &str, name: &str, ready: &str) -> Node {
        let mut node = sample(name, ready);
        node.metadata.labels.insert("topology.kubernetes.io/zone".into(), zone.into());
        node
    }

    fn zones_of(nodes: &[&Node], now: Instant) -> Zones {
        let mut zones = Zones::new(SECOND, SECOND * 50);
        nodes.iter().for_each(|node| drop(zones.observe(None, Some(node), now)));
        zones
    }

    #[test]
    fn the_pace_follows_the_share_of_failing_nodes() {
        for (ready, unready, pace) in [
            (9, 1, Some(USUAL_PACE)),
            (1, 2, Some(USUAL_PACE)),
            (10, 10, Some(USUAL_PACE)),
            (9, 11, None),
            (20, 30, None),
            (20, 31, Some(CAUTIOUS_PACE)),
            (0, 60, Some(USUAL_PACE)),
        ] {
            assert_eq!(Zone { ready, unready, ..Zone::default() }.pace(), pace, "{ready} ready, {unready} not");
        }
    }

    #[test]
    fn each_zone_admits_one_node_at_a_time() {
        let [a, b, c] = [("east", "a"), ("east", "b"), ("west", "c")].map(|(zone, name)| in_zone(zone, name, "False"));
        let start = Instant::now();
        let mut zones = zones_of(&[&a, &b, &c], start);
        for (node, seconds, admission) in [
            (&a, 0, Admission::After(SECOND)),
            (&a, 1, Admission::Now),
            (&a, 1, Admission::Now),
            (&c, 1, Admission::Now),
            (&b, 4, Admission::After(SECOND * 7)),
            (&b, 11, Admission::Now),
        ] {
            assert_eq!(zones.admit(node, start + SECOND * seconds), admission, "{} at {seconds}", node.metadata.name);
        }
    }

    #[test]
    fn withheld_nodes_are_named_when_their_zone_recovers() {
        let [a, b, c] = ["a", "b", "c"].map(|name| sample(name, "Unknown"));
        let now = Instant::now();
        let mut zones = zones_of(&[&sample("d", "True"), &a, &b, &c], now);
        assert_eq!(zones.admit(&a, now + SECOND), Admission::Withheld);
        assert_eq!(zones.observe(Some(&c), Some(&c), now), []);
        assert_eq!(zones.observe(Some(&c), Some(&sample("c", "True")), now).len(), 2);
        assert_eq!(zones.admit(&a, now + SECOND), Admission::Now);
    }

    #[test]
    fn all_are_down_when_no_counted_node_in_any_zone_is_ready() {
        let (down, up, now) = (in_zone("east", "a", "Unknown"), in_zone("west", "b", "True"), Instant::now());
        let mut uncounted = up.clone();
        uncounted.metadata.labels.insert(UNCOUNTED.into(), String::new());
        assert!(zones_of(&[&down, &uncounted], now).are_all_down());
        assert!(!zones_of(&[&uncounted], now).are_all_down());
        let mut zones = zones_of(&[&down, &up], now);
        assert!(!zones.are_all_down());
        assert_eq!(zones.observe(Some(&up), None, now), [Key::cluster("a")]);
        assert!(zones.are_all_down());
    }

    #[test]
    fn after_all_were_down_the_rest_get_a_fresh_grace_period() {
        let [a, b] = ["a", "b"].map(|name| sample(name, "Unknown"));
        let start = Instant::now();
        let (mut zones, back) = (zones_of(&[&a, &b], start), start + SECOND * 600);
        assert_eq!(zones.observe(Some(&a), Some(&sample("a", "True")), back), [Key::cluster("b")]);
        assert_eq!(zones.admit(&b, back), Admission::After(SECOND * 51));
        assert_eq!(zones.admit(&b, back + SECOND * 51), Admission::Now);
    }
}
