//! When an owner that is being deleted in the foreground, or without its dependents, may go.

use std::collections::HashSet;

use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_reconcile::Decision;

use super::item::{Item, blocking_links, is_waiting};

/// Takes `owner` out of its dependents' references, and only then lets it go.
pub(super) fn orphan(owner: &Item, dependents: &[Item]) -> Decision {
    let unlink = |dependent: &Item| {
        let links = dependent.metadata().owner_references.iter();
        dependent.set_owners(links.filter(|link| link.uid != owner.metadata().uid))
    };
    Decision::new(dependents.iter().map(unlink)).then([owner.remove_finalizer(ObjectMeta::ORPHAN)])
}

/// Lets `owner` go once no dependent blocks it. One that is itself waiting for `owner` does not, or neither would end.
///
/// `follow` gives the owner that a link leads to from a namespace.
pub(super) fn foreground(
    owner: &Item,
    dependents: &[Item],
    follow: impl Fn(&str, &OwnerReference) -> Option<Item>,
) -> Decision {
    let waiters = waiters(owner, follow);
    let blocks = |dependent: &ObjectMeta| {
        !waiters.contains(&dependent.uid) && blocking_links(dependent).any(|link| link.uid == owner.metadata().uid)
    };
    let is_blocked = dependents.iter().map(Item::metadata).any(blocks);
    Decision::new((!is_blocked).then(|| owner.remove_finalizer(ObjectMeta::FOREGROUND_DELETION)))
}

/// The uids of the objects whose foreground deletion cannot end before `item` is gone.
fn waiters(item: &Item, follow: impl Fn(&str, &OwnerReference) -> Option<Item>) -> HashSet<String> {
    let mut waiters = HashSet::new();
    let mut unvisited = vec![item.object.clone()];
    while let Some(object) = unvisited.pop() {
        let held = object.metadata();
        for owner in blocking_links(held).filter_map(|link| follow(&held.namespace, link)) {
            if is_waiting(owner.metadata()) && waiters.insert(owner.metadata().uid.clone()) {
                unvisited.push(owner.object);
            }
        }
    }
    waiters
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::bodies;

    /// Each object's name and owners, and whether it is being deleted in the foreground.
    type World<'a> = &'a [(&'a str, &'a [&'a str], bool)];

    fn may_go(name: &str, world: World<'_>) -> bool {
        let find = |wanted: &str| {
            let (name, owners, waiting) = world.iter().find(|(name, ..)| *name == wanted)?;
            let item = Item::sample(name, owners, &["foregroundDeletion"]);
            Some(if *waiting { item.deleting() } else { item })
        };
        let all: Vec<_> = world.iter().filter_map(|(name, ..)| find(name)).collect();
        foreground(&find(name).unwrap(), &all, |_, link| find(&link.name)).writes().count() == 1
    }

    #[test]
    fn an_owner_waits_for_the_dependents_that_block_it() {
        assert!(may_go("a", &[("a", &[], true)]));
        assert!(may_go("a", &[("a", &[], true), ("b", &["a", "other!"], false)]));
        assert!(!may_go("a", &[("a", &[], true), ("b", &["a!"], false)]));
        assert!(!may_go("a", &[("a", &[], true), ("b", &["a!"], true)]));
    }

    #[test]
    fn a_cycle_opens_once_all_of_it_is_waiting() {
        assert!(may_go("a", &[("a", &["a!"], true)]));
        assert!(may_go("a", &[("a", &["c!"], true), ("b", &["a!"], true), ("c", &["b!"], true)]));
        assert!(!may_go("a", &[("a", &["c!"], true), ("b", &["a!"], true), ("c", &["b!"], false)]));
        assert!(!may_go("a", &[("a", &["b"], true), ("b", &["a!"], true)]));
    }

    #[test]
    fn a_cycle_still_waits_for_what_hangs_off_it() {
        assert!(!may_go("a", &[("a", &["b!"], true), ("b", &["a!"], true), ("leaf", &["a!"], false)]));
    }

    #[test]
    fn orphans_lose_one_link_before_the_owner_loses_one_finalizer() {
        let owner = Item::sample("a", &[], &["orphan", "example.com/hold"]).deleting();
        let decision = orphan(&owner, &[Item::sample("only", &["a"], &[]), Item::sample("shared", &["a", "b"], &[])]);
        let [only, shared, owner] = bodies(&decision).try_into().unwrap();
        assert_eq!(only, json!({"metadata": {"resourceVersion": "7", "ownerReferences": null}}));
        assert_eq!(shared["metadata"]["ownerReferences"].as_array().unwrap().len(), 1);
        assert_eq!(shared["metadata"]["ownerReferences"][0]["uid"], "b");
        assert_eq!(owner, json!({"metadata": {"resourceVersion": "7", "finalizers": ["example.com/hold"]}}));
    }
}
