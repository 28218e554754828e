//! Pods' interfaces and addresses, and the routes between nodes.
//!
//! ```text
//! pod: eth0 10.244.1.7 ── veth ── sp-… 10.244.1.1 :node: eth0 ── 10.244.2.0/24 via the other node's address
//! ```

mod addresses;
mod cni_config;
mod error;
mod host;
mod netlink;
mod notices;
mod peers;
mod plugins;
mod sysctl;
mod veth;

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use addresses::Addresses;
pub(crate) use error::Error;
use error::{Step, blocking, if_present};
use host::{DNS_LINK, Facts};
use ipnet::IpNet;
use netlink::Netlink;
use notices::Notices;
use parking_lot::Mutex;
pub(crate) use peers::ranges_of;
use plugins::Plugins;
use setpoint_api::core::v1::Node;
use setpoint_reconcile::{Cache, Caches, Key, Note, Recorder};
use setpoint_runtime::{Error as Failure, PodId, PodNetwork, SandboxSpec, async_trait};
use tokio::sync::Notify;
use veth::Veths;

use crate::Config;

/// How the name of the node's end of each pod's link begins.
pub(crate) const POD_LINK_PREFIX: &str = "sp-";
const POD_INTERFACE: &str = "eth0";
const ADDRESSES: &str = "addresses";
/// Gathers a burst of changes, and bounds a quarrel with a program that deletes our routes.
const PAUSE: Duration = Duration::from_millis(20);
/// How soon to try again what failed.
const RETRY: Duration = Duration::from_secs(1);
/// How soon to try again a route that the kernel refused, if it tells of no change.
const RETRY_ROUTES: Duration = Duration::from_secs(60);

pub(crate) struct Links {
    config: Arc<Config>,
    nodes: Cache<Node>,
    recorder: Recorder,
    veths: Arc<Veths>,
    plugins: Plugins,
    notices: Notices,
    wake: Arc<Notify>,
    facts: Mutex<Facts>,
    /// Why the third party's plugins cannot be run.
    plugin_trouble: Mutex<Option<String>>,
    /// Whether pods were connected before this process began.
    has_worked: bool,
}

impl Links {
    pub(crate) async fn new(config: &Config, caches: &Caches) -> Result<Self, Error> {
        let notices = Notices::open().step("listen for changes to the host's network")?;
        let (nodes, wake) = (caches.of::<Node>(), Arc::new(Notify::new()));
        let waker = Arc::clone(&wake);
        nodes.on_change(move |before, after| {
            if peers::matters(before, after) {
                waker.notify_one();
            }
        });
        let config = Arc::new(config.clone());
        let own = Arc::clone(&config);
        let open = move || Ok((Addresses::open(&own.folder.join(ADDRESSES))?, host::prepare(&own, &[])?));
        let (addresses, facts) = blocking(open).await?;
        let links = Self {
            recorder: Recorder::core(caches.client().clone(), crate::COMPONENT, &config.node),
            has_worked: addresses.were_given(),
            veths: Arc::new(Veths::new(addresses)),
            plugins: Plugins {
                config_folder: config.cni_config_folder.clone(),
                program_folders: config.cni_program_folders.clone(),
                records: config.folder.join(plugins::RECORDS),
                open_host_ports: !config.parts.host_ports,
            },
            facts: Mutex::new(facts),
            plugin_trouble: Mutex::default(),
            config,
            nodes,
            notices,
            wake,
        };
        links.check_plugins().await;
        Ok(links)
    }

    pub(crate) async fn run(&self) {
        let mut told = BTreeSet::new();
        loop {
            // Until then, a missing Node means nothing, and its route must stay.
            self.nodes.synced().await;
            self.notices.discard();
            let (problems, mut retry) = match self.converge().await {
                Ok(problems) if problems.is_empty() => (problems, None),
                Ok(problems) => (problems, Some(RETRY_ROUTES)),
                Err(error) => (vec![error.to_string()], Some(RETRY)),
            };
            problems.iter().filter(|problem| !told.contains(*problem)).for_each(|problem| self.tell(problem));
            told = problems.into_iter().collect();
            if !self.check_plugins().await {
                retry = Some(RETRY);
            }
            let watched = self.facts.lock().watched.clone();
            tokio::select! {
                () = self.wake.notified() => {}
                () = self.notices.next(&watched) => tokio::time::sleep(PAUSE).await,
                () = tokio::time::sleep(retry.unwrap_or_default()), if retry.is_some() => {}
            }
        }
    }

    async fn converge(&self) -> Result<Vec<String>, Error> {
        let (config, ranges, nodes) = (Arc::clone(&self.config), self.ranges(), self.nodes.all());
        let veths = Arc::clone(&self.veths);
        let (facts, problems) = blocking(move || {
            // Routes first, so that they are there when the CNI configuration makes the node ready.
            let problems = host::route(host::plan(&config, &ranges, &nodes));
            Ok((host::prepare(&config, &ranges)?, veths.repair().and(problems)))
        })
        .await?;
        *self.facts.lock() = facts;
        problems
    }

