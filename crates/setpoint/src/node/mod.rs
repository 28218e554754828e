//! Nodes: which kind this machine can be, starting one, joining a cluster, and leaving it.
//!
//! A node keeps what it has in `node`, below the data folder.

mod choice;
mod equip;
#[cfg(target_os = "linux")]
mod host;
mod join;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(target_os = "linux")]
mod real;
#[cfg(not(target_os = "linux"))]
#[path = "elsewhere.rs"]
mod real;
#[cfg(target_os = "linux")]
mod reset;
mod token;

use std::path::{self, Path, PathBuf};

pub(crate) use choice::{Choice, Obstacle};
pub(crate) use equip::equip_soon;
#[cfg(target_os = "linux")]
pub(crate) use host::default_link;
pub(crate) use join::{BootstrapToken, JoinError, ServerUrl, as_bearer, pin_of_pem};
pub(crate) use real::{Claim, NodeError, usual_address};
#[cfg(not(target_os = "linux"))]
pub(crate) use real::{default_link, reset};
#[cfg(target_os = "linux")]
pub(crate) use reset::reset;
use setpoint_api::names;
use setpoint_node::simulated;
use setpoint_reconcile::{Client, Connection};
pub(crate) use token::{TokenError, print_command};

use crate::roles::NODE;
use crate::tasks::Tasks;
use crate::{Error, console, flags, kubeconfig, server};

/// Who a node is to its cluster.
pub(crate) struct Member {
    pub(crate) name: String,
    pub(crate) client: Client,
    /// The authorities whose certificates its port accepts, as PEM.
    pub(crate) authorities: Vec<u8>,
}

/// `setpoint node`.
pub(crate) async fn start_alone(flags: flags::Node, tasks: &mut Tasks) -> Result<(), Error> {
    let folder = folder_in(flags.data_dir.as_deref())?;
    let choice = Choice::of(flags.runtime, false, Obstacle::here())?;
    let claim = match choice {
        Choice::Real(runtime) => Some(Claim::take(runtime, &folder, *flags.agent.clone(), flags.port, None)?),
        Choice::Simulated(_) | Choice::None => None,
    };
    let member = match &flags.kubeconfig {
        Some(path) => {
            let client = Connection::from_kubeconfig(path, None).await?.following(Some(folder.clone())).client(NODE);
            let authorities = kubeconfig::trusted_in(path).unwrap_or_default();
            Member { name: name_or_hosts(flags.hostname_override.as_deref())?, client, authorities }
        }
        None => join::member(&flags, &folder, tasks).await?,
    };
    let name = member.name.clone();
    let described = match claim {
        Some(claim) => {
            if flags.kubeconfig.is_some() {
                equip::equip_soon(&member.client).await;
            }
            claim.start(member, Some(&flags.port_flags), tasks).await?
        }
        None => {
            tasks.spawn("the simulated node", simulated::run_one(member.name, member.client, tasks.token()));
            choice.describe_simulated(1)
        }
    };
    console::say(format_args!("Setpoint's node {name} is running.\n  {:<12}{described}", "Nodes"));
    Ok(())
}

/// The node's own folder.
pub(crate) fn folder_in(data_dir: Option<&Path>) -> Result<PathBuf, Error> {
    let data = server::folder_or_default(data_dir)?;
    Ok(path::absolute(data).map_err(Error::System)?.join("node"))
}

/// The name that a flag gave, or else the host's.
pub(crate) fn name_or_hosts(given: Option<&str>) -> Result<String, Error> {
    let host = || rustix::system::uname().nodename().to_string_lossy().trim().to_ascii_lowercase();
    let name = given.map_or_else(host, str::to_owned);
    match names::dns_subdomain(&name) {
        Ok(()) => Ok(name),
        Err(cause) => Err(Error::NodeName(name, cause)),
    }
}
