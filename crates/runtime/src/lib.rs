//! What the node agent asks of a container runtime.
//!
//! ```text
//! pod (by UID) ─┬─ Sandbox    namespaces, addresses and a cgroup; a new attempt follows a lost one
//!               └─ Container  one run of one of the pod's containers; a restart is a new one
//! ```
//!
//! The agent hands a [`Runtime`] a [`SandboxSpec`] or a [`ContainerSpec`], in which everything is already resolved, and
//! reads back a [`PodState`]. The runtime holds all state, so an agent that starts again only has to look. [`Changes`]
//! tells it when to look.
//!
//! This crate knows no Kubernetes types.

pub mod cgroup;
mod changes;
mod image;
mod network;
mod spec;
mod state;
mod streams;

use std::io;
use std::time::Duration;

pub use async_trait::async_trait;
pub use changes::Changes;
pub use image::{Credential, Image, Images};
pub use network::{HostPort, PodNetwork, PodRules, Protocol};
pub use spec::{
    AppArmor, ContainerSpec, Mount, Namespaces, PodId, Propagation, Qos, Resources, SandboxSpec, Seccomp, Security,
    Share,
};
pub use state::{Container, ContainerUsage, Description, Exit, PodState, Sandbox, State};
pub use streams::{Connection, Input, Output, Streams, TerminalSize};

/// Runs `work` on a thread that may block. A panic there comes back as an error.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await.map_err(io::Error::other)?
}

/// Why a runtime did not do what was asked. The text reaches users, in statuses and Events.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The container, sandbox or image does not exist.
    #[error("{0} was not found")]
    NotFound(String),
    /// The runtime cannot be reached. Nothing is known about what it runs.
    #[error("the container runtime is unavailable: {0}")]
    Unavailable(String),
    /// The request is wrong, or asks for what this runtime lacks. Trying again is of no use.
    #[error("{0}")]
    Refused(String),
    /// Trying again may work.
    #[error("{0}")]
    Failed(String),
}

/// Runs containers. Stopping or removing what is already stopped or gone succeeds.
///
/// The agent makes the calls that change one pod's sandbox one at a time, and awaits each to its end. The agent's
/// process can still die in the middle of any call.
#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    /// What the runtime is, and whether it can start pods.
    async fn describe(&self) -> Result<Description, Error>;

    /// Names each pod in which something ended by itself.
    fn changes(&self) -> &Changes;

    /// Every pod that has a sandbox or a container.
    async fn pods(&self) -> Result<Vec<PodState>, Error>;

    /// One pod, which is empty if nothing of it exists.
    async fn pod(&self, uid: &str) -> Result<PodState, Error>;

    /// Makes a sandbox with its network. After an error, nothing of it runs.
    async fn start_sandbox(&self, spec: &SandboxSpec) -> Result<Sandbox, Error>;

    /// Kills what still runs in a sandbox, and frees its addresses. Its containers' records stay.
    async fn stop_sandbox(&self, id: &str) -> Result<(), Error>;

    /// Stops a sandbox, and forgets it and its containers. Logs stay.
    async fn remove_sandbox(&self, id: &str) -> Result<(), Error>;

    /// Creates and starts a container, and returns its ID. One whose program cannot be started leaves a record of
    /// having exited with code 128 and the reason `StartError`, and is an error too.
    async fn start_container(&self, sandbox: &str, pod: &SandboxSpec, spec: &ContainerSpec) -> Result<String, Error>;

    /// Sends the stop signal, kills after `grace`, and returns once the container has ended. A second call, with less
    /// grace, may overlap the first.
    async fn stop_container(&self, id: &str, grace: Duration) -> Result<(), Error>;

    /// Forgets a container, and deletes its writable layer. Its log stays.
    async fn remove_container(&self, id: &str) -> Result<(), Error>;

    /// Changes a running container's limits.
    async fn resize_container(&self, id: &str, resources: &Resources) -> Result<(), Error>;

    /// Changes the limits on a pod as a whole.
    async fn resize_pod(&self, pod: &SandboxSpec) -> Result<(), Error>;

    /// Has a running container write to a new file at its log's path, after the old one was renamed.
    async fn reopen_log(&self, id: &str) -> Result<(), Error>;

    /// Runs a command in a container, and returns its exit code once all its output is written.
    async fn exec(&self, id: &str, command: &[String], streams: Streams) -> Result<i32, Error>;

    /// Runs a probe's or a hook's command, and returns its exit code and the first `most` bytes of its output. Past
    /// `timeout` the command is killed, and the result is `None`.
    async fn run(
        &self,
        id: &str,
        command: &[String],
        timeout: Duration,
        most: usize,
    ) -> Result<Option<(i32, Vec<u8>)>, Error>;

    /// Joins `streams` to a container's main process, until it ends or the caller goes away.
    async fn attach(&self, id: &str, streams: Streams) -> Result<(), Error>;

    /// Connects to a TCP port on a sandbox's loopback address.
    async fn connect(&self, sandbox: &str, port: u16) -> Result<Connection, Error>;

    /// What each running container uses.
    async fn usage(&self) -> Result<Vec<ContainerUsage>, Error>;

    /// The bytes in a container's writable layer. This may walk it.
    async fn written_bytes(&self, id: &str) -> Result<u64, Error>;
}
