//! Cluster DNS.

use setpoint_reconcile::Caches;

use crate::Config;

#[derive(Debug, thiserror::Error)]
#[error("not built")]
pub(crate) struct Error;

pub(crate) struct Server;

impl Server {
    pub(crate) async fn new(_config: &Config, _caches: &Caches) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(crate) async fn run(&self) {}
}