    /// Returns whether all is well.
    async fn check_plugins(&self) -> bool {
        if self.config.parts.pods || self.config.runtime_calls_cni {
            return true;
        }
        let plugins = self.plugins.clone();
        let trouble = blocking(move || plugins.check()).await.err().map(|error| error.to_string());
        self.plugin_trouble.lock().clone_from(&trouble);
        trouble.is_none()
    }

    fn tell(&self, problem: &str) {
        tracing::warn!("{problem}");
        if let Some(node) = self.own_node() {
            self.recorder.record(Note::warning(&*node, "PodNetworkIncomplete", problem));
        }
    }

    fn own_node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&Key::cluster(&self.config.node))
    }

    fn ranges(&self) -> Vec<IpNet> {
        self.own_node().map_or(Vec::new(), |node| ranges_of(&node))
    }

    fn no_range(&self) -> String {
        format!("the Node {} has no pod range yet; --allocate-node-cidrs gives it one", self.config.node)
    }
}

#[async_trait]
impl PodNetwork for Links {
    fn trouble(&self) -> Option<String> {
        if !self.config.parts.pods {
            return self.plugin_trouble.lock().clone();
        }
        // A restart must not make the node unready for the moment that it takes to list the Nodes.
        let is_restarting = self.has_worked && !self.nodes.is_synced();
        (!is_restarting && self.ranges().is_empty()).then(|| self.no_range())
    }

    async fn connect(&self, sandbox: &str, spec: &SandboxSpec, namespace: &Path) -> Result<Vec<IpAddr>, Failure> {
        let path = namespace.to_owned();
        if !self.config.parts.pods {
            blocking(move || veth::enter(&path).map(drop)).await?;
            // The configuration may have gone, and then the node should say so.
            return Ok(self.plugins.add(sandbox, spec, namespace).await.inspect_err(|_| self.wake.notify_one())?);
        }
        tokio::time::timeout(RETRY, self.nodes.synced()).await.ok();
        let (veths, sandbox) = (Arc::clone(&self.veths), sandbox.to_owned());
        let (ranges, mtu) = (self.ranges(), self.facts.lock().mtu);
        if ranges.is_empty() {
            return Err(Failure::Failed(self.no_range()));
        }
        Ok(blocking(move || veths.connect(&sandbox, &path, &ranges, mtu)).await?)
    }

    // These two undo both kinds of interface, since the flags may have changed while a pod ran.

    async fn disconnect(&self, sandbox: &str, _: &PodId, namespace: &Path) -> Result<(), Failure> {
        self.plugins.delete(sandbox, namespace).await?;
        let (veths, sandbox) = (Arc::clone(&self.veths), sandbox.to_owned());
        Ok(blocking(move || veths.disconnect(&sandbox)).await?)
    }

    async fn retain(&self, sandboxes: &[String]) -> Result<(), Failure> {
        self.plugins.retain(sandboxes).await?;
        let (veths, sandboxes) = (Arc::clone(&self.veths), sandboxes.to_vec());
        Ok(blocking(move || veths.retain(&sandboxes)).await?)
    }
}

/// Whether `source` is reached by some other link than those of the node's `own` addresses.
pub(crate) async fn is_inside(source: IpAddr, own: Vec<IpAddr>) -> bool {
    blocking(move || host::is_inside(source, &own).step("look up a route")).await.unwrap_or(false)
}

pub(crate) async fn reset(folder: &Path) -> Result<Vec<String>, Error> {
    let folder = folder.to_owned();
    blocking(move || {
        let mut removed = Vec::from_iter(cni_config::remove(&folder)?.map(|path| format!("the file {path}")));
        let pods = veth::delete_links(|_| true)?;
        removed.extend((pods > 0).then(|| format!("the links of pods: {pods}")));
        let host = Netlink::open().step("open a netlink socket")?;
        let link = if_present(host.delete_link(DNS_LINK)).step(format_args!("delete the link {DNS_LINK}"))?;
        removed.extend(link.map(|()| format!("the link {DNS_LINK}")));
        for route in host.routes().step("list the routes")? {
            if_present(host.delete_route(route)).step(format_args!("delete the route to {}", route.to))?;
            removed.push(format!("the route to {}", route.to));
        }
        for path in [ADDRESSES, cni_config::ADDRESSES, plugins::RECORDS].map(|name| folder.join(name)) {
            if_present(std::fs::remove_dir_all(&path)).step(format_args!("delete {}", path.display()))?;
        }
        Ok(removed)
    })
    .await
}
