//! The flags of the controllers that remove finished pods and unused tokens.

use std::time::Duration;

use clap::Args;
use setpoint_controllers::Housekeeping;

use super::values;

#[derive(Debug, Args)]
pub(super) struct HousekeepingFlags {
    /// How many finished pods to keep in the cluster; 0 or less keeps all
    #[arg(long, value_name = "N", default_value_t = 12_500, allow_negative_numbers = true)]
    terminated_pod_gc_threshold: i32,
    /// How long a generated token Secret may lie unused before it is marked invalid, and again before it is deleted
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "8760h")]
    legacy_service_account_token_clean_up_period: Duration,
}

impl HousekeepingFlags {
    pub(super) fn config(&self) -> Housekeeping {
        Housekeeping {
            finished_pods: usize::try_from(self.terminated_pod_gc_threshold).ok().filter(|limit| *limit > 0),
            legacy_token_period: self.legacy_service_account_token_clean_up_period,
        }
    }
}
