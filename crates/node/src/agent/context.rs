//! What all parts of the agent share.

use std::path::PathBuf;
use std::sync::Arc;

use setpoint_api::core::v1::{Node, Pod};
use setpoint_reconcile::{Cache, Caches, CancellationToken, Client, Key, Query, Recorder};
use setpoint_runtime::{Images, PodId, PodRules, Runtime};

use super::Config;

pub(super) struct Context {
    pub(super) config: Config,
    pub(super) client: Client,
    pub(super) recorder: Recorder,
    /// For the kinds that a node may list whole, such as Services.
    pub(super) caches: Caches,
    /// The pods that are bound to this node.
    pub(super) pods: Cache<Pod>,
    /// This node alone.
    pub(super) nodes: Cache<Node>,
    pub(super) runtime: Arc<dyn Runtime>,
    pub(super) images: Arc<dyn Images>,
    pub(super) rules: Arc<dyn PodRules>,
    pub(super) shutdown: CancellationToken,
}

impl Context {
    pub(super) fn new(
        config: Config,
        caches: Caches,
        runtime: Arc<dyn Runtime>,
        images: Arc<dyn Images>,
        rules: Arc<dyn PodRules>,
        shutdown: CancellationToken,
    ) -> Self {
        let client = caches.client().clone();
        let pods = Cache::start(client.clone(), Query::field("spec.nodeName", &config.name), shutdown.clone());
        let nodes = Cache::start(client.clone(), Query::named(&Key::cluster(&config.name)), shutdown.clone());
        let recorder = Recorder::core(client.clone(), "kubelet", &config.name);
        Self { config, client, recorder, caches, pods, nodes, runtime, images, rules, shutdown }
    }

    /// The Node, once it is registered.
    pub(super) fn node(&self) -> Option<Arc<Node>> {
        self.nodes.get(&Key::cluster(&self.config.name))
    }

    /// Holds a folder for each pod, named by its UID.
    pub(super) fn pods_folder(&self) -> PathBuf {
        self.config.folder.join("pods")
    }

    /// A pod's logs, under the name that log collectors expect.
    pub(super) fn log_folder(&self, pod: &PodId) -> PathBuf {
        self.config.log_folder.join(format!("{}_{}_{}", pod.namespace, pod.name, pod.uid))
    }
}

pub(super) fn id_of(pod: &Pod) -> PodId {
    let metadata = &pod.metadata;
    PodId { namespace: metadata.namespace.clone(), name: metadata.name.clone(), uid: metadata.uid.clone() }
}

/// The log of one run of a container, relative to its pod's log folder. Rotation adds a dot and a time.
pub(super) fn log_path(container: &str, attempt: u32) -> PathBuf {
    PathBuf::from(container).join(format!("{attempt}.log"))
}
