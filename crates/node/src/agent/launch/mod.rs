//! Turns a pod into what a runtime can start.

use std::net::IpAddr;
use std::sync::Arc;

use setpoint_api::core::v1::{Container, Pod};
use setpoint_runtime::{ContainerSpec, Credential, Image, SandboxSpec, Share};

use super::Context;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The pods' DNS servers.
    pub cluster_dns: Vec<IpAddr>,
    pub cluster_domain: String,
    /// The host's own DNS settings.
    pub resolv_conf: std::path::PathBuf,
}

/// Why something cannot start. The text is for the pod's status or an Event.
#[derive(Debug, thiserror::Error)]
#[error("not built")]
pub(super) struct Error;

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

/// Cheap to clone.
#[derive(Clone)]
pub(super) struct Launcher;

impl Launcher {
    pub(super) fn new(_context: &Arc<Context>) -> Self {
        Self
    }

    /// Makes the pod's folders and volumes, and keeps those up to date until `release`. Call it again after an error,
    /// whenever the pod changes, and for a running pod after a restart. Repeating it costs little.
    pub(super) async fn prepare(&self, _pod: &Arc<Pod>) -> Result<(), Error> {
        Err(Error)
    }

    /// Completes when something that the pod refers to has changed since the last call that failed for it.
    pub(super) async fn changed(&self, _uid: &str) {
        std::future::pending().await
    }

    pub(super) async fn sandbox(&self, _pod: &Pod, _attempt: u32) -> Result<SandboxSpec, Error> {
        Err(Error)
    }

    /// Leaves `notes` empty, for the caller.
    pub(super) async fn container(&self, _pod: &Pod, _run: Run<'_>) -> Result<ContainerSpec, Error> {
        Err(Error)
    }

    /// The pull secrets' entries that fit `image`, the best first.
    pub(super) async fn credentials(&self, _pod: &Pod, _image: &str) -> Vec<Credential> {
        Vec::new()
    }

    /// What a run wrote to its `terminationMessagePath`.
    pub(super) async fn termination_message(&self, _uid: &str, _container: &str, _attempt: u32) -> String {
        String::new()
    }

    /// Unmounts and deletes the pod's volumes, once its containers have ended. Termination messages stay.
    pub(super) async fn release(&self, _uid: &str) -> Result<(), Error> {
        Ok(())
    }

    /// Deletes all that is left of a pod, but for its logs.
    pub(super) async fn remove(&self, _uid: &str) -> Result<(), Error> {
        Ok(())
    }

    /// The UIDs of the pods that have a folder.
    pub(super) async fn stored(&self) -> Result<Vec<String>, Error> {
        Ok(Vec::new())
    }
}
