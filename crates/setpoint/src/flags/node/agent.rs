//! The flags of a node that runs real containers, which `up` and `node` share.

use std::net::IpAddr;
use std::path::PathBuf;

use clap::{Args, value_parser};

use super::{images, launch, machine, network, pods};
use crate::flags::values;

#[derive(Clone, Debug, Args)]
#[command(next_help_heading = super::HEADING)]
pub(crate) struct Agent {
    /// The node's addresses, at most one for each IP family [default: that of the default route's interface]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub(crate) node_ip: Vec<IpAddr>,
    /// How many pods fit on the node
    #[arg(long, value_name = "N", default_value_t = 110, value_parser = value_parser!(u16).range(1..))]
    pub(crate) max_pods: u16,
    /// Where containers' logs are kept
    #[arg(long, value_name = "FOLDER", default_value = "/var/log/pods")]
    pub(crate) pod_logs_dir: PathBuf,
    /// The domain of Services' names
    #[arg(long, value_name = "DOMAIN", default_value = "cluster.local", value_parser = values::object_name)]
    pub(crate) cluster_domain: String,
    /// The DNS servers that pods are given [default: the node's own]
    #[arg(long, value_name = "IP", value_delimiter = ',')]
    pub(crate) cluster_dns: Vec<IpAddr>,
    /// The file that names the DNS servers for names outside the cluster
    #[arg(long, value_name = "FILE", default_value = "/etc/resolv.conf")]
    pub(crate) resolv_conf: PathBuf,
    #[command(flatten)]
    pub(crate) images: images::ImageFlags,
    #[command(flatten)]
    pub(crate) network: network::NetworkFlags,
    #[command(flatten)]
    pub(crate) pods: pods::PodFlags,
    #[command(flatten)]
    pub(crate) launch: launch::LaunchFlags,
    #[command(flatten)]
    pub(crate) machine: machine::MachineFlags,
}
