//! Who names whom as an owner, across all resources.

use std::collections::{BTreeSet, HashMap};
use std::fmt;
use std::sync::Arc;

use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_reconcile::{Key, Resource};

/// Where an object is, or would be.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Place {
    pub(super) resource: Arc<Resource>,
    pub(super) key: Key,
}

impl Place {
    /// The namespace counts only if the resource has namespaces.
    pub(super) fn new(resource: &Arc<Resource>, namespace: &str, name: &str) -> Self {
        Self { resource: Arc::clone(resource), key: Key::new(if resource.namespaced { namespace } else { "" }, name) }
    }
}

impl fmt::Debug for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} {}", self.resource, self.key)
    }
}

/// The dependents of each uid. An object that owns nothing and has no owner takes no room.
#[derive(Default)]
pub(super) struct Graph(HashMap<String, Family>);

#[derive(Default)]
struct Family {
    dependents: BTreeSet<Place>,
    /// A watch has shown the owner's deletion.
    deleted: bool,
    /// Where the server has said that the owner is not. One reference with a wrong name or namespace says nothing
    /// about the others.
    absent_from: Vec<Place>,
}

impl Graph {
    /// Notes that the object at `place` went from one list of owners to another.
    pub(super) fn relink(&mut self, place: &Place, before: &[OwnerReference], after: &[OwnerReference]) {
        for dropped in before.iter().filter(|old| after.iter().all(|new| new.uid != old.uid)) {
            let Some(family) = self.0.get_mut(&dropped.uid) else { continue };
            family.dependents.remove(place);
            if family.dependents.is_empty() {
                self.0.remove(&dropped.uid);
            }
        }
        for owner in after {
            self.0.entry(owner.uid.clone()).or_default().dependents.insert(place.clone());
        }
    }

    /// The objects that name `owner`, without those in namespaces where it cannot own anything.
    pub(super) fn dependents<'a>(&'a self, owner: &'a ObjectMeta) -> impl Iterator<Item = &'a Place> {
        let all = self.0.get(&owner.uid).into_iter().flat_map(|family| &family.dependents);
        all.filter(|place| owner.namespace.is_empty() || place.key.namespace() == owner.namespace)
    }

    pub(super) fn mark_deleted(&mut self, uid: &str) {
        if let Some(family) = self.0.get_mut(uid) {
            family.deleted = true;
        }
    }

    pub(super) fn is_deleted(&self, uid: &str) -> bool {
        self.0.get(uid).is_some_and(|family| family.deleted)
    }

    /// A uid is never used again, so the server's answer holds for all dependents that look in the same place.
    pub(super) fn mark_absent(&mut self, uid: &str, place: &Place) {
        if let Some(family) = self.0.get_mut(uid).filter(|family| !family.absent_from.contains(place)) {
            family.absent_from.push(place.clone());
        }
    }

    pub(super) fn is_absent(&self, uid: &str, place: &Place) -> bool {
        self.0.get(uid).is_some_and(|family| family.absent_from.contains(place))
    }
}

#[cfg(test)]
mod tests {
    use setpoint_api::core::v1::ConfigMap;

    use super::*;

    fn place(namespace: &str, name: &str) -> Place {
        Place::new(&Arc::new(Resource::of::<ConfigMap>()), namespace, name)
    }

    fn links(uids: &[&str]) -> Vec<OwnerReference> {
        uids.iter().map(|uid| OwnerReference { uid: (*uid).into(), ..OwnerReference::default() }).collect()
    }

    fn count(graph: &Graph, namespace: &str, uid: &str) -> usize {
        graph.dependents(&ObjectMeta { uid: uid.into(), ..ObjectMeta::named(namespace, "owner") }).count()
    }

    #[test]
    fn links_follow_changes_and_leave_nothing_behind() {
        let (mut graph, child) = (Graph::default(), place("shop", "child"));
        graph.relink(&child, &[], &links(&["a", "b"]));
        graph.mark_deleted("b");
        graph.relink(&child, &links(&["a", "b"]), &links(&["b", "c"]));
        assert_eq!(["a", "b", "c"].map(|uid| count(&graph, "shop", uid)), [0, 1, 1]);
        assert!(graph.is_deleted("b") && !graph.is_deleted("c"));
        graph.relink(&child, &links(&["b", "c"]), &[]);
        graph.mark_deleted("a");
        graph.mark_absent("a", &child);
        assert!(graph.0.is_empty());
    }

    #[test]
    fn only_a_cluster_wide_owner_reaches_across_namespaces() {
        let mut graph = Graph::default();
        graph.relink(&place("shop", "child"), &[], &links(&["a"]));
        graph.relink(&place("blog", "child"), &[], &links(&["a"]));
        assert_eq!((count(&graph, "shop", "a"), count(&graph, "", "a")), (1, 2));
    }

    #[test]
    fn absence_from_one_place_says_nothing_about_another() {
        let mut graph = Graph::default();
        graph.relink(&place("shop", "child"), &[], &links(&["a"]));
        graph.mark_absent("a", &place("blog", "owner"));
        assert!(graph.is_absent("a", &place("blog", "owner")));
        assert!(!graph.is_absent("a", &place("shop", "owner")));
    }
}
