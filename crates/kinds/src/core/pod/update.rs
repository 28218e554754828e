//! The little that an update may change in a pod's spec.

use std::collections::BTreeSet;

use setpoint_api::core::v1::{NodeSelectorTerm, PodSpec, Toleration};

use super::affinity::{self, REQUIRED_NODE_TERMS};
use super::checks::Seen;
use super::walk;
use crate::Problems;

pub(super) fn validate(new: &PodSpec, old: &PodSpec, at: &Problems) {
    if !keeps_container_counts(new, old, at) {
        return;
    }
    match (new.active_deadline_seconds, old.active_deadline_seconds) {
        (Some(seconds), _) if !(0..=i32::MAX.into()).contains(&seconds) => return,
        (Some(seconds), Some(before)) if seconds > before => {
            return at.at("activeDeadlineSeconds").invalid(seconds, format_args!("cannot grow beyond {before}"));
        }
        (None, Some(before)) => at.at("activeDeadlineSeconds").invalid(before, "cannot be removed"),
        _ => {}
    }
    if !identities(&old.tolerations).is_subset(&identities(&new.tolerations)) {
        at.at("tolerations").forbidden("a toleration cannot be removed, or changed apart from its tolerationSeconds");
    }
    let gates = Seen::from_iter(old.scheduling_gates.iter().map(|gate| &gate.name));
    for (_, at) in at.at("schedulingGates").each(&new.scheduling_gates).filter(|(gate, _)| !gates.contains(&gate.name))
    {
        at.at("name").forbidden("scheduling gates can only be removed");
    }

    // With every allowed change undone, nothing may differ.
    let mut rest = new.clone();
    walk::planned_mut(&mut rest).zip(walk::planned(old)).for_each(|(new, old)| new.image.clone_from(&old.image));
    rest.active_deadline_seconds = old.active_deadline_seconds;
    rest.tolerations.clone_from(&old.tolerations);
    rest.scheduling_gates.clone_from(&old.scheduling_gates);
    if !old.scheduling_gates.is_empty() {
        validate_narrowing(new, old, at);
        undo_narrowing(&mut rest, old);
    }
    if rest != *old {
        at.forbidden(
            "pod updates may not change fields other than the images, activeDeadlineSeconds, tolerations (by adding) \
             and schedulingGates (by removing); resources change through the resize subresource",
        );
    }
}

/// Checks that no container is added or removed, and tells whether that is so.
fn keeps_container_counts(new: &PodSpec, old: &PodSpec, at: &Problems) -> bool {
    let changed = [
        ("containers", new.containers().len() != old.containers().len()),
        ("initContainers", new.init_containers.len() != old.init_containers.len()),
    ];
    let first = changed.iter().find(|(_, changed)| *changed);
    first.inspect(|(field, _)| at.at(field).forbidden("pod updates may not add or remove containers")).is_none()
}

fn identities(tolerations: &[Toleration]) -> BTreeSet<[&String; 4]> {
    tolerations.iter().map(|it| [&it.key, &it.operator, &it.value, &it.effect]).collect()
}

/// While a pod is gated, its choice of nodes can be narrowed.
fn validate_narrowing(new: &PodSpec, old: &PodSpec, at: &Problems) {
    if old.node_selector.iter().any(|(key, value)| new.node_selector.get(key) != Some(value)) {
        at.at("nodeSelector").invalid(&new.node_selector, "can only be added to");
    }
    let Some(before) = affinity::required_node_terms(old) else { return };
    let (terms, list) = (affinity::required_node_terms(new).unwrap_or_default(), at.at(REQUIRED_NODE_TERMS));
    if terms.len() != before.len() {
        return list.invalid(terms, "terms cannot be added or removed");
    }
    for ((term, at), before) in list.each(terms).zip(before) {
        // An empty term matches no node, so adding to it would widen the choice.
        let stays_empty = *before != NodeSelectorTerm::default() || term == before;
        let extends = term.match_expressions.starts_with(&before.match_expressions)
            && term.match_fields.starts_with(&before.match_fields);
        if !(stays_empty && extends) {
            at.invalid(term, "can only have requirements added at the end");
        }
    }
}

fn undo_narrowing(rest: &mut PodSpec, old: &PodSpec) {
    rest.node_selector.clone_from(&old.node_selector);
    let before = affinity::of_nodes(old);
    if affinity::of_nodes(rest) != before {
        rest.affinity.get_or_insert_default().node_affinity = before.cloned().map(Box::new);
        rest.affinity.take_if(|affinity| old.affinity.is_none() && **affinity == Default::default());
    }
}
