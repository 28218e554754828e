//! The flags of admission.

use std::path::PathBuf;

use clap::Args;
use setpoint_apiserver::{Admission, ConfigError};

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = "Admission")]
pub(crate) struct AdmissionFlags {
    /// Admission plugins to run besides Kubernetes' default ones and NodeRestriction
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    enable_admission_plugins: Vec<String>,
    /// Admission plugins to turn off, such as ServiceAccount
    #[arg(long, value_name = "PLUGINS", value_delimiter = ',')]
    disable_admission_plugins: Vec<String>,
    /// An AdmissionConfiguration, with the settings of PodSecurity, ResourceQuota and the webhooks
    #[arg(long, value_name = "FILE")]
    admission_control_config_file: Option<PathBuf>,
}

impl AdmissionFlags {
    pub(super) fn config(&self) -> Result<Admission, ConfigError> {
        let file = self.admission_control_config_file.as_deref();
        Admission::new(&self.enable_admission_plugins, &self.disable_admission_plugins, file)
    }
}
