//! The flags for what pods are given.

use clap::Args;
use setpoint_node::agent::{LaunchSettings, SysctlPattern};

#[derive(Clone, Debug, Args)]
pub(crate) struct LaunchFlags {
    /// The sysctls that pods may set beside the safe ones, such as net.core.somaxconn or kernel.msg*
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    allowed_unsafe_sysctls: Vec<SysctlPattern>,
}

impl LaunchFlags {
    pub(crate) fn settings(&self) -> LaunchSettings {
        LaunchSettings { allowed_unsafe_sysctls: self.allowed_unsafe_sysctls.clone(), ..LaunchSettings::default() }
    }
}
