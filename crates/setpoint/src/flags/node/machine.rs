//! The flags of a node's registration, eviction and clean-up.

use clap::Args;

#[derive(Clone, Debug, Args)]
pub(crate) struct MachineFlags {}

impl MachineFlags {
    pub(crate) fn settings(&self) -> setpoint_node::agent::MachineSettings {
        setpoint_node::agent::MachineSettings::default()
    }
}
