//! The flags for what pods are given.

use clap::Args;

#[derive(Clone, Debug, Args)]
pub(crate) struct LaunchFlags {}

impl LaunchFlags {
    pub(crate) fn settings(&self) -> setpoint_node::agent::LaunchSettings {
        setpoint_node::agent::LaunchSettings::default()
    }
}
