//! The `scheduling.k8s.io` group.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::scheduling::v1::PriorityClass;

use crate::columns::{Column, age};
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

const HIGHEST_FOR_USERS: i32 = 1_000_000_000;
/// The only classes that may have a name in `system-`, or outrank those of users, each with its value.
pub const SYSTEM_CLASSES: [(&str, i32); 2] =
    [("system-cluster-critical", 2_000_000_000), ("system-node-critical", 2_000_001_000)];

impl Rules for PriorityClass {
    const RECHECKS_NAME: bool = false;
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::integer("Value", "The priority of its pods."),
        Column::new("Global-Default", "boolean", "Whether pods that name no class get this one."),
        Column::AGE,
        Column::text("PreemptionPolicy", "Whether its pods may push out pods of lower priority."),
    ];

    fn apply_defaults(&mut self) {
        self.preemption_policy.get_or_insert_with(|| "PreemptLowerPriority".into());
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.metadata.generation = 1;
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (name, at_policy) = (self.metadata.name.as_str(), problems.at("preemptionPolicy"));
        if let Some(old) = old {
            if self.value != old.value {
                problems.at("value").forbidden("cannot be changed, since pods have copied it");
            }
            return at_policy.immutable(&self.preemption_policy, &old.preemption_policy);
        }
        if name.starts_with("system-") {
            if self.global_default || !SYSTEM_CLASSES.contains(&(name, self.value)) {
                problems.at("metadata.name").forbidden("names that start with system- are for the built-in classes");
            }
        } else if self.value > HIGHEST_FOR_USERS {
            problems.at("value").forbidden(format_args!("only the built-in classes may exceed {HIGHEST_FOR_USERS}"));
        }
        let policy = self.preemption_policy.as_deref().unwrap_or_default();
        at_policy.required_choice(policy, &["PreemptLowerPriority", "Never"]);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        vec![
            self.metadata.name.as_str().into(),
            self.value.into(),
            self.global_default.into(),
            age(&self.metadata, now),
            self.preemption_policy.as_deref().unwrap_or_default().into(),
        ]
    }
}
