//! The flags of a node's network.

use std::path::PathBuf;

use clap::{Args, ValueEnum};

#[derive(Clone, Debug, Args)]
pub(crate) struct NetworkFlags {
    /// Parts of the node's network to leave to other software
    #[arg(long, value_name = "PARTS", value_delimiter = ',')]
    disable_network: Vec<Part>,
    /// Where CNI configuration is written for a CRI runtime, or read from with --disable-network=pods
    #[arg(long, value_name = "FOLDER", default_value = "/etc/cni/net.d")]
    pub(crate) cni_conf_dir: PathBuf,
    /// Where the embedded runtime finds CNI plugins, with --disable-network=pods
    #[arg(long, value_name = "FOLDERS", value_delimiter = ',', default_value = "/opt/cni/bin")]
    pub(crate) cni_bin_dir: Vec<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Part {
    Pods,
    Routes,
    Nat,
    HostPorts,
    Services,
    Dns,
    Policy,
}

impl NetworkFlags {
    pub(crate) fn parts(&self) -> setpoint_network::Parts {
        let on = |part| !self.disable_network.contains(&part);
        setpoint_network::Parts {
            pods: on(Part::Pods),
            routes: on(Part::Routes),
            nat: on(Part::Nat),
            host_ports: on(Part::HostPorts),
            services: on(Part::Services),
            dns: on(Part::Dns),
            policy: on(Part::Policy),
        }
    }
}
