//! containerd and CRI-O as a container runtime.
//!
//! ```text
//! spec ── configs ──▶ messages ── grpc ──▶ the runtime's socket
//! PodState ◀── states ──┘           ▲
//! Changes ◀── exits ────────────────┘      a pidfd says when to ask
//! ```
//!
//! The runtime holds all state. What Setpoint made carries a label, and nothing else is shown or touched.

#![cfg(target_os = "linux")]

mod cgroups;
mod configs;
mod exits;
mod grpc;
mod images;
mod messages;
mod runtime;
mod states;
#[cfg(test)]
mod tests;

use std::path::PathBuf;
use std::sync::Arc;

use setpoint_runtime::Error;
use tokio::sync::OnceCell;

pub use self::cgroups::CgroupDriver;
use self::cgroups::Parents;
use self::exits::Exits;
use self::grpc::Client;

/// A runtime and its images, behind a Unix socket.
pub struct Cri {
    client: Arc<Client>,
    exits: Exits,
    parents: Parents,
    /// Where the runtime keeps images.
    storage: OnceCell<PathBuf>,
}

impl Cri {
    /// `endpoint` is `unix:///path`, or the path alone. It is dialled on first use, and again whenever that is needed.
    pub fn new(endpoint: &str) -> Result<Self, Error> {
        let socket = PathBuf::from(endpoint.strip_prefix("unix://").unwrap_or(endpoint));
        if !socket.is_absolute() {
            let example = "unix:///run/containerd/containerd.sock";
            return Err(Error::Refused(format!("{endpoint:?} is not a Unix socket's address, such as {example}")));
        }
        let client = Arc::new(Client::new(socket));
        Ok(Self { exits: Exits::new(client.clone()), client, parents: Parents::default(), storage: OnceCell::new() })
    }

    /// Sets the driver to assume if the runtime is too old to name its own.
    pub fn with_cgroup_driver(mut self, driver: CgroupDriver) -> Self {
        self.parents = Parents::assuming(driver);
        self
    }
}
