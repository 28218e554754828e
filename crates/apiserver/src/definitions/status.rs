//! Which names a definition gets, and the conditions that follow. No I/O.

use std::collections::HashMap;

use setpoint_api::Time;
use setpoint_api::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionCondition, CustomResourceDefinitionNames,
    CustomResourceDefinitionStatus,
};
use setpoint_kinds::custom::CLEANUP_FINALIZER;

pub(super) const APPROVAL: &str = "api-approved.kubernetes.io";
const ESTABLISHED: &str = "Established";

pub(super) fn is_established(status: &CustomResourceDefinitionStatus) -> bool {
    status.conditions().iter().any(|condition| condition.type_ == ESTABLISHED && condition.status == "True")
}

/// The status that each definition of one group should have. Of two that want a free name, the first gets it.
pub(super) fn decide(group: &[&CustomResourceDefinition], now: Time) -> Vec<CustomResourceDefinitionStatus> {
    let mut holders = Holders::default();
    group.iter().enumerate().for_each(|(holder, definition)| holders.add(&definition.status.accepted_names, holder));
    let decide_one = |(holder, definition): (usize, &&CustomResourceDefinition)| {
        let mut status = definition.status.clone();
        let conflict = holders.grant(&definition.spec.names, &mut status.accepted_names, holder);
        holders.add(&status.accepted_names, holder);
        let is_new = !is_established(&status);
        let mut set =
            |type_, holds, reason, message: &str| set_condition(&mut status, type_, holds, reason, message, now);
        match &conflict {
            Some((reason, name)) => set("NamesAccepted", false, reason, &format!("{name:?} is already in use")),
            None => set("NamesAccepted", true, "NoConflicts", "no conflicts found"),
        }
        match conflict {
            Some(_) if is_new => set(ESTABLISHED, false, "NotAccepted", "not all names are accepted"),
            None if is_new => set(ESTABLISHED, true, "InitialNamesAccepted", "the initial names have been accepted"),
            _ => {}
        }
        if let Some((holds, reason, message)) = approval(definition) {
            set("KubernetesAPIApprovalPolicyConformant", holds, reason, &message);
        }
        if definition.metadata.is_deleting() && definition.metadata.has_finalizer(CLEANUP_FINALIZER) {
            set("Terminating", true, "InstanceDeletionInProgress", "its objects are being deleted");
        } else if definition.metadata.is_deleting() {
            set("Terminating", false, "InstanceDeletionCompleted", "its objects are gone");
        }
        status
    };
    group.iter().enumerate().map(decide_one).collect()
}

/// For each name in use, the position of the definition that has it.
#[derive(Default)]
struct Holders {
    resources: HashMap<String, usize>,
    kinds: HashMap<String, usize>,
}

impl Holders {
    fn add(&mut self, names: &CustomResourceDefinitionNames, holder: usize) {
        for name in [&names.plural, &names.singular].into_iter().chain(&names.short_names) {
            self.resources.entry(name.clone()).or_insert(holder);
        }
        for name in [&names.kind, &names.list_kind] {
            self.kinds.entry(name.clone()).or_insert(holder);
        }
    }

    /// Moves what is free from `wanted` to `held`, and gives the last conflict: its reason, and the name.
    fn grant<'a>(
        &self,
        wanted: &'a CustomResourceDefinitionNames,
        held: &mut CustomResourceDefinitionNames,
        holder: usize,
    ) -> Option<(&'static str, &'a String)> {
        let is_taken = |names: &HashMap<String, usize>, name: &String| names.get(name).is_some_and(|it| *it != holder);
        let clash =
            wanted.short_names.iter().find(|it| !held.short_names.contains(it) && is_taken(&self.resources, it));
        if clash.is_none() {
            held.short_names.clone_from(&wanted.short_names);
        }
        held.categories.clone_from(&wanted.categories);
        let one = |reason, names, wanted: &'a String, held: &mut String| {
            if wanted != held && is_taken(names, wanted) {
                return Some((reason, wanted));
            }
            held.clone_from(wanted);
            None
        };
        let conflicts = [
            one("PluralConflict", &self.resources, &wanted.plural, &mut held.plural),
            one("SingularConflict", &self.resources, &wanted.singular, &mut held.singular),
            clash.map(|name| ("ShortNamesConflict", name)),
            one("KindConflict", &self.kinds, &wanted.kind, &mut held.kind),
            one("ListKindConflict", &self.kinds, &wanted.list_kind, &mut held.list_kind),
        ];
        conflicts.into_iter().flatten().last()
    }
}

/// For a group that belongs to the Kubernetes project: whether the definition says where it was approved.
fn approval(definition: &CustomResourceDefinition) -> Option<(bool, &'static str, String)> {
    let dotted = format!(".{}", definition.spec.group);
    [".k8s.io", ".kubernetes.io"].into_iter().find(|domain| dotted.ends_with(domain))?;
    Some(match definition.metadata.annotations.get(APPROVAL).filter(|note| !note.is_empty()) {
        Some(note) if note.starts_with("unapproved") => {
            (false, "UnapprovedAnnotation", format!("not approved: {note:?}"))
        }
        Some(note) if note.contains("://") => (true, "ApprovedAnnotation", format!("approved in {note}")),
        Some(_) => (false, "InvalidAnnotation", format!("{APPROVAL} is not a URL")),
        None => (false, "MissingAnnotation", format!("this group needs the annotation {APPROVAL}")),
    })
}

fn set_condition(
    status: &mut CustomResourceDefinitionStatus,
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Time,
) {
    let mut condition = CustomResourceDefinitionCondition {
        type_: type_.into(),
        status: if holds { "True" } else { "False" }.into(),
        last_transition_time: now,
        reason: reason.into(),
        message: message.into(),
    };
    let conditions = status.conditions.get_or_insert_default();
    let Some(found) = conditions.iter_mut().find(|found| found.type_ == type_) else {
        return conditions.push(condition);
    };
    if found.status == condition.status {
        condition.last_transition_time = found.last_transition_time;
    }
    *found = condition;
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use setpoint_api::json;

    use super::*;

    fn wanting(plural: &str, kind: &str) -> CustomResourceDefinition {
        let names = json!({"plural": plural, "singular": plural, "kind": kind, "listKind": format!("{plural}List")});
        json::from_value(json!({"spec": {"group": "example.com", "names": names}})).unwrap()
    }

    fn reasons(status: &CustomResourceDefinitionStatus) -> Vec<&str> {
        status.conditions().iter().map(|condition| condition.reason.as_str()).collect()
    }

    #[test]
    fn a_name_stays_with_its_holder_and_passes_on_when_that_goes() {
        let (mut first, mut second) = (wanting("widgets", "Widget"), wanting("gadgets", "Widget"));
        [first.status, second.status] = decide(&[&first, &second], Time::default()).try_into().unwrap();
        assert_eq!(reasons(&first.status), ["NoConflicts", "InitialNamesAccepted"]);
        assert_eq!(reasons(&second.status), ["KindConflict", "NotAccepted"]);

        let later = Time::from_unix(100).unwrap();
        assert_eq!(decide(&[&second, &first], later), [second.status.clone(), first.status]);
        assert!(is_established(&decide(&[&second], later)[0]));
    }
}
