//! The cgroups in which the runtime puts pods. CRI leaves those to its caller.

use std::io;

use setpoint_runtime::cgroup::{Cgroups, pod_path};
use setpoint_runtime::{Error, Qos, SandboxSpec};
use tokio::sync::OnceCell;

use crate::grpc::{Client, Code, Status};
use crate::messages::{self as cri, Map};
use crate::states::detail;

/// How the runtime makes its cgroups.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum CgroupDriver {
    #[default]
    Cgroupfs,
    /// Only systemd may make a slice, so a pod has no cgroup of its own: its containers go in its QoS class's slice.
    Systemd,
}

#[derive(Default)]
pub(crate) struct Parents {
    assumed: CgroupDriver,
    driver: OnceCell<CgroupDriver>,
    swept: OnceCell<()>,
}

impl Parents {
    pub(crate) fn assuming(assumed: CgroupDriver) -> Self {
        Self { assumed, ..Self::default() }
    }

    /// The `cgroup_parent` of a pod's sandbox.
    pub(crate) async fn name(&self, client: &Client, pod: &SandboxSpec) -> Result<String, Error> {
        Ok(match (self.driver(client).await?, pod.qos) {
            (CgroupDriver::Cgroupfs, qos) => pod_path(qos, &pod.pod.uid),
            (CgroupDriver::Systemd, Qos::Guaranteed) => "/kubepods.slice".into(),
            (CgroupDriver::Systemd, Qos::Burstable) => "/kubepods.slice/kubepods-burstable.slice".into(),
            (CgroupDriver::Systemd, Qos::BestEffort) => "/kubepods.slice/kubepods-besteffort.slice".into(),
        })
    }

    /// Makes the pod's cgroup if it is missing, and sets its limits.
    pub(crate) async fn set(&self, client: &Client, pod: &SandboxSpec) -> Result<(), Error> {
        self.sweep(client).await?;
        let (qos, uid, resources) = (pod.qos, pod.pod.uid.clone(), pod.resources.clone());
        self.change(client, move |cgroups| cgroups.set_pod(qos, &uid, &resources).map(drop)).await
    }

    pub(crate) async fn remove(&self, client: &Client, uid: &str) -> Result<(), Error> {
        let uid = uid.to_owned();
        self.change(client, move |cgroups| cgroups.remove_pod(&uid)).await
    }

    /// Once, before any is made, removes the cgroups of the sandboxes that an earlier agent died before starting.
    pub(crate) async fn sweep(&self, client: &Client) -> Result<(), Error> {
        let sweep = |cgroups: Cgroups| {
            cgroups.remove_unused();
            Ok(())
        };
        self.swept.get_or_try_init(|| self.change(client, sweep)).await.copied()
    }

    async fn change(
        &self,
        client: &Client,
        change: impl FnOnce(Cgroups) -> io::Result<()> + Send + 'static,
    ) -> Result<(), Error> {
        if self.driver(client).await? == CgroupDriver::Systemd {
            return Ok(());
        }
        let changed = tokio::task::spawn_blocking(|| change(Cgroups::detect()?)).await;
        let changed = changed.map_err(io::Error::other).flatten();
        changed.map_err(|error| Error::Failed(format!("cannot change the pod's cgroup: {error}")))
    }

    async fn driver(&self, client: &Client) -> Result<CgroupDriver, Status> {
        let ask = || async {
            let driver = match client.call(cri::RuntimeConfigRequest {}).await.map(|config| config.linux) {
                Ok(Some(linux)) if linux.cgroup_driver == cri::SYSTEMD => CgroupDriver::Systemd,
                Ok(Some(_)) => CgroupDriver::Cgroupfs,
                Ok(None) | Err(Status { code: Code::Unimplemented, .. }) => {
                    configured(&client.call(cri::StatusRequest { verbose: true }).await?.info).unwrap_or(self.assumed)
                }
                Err(status) => return Err(status),
            };
            if driver == CgroupDriver::Systemd {
                tracing::warn!(
                    "with the systemd cgroup driver, containers' limits hold but a pod's spec.resources do not"
                );
            }
            Ok(driver)
        };
        self.driver.get_or_try_init(ask).await.copied()
    }
}

/// The driver in the configuration that containerd 1 shows in its verbose status.
pub(crate) fn configured(info: &Map) -> Option<CgroupDriver> {
    let config = detail(info, "config", "containerd")?;
    let options = &config["runtimes"][config["defaultRuntimeName"].as_str()?]["options"];
    Some(if options["SystemdCgroup"].as_bool()? { CgroupDriver::Systemd } else { CgroupDriver::Cgroupfs })
}
