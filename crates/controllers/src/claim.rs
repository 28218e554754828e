//! Which dependents a controller object has: it adopts the orphans that its selector matches, and releases what it no
//! longer matches.

use std::sync::Arc;

use serde_json::json;
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta, OwnerReference};
use setpoint_api::{Kind, Selector};
use setpoint_reconcile::{Cache, Decision, Key, Patch, Selectors, Write};

/// A kind that finds its dependents by their labels.
pub(crate) trait Selects: Kind {
    /// A finalizer that a dependent gets with its adoption, and loses with its release.
    const FINALIZER: Option<&'static str> = None;

    fn label_selector(&self) -> Option<&LabelSelector>;

    /// `None` for one that is missing, malformed or empty. Servers refuse those; an empty one would claim everything.
    fn selector(&self) -> Option<Selector> {
        Selector::try_from(self.label_selector()?).ok().filter(|selector| !selector.is_empty())
    }
}

/// Everything in `cache` that `owner` has, or might adopt.
pub(crate) fn candidates<D: Kind>(owner: &impl Selects, cache: &Cache<D>) -> Vec<Arc<D>> {
    let Some(selector) = owner.selector() else { return Vec::new() };
    let ObjectMeta { namespace, uid, .. } = owner.metadata();
    // All that count come from one read, so none is missed or counted twice as it changes hands.
    let mut found = cache.select(namespace, &selector);
    let strayed = |other: &ObjectMeta| other.namespace == *namespace && !selector.matches(&other.labels);
    found.extend(cache.owned_by(uid).into_iter().filter(|dependent| strayed(dependent.metadata())));
    found
}

/// The candidates that `owner` controls, or else what must be done before that is known.
pub(crate) fn dependents<'a, D: Kind>(
    owner: &impl Selects,
    candidates: impl IntoIterator<Item = &'a D>,
) -> Result<Vec<&'a D>, Box<Decision>> {
    dependents_where(owner, candidates, |_| true)
}

/// The same, for an owner that also asks that a dependent `fits`.
pub(crate) fn dependents_where<'a, D: Kind>(
    owner: &impl Selects,
    candidates: impl IntoIterator<Item = &'a D>,
    fits: impl Fn(&ObjectMeta) -> bool,
) -> Result<Vec<&'a D>, Box<Decision>> {
    let selector = owner.selector().ok_or_else(Box::default)?;
    let uid = &owner.metadata().uid;
    let (mut held, mut adoptions, mut releases) = (Vec::new(), Vec::new(), Vec::new());
    for candidate in candidates {
        let metadata = candidate.metadata();
        let others = metadata.owner_references.iter().filter(|reference| reference.uid != *uid).cloned();
        let is_wanted = selector.matches(&metadata.labels) && fits(metadata);
        match (metadata.controller().map(|controller| controller.uid == *uid), is_wanted) {
            (Some(true), true) => held.push(candidate),
            _ if owner.metadata().is_deleting() => {}
            (Some(true), false) => releases.push(set_owners(owner, candidate, others.collect())),
            (None, true) if !metadata.is_deleting() => {
                adoptions.push(set_owners(owner, candidate, others.chain([owner.controller_reference()]).collect()));
            }
            _ => {}
        }
    }
    match (adoptions.is_empty(), releases.is_empty()) {
        (true, true) => Ok(held),
        (true, false) => Err(Box::new(Decision::new(releases))),
        (false, _) => Err(Box::new(Decision::new(adoptions.into_iter().chain(releases)).if_still_live(owner))),
    }
}

/// The version makes sure that of two owners who want one orphan, the second sees a conflict.
fn set_owners<O: Selects>(owner: &O, dependent: &impl Kind, owners: Vec<OwnerReference>) -> Write {
    let ObjectMeta { uid, resource_version, finalizers, .. } = dependent.metadata();
    let adopts = owners.iter().any(|reference| reference.uid == owner.metadata().uid);
    let owners = setpoint_api::json::to_value(&owners);
    let mut metadata = json!({"uid": uid, "resourceVersion": resource_version, "ownerReferences": owners});
    if let Some(own) = O::FINALIZER {
        let others = finalizers.iter().map(String::as_str).filter(|finalizer| *finalizer != own);
        metadata["finalizers"] = others.chain(adopts.then_some(own)).collect();
    }
    Write::patch(dependent, Patch::Merge(json!({ "metadata": metadata })))
}

/// The key of the `O` that controls `dependent`, if one does.
pub(crate) fn controller_key<O: Kind>(dependent: &ObjectMeta) -> Option<Key> {
    let controller = dependent.controller().filter(|controller| controller.kind == O::RESOURCE.kind)?;
    Some(Key::new(&dependent.namespace, &controller.name))
}

/// The owners by what they select, for [`concerned`].
pub(crate) fn owners<O: Selects>(cache: &Cache<O>) -> Selectors<O> {
    cache.selectors(O::selector)
}

/// The owners that a change to a dependent concerns: who controls or controlled it, and who might adopt it.
pub(crate) fn concerned<O: Selects, D: Kind>(
    owners: &Selectors<O>,
    before: Option<&Arc<D>>,
    after: Option<&Arc<D>>,
) -> Vec<Key> {
    let mut keys = Vec::new();
    if before.zip(after).is_some_and(|(before, after)| is_the_same_orphan(before.metadata(), after.metadata())) {
        return keys;
    }
    for dependent in before.into_iter().chain(after).map(|dependent| dependent.metadata()) {
        if dependent.controller().is_some() {
            keys.extend(controller_key::<O>(dependent));
        } else {
            keys.extend(owners.matching(dependent).iter().map(|owner| Key::of(owner.as_ref())));
        }
    }
    keys.dedup();
    keys
}

/// Whoever might adopt it has been told already, and tries again by itself if this change gets in its way.
fn is_the_same_orphan(before: &ObjectMeta, after: &ObjectMeta) -> bool {
    before.controller().is_none() && after.controller().is_none() && before.labels == after.labels
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::object;

    #[test]
    fn owners_are_searched_only_when_an_orphans_labels_or_controller_change() {
        let orphan: ObjectMeta = object(json!({"labels": {"app": "web"}}));
        let annotated = object(json!({"labels": {"app": "web"}, "annotations": {"a": "b"}}));
        let relabelled = object(json!({"labels": {"app": "shop"}}));
        let held = object(json!({"labels": {"app": "web"}, "ownerReferences": [{"controller": true}]}));
        assert!(is_the_same_orphan(&orphan, &annotated));
        for (before, after) in [(&orphan, &relabelled), (&orphan, &held), (&held, &orphan), (&held, &held)] {
            assert!(!is_the_same_orphan(before, after));
        }
    }
}
