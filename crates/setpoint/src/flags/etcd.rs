//! The flags that put the store in etcd.

use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use setpoint_store::Endpoint;

use super::values;

const HEADING: &str = "Storage in etcd";

#[derive(Clone, Debug, Default, Args)]
#[command(next_help_heading = HEADING)]
#[group(skip)]
pub(crate) struct EtcdAccess {
    /// The members of the etcd that holds the objects [default: what the data folder last used]
    #[arg(long, value_name = "URLS", value_parser = members)]
    pub(crate) etcd_servers: Option<Members>,
    /// The PEM authorities that signed etcd's certificates
    #[arg(long, value_name = "FILE", requires = "etcd_servers")]
    pub(crate) etcd_cafile: Option<PathBuf>,
    /// The PEM certificate to show to etcd
    #[arg(long, value_name = "FILE", requires_all = ["etcd_keyfile", "etcd_servers"])]
    pub(crate) etcd_certfile: Option<PathBuf>,
    /// The PEM key of --etcd-certfile
    #[arg(long, value_name = "FILE", requires = "etcd_certfile")]
    pub(crate) etcd_keyfile: Option<PathBuf>,
}

#[derive(Clone, Debug, Default, Args)]
#[group(skip)]
pub(crate) struct Storage {
    #[command(flatten)]
    pub(crate) etcd: EtcdAccess,
    /// How much of etcd's history is kept; 0 leaves compaction to others [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = interval, help_heading = HEADING)]
    pub(crate) etcd_compaction_interval: Option<Duration>,
}

#[derive(Clone, Debug)]
pub(crate) struct Members(pub(crate) Vec<Endpoint>);

fn members(text: &str) -> Result<Members, String> {
    let items = text.split(',').filter(|item| !item.trim().is_empty());
    items.map(|item| item.parse().map_err(|why| format!("{why}"))).collect::<Result<_, _>>().map(Members)
}

fn interval(text: &str) -> Result<Duration, String> {
    if ["0", "0s", "0m"].contains(&text) {
        Ok(Duration::ZERO)
    } else {
        values::duration(text).map_err(|why| why.to_string())
    }
}
