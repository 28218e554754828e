//! The node's port.

use std::sync::Arc;

use super::Context;
use super::machine::Machine;
use super::pods::Pods;

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// The authorities that sign callers' certificates, as PEM.
    pub client_authorities: Vec<u8>,
}

#[derive(Debug, thiserror::Error)]
#[error("not built")]
pub(super) struct Error;

/// How the API server finds and recognises the port.
#[derive(Clone, Debug, Default)]
pub(super) struct Endpoint {
    pub(super) port: u16,
    /// For the Node, as name and value.
    pub(super) annotations: Vec<(String, String)>,
}

pub(super) struct Server;

impl Server {
    pub(super) fn new(_context: &Arc<Context>, _listener: tokio::net::TcpListener) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(super) fn endpoint(&self) -> Endpoint {
        Endpoint::default()
    }

    pub(super) async fn run(self, _pods: &Pods, _machine: &Machine) -> Error {
        std::future::pending().await
    }
}
