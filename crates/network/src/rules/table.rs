//! A model of the table, which knows what has changed in it since it was last written.

use std::collections::{BTreeMap, BTreeSet};

use setpoint_api::Time;
use setpoint_reconcile::Key;

use super::flows::Flows;
use super::text::braced;

pub(super) const NAME: &str = "setpoint";
const TABLE: &str = "inet setpoint";
/// Succeeds whether or not the table exists.
pub(super) const REMOVE: &str = "add table inet setpoint\ndelete table inet setpoint\n";

/// What a [`Piece`] is made from.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Owner {
    Base,
    Nodes,
    Service(Key),
    HostPorts,
    Policies,
    /// A pod on another node.
    Peer(Key),
}

/// One owner's share of the table. Its chains and sets are its alone, but several owners may claim one element.
#[derive(Debug, Default)]
pub(super) struct Piece {
    chains: BTreeMap<String, Chain>,
    /// Each set's or map's declaration, which never changes under one name.
    sets: BTreeMap<String, String>,
    claims: BTreeMap<Slot, Claim>,
}

#[derive(Debug, PartialEq)]
struct Chain {
    hook: Option<&'static str>,
    rules: Vec<String>,
}

/// A key in a set or map.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Slot {
    set: String,
    key: String,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Claim {
    pub(super) rank: Rank,
    /// `None` in a set.
    pub(super) verdict: Option<String>,
    /// Where UDP flows that this element steers may lead.
    pub(super) flows: Option<Box<Flows>>,
}

/// Which claim to an element holds: the first in this order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    /// A port that the cluster needs in order to work.
    #[default]
    Reserved,
    /// Given out by the API server.
    Allocated,
    /// Chosen by a user, for a Service that was created at this time.
    Chosen(Time),
    HostPort,
}

impl Piece {
    pub(super) fn chain(&mut self, name: &str, rules: Vec<String>) {
        self.chains.insert(name.into(), Chain { hook: None, rules });
    }

    pub(super) fn hook(&mut self, name: &str, hook: &'static str, rules: Vec<String>) {
        self.chains.insert(name.into(), Chain { hook: Some(hook), rules });
    }

    pub(super) fn set(&mut self, name: String, declaration: String) {
        self.sets.insert(name, declaration);
    }

    pub(super) fn member(&mut self, set: String, key: String) {
        self.claim(set, key, Claim::default());
    }

    /// Of one owner's claims to an element, the first holds.
    pub(super) fn claim(&mut self, set: String, key: String, claim: Claim) {
        self.claims.entry(Slot { set, key }).or_insert(claim);
    }
}

/// What the kernel must be told.
#[derive(Debug, Default)]
pub(super) struct Change {
    /// One transaction. Empty if nothing differs.
    pub(super) script: String,
    /// The UDP destinations whose tracked flows may now be wrong.
    pub(super) flows: Vec<Flows>,
}

#[derive(Default)]
pub(super) struct Table {
    chains: Journal<String, Chain>,
    sets: Journal<String, String>,
    /// Sorted, so the claim that holds is the first.
    claims: Journal<Slot, Vec<(Owner, Claim)>>,
    owned: BTreeMap<Owner, Owned>,
}

struct Owned {
    chains: Vec<String>,
    sets: Vec<String>,
    slots: Vec<Slot>,
}

impl Table {
    /// Replaces all that `owner` has in the table.
    pub(super) fn put(&mut self, owner: Owner, piece: Piece) {
        if let Some(old) = self.owned.remove(&owner) {
            old.chains.into_iter().for_each(|name| self.chains.set(name, None));
            old.sets.into_iter().for_each(|name| self.sets.set(name, None));
            old.slots.into_iter().for_each(|slot| self.set_claim(slot, &owner, None));
        }
        let Piece { chains, sets, claims } = piece;
        if chains.is_empty() && sets.is_empty() && claims.is_empty() {
            return;
        }
        let owned = Owned { chains: keys(&chains), sets: keys(&sets), slots: keys(&claims) };
        chains.into_iter().for_each(|(name, chain)| self.chains.set(name, Some(chain)));
        sets.into_iter().for_each(|(name, set)| self.sets.set(name, Some(set)));
        claims.into_iter().for_each(|(slot, claim)| self.set_claim(slot, &owner, Some(claim)));
        self.owned.insert(owner, owned);
    }

