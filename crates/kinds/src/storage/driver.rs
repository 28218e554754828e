//! CSIDriver: what a storage driver needs from the cluster.

use std::ops::RangeInclusive;

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::storage::v1::CSIDriver;

use crate::columns::{Column, age};
use crate::core::pod::Seen;
use crate::rules::Rules;
use crate::{Context, Habits, Problems, Refusal};

const TOKEN_SECONDS: RangeInclusive<i64> = 600..=1 << 32;
const OWN_FILE_SYSTEMS: &str = "ReadWriteOnceWithFSType";

impl Rules for CSIDriver {
    const HABITS: Habits = Habits { delete_returns_object: true, update_needs_version: true, ..Habits::USUAL };
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::new("AttachRequired", "boolean", "Whether a volume is attached to a node before it is mounted."),
        Column::new("PodInfoOnMount", "boolean", "Whether the driver is told which pod mounts a volume."),
        Column::new("StorageCapacity", "boolean", "Whether the scheduler weighs the capacity that it reports."),
        Column::text("TokenRequests", "The audiences of the pod's tokens that it gets."),
        Column::new("RequiresRepublish", "boolean", "Whether mounted volumes are published again now and then."),
        Column::text("Modes", "The sorts of volume that it provides."),
        Column::AGE,
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        spec.attach_required.get_or_insert(true);
        spec.pod_info_on_mount.get_or_insert(false);
        spec.storage_capacity.get_or_insert(false);
        spec.requires_republish.get_or_insert(false);
        spec.se_linux_mount.get_or_insert(false);
        spec.fs_group_policy.get_or_insert_with(|| OWN_FILE_SYSTEMS.into());
        if spec.volume_lifecycle_modes.is_empty() {
            spec.volume_lifecycle_modes.push("Persistent".into());
        }
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        drop_disabled(self);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        drop_disabled(self);
        if self.spec != old.spec {
            // A client chooses the first generation, so it may be the largest there is.
            self.metadata.generation = old.metadata.generation.saturating_add(1);
        }
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, _: &Context, problems: &Problems) {
        let (spec, at, mut audiences) = (&self.spec, problems.at("spec"), Seen::new());
        at.at("fsGroupPolicy").optional_choice(spec.fs_group_policy.as_deref(), &["File", "None", OWN_FILE_SYSTEMS]);
        for mode in &spec.volume_lifecycle_modes {
            at.at("volumeLifecycleModes").one_of(mode, &["Ephemeral", "Persistent"]);
        }
        for (request, at) in at.at("tokenRequests").each(&spec.token_requests) {
            if audiences.repeats(&request.audience) {
                at.at("audience").duplicate(&request.audience);
            } else if let Some(seconds) = request.expiration_seconds {
                at.at("expirationSeconds").within(seconds, TOKEN_SECONDS);
            }
        }
        if let Some(old) = old {
            // So spelled by Kubernetes.
            at.at("attachedRequired").immutable(&spec.attach_required, &old.spec.attach_required);
            at.at("volumeLifecycleModes").immutable(&spec.volume_lifecycle_modes, &old.spec.volume_lifecycle_modes);
        }
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let spec = &self.spec;
        let audiences = Vec::from_iter(spec.token_requests.iter().map(|request| request.audience.as_str()));
        vec![
            self.metadata.name.as_str().into(),
            spec.attach_required.into(),
            spec.pod_info_on_mount.into(),
            spec.storage_capacity.into(),
            if audiences.is_empty() { "<unset>".into() } else { audiences.join(",").into() },
            spec.requires_republish.into(),
            spec.volume_lifecycle_modes.join(",").into(),
            age(&self.metadata, now),
        ]
    }
}

/// Its feature is off by default.
fn drop_disabled(driver: &mut CSIDriver) {
    driver.spec.node_allocatable_update_period_seconds = None;
}
