//! Namespace, with its `status` and `finalize`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::core::v1::{Namespace, NamespaceStatus};
use setpoint_api::names::{self, NameRule};

use crate::columns::{Column, age};
use crate::facets::{Facet, StatusRules};
use crate::rules::{Rules, SelectableField};
use crate::{Context, Habits, Problems, Refusal, metadata};

/// Lets a label selector pick namespaces by name.
const NAME_LABEL: &str = "kubernetes.io/metadata.name";
/// Holds a namespace until its contents are gone.
const CONTENTS_FINALIZER: &str = "kubernetes";
const ACTIVE: &str = "Active";
const TERMINATING: &str = "Terminating";

impl Rules for Namespace {
    const NAME: NameRule = names::dns_label;
    const HABITS: Habits = Habits { delete_returns_object: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] =
        &[Column::NAME, Column::text("Status", "Whether it is in use or being emptied."), Column::AGE];
    const FIELDS: &'static [SelectableField<Self>] = &[("status.phase", |namespace| (&namespace.status.phase).into())];

    fn apply_defaults(&mut self) {
        if !self.metadata.name.is_empty() {
            self.metadata.labels.insert(NAME_LABEL.into(), self.metadata.name.clone());
        }
        if self.status.phase.is_empty() {
            self.status.phase = ACTIVE.into();
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = NamespaceStatus::default();
        // Once more, since a generated name was not known the first time.
        self.apply_defaults();
        if !self.spec.finalizers.iter().any(|finalizer| finalizer == CONTENTS_FINALIZER) {
            self.spec.finalizers.push(CONTENTS_FINALIZER.into());
        }
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.spec.clone_from(&old.spec);
        self.status.clone_from(&old.status);
        Ok(())
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        self.spec
            .finalizers
            .iter()
            .for_each(|finalizer| validate_finalizer(finalizer, &problems.at("spec.finalizers")));
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![self.metadata.name.as_str().into(), self.status.phase.as_str().into(), age(&self.metadata, now)]
    }

    fn is_held(&self) -> bool {
        !self.spec.finalizers.is_empty()
    }

    fn mark_deleted(&mut self) {
        self.status.phase = TERMINATING.into();
    }
}

impl StatusRules for Namespace {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, problems: &Problems) {
        let (phase, when) = if self.metadata.is_deleting() { (TERMINATING, "once") } else { (ACTIVE, "until") };
        if self.status.phase != phase {
            // Kubernetes spells this path with a capital.
            let why = format_args!("must be {phase} {when} the namespace is deleted");
            problems.at("status.Phase").invalid(&self.status.phase, why);
        }
    }
}

/// The `finalize` subresource: the only way to change `spec.finalizers`.
pub(crate) struct Finalize;

impl Facet for Finalize {
    type Stored = Namespace;
    type Shown = Namespace;
    const SUBRESOURCE: &'static str = "finalize";

    fn show(stored: Namespace) -> Namespace {
        stored
    }

    fn apply_defaults(sent: &mut Namespace) {
        sent.apply_defaults();
    }

    fn accept(sent: Namespace, old: Option<&Namespace>, _: &Context) -> Result<Namespace, Refusal> {
        Ok(Namespace { status: old.ok_or(Refusal::Missing)?.status.clone(), ..sent })
    }

    fn validate(new: &Namespace, _: Option<&Namespace>, _: &Context, problems: &Problems) {
        problems.at("spec.finalizers").each(&new.spec.finalizers).for_each(|(name, at)| validate_finalizer(name, &at));
    }
}

fn validate_finalizer(finalizer: &str, at: &Problems) {
    at.name(finalizer, names::qualified_name);
    metadata::validate_finalizer_domain(finalizer, at);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::{StatusOf, Whole};
    use crate::testing::{create, now, update};

    #[test]
    fn a_new_one_is_active_labelled_and_held() {
        let sent = json!({"spec": {"finalizers": ["example.com/a"]}, "status": {"phase": TERMINATING}});
        let stored = create::<Whole<Namespace>>(sent).stored();
        assert_eq!((&*stored.status.phase, &*stored.metadata.labels[NAME_LABEL]), (ACTIVE, "a"));
        assert_eq!(stored.spec.finalizers, ["example.com/a", "kubernetes"]);
    }

    #[test]
    fn only_finalize_releases_it() {
        let stored = create::<Whole<Namespace>>(json!({})).stored();
        let holding = |finalizers: &[&str]| json!({"spec": {"finalizers": finalizers}});
        assert!(update::<Whole<Namespace>>(&stored, holding(&[])).stored().is_held());
        assert!(update::<StatusOf<Namespace>>(&stored, holding(&[])).stored().is_held());
        assert!(!update::<Finalize>(&stored, holding(&[])).stored().is_held());
        assert_eq!(update::<Finalize>(&stored, holding(&["mine"])).problems(), "spec.finalizers[0] Invalid");
    }

    #[test]
    fn the_phase_follows_the_deletion() {
        let mut stored = create::<Whole<Namespace>>(json!({})).stored();
        let set = |stored: &_, phase| update::<StatusOf<Namespace>>(stored, json!({"status": {"phase": phase}}));
        assert_eq!(set(&stored, TERMINATING).problems(), "status.Phase Invalid");
        stored.metadata.deletion_timestamp = Some(now());
        stored.mark_deleted();
        assert_eq!(stored.status.phase, TERMINATING);
        assert_eq!(set(&stored, ACTIVE).problems(), "status.Phase Invalid");
    }
}