    pub(super) fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.owned.keys()
    }

    fn set_claim(&mut self, slot: Slot, owner: &Owner, claim: Option<Claim>) {
        let others = self.claims.now.get(&slot).into_iter().flatten().filter(|(other, _)| other != owner);
        let mut claims: Vec<_> = others.cloned().chain(claim.map(|claim| (owner.clone(), claim))).collect();
        claims.sort_by(|(a, first), (b, second)| (first.rank, a).cmp(&(second.rank, b)));
        self.claims.set(slot, Some(claims).filter(|claims| !claims.is_empty()));
    }

    /// Replaces whatever the kernel has.
    pub(super) fn take_whole(&mut self) -> Change {
        let mut flows = self.take_difference().flows;
        self.chains.mark_all_new();
        self.sets.mark_all_new();
        self.claims.mark_all_new();
        let whole = self.difference();
        self.settle();
        flows.retain(Flows::is_withdrawn);
        flows.extend(whole.flows);
        Change { script: format!("{REMOVE}add table {TABLE}\n{}", whole.script), flows }
    }

    /// Leads from what was last taken to what is wanted now.
    pub(super) fn take_difference(&mut self) -> Change {
        for (slot, before, now) in self.claims.changes() {
            let Some([(_, held), others @ ..]) = now.map(Vec::as_slice) else { continue };
            if before.map_or(0, Vec::len) <= others.len() {
                for (owner, _) in others.iter().filter(|(_, claim)| claim.verdict != held.verdict) {
                    let taken_by = held.verdict.as_deref().filter(|_| held.rank != Rank::Reserved);
                    let taken_by = taken_by.unwrap_or("the API server or a node's agent");
                    tracing::warn!(?owner, destination = slot.key, taken_by, "a port is taken, and is left as it is");
                }
            }
        }
        let change = self.difference();
        self.settle();
        change
    }

    fn settle(&mut self) {
        self.chains.before.clear();
        self.sets.before.clear();
        self.claims.before.clear();
    }

    /// The kernel wants each thing made before it is used, and unused before it is deleted. So the order is fixed.
    fn difference(&self) -> Change {
        let (mut made, mut emptied, mut filled, mut deleted) = (vec![], vec![], vec![], vec![]);
        for (name, before, now) in self.chains.changes() {
            match (before, now.and_then(|chain| chain.hook)) {
                (Some(_), _) => emptied.push(format!("flush chain {TABLE} {name}\n")),
                (None, Some(hook)) => made.push(format!("add chain {TABLE} {name} {{ {hook}; }}\n")),
                (None, None) => made.push(format!("add chain {TABLE} {name}\n")),
            }
            match now {
                Some(now) => filled.extend(now.rules.iter().map(|rule| format!("add rule {TABLE} {name} {rule}\n"))),
                None => deleted.push(format!("delete chain {TABLE} {name}\n")),
            }
        }
        let mut gone = BTreeSet::new();
        for (name, _, now) in self.sets.changes() {
            match now {
                Some(declaration) => {
                    let kind = if declaration.ends_with("verdict") { "map" } else { "set" };
                    made.push(format!("add {kind} {TABLE} {name} {{ {declaration}; }}\n"));
                }
                None => {
                    gone.insert(name);
                    deleted.push(format!("delete set {TABLE} {name}\n"));
                }
            }
        }
        let mut flows = Vec::new();
        let (mut leaving, mut coming) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for (Slot { set, key }, before, now) in self.claims.changes() {
            let [before, now] = [before, now].map(|claims| Some(&claims?.first()?.1));
            let [flows_before, flows_now] = [before, now].map(|claim| claim?.flows.as_deref());
            flows.extend(Flows::to_check(flows_before, flows_now));
            let [before, now] = [before, now].map(|claim| claim.map(|claim| &claim.verdict));
            if before == now {
                continue;
            }
            if before.is_some() && !gone.contains(set) {
                leaving.entry(set).or_default().push(key.clone());
            }
            if let Some(verdict) = now {
                let element = verdict.as_ref().map_or_else(|| key.clone(), |verdict| format!("{key} : {verdict}"));
                coming.entry(set).or_default().push(element);
            }
        }
        emptied.extend(leaving.iter().map(|(set, keys)| format!("delete element {TABLE} {set} {}\n", braced(keys))));
        filled.extend(coming.iter().map(|(set, keys)| format!("add element {TABLE} {set} {}\n", braced(keys))));
        Change { script: [made, emptied, filled, deleted].into_iter().flatten().collect(), flows }
    }
}

fn keys<K: Clone, V>(map: &BTreeMap<K, V>) -> Vec<K> {
    map.keys().cloned().collect()
}

/// A map that remembers the first value of each key that was set.
struct Journal<K, V> {
    now: BTreeMap<K, V>,
    before: BTreeMap<K, Option<V>>,
}

impl<K: Ord + Clone, V: PartialEq> Journal<K, V> {
    fn set(&mut self, key: K, value: Option<V>) {
        let old = match value {
            Some(value) => self.now.insert(key.clone(), value),
            None => self.now.remove(&key),
        };
        self.before.entry(key).or_insert(old);
    }

    fn mark_all_new(&mut self) {
        self.before = self.now.keys().map(|key| (key.clone(), None)).collect();
    }

    /// Each key whose value differs, with the value before and now.
    fn changes(&self) -> impl Iterator<Item = (&K, Option<&V>, Option<&V>)> {
        let touched = self.before.iter().map(|(key, before)| (key, before.as_ref(), self.now.get(key)));
        touched.filter(|(_, before, now)| before != now)
    }
}

impl<K, V> Default for Journal<K, V> {
    fn default() -> Self {
        Self { now: BTreeMap::new(), before: BTreeMap::new() }
    }
}
