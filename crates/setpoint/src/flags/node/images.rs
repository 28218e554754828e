//! The flags for pulling images, and for CRI.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Clone, Debug, Args)]
pub(crate) struct ImageFlags {
    /// The socket of containerd or CRI-O, for --runtime=cri
    #[arg(long, value_name = "URL", default_value = "unix:///run/containerd/containerd.sock")]
    pub(crate) container_runtime_endpoint: String,

    /// The CRI runtime's cgroup driver, if it is too old to name it itself
    #[arg(long, value_name = "DRIVER", default_value = "cgroupfs")]
    cgroup_driver: CgroupDriver,

    /// Registries that the embedded runtime reaches over plain HTTP, beside those on loopback
    #[arg(long, value_name = "HOST[:PORT]", value_delimiter = ',', value_parser = registry)]
    insecure_registry: Vec<String>,

    /// Where the embedded runtime finds a registry's own authority, as HOST[:PORT]/*.crt
    #[arg(long, value_name = "FOLDER", default_value = "/etc/setpoint/certs.d")]
    registry_certs_dir: PathBuf,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum CgroupDriver {
    Cgroupfs,
    Systemd,
}

fn registry(text: &str) -> Result<String, &'static str> {
    if text.is_empty() || text.contains(['/', '@', ' ']) {
        return Err("give the registry as an image's name has it, such as registry.example:5000");
    }
    Ok(text.to_owned())
}

#[cfg(target_os = "linux")]
impl ImageFlags {
    pub(crate) fn settings(&self) -> Result<setpoint_image::Settings, setpoint_runtime::Error> {
        Ok(setpoint_image::Settings {
            insecure_registries: self.insecure_registry.clone(),
            authorities: Some(self.registry_certs_dir.clone()),
            proxy: setpoint_image::Proxy::from_environment()?,
        })
    }

    pub(crate) fn cri(&self) -> Result<setpoint_cri::Cri, setpoint_runtime::Error> {
        let driver = match self.cgroup_driver {
            CgroupDriver::Cgroupfs => setpoint_cri::CgroupDriver::Cgroupfs,
            CgroupDriver::Systemd => setpoint_cri::CgroupDriver::Systemd,
        };
        Ok(setpoint_cri::Cri::new(&self.container_runtime_endpoint)?.with_cgroup_driver(driver))
    }
}
