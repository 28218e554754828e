//! The runtime, as the agent sees it.

mod channel;
mod containers;
mod ledger;
mod sandboxes;
mod streams;
mod zygote;

use std::io;
use std::sync::Arc;
use std::time::Duration;

use ledger::{Container, Ledger};
use parking_lot::Mutex;
use setpoint_image::Store;
use setpoint_runtime::cgroup::{Cgroups, Version};
use setpoint_runtime::{
    Changes, Connection, ContainerSpec, ContainerUsage, Description, Error, PodNetwork, PodState, Resources, Runtime,
    Sandbox, SandboxSpec, State, Streams, async_trait, blocking,
};
use zygote::Zygote;

use crate::error::for_users;
use crate::protocol::Request;
use crate::{Config, records};

/// The first Linux with `mount_setattr`.
const OLDEST_KERNEL: [u32; 2] = [5, 12];
/// How long one stuck supervisor may hold up the agent's start. Its records stand until it answers.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// Runs containers with no other program.
pub struct Embedded(Arc<Shared>);

struct Shared {
    config: Config,
    cgroups: Cgroups,
    images: Arc<Store>,
    network: Arc<dyn PodNetwork>,
    zygote: Zygote,
    ledger: Mutex<Ledger>,
    changes: Changes,
}

impl Embedded {
    /// Checks the host, and takes over the containers that an earlier agent left.
    pub async fn open(config: Config, images: Arc<Store>, network: Arc<dyn PodNetwork>) -> Result<Self, Error> {
        let opened = blocking(move || {
            let (folder, run_folder) = (std::path::absolute(config.folder)?, std::path::absolute(config.run_folder)?);
            let config = Config { folder, run_folder };
            [config.kept(), config.running()].iter().try_for_each(|folder| records::make_folder(folder))?;
            config.check_format()?;
            let cgroups = check_host(&config)?;
            let (zygote, ledger) = (Zygote::new()?, Mutex::new(Ledger::load(&config, &cgroups)?));
            Ok(Shared { config, cgroups, images, network, zygote, ledger, changes: Changes::default() })
        });
        let shared = Arc::new(opened.await.map_err(for_users)?);
        let mut sandboxes: Vec<_> = shared.ledger.lock().sandboxes.values().cloned().collect();
        sandboxes.retain(|sandbox| !sandbox.standing.lock().stopped);
        for sandbox in &sandboxes {
            let news = match tokio::time::timeout(FIRST_ANSWER, shared.rejoin(sandbox)).await {
                Ok(Ok(None)) => continue,
                Ok(Ok(news)) => news,
                Ok(Err(_)) | Err(_) => None,
            };
            tokio::spawn(shared.clone().follow(sandbox.clone(), news));
        }
        let mut strays = shared.images.holders();
        strays.retain(|holder| shared.ledger.lock().container(holder).is_err());
        for holder in strays {
            shared.images.release(&holder).await?;
        }
        shared.network.retain(&sandboxes.iter().map(|sandbox| sandbox.files.id.clone()).collect::<Vec<_>>()).await?;
        Ok(Self(shared))
    }

    fn container(&self, id: &str) -> Result<Arc<Container>, Error> {
        self.0.ledger.lock().container(id)
    }

    fn sandbox(&self, id: &str) -> Result<Arc<ledger::Sandbox>, Error> {
        self.0.ledger.lock().sandbox(id)
    }
}

/// Names what the host lacks.
fn check_host(config: &Config) -> io::Result<Cgroups> {
    let lacks = |what: String| Err(io::Error::other(what));
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let version: Vec<u32> = release.split(|it: char| !it.is_ascii_digit()).map_while(|it| it.parse().ok()).collect();
    if version.as_slice() < OLDEST_KERNEL.as_slice() {
        return lacks(format!(
            "it needs Linux {}.{} or later, and this is {release}",
            OLDEST_KERNEL[0], OLDEST_KERNEL[1]
        ));
    }
    // This also has the kernel load the module.
    match rustix::mount::fsopen("overlay", rustix::mount::FsOpenFlags::FSOPEN_CLOEXEC) {
        Err(rustix::io::Errno::NODEV) => return lacks("the kernel has no overlayfs".to_owned()),
        Err(error) => return lacks(format!("it must mount file systems, which takes CAP_SYS_ADMIN: {error}")),
        Ok(_) => {}
    }
    if rustix::fs::statfs(config.kept())?.f_type == libc::OVERLAYFS_SUPER_MAGIC {
        let folder = config.folder.display();
        return lacks(format!(
            "{folder} is on overlayfs, which cannot hold writable layers: pick another with --data-dir"
        ));
    }
    let cgroups = Cgroups::detect()?;
    if let Err(error) = rustix::fs::access(cgroups.at("/").folder("cpu"), rustix::fs::Access::WRITE_OK) {
        return lacks(format!("it cannot write to the cgroups in {}: {error}", cgroups.mount().display()));
    }
    if cgroups.version() == Version::V1 && !cgroups.has("devices") {
        return lacks("the devices cgroup is not mounted".to_owned());
    }
    for controller in ["cpu", "memory"].into_iter().filter(|name| !cgroups.has(name)) {
        tracing::warn!(
            "the host's cgroups have no {controller} controller: pods with a {controller} limit cannot start"
        );
    }
    Ok(cgroups)
}

