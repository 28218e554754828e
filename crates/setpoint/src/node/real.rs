//! Puts a node that runs real containers together: its network, its runtime and its agent.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, TcpListener};
use std::path::{self, Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use setpoint_embedded::Embedded;
use setpoint_network::Network;
use setpoint_node::agent;
use setpoint_reconcile::Caches;
use setpoint_runtime::{Images, Runtime};

use super::Member;
use super::choice::Real;
use super::host::{self, Lock, RUN_FOLDER};
use super::layout::{Layout, Record};
use crate::files::WriteError;
use crate::listen;
use crate::tasks::Tasks;
use crate::{Error, flags, moving};

#[derive(Debug, thiserror::Error)]
pub(crate) enum NodeError {
    #[error("a Setpoint node is running on this machine, which has room for one\n  Stop that process first.")]
    Running,
    #[error(
        "this machine's containers belong to the node in another folder\n  \
         Start that one with --data-dir={}, or remove them with `setpoint reset`.",
        .0.display()
    )]
    OtherNode(PathBuf),
    #[error("this node's containers are run by {0}\n  Start it that way again, or remove them with `setpoint reset`.")]
    OtherRuntime(Record),
    #[error(
        "cannot remove the node's containers: {0}\n  \
         Start that runtime, and try again. If it is gone for good, reboot first."
    )]
    RuntimeDown(setpoint_runtime::Error),
    #[error("cannot use {0}: {1}\n  Check its owner, its permissions and the free space.")]
    Folder(PathBuf, io::Error),
    #[error("cannot list this machine's addresses: {0}\n  Check that the process may use netlink.")]
    Interfaces(io::Error),
    #[error(
        "this machine has no address at which pods could reach it\n  \
         Give an interface one that is not loopback, or use --runtime=simulated."
    )]
    NoAddress,
    #[error(
        "--node-ip={0} is no address at which pods can reach this machine\n  Pick one that `ip address` shows as global."
    )]
    ForeignAddress(IpAddr),
    #[error("--node-ip has too many addresses\n  Give at most one for each IP family.")]
    TooManyAddresses,
    #[error(
        "the node's port {0} is in use, perhaps by a kubelet\n  \
         Stop the program that holds it, or pick another with --port (for `up`, --kubelet-port)."
    )]
    PortInUse(u16),
    #[error("cannot listen on the node's port {0}: {1}\n  Pick another with --port (for `up`, --kubelet-port).")]
    Listen(u16, io::Error),
    #[error("{0}\n  Correct that, and start again.")]
    Flags(String),
    // A cause with a second line says itself what to do.
    #[error("cannot {0}: {1}{hint}", hint = if .1.to_string().contains('\n') { "" } else { "\n  Correct that, and try again." })]
    Part(&'static str, Box<dyn std::error::Error + Send + Sync>),
    #[error(transparent)]
    Write(#[from] WriteError),
}

/// For `map_err`: names the step at which another crate failed.
pub(super) fn cannot<E: Into<Box<dyn std::error::Error + Send + Sync>>>(step: &'static str) -> impl Fn(E) -> NodeError {
    move |cause| NodeError::Part(step, cause.into())
}

/// The address that a node would pick if no flag named one.
pub(crate) fn usual_address() -> Option<IpAddr> {
    host::addresses(&[]).ok()?.pop()
}

/// What a node takes from the machine before it meets its cluster, so that a mistake in it is reported first.
pub(crate) struct Claim {
    lock: Lock,
    record: Record,
    layout: Layout,
    flags: flags::Agent,
    machine: agent::MachineSettings,
    addresses: Vec<IpAddr>,
    listener: TcpListener,
}

impl Claim {
    /// Unless a flag says otherwise, the node's address is `preferred`, if the machine has that.
    pub(crate) fn take(
        runtime: Real,
        folder: &Path,
        flags: flags::Agent,
        port: u16,
        preferred: Option<IpAddr>,
    ) -> Result<Self, Error> {
        let machine = flags.machine.settings().map_err(NodeError::Flags)?;
        let preferred = preferred.filter(|_| flags.node_ip.is_empty()).and_then(|it| host::addresses(&[it]).ok());
        let addresses = preferred.map_or_else(|| host::addresses(&flags.node_ip), Ok)?;
        let lock = Lock::take(RUN_FOLDER.as_ref())?;
        let listener = listen::bind(Ipv4Addr::UNSPECIFIED.into(), port).map_err(|cause| match cause.kind() {
            ErrorKind::AddrInUse => NodeError::PortInUse(port),
            _ => NodeError::Listen(port, cause),
        })?;
        let endpoint = (runtime == Real::Cri).then(|| flags.images.container_runtime_endpoint.clone());
        let record = Record { endpoint, logs: path::absolute(&flags.pod_logs_dir).map_err(Error::System)? };
        let layout = Layout::new(folder);
        lock.check(folder)?;
        if let Some(earlier) =
            layout.record_or_spare()?.filter(|earlier| earlier.endpoint.is_some() != record.endpoint.is_some())
        {
            return Err(NodeError::OtherRuntime(earlier).into());
        }
        Ok(Self { lock, record, layout, flags, machine, addresses, listener })
    }

    /// Where pods and other machines reach this one.
    pub(crate) fn address(&self) -> IpAddr {
        self.addresses[0]
    }

    /// Has the node report often enough for controllers that wait this long.
    pub(crate) fn report_within(&mut self, grace_period: Duration) {
        self.machine.grace_period = grace_period;
    }

    /// Starts the node among `tasks`, and describes it for the user.
    pub(crate) async fn start(
        self,
        member: Member,
        port: Option<&flags::PortFlags>,
        tasks: &mut Tasks,
    ) -> Result<String, Error> {
        let address = self.address();
        let Self { lock, record, layout, flags, machine, addresses, listener } = self;
        let Member { name, client, authorities } = member;
        let mut server = port.map(flags::PortFlags::settings).transpose()?.unwrap_or_default();
        if server.client_authorities.is_empty() {
            server.client_authorities = authorities;
        }
        layout.make()?;
        lock.own(layout.root())?;

        let caches = Caches::new(client, tasks.token());
        let network = network_config(&name, &addresses, &layout, &flags, &record);
        let has_dns = network.parts.dns;
        let network = Network::new(network, caches.clone()).await.map_err(cannot("start the node's network"))?;
        let (runtime, images) = open_runtime(&record, &layout, &flags, &network).await?;
        layout.write_record(&record)?;
        Layout::spare().write_record(&record)?;

        let mut launch = flags.launch.settings();
        launch.cluster_dns = flags.cluster_dns;
        if launch.cluster_dns.is_empty() && has_dns {
            launch.cluster_dns.push(setpoint_network::dns_address(&addresses));
        }
        (launch.cluster_domain, launch.resolv_conf) = (flags.cluster_domain, flags.resolv_conf);
        let config = agent::Config {
            name: name.clone(),
            addresses,
            folder: layout.root().into(),
            log_folder: record.logs.clone(),
            max_pods: flags.max_pods,
            pods: flags.pods.settings(),
            launch,
            machine,
            server,
        };
        let listener = tokio::net::TcpListener::from_std(listener).map_err(Error::System)?;
        let parts = agent::Parts { caches, runtime, images, rules: network.pod_rules(), listener };
        if let Some(link) = moving::link_of(address) {
            moving::follow(address, link, tasks);
        }
        tasks.spawn("the node's network", network.run(tasks.token()));
        let running = agent::run(config, parts, tasks.token());
        tasks.try_spawn("the node", async move {
            let _held_to_the_end = lock;
            Ok(running.await.map_err(cannot("run the node"))?)
        });
        Ok(format!("{name} at {address}: containers are run by {record}, and outlive this process"))
    }
}

fn network_config(
    name: &str,
    addresses: &[IpAddr],
    layout: &Layout,
    flags: &flags::Agent,
    record: &Record,
) -> setpoint_network::Config {
    setpoint_network::Config {
        node: name.into(),
        addresses: addresses.into(),
        folder: layout.network(),
        parts: flags.network.parts(),
        runtime_calls_cni: record.endpoint.is_some(),
        cni_config_folder: flags.network.cni_conf_dir.clone(),
        cni_program_folders: flags.network.cni_bin_dir.clone(),
        cluster_domain: flags.cluster_domain.clone(),
        resolv_conf: flags.resolv_conf.clone(),
    }
}

async fn open_runtime(
    record: &Record,
    layout: &Layout,
    flags: &flags::Agent,
    network: &Network,
) -> Result<(Arc<dyn Runtime>, Arc<dyn Images>), NodeError> {
    if record.endpoint.is_some() {
        let cri = Arc::new(flags.images.cri().map_err(cannot("use --container-runtime-endpoint"))?);
        return Ok((cri.clone(), cri));
    }
    let store = flags.images.settings().and_then(|settings| setpoint_image::Store::open(layout.images(), settings));
    let store = Arc::new(store.map_err(cannot("open the node's images"))?);
    let embedded = Embedded::open(layout.embedded(), store.clone(), network.pod_network()).await;
    Ok((Arc::new(embedded.map_err(cannot("start the embedded runtime"))?), store))
}
