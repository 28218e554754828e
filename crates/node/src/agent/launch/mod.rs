//! Turns a pod into what a runtime can start.
//!
//! ```text
//! prepare ──▶ sandbox ──▶ container (each run) ──▶ release ──▶ remove
//! volumes     resolv.conf  variables, mounts        volumes     the pod's folder
//! ```

mod container;
mod credentials;
mod environment;
pub(super) mod expand;
mod hosts;
mod mounts;
mod reset;
mod resolver;
pub(super) mod resources;
mod sandbox;
mod security;
mod sysctls;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;

use parking_lot::Mutex;
use setpoint_api::core::v1::{ConfigMap, Container, Pod, Secret, Service};
use setpoint_reconcile::{CancellationToken, Note};
use setpoint_runtime::{ContainerSpec, Credential, Image, SandboxSpec, Share};
use tokio::sync::{Notify, OnceCell, watch};

use self::credentials::Keyring;
pub use self::reset::reset;
pub(super) use self::sandbox::host_ports;
pub use self::sysctls::SysctlPattern;
use super::Context;
pub(super) use super::volumes::Error;
use super::volumes::folder::{is_name, names_in};
use super::volumes::{During, Folder, Volumes, Watches, local};

/// What pods are given.
#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The pods' DNS servers.
    pub cluster_dns: Vec<IpAddr>,
    /// The domain of Services' names.
    pub cluster_domain: String,
    /// The host's own DNS settings.
    pub resolv_conf: std::path::PathBuf,
    /// The sysctls that pods may set beside the safe ones.
    pub allowed_unsafe_sysctls: Vec<SysctlPattern>,
}

/// One run of a container.
pub(super) struct Run<'a> {
    /// An ephemeral container is converted to this form.
    pub(super) container: &'a Container,
    pub(super) attempt: u32,
    pub(super) image: &'a Image,
    pub(super) addresses: &'a [IpAddr],
    /// Set for an ephemeral container with a target.
    pub(super) processes: Option<Share>,
}

/// Cheap to clone. Any call may be dropped before it ends.
#[derive(Clone)]
pub(super) struct Launcher(Arc<Shared>);

struct Shared {
    context: Arc<Context>,
    config_maps: Arc<Watches<ConfigMap>>,
    secrets: Arc<Watches<Secret>>,
    /// The pods between `prepare` and `release`, by UID.
    tenants: Mutex<HashMap<String, Arc<Tenant>>>,
    released: Arc<Notify>,
}

struct Tenant {
    volumes: Volumes,
    /// The count of changes before the earliest call that failed, and that `changed` has not answered for.
    failed_at: watch::Sender<Option<u64>>,
    /// Asked for once, so that containers restart while the API server is away.
    handler: OnceCell<String>,
    stop: CancellationToken,
}

impl Tenant {
    async fn attempt<T>(&self, call: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let before = *self.volumes.changes().borrow();
        call.await.inspect_err(|error| {
            self.failed_at.send_modify(|earliest| *earliest = earliest.or(Some(before)));
            if let Some(name) = error.lacking_key() {
                self.volumes.config_maps.doubt(name);
                self.volumes.secrets.doubt(name);
            }
        })
    }
}

impl Launcher {
    /// Needs a Tokio runtime.
    pub(super) fn new(context: &Arc<Context>) -> Self {
        let (client, shutdown, released) = (&context.client, &context.shutdown, Arc::<Notify>::default());
        tokio::spawn(
            shutdown.clone().run_until_cancelled_owned(local::reclaim(Arc::clone(context), Arc::clone(&released))),
        );
        // Started now, so that the first container does not wait for it.
        context.caches.of::<Service>();
        Self(Arc::new(Shared {
            context: Arc::clone(context),
            config_maps: Watches::new(client.clone(), shutdown.clone()),
            secrets: Watches::new(client.clone(), shutdown.clone()),
            tenants: Mutex::default(),
            released,
        }))
    }

    /// The reason and the message with which the node turns the pod away, if its settings forbid it.
    pub(super) fn refusal(&self, pod: &Pod) -> Option<(&'static str, String)> {
        sysctls::of(pod, &self.0.context.config.launch.allowed_unsafe_sysctls).err().map(|why| ("SysctlForbidden", why))
    }

    /// Makes the pod's folders and volumes, and keeps those up to date until `release`. Call it again after an error,
    /// whenever the pod changes, and for a running pod after a restart. Repeating it costs little.
    pub(super) async fn prepare(&self, pod: &Arc<Pod>) -> Result<(), Error> {
        let tenant = self.take_in(pod)?;
        tenant.attempt(tenant.volumes.set_up(pod)).await
    }

    /// Completes when something that the pod refers to has changed since the last call that failed for it.
    pub(super) async fn changed(&self, uid: &str) {
        let Ok(tenant) = self.tenant(uid) else { return std::future::pending().await };
        let seen = tenant.failed_at.subscribe().wait_for(Option::is_some).await.ok().and_then(|seen| *seen);
        // Neither wait can fail, since the tenant has both senders.
        let _ = tenant.volumes.changes().wait_for(|count| Some(*count) != seen).await;
        tenant.failed_at.send_replace(None);
    }

