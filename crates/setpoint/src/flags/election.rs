//! The flags for leader election.

use std::time::Duration;

use clap::{ArgAction, Args};
use setpoint_reconcile::{Election, Key};

use super::values;

#[derive(Debug, Args)]
#[command(next_help_heading = "Leader election")]
#[group(skip)]
pub(crate) struct ElectionFlags {
    /// Work only while holding a Lease, so that other copies can stand by [default: true, but for `up` only on etcd]
    #[arg(long, action = ArgAction::Set)]
    leader_elect: Option<bool>,
    /// How long a standby waits for a silent leader
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "15s")]
    leader_elect_lease_duration: Duration,
    /// How long after its last renewal a leader may still write
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "10s")]
    leader_elect_renew_deadline: Duration,
    /// The time between renewals
    #[arg(long, value_name = "DURATION", value_parser = values::duration, default_value = "2s")]
    leader_elect_retry_period: Duration,
    /// The Lease's name [default: kube-controller-manager or kube-scheduler]
    #[arg(long, value_name = "NAME", value_parser = values::object_name)]
    pub(super) leader_elect_resource_name: Option<String>,
    /// The Lease's namespace
    #[arg(long, value_name = "NAME", value_parser = values::object_name, default_value = "kube-system")]
    leader_elect_resource_namespace: String,
    #[arg(long, hide = true, value_parser = ["leases"])]
    leader_elect_resource_lock: Option<String>,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "--leader-elect-{0} must be longer than --leader-elect-{1}\n  The defaults are 15s, 10s and 2s, for the lease, the deadline and the period."
)]
pub(crate) struct DurationsOutOfOrder(&'static str, &'static str);

impl ElectionFlags {
    /// Otherwise two could lead at once, or a leader would stall between renewals.
    pub(super) fn check(&self) -> Result<(), DurationsOutOfOrder> {
        if self.leader_elect == Some(false) {
            Ok(())
        } else if self.leader_elect_lease_duration <= self.leader_elect_renew_deadline {
            Err(DurationsOutOfOrder("lease-duration", "renew-deadline"))
        } else if self.leader_elect_renew_deadline <= self.leader_elect_retry_period {
            Err(DurationsOutOfOrder("renew-deadline", "retry-period"))
        } else {
            Ok(())
        }
    }

    /// The terms for a new candidate, if there is to be an election. `program` is the Lease's usual name.
    pub(crate) fn election(&self, program: &str, by_default: bool) -> Option<Election> {
        let name = self.leader_elect_resource_name.as_deref().unwrap_or(program);
        let host = rustix::system::uname();
        self.leader_elect.unwrap_or(by_default).then(|| Election {
            lease: Key::new(&self.leader_elect_resource_namespace, name),
            identity: format!("{}_{:016x}", host.nodename().to_string_lossy(), fastrand::u64(..)),
            lease_duration: self.leader_elect_lease_duration,
            renew_deadline: self.leader_elect_renew_deadline,
            retry_period: self.leader_elect_retry_period,
        })
    }
}
