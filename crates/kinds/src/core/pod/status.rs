//! The `status` subresource.

use setpoint_api::core::v1::Pod;

use super::gates;
use crate::facets::StatusRules;
use crate::{Context, Problems};

impl StatusRules for Pod {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        if self.spec != old.spec {
            self.spec.clone_from(&old.spec);
        }
        if self.metadata.owner_references != old.metadata.owner_references {
            self.metadata.owner_references.clone_from(&old.metadata.owner_references);
        }
        self.metadata.deletion_timestamp = old.metadata.deletion_timestamp;
        gates::drop_disabled_status(&mut self.status);

        // Clients that do not know these fields must not erase them.
        let (status, old) = (&mut self.status, &old.status);
        if status.qos_class.is_empty() {
            status.qos_class.clone_from(&old.qos_class);
        }
        if status.observed_generation == 0 {
            status.observed_generation = old.observed_generation;
        }
        for condition in status.conditions.iter_mut().filter(|condition| condition.observed_generation == 0) {
            condition.observed_generation = old.condition(&condition.type_).map_or(0, |old| old.observed_generation);
        }
    }

    fn validate_status(&self, old: &Self, _: &Context, problems: &Problems) {
        problems.at("status.qosClass").immutable(&self.status.qos_class, &old.status.qos_class);
        for (address, at) in problems.at("status.podIPs").each(&self.status.pod_ips) {
            at.ip(&address.ip);
        }
    }
}