    pub(super) async fn sandbox(&self, pod: &Pod, attempt: u32) -> Result<SandboxSpec, Error> {
        let (context, uid) = (&self.0.context, &pod.metadata.uid);
        let handler = match self.tenant(uid) {
            Ok(tenant) => tenant.handler.get_or_try_init(|| sandbox::handler(context, pod)).await?.clone(),
            Err(_) => sandbox::handler(context, pod).await?,
        };
        Ok(SandboxSpec { handler, ..sandbox::prepare(context, &self.folder(uid)?, pod, attempt).await? })
    }

    /// Leaves `notes` empty, for the caller.
    pub(super) async fn container(&self, pod: &Pod, run: Run<'_>) -> Result<ContainerSpec, Error> {
        let tenant = self.tenant(&pod.metadata.uid)?;
        tenant.attempt(container::prepare(&self.0.context, &tenant.volumes, pod, run)).await
    }

    /// The pull secrets' entries that fit `image`, the best first.
    pub(super) async fn credentials(&self, pod: &Pod, image: &str) -> Vec<Credential> {
        let Ok(tenant) = self.tenant(&pod.metadata.uid) else { return Vec::new() };
        let names = || pod.spec.image_pull_secrets.iter().map(|it| it.name.as_str()).filter(|name| !name.is_empty());
        let (found, mut keyring) =
            (tenant.volumes.secrets.read(&pod.metadata.namespace, names().collect()).await, Keyring::default());
        for name in names() {
            let mut add = |secret| keyring.add(secret).map_err(|why| Error::Invalid(format!("secret {name:?} {why}")));
            if let Err(error) = found.get(name, None).and_then(|secret| secret.map_or(Ok(()), &mut add)) {
                let message = format!("A pull secret cannot be used, so the pull may fail: {error}");
                self.0.context.recorder.record(Note::warning(pod, "FailedToRetrieveImagePullSecret", message));
            }
        }
        keyring.fitting(image)
    }

    /// What a run wrote to its `terminationMessagePath`.
    pub(super) async fn termination_message(&self, uid: &str, container: &str, attempt: u32) -> String {
        let Some(folder) = self.folder(uid).ok().filter(|_| is_name(container)) else { return String::new() };
        let path = folder.message(container, attempt);
        let read = tokio::task::spawn_blocking(move || container::read_message(&path).unwrap_or_default());
        read.await.unwrap_or_default()
    }

    /// Unmounts and deletes the pod's volumes, once its containers have ended. Termination messages stay.
    pub(super) async fn release(&self, uid: &str) -> Result<(), Error> {
        self.clear(uid, Folder::remove_volumes).await
    }

    /// Deletes all that is left of a pod, but for its logs.
    pub(super) async fn remove(&self, uid: &str) -> Result<(), Error> {
        self.clear(uid, Folder::remove).await
    }

    /// The UIDs of the pods that have a folder.
    pub(super) async fn stored(&self) -> Result<Vec<String>, Error> {
        let pods = self.0.context.pods_folder();
        let read = tokio::task::spawn_blocking(move || names_in(&pods)).await.map_err(std::io::Error::other);
        read.flatten().during("read", &self.0.context.pods_folder())
    }

    fn take_in(&self, pod: &Arc<Pod>) -> Result<Arc<Tenant>, Error> {
        let Shared { context, config_maps, secrets, tenants, .. } = &*self.0;
        let mut tenants = tenants.lock();
        let earlier = tenants.get(&pod.metadata.uid);
        if let Some(tenant) = earlier.filter(|tenant| !tenant.stop.is_cancelled()) {
            return Ok(Arc::clone(tenant));
        }
        let folder = match earlier {
            Some(half_released) => half_released.volumes.folder.clone(),
            None => Folder::new(&context.pods_folder(), &pod.metadata.uid)?,
        };
        let volumes = Volumes::new(context, pod, folder, config_maps, secrets);
        let (changes, stop) = (volumes.changes(), context.shutdown.child_token());
        let tenant = Arc::new(Tenant {
            volumes,
            failed_at: watch::Sender::new(None),
            handler: OnceCell::new(),
            stop: stop.clone(),
        });
        let kept = Arc::clone(&tenant);
        tokio::spawn(stop.run_until_cancelled_owned(async move { kept.volumes.keep_current(changes).await }));
        tenants.insert(pod.metadata.uid.clone(), Arc::clone(&tenant));
        Ok(tenant)
    }

    fn tenant(&self, uid: &str) -> Result<Arc<Tenant>, Error> {
        let tenant = self.0.tenants.lock().get(uid).filter(|tenant| !tenant.stop.is_cancelled()).cloned();
        tenant.ok_or_else(|| Error::Invalid("the pod's volumes are not set up".into()))
    }

    fn folder(&self, uid: &str) -> Result<Folder, Error> {
        let known = self.0.tenants.lock().get(uid).map(|tenant| tenant.volumes.folder.clone());
        known.map_or_else(|| Folder::new(&self.0.context.pods_folder(), uid), Ok)
    }

    async fn clear(&self, uid: &str, job: fn(&Folder) -> Result<(), Error>) -> Result<(), Error> {
        let tenant = self.0.tenants.lock().get(uid).cloned();
        if let Some(tenant) = tenant {
            tenant.stop.cancel();
            tenant.volumes.settled().await;
        }
        self.folder(uid)?.work(job).await?;
        self.0.tenants.lock().remove(uid);
        self.0.released.notify_one();
        Ok(())
    }
}
