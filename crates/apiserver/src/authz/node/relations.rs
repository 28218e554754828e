//! Which objects a node has to do with.
//!
//! ```text
//! node ◀─┬─ pod ◀─┬─ ServiceAccount, Secret, ConfigMap, ResourceClaim
//!        │        └─ claim ◀── volume ◀── Secret
//!        └─ VolumeAttachment, ResourceSlice
//! ```

use serde::Deserialize;
use setpoint_api::core::v1::{PersistentVolume, Pod};
use setpoint_api::json;
use setpoint_api::resource::v1::ResourceSlice;
use setpoint_api::storage::v1::VolumeAttachment;
use setpoint_kinds::is_mirror;
use setpoint_kinds::uses::{self, Used};
use setpoint_store::{Collection, Object};

use super::groups::Groups;
use crate::registry::Registry;

pub(crate) struct Nodes {
    /// By node, each with what it uses.
    pods: Groups<(Used, Box<str>)>,
    /// By their claim's key, each with the namespaces and names of its Secrets.
    volumes: Groups<(Box<str>, Box<str>)>,
    attachments: Collection,
    slices: Collection,
}

impl Nodes {
    pub(crate) fn new(registry: &Registry) -> Self {
        Self {
            pods: Groups::new(registry.of::<Pod>().collection().clone(), node_of, used_by),
            volumes: Groups::new(registry.of::<PersistentVolume>().collection().clone(), claim_of, secrets_of),
            attachments: registry.of::<VolumeAttachment>().collection().clone(),
            slices: registry.of::<ResourceSlice>().collection().clone(),
        }
    }

    pub(super) fn has_pod(&self, node: &str, namespace: &str, name: &str) -> bool {
        self.pods.collection.get(namespace, name).is_some_and(|pod| pod.index().node() == Some(node))
    }

    pub(super) fn has_slice(&self, node: &str, name: &str) -> bool {
        self.slices.get("", name).is_some_and(|slice| slice.index().node() == Some(node))
    }

    pub(super) fn has_attachment(&self, node: &str, name: &str) -> bool {
        let found = self.attachments.get("", name).and_then(|stored| json::from_slice(stored.json()).ok());
        found.is_some_and(|attachment: VolumeAttachment| attachment.spec.node_name == node)
    }

    /// Whether one of the node's pods names the object, which need not exist.
    pub(super) fn uses(&self, node: &str, kind: Used, namespace: &str, name: &str) -> bool {
        self.pods.any(node, Some(namespace), |_, used| used.0 == kind && *used.1 == *name)
    }

    /// Whether the PersistentVolume is for a claim that the node uses.
    pub(super) fn mounts(&self, node: &str, volume: &str) -> bool {
        let claim = self.volumes.collection.get("", volume).and_then(|volume| claim_of(&volume));
        let claim = claim.as_deref().and_then(|key| key.split_once('/'));
        claim.is_some_and(|(namespace, name)| self.uses(node, Used::PersistentVolumeClaim, namespace, name))
    }

    /// Whether it takes the Secret to mount one of those volumes.
    pub(super) fn mounts_with_secret(&self, node: &str, namespace: &str, name: &str) -> bool {
        self.pods.any(node, None, |home, (kind, claim)| {
            let is_it = |_: &str, secret: &(Box<str>, Box<str>)| *secret.0 == *namespace && *secret.1 == *name;
            *kind == Used::PersistentVolumeClaim && self.volumes.any(&format!("{home}/{claim}"), None, is_it)
        })
    }
}

fn node_of(pod: &Object) -> Option<String> {
    pod.index().node().filter(|node| !node.is_empty()).map(String::from)
}

/// A node creates its mirror pods itself, so they earn it nothing.
fn used_by(pod: &Object) -> Vec<(Used, Box<str>)> {
    let pod = json::from_slice::<Pod>(pod.json()).ok().filter(|pod| !is_mirror(&pod.metadata));
    pod.iter().flat_map(uses::of_pod).map(|(kind, name)| (kind, name.into())).collect()
}

/// The key of the claim that a volume is bound to or kept for. This runs for every volume, so it reads no more.
fn claim_of(volume: &Object) -> Option<String> {
    #[derive(Deserialize)]
    struct Volume {
        spec: Spec,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Spec {
        claim_ref: Option<Claim>,
    }
    #[derive(Deserialize)]
    struct Claim {
        namespace: String,
        name: String,
    }
    let Claim { namespace, name } = serde_json::from_slice::<Volume>(volume.json()).ok()?.spec.claim_ref?;
    Some(format!("{namespace}/{name}"))
}

fn secrets_of(volume: &Object) -> Vec<(Box<str>, Box<str>)> {
    let volume: PersistentVolume = json::from_slice(volume.json()).unwrap_or_default();
    uses::secrets_of_volume(&volume).into_iter().map(|(namespace, name)| (namespace.into(), name.into())).collect()
}
