//! The flags of a node's port. Only `setpoint node` has them, since the API server uses the same names.

use clap::Args;

#[derive(Clone, Debug, Args)]
pub(crate) struct PortFlags {}

impl PortFlags {
    pub(crate) fn settings(&self) -> setpoint_node::agent::ServerSettings {
        setpoint_node::agent::ServerSettings::default()
    }
}
