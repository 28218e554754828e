//! RoleBinding and ClusterRoleBinding.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::names::{self, NameRule};
use setpoint_api::rbac::v1::{ClusterRoleBinding, RoleBinding, RoleRef, Subject};

use super::GROUP;
use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems};

const COLUMNS: &[Column] = &[
    Column::NAME,
    Column::text("Role", "The role that it grants."),
    Column::AGE,
    Column::text("Users", "The users who get the role.").wide(),
    Column::text("Groups", "The groups that get the role.").wide(),
    Column::text("ServiceAccounts", "The service accounts that get the role.").wide(),
];

impl Rules for RoleBinding {
    const NAME: NameRule = names::path_segment;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn apply_defaults(&mut self) {
        default_groups(&mut self.role_ref, &mut self.subjects);
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_role_ref(&self.role_ref, old.map(|old| &old.role_ref), &["Role", "ClusterRole"], problems);
        problems.at("subjects").each(&self.subjects).for_each(|(subject, at)| validate_subject(subject, &at));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        cells(&self.metadata, &self.role_ref, &self.subjects, now)
    }
}

impl Rules for ClusterRoleBinding {
    const NAME: NameRule = names::path_segment;
    const HABITS: Habits = super::HABITS;
    const COLUMNS: &'static [Column] = COLUMNS;

    fn apply_defaults(&mut self) {
        default_groups(&mut self.role_ref, &mut self.subjects);
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        validate_role_ref(&self.role_ref, old.map(|old| &old.role_ref), &["ClusterRole"], problems);
        for (subject, at) in problems.at("subjects").each(&self.subjects) {
            validate_subject(subject, &at);
            if subject.kind == "ServiceAccount" {
                at.at("namespace").present(&subject.namespace);
            }
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        cells(&self.metadata, &self.role_ref, &self.subjects, now)
    }
}

fn default_groups(role_ref: &mut RoleRef, subjects: &mut [Subject]) {
    let people = subjects.iter_mut().filter(|subject| matches!(subject.kind.as_str(), "User" | "Group"));
    for group in people.map(|subject| &mut subject.api_group).chain([&mut role_ref.api_group]) {
        if group.is_empty() {
            *group = GROUP.into();
        }
    }
}

fn validate_role_ref(role_ref: &RoleRef, old: Option<&RoleRef>, kinds: &[&str], problems: &Problems) {
    let at = problems.at("roleRef");
    at.at("apiGroup").one_of(&role_ref.api_group, &[GROUP]);
    at.at("kind").one_of(&role_ref.kind, kinds);
    if at.at("name").present(&role_ref.name) {
        at.at("name").name(&role_ref.name, names::path_segment);
    }
    if old.is_some_and(|old| old != role_ref) {
        // Deployment tools match on the first three words.
        at.invalid(&role_ref.name, "cannot change roleRef; delete the binding and create it again");
    }
}

fn validate_subject(subject: &Subject, at: &Problems) {
    let is_named = at.at("name").present(&subject.name);
    match subject.kind.as_str() {
        "User" | "Group" => at.at("apiGroup").one_of(&subject.api_group, &[GROUP]),
        "ServiceAccount" => {
            at.at("apiGroup").one_of(&subject.api_group, &[""]);
            if is_named {
                at.at("name").name(&subject.name, names::dns_subdomain);
            }
        }
        other => at.at("kind").unsupported(other, &["ServiceAccount", "User", "Group"]),
    }
}

fn cells(meta: &ObjectMeta, role_ref: &RoleRef, subjects: &[Subject], now: Time) -> Vec<Value> {
    let listed = |kind: &str, show: fn(&Subject) -> String| {
        Vec::from_iter(subjects.iter().filter(|subject| subject.kind == kind).map(show)).join(", ").into()
    };
    vec![
        meta.name.as_str().into(),
        format!("{}/{}", role_ref.kind, role_ref.name).into(),
        age(meta, now),
        listed("User", |user| user.name.clone()),
        listed("Group", |group| group.name.clone()),
        listed("ServiceAccount", |account| format!("{}/{}", account.namespace, account.name)),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::{create, now, update};

    fn binding(kind: &str, subject: Value) -> Value {
        json!({"roleRef": {"kind": kind, "name": "view"}, "subjects": [subject]})
    }

    #[test]
    fn a_subject_is_a_user_group_or_account() {
        for (subject, expected) in [
            (json!({"kind": "User", "name": "Jo Doe"}), ""),
            (json!({"kind": "Group"}), "subjects[0].name Required"),
            (json!({"kind": "User", "name": "a", "apiGroup": "v1"}), "subjects[0].apiGroup NotSupported"),
            (json!({"kind": "ServiceAccount", "name": "A"}), "subjects[0].name Invalid"),
            (json!({"kind": "Robot", "name": "a"}), "subjects[0].kind NotSupported"),
        ] {
            assert_eq!(create::<Whole<RoleBinding>>(binding("Role", subject)).problems(), expected);
        }
    }

    #[test]
    fn a_cluster_binding_has_no_namespace_to_look_in() {
        let sent = binding("Role", json!({"kind": "ServiceAccount", "name": "a"}));
        let expected = "roleRef.kind NotSupported, subjects[0].namespace Required";
        assert_eq!(create::<Whole<ClusterRoleBinding>>(sent).problems(), expected);
    }

    #[test]
    fn the_subjects_can_change_but_not_the_role() {
        let stored = create::<Whole<RoleBinding>>(binding("Role", json!({"kind": "User", "name": "jo"}))).stored();
        assert_eq!(json!(stored.cells(now())), json!(["a", "Role/view", "0s", "jo", "", ""]));
        for (change, expected) in
            [(json!({"subjects": []}), ""), (json!({"roleRef": {"name": "b"}}), "roleRef Invalid")]
        {
            assert_eq!(update::<Whole<RoleBinding>>(&stored, change).problems(), expected);
        }
    }
}
