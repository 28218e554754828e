//! Stands for a real node where there is no Linux. `Choice` never leads here.

use std::net::IpAddr;
use std::path::Path;

use super::choice::Real;
use super::{Member, Obstacle};
use crate::tasks::Tasks;
use crate::{Error, flags};

#[derive(Debug, thiserror::Error)]
pub(crate) enum NodeError {}

pub(crate) fn default_link() -> Option<String> {
    None
}

pub(crate) fn usual_address() -> Option<IpAddr> {
    crate::pki::host_addresses().ok()?.into_iter().filter(|address| !address.is_loopback()).min_by_key(IpAddr::is_ipv6)
}

pub(crate) enum Claim {}

impl Claim {
    pub(crate) fn take(_: Real, _: &Path, _: flags::Agent, _: u16, _: Option<IpAddr>) -> Result<Self, Error> {
        Err(Obstacle::NotLinux.into())
    }

    pub(crate) fn address(&self) -> IpAddr {
        match *self {}
    }

    pub(crate) fn report_within(&mut self, _: std::time::Duration) {}

    pub(crate) async fn start(self, _: Member, _: Option<&flags::PortFlags>, _: &mut Tasks) -> Result<String, Error> {
        match self {}
    }
}

pub(crate) async fn reset(_: flags::Reset) -> Result<(), Error> {
    Err(Error::Reset(Obstacle::NotLinux))
}
