//! The nftables table.

use crate::Config;
use setpoint_reconcile::Caches;
use setpoint_runtime::{Error as Failure, HostPort, PodId, PodRules, async_trait};
use std::net::IpAddr;

#[derive(Debug, thiserror::Error)]
#[error("not built")]
pub(crate) struct Error;

pub(crate) struct Rules;

impl Rules {
    pub(crate) async fn new(_config: &Config, _caches: &Caches) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(crate) async fn run(&self) {}
}

#[async_trait]
impl PodRules for Rules {
    fn trouble(&self) -> Option<String> {
        None
    }
    async fn admit(&self, _: &PodId, _: &[IpAddr], _: &[HostPort]) -> Result<(), Failure> {
        Ok(())
    }
    async fn release(&self, _: &str) {}
}

pub(crate) async fn reset() -> Result<Vec<String>, Error> {
    Ok(Vec::new())
}
