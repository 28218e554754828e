//! Pods' interfaces and addresses, and the routes between nodes.

use crate::Config;
use setpoint_reconcile::Caches;
use setpoint_runtime::{Error as Failure, PodId, PodNetwork, async_trait};
use std::{net::IpAddr, path::Path};

#[derive(Debug, thiserror::Error)]
#[error("not built")]
pub(crate) struct Error;

pub(crate) struct Links;

impl Links {
    pub(crate) async fn new(_config: &Config, _caches: &Caches) -> Result<Self, Error> {
        Ok(Self)
    }

    pub(crate) async fn run(&self) {}
}

#[async_trait]
impl PodNetwork for Links {
    fn trouble(&self) -> Option<String> {
        None
    }
    async fn connect(&self, _: &str, _: &PodId, _: &Path) -> Result<Vec<IpAddr>, Failure> {
        Ok(Vec::new())
    }
    async fn disconnect(&self, _: &str, _: &PodId, _: &Path) -> Result<(), Failure> {
        Ok(())
    }
    async fn retain(&self, _: &[String]) -> Result<(), Failure> {
        Ok(())
    }
}

pub(crate) async fn reset(_folder: &Path) -> Result<Vec<String>, Error> {
    Ok(Vec::new())
}
