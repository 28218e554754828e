//! The flags of the pod life cycle.

use clap::Args;

#[derive(Clone, Debug, Args)]
pub(crate) struct PodFlags {}

impl PodFlags {
    pub(crate) fn settings(&self) -> setpoint_node::agent::PodSettings {
        setpoint_node::agent::PodSettings::default()
    }
}
