//! The `coordination.k8s.io` group.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::coordination::v1::Lease;

use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

impl Rules for Lease {
    const RECHECKS_NAME: bool = false;
    const BARE_FINALIZERS: bool = true;
    // Leader election rests on no write being blind.
    const HABITS: Habits = Habits { create_on_update: true, update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[Column::NAME, Column::text("Holder", "Who holds the lease."), Column::AGE];

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        // The gate CoordinatedLeaderElection is off.
        self.spec.strategy = None;
        self.spec.preferred_holder = None;
        Ok(())
    }

    fn prepare_update(&mut self, _: &Self, context: &Context) -> Result<(), Refusal> {
        self.prepare_create(context)
    }

    fn validate(&self, _: Option<&Self>, _: &Context, problems: &Problems) {
        if let Some(seconds @ ..=0) = self.spec.lease_duration_seconds {
            problems.at("spec.leaseDurationSeconds").invalid(seconds, "must be at least 1");
        }
        problems.at("spec.leaseTransitions").non_negative(self.spec.lease_transitions.unwrap_or_default());
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let holder = self.spec.holder_identity.as_deref().unwrap_or_default();
        vec![self.metadata.name.as_str().into(), holder.into(), age(&self.metadata, now)]
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::facets::Whole;
    use crate::testing::create;

    #[test]
    fn its_numbers_are_checked() {
        for (sent, expected) in [
            (json!({"spec": {"leaseDurationSeconds": 1, "leaseTransitions": 0}}), ""),
            (json!({"spec": {"leaseDurationSeconds": 0}}), "spec.leaseDurationSeconds Invalid"),
            (json!({"spec": {"leaseTransitions": -1}}), "spec.leaseTransitions Invalid"),
            (json!({"metadata": {"finalizers": ["hold"]}}), ""),
        ] {
            assert_eq!(create::<Whole<Lease>>(sent).problems(), expected);
        }
    }

    #[test]
    fn coordinated_election_is_dropped() {
        let stored = create::<Whole<Lease>>(json!({"spec": {"strategy": "a", "preferredHolder": "b"}})).stored();
        assert_eq!((stored.spec.strategy, stored.spec.preferred_holder), (None, None));
    }
}