#[async_trait]
impl Runtime for Embedded {
    async fn describe(&self) -> Result<Description, Error> {
        Ok(Description {
            name: "setpoint".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trouble: None,
            lacks_recursive_read_only: false,
            network_trouble: self.0.network.trouble(),
            storage: self.0.images.folder().to_owned(),
        })
    }

    fn changes(&self) -> &Changes {
        &self.0.changes
    }

    async fn pods(&self) -> Result<Vec<PodState>, Error> {
        Ok(self.0.ledger.lock().pods(|_| true))
    }

    async fn pod(&self, uid: &str) -> Result<PodState, Error> {
        Ok(self.0.ledger.lock().pods(|other| other == uid).pop().unwrap_or_default())
    }

    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error> {
        Ok(self.0.start_sandbox(spec).await.map_err(for_users)?.view())
    }

    async fn stop_sandbox(&self, id: &str) -> Result<(), Error> {
        let Ok(sandbox) = self.sandbox(id) else { return Ok(()) };
        self.0.stop_sandbox(&sandbox).await.map_err(for_users)
    }

    async fn remove_sandbox(&self, id: &str) -> Result<(), Error> {
        let Ok(sandbox) = self.sandbox(id) else { return Ok(()) };
        self.0.remove_sandbox(&sandbox).await.map_err(for_users)
    }

    async fn start_container(&self, sandbox: &str, pod: &SandboxSpec, spec: &ContainerSpec) -> Result<String, Error> {
        self.0.start_container(self.sandbox(sandbox)?, pod, spec).await.map_err(for_users)
    }

    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), Error> {
        let Ok(container) = self.container(id) else { return Ok(()) };
        self.0.stop_container(&container, grace).await.map_err(for_users)
    }

    async fn remove_container(&self, id: &str) -> Result<(), Error> {
        let Ok(container) = self.container(id) else { return Ok(()) };
        self.0.remove_container(&container).await.map_err(for_users)
    }

    async fn resize_container(&self, id: &str, resources: &Resources) -> Result<(), Error> {
        let (container, resources) = (self.container(id)?, resources.clone());
        blocking(move || container.cgroup.limit(&resources)).await.map_err(for_users)
    }

    async fn resize_pod(&self, pod: &SandboxSpec) -> Result<(), Error> {
        let (cgroups, pod) = (self.0.cgroups.clone(), pod.clone());
        blocking(move || cgroups.set_pod(pod.qos, &pod.pod.uid, &pod.resources).map(drop)).await.map_err(for_users)
    }

    async fn reopen_log(&self, id: &str) -> Result<(), Error> {
        let (container, request) = (self.container(id)?, Request::ReopenLog { container: id.to_owned() });
        channel::demand(&container.sandbox.files, request, &[]).await.map(drop).map_err(for_users)
    }

    async fn exec(&self, id: &str, command: &[String], streams: Streams) -> Result<i32, Error> {
        streams::exec(&*self.container(id)?, command, streams).await.map_err(for_users)
    }

    async fn run(
        &self,
        id: &str,
        command: &[String],
        timeout: Duration,
        most: usize,
    ) -> Result<Option<(i32, Vec<u8>)>, Error> {
        streams::run(&*self.container(id)?, command, timeout, most).await.map_err(for_users)
    }

    async fn attach(&self, id: &str, streams: Streams) -> Result<(), Error> {
        streams::attach(&*self.container(id)?, streams).await.map_err(for_users)
    }

    async fn connect(&self, sandbox: &str, port: u16) -> Result<Connection, Error> {
        streams::connect(&*self.sandbox(sandbox)?, port).await.map_err(for_users)
    }

    async fn usage(&self) -> Result<Vec<ContainerUsage>, Error> {
        let containers: Vec<_> = self.0.ledger.lock().containers.values().cloned().collect();
        let measure = |container: &Arc<Container>| {
            let State::Running { .. } = container.state() else { return None };
            let usage = container.cgroup.usage().ok()?;
            Some(ContainerUsage {
                id: container.files.id.clone(),
                pod: container.sandbox.record.pod.uid.clone(),
                name: container.record.name.clone(),
                cpu_nanos: usage.cpu_nanos,
                working_set_bytes: usage.working_set_bytes,
            })
        };
        blocking(move || Ok(containers.iter().filter_map(measure).collect())).await.map_err(for_users)
    }

    async fn written_bytes(&self, id: &str) -> Result<u64, Error> {
        let upper = self.container(id)?.files.upper();
        blocking(move || Ok(containers::bytes_in(&upper))).await.map_err(for_users)
    }
}
