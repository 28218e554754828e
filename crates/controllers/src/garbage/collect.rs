//! What becomes of a dependent, given how its owners stand.

use std::time::Duration;

use setpoint_api::core::v1::ObjectReference;
use setpoint_api::meta::v1::{ObjectMeta, OwnerReference};
use setpoint_reconcile::{Decision, Note};

use super::item::Item;

/// How often an owner is looked up for as long as no cache shows it, and so none would show its deletion.
const RECHECK: Duration = Duration::from_secs(10);

/// How one owner stands. Those that can lead to a deletion rest on the server's word.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Live,
    /// It exists, but no cache shows it.
    Unwatched,
    /// The server does not have its kind, so nothing can be said about it.
    Unknown,
    /// Its kind lives in namespaces, and the dependent is in none.
    Unreachable,
    /// It is being deleted in the foreground.
    Waiting,
    Gone,
    /// It is in another namespace, which counts as gone.
    Elsewhere,
}

impl Standing {
    fn keeps_dependent(self) -> bool {
        !matches!(self, Self::Waiting | Self::Gone | Self::Elsewhere)
    }
}

/// Deletes an object that no owner keeps, and otherwise drops its links to the owners that have gone or are going.
///
/// `standings` has one entry for each of its owner references.
pub(super) fn decide(item: &Item, kind: &str, standings: &[Standing], may_have_dependents: bool) -> Decision {
    let links = || item.metadata().owner_references.iter().zip(standings);
    let kept: Vec<_> = links().filter(|(_, standing)| standing.keeps_dependent()).map(|(link, _)| link).collect();
    let write = if kept.len() == standings.len() {
        None
    } else if kept.is_empty() {
        let is_awaited = standings.contains(&Standing::Waiting) && may_have_dependents;
        Some(item.delete(propagation(item.metadata(), is_awaited)))
    } else {
        Some(item.set_owners(kept.into_iter()))
    };
    let decision = Decision::new(write).wake_after(standings.contains(&Standing::Unwatched).then_some(RECHECK));
    links()
        .filter(|(_, standing)| matches!(standing, Standing::Unreachable | Standing::Elsewhere))
        .fold(decision, |decision, (link, _)| decision.note(invalid_namespace(item, kind, link)))
}

/// A foreground deletion is handed down; otherwise the object's own finalizers choose.
fn propagation(object: &ObjectMeta, is_awaited: bool) -> &'static str {
    if is_awaited || object.has_finalizer(ObjectMeta::FOREGROUND_DELETION) {
        "Foreground"
    } else if object.has_finalizer(ObjectMeta::ORPHAN) {
        "Orphan"
    } else {
        "Background"
    }
}

fn invalid_namespace(item: &Item, kind: &str, link: &OwnerReference) -> Note {
    let ObjectMeta { namespace, name, uid, .. } = item.metadata().clone();
    let owner = format!("its owner {} {:?} (uid {})", link.kind, link.name, link.uid);
    let message = match namespace.as_str() {
        "" => format!("This object is cluster-wide, so {owner}, whose kind has namespaces, can never be found"),
        _ => format!("This object is in the namespace {namespace:?} and {owner} is not, so the owner counts as gone"),
    };
    let (api_version, kind) = (item.place.resource.api_version(), kind.into());
    let regarding = ObjectReference { api_version, kind, namespace, name, uid, ..ObjectReference::default() };
    let reason = "OwnerRefInvalidNamespace";
    Note { regarding, related: None, type_: "Warning", reason, message, action: reason }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Standing::*;
    use super::*;
    use crate::fixtures::bodies;

    fn decide_for(standings: &[Standing]) -> Decision {
        decide(&Item::sample("child", &["a", "b", "c"][..standings.len()], &[]), "ConfigMap", standings, false)
    }

    #[test]
    fn an_object_goes_only_when_no_owner_keeps_it() {
        let (nothing, patch, delete) = ("", "patch configmaps shop/child", "delete configmaps shop/child");
        for (standings, outcome) in [
            (&[][..], nothing),
            (&[Live], nothing),
            (&[Unwatched], nothing),
            (&[Unknown], nothing),
            (&[Unreachable], nothing),
            (&[Gone], delete),
            (&[Elsewhere], delete),
            (&[Gone, Waiting], delete),
            (&[Gone, Live], patch),
            (&[Waiting, Live], patch),
            (&[Gone, Unknown], patch),
        ] {
            assert_eq!(decide_for(standings).summary().concat(), outcome, "{standings:?}");
        }
    }

    #[test]
    fn writes_hold_only_for_the_version_that_was_seen() {
        assert_eq!(bodies(&decide_for(&[Gone]))[0]["preconditions"], json!({"uid": "child", "resourceVersion": "7"}));
        let kept = json!({"apiVersion": "", "kind": "ConfigMap", "name": "b", "uid": "b", "blockOwnerDeletion": false});
        let patch = json!({"metadata": {"resourceVersion": "7", "ownerReferences": [kept]}});
        assert_eq!(bodies(&decide_for(&[Gone, Live, Waiting])), [patch]);
    }

    #[test]
    fn the_way_of_deleting_comes_from_the_owner_or_the_finalizers() {
        for (standing, has_dependents, finalizers, policy) in [
            (Gone, true, &[][..], "Background"),
            (Gone, true, &["orphan"], "Orphan"),
            (Gone, false, &["foregroundDeletion"], "Foreground"),
            (Waiting, true, &[], "Foreground"),
            (Waiting, false, &[], "Background"),
        ] {
            let decision = decide(&Item::sample("child", &["a"], finalizers), "ConfigMap", &[standing], has_dependents);
            assert_eq!(bodies(&decision)[0]["propagationPolicy"], policy, "{standing:?} {finalizers:?}");
        }
    }

    #[test]
    fn a_link_across_namespaces_is_reported() {
        for (standing, reasons) in
            [(Elsewhere, &["OwnerRefInvalidNamespace"][..]), (Unreachable, &["OwnerRefInvalidNamespace"]), (Gone, &[])]
        {
            assert_eq!(Vec::from_iter(decide_for(&[standing]).notes().iter().map(|note| note.reason)), reasons);
        }
    }

    #[test]
    fn only_an_owner_that_no_cache_shows_is_polled() {
        assert_eq!(decide_for(&[Live, Unwatched]).wake(), Some(RECHECK));
        assert_eq!(decide_for(&[Live, Unknown]).wake(), None);
    }
}
