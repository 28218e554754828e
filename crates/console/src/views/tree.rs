//! Who owns what, in few enough boxes to draw. Pods, and the many of any kind, share one box.

use std::collections::{BTreeMap, HashSet};

use serde::Serialize;

use super::card::{Card, Standing};
use super::findings::Findings;
use crate::cluster::{Item, Known, Shelf};

const DEEPEST: usize = 6;
/// Of objects. Once they are used up, what is left of each kind under each owner goes into a group.
const MOST_BOXES: usize = 48;
/// Of one kind under one owner.
const MOST_SIBLINGS: usize = 8;
/// More objects than this that are quiet and own nothing, such as old ReplicaSets, become a group.
const MOST_IDLE: usize = 2;
/// A larger group has only its counts, as have the later ones of a tree with many.
const MOST_CELLS: usize = 100;
const MOST_CELLS_IN_ALL: usize = 400;

#[derive(Serialize)]
#[serde(untagged)]
pub(super) enum Node<'a> {
    One { card: Card<'a>, children: Vec<Node<'a>> },
    Many { group: Group<'a> },
}

#[derive(Serialize)]
pub(super) struct Group<'a> {
    resource: &'a str,
    kind: &'a str,
    /// A uid.
    owner: &'a str,
    count: usize,
    /// The worst first.
    states: Vec<(Standing, usize)>,
    /// Each one's namespace, name and state.
    cells: Vec<(&'a str, &'a str, Standing)>,
}

/// From the nearest up. Owners can form a circle.
pub(super) fn owners<'a>(known: &'a Known, item: Item<'a>) -> Vec<Item<'a>> {
    let mut seen = HashSet::from([uid(item)]);
    let above = std::iter::successors(known.owner_of(item), |owner| known.owner_of(*owner));
    above.take_while(|owner| seen.insert(uid(*owner))).take(DEEPEST - 1).collect()
}

/// The whole tree that `item` is in.
pub(super) fn around<'a>(known: &'a Known, findings: &'a Findings, item: Item<'a>) -> Node<'a> {
    let owners = owners(known, item);
    let path = owners.iter().copied().chain([item]).map(uid).collect();
    Walk { known, findings, path, drawn: HashSet::new(), cells: 0 }.node(owners.last().copied().unwrap_or(item), 1)
}

struct Walk<'a> {
    known: &'a Known,
    findings: &'a Findings,
    /// From the root to the object in question. These always have boxes of their own.
    path: HashSet<&'a str>,
    drawn: HashSet<&'a str>,
    cells: usize,
}

impl<'a> Walk<'a> {
    fn node(&mut self, item: Item<'a>, depth: usize) -> Node<'a> {
        self.drawn.insert(uid(item));
        let children = self.known.shelves().flat_map(|shelf| self.children(shelf, uid(item), depth)).collect();
        Node::One { card: Card::of(item, self.findings), children }
    }

    fn children(&mut self, shelf: &'a Shelf, owner: &'a str, depth: usize) -> Vec<Node<'a>> {
        let mut owned = Vec::from_iter(shelf.owned_by(owner).filter(|it| !self.drawn.contains(uid(*it))));
        // The newest first, so that a box keeps its place while its state changes.
        owned.sort_by_key(|item| std::cmp::Reverse(item.object.metadata().creation_timestamp));
        let (boxed, mut grouped) = self.divide(shelf, owned);
        let mut nodes = Vec::new();
        for item in boxed {
            let has_room = depth < DEEPEST && self.drawn.len() < MOST_BOXES;
            match () {
                () if self.drawn.contains(uid(item)) => {}
                () if has_room || self.path.contains(uid(item)) => nodes.push(self.node(item, depth + 1)),
                () => grouped.push(item),
            }
        }
        nodes.extend((!grouped.is_empty()).then(|| Node::Many { group: self.group(shelf, owner, grouped) }));
        nodes
    }

    /// Into those that deserve boxes, and the rest.
    fn divide(&self, shelf: &Shelf, owned: Vec<Item<'a>>) -> (Vec<Item<'a>>, Vec<Item<'a>>) {
        let is_pods = shelf.name == "pods";
        if !is_pods && owned.len() <= MOST_IDLE {
            return (owned, Vec::new());
        }
        let claims = owned.iter().filter_map(|item| {
            let claim = match () {
                () if self.path.contains(uid(*item)) => None,
                () if is_pods => return None,
                () => Some(Standing::of(*item, self.findings)),
            };
            (claim.is_none_or(Standing::is_behind) || self.known.owns_any(*item)).then(|| (claim, uid(*item)))
        });
        let mut claims = Vec::from_iter(claims);
        claims.sort_by_key(|(claim, _)| *claim);
        claims.truncate(MOST_SIBLINGS);
        if !is_pods && owned.len() - claims.len() <= 1 {
            return (owned, Vec::new());
        }
        owned.into_iter().partition(|item| claims.iter().any(|(_, chosen)| *chosen == uid(*item)))
    }

    fn group(&mut self, shelf: &'a Shelf, owner: &'a str, mut items: Vec<Item<'a>>) -> Group<'a> {
        items.reverse();
        let cells = items.iter().map(|it| (it.key.namespace(), it.key.name(), Standing::of(*it, self.findings)));
        let (mut cells, mut states) = (Vec::from_iter(cells), BTreeMap::new());
        cells.iter().for_each(|(_, _, state)| *states.entry(*state).or_default() += 1);
        if cells.len() > MOST_CELLS.min(MOST_CELLS_IN_ALL - self.cells) {
            cells.clear();
        }
        self.cells += cells.len();
        let (resource, kind, states) = (&shelf.name, &shelf.followed.kind, Vec::from_iter(states));
        Group { resource, kind, owner, count: items.len(), states, cells }
    }
}

fn uid(item: Item<'_>) -> &str {
    &item.object.metadata().uid
}
