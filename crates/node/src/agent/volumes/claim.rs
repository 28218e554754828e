//! From a claim to the storage behind it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;
use setpoint_api::core::v1::{HostPathVolumeSource, Node, PersistentVolume, PersistentVolumeClaim, Pod, Volume};
use setpoint_api::json;
use setpoint_api::reflect::Reflect;
use setpoint_placement::NodeChoice;
use setpoint_placement::volumes::{is_made_for, local, points_at};
use setpoint_reconcile::{Key, Note};

use super::folder::{is_name, write_file};
use super::{During, Error, Folder, Ownership, get, host_path, scratch, tree};
use crate::agent::Context;

/// What a claim leads to.
#[derive(Debug, PartialEq)]
pub(super) struct Claimed {
    storage: Storage,
    /// A claim that is being deleted serves only the pods that have it already.
    is_deleting: bool,
}

#[derive(Debug, PartialEq)]
enum Storage {
    Host(HostPathVolumeSource),
    Local(PathBuf),
    /// A folder that this node makes on first use.
    Provisioned(PathBuf),
}

/// A node may not watch claims, so it asks.
pub(super) async fn look_up(context: &Context, pod: &Pod, volume: &Volume, name: &str) -> Result<Claimed, Error> {
    let claim: PersistentVolumeClaim = get(&context.client, Key::new(&pod.metadata.namespace, name)).await?;
    if volume.volume_source.ephemeral.is_some() && !is_made_for(&claim, pod) {
        return Err(Error::Invalid(format!("the claim {name:?} was not created for this pod")));
    }
    if claim.status.phase != "Bound" || claim.spec.volume_name.is_empty() {
        return Err(Error::Invalid(format!("the claim {name:?} is not bound")));
    }
    let bound: PersistentVolume = get(&context.client, Key::cluster(&claim.spec.volume_name)).await?;
    let node = context.node().ok_or_else(|| Error::Late("this Node".into()))?;
    let claimed = resolve(&claim, &bound, &node, &super::local::folder(&context.config.folder))?;
    if !bound.spec.mount_options.is_empty() {
        let message = format!("The mountOptions of PersistentVolume {:?} are ignored", bound.metadata.name);
        context.recorder.record(Note::warning(pod, "UnsupportedMountOption", message));
    }
    Ok(claimed)
}

pub(super) fn resolve(
    claim: &PersistentVolumeClaim,
    volume: &PersistentVolume,
    node: &Node,
    provisioned: &Path,
) -> Result<Claimed, Error> {
    let (spec, source) = (&volume.spec, &volume.spec.persistent_volume_source);
    let invalid = |why: &str| Error::Invalid(format!("PersistentVolume {:?} {why}", volume.metadata.name));
    if !points_at(volume, claim) {
        return Err(invalid("is bound to another claim"));
    }
    if spec.volume_mode.as_deref() == Some("Block") {
        return Err(Error::Unsupported("volumeMode Block".into()));
    }
    let required = spec.node_affinity.as_ref().and_then(|affinity| affinity.required.as_deref());
    if required.is_some_and(|required| NodeChoice::within(required).unmet(node).is_some()) {
        return Err(invalid("has a nodeAffinity that this node does not meet"));
    }
    let storage = match (&source.local, &source.host_path, local::folder_name(volume)) {
        // By name alone, so that the data is found after the node's folder has moved.
        (_, _, Some(name)) if is_name(name) => Storage::Provisioned(provisioned.join(name)),
        (Some(local), ..) => Storage::Local(host_path::absolute(&local.path)?),
        (_, Some(host), _) => Storage::Host((**host).clone()),
        _ => return Err(unsupported(source)),
    };
    Ok(Claimed { storage, is_deleting: claim.metadata.is_deleting() })
}

/// Names the type of a volume's source, as a manifest has it.
pub(super) fn unsupported(source: &dyn Reflect) -> Error {
    let fields = if let Value::Object(fields) = json::to_value(source) { fields } else { Default::default() };
    let Some((type_, details)) = fields.iter().next() else { return Error::Unsupported("a volume of no type".into()) };
    let driver = details.get("driver").map(|driver| format!(" (driver {driver})")).unwrap_or_default();
    Error::Unsupported(format!("the volume type {type_}{driver}"))
}

impl Claimed {
    /// Readies the storage for the volume `name`, and notes in `folder` that the pod has it.
    pub(super) fn take(self, folder: &Folder, name: &str, ownership: Ownership) -> Result<PathBuf, Error> {
        let note = folder.claim(name);
        let is_first_time = !note.exists();
        if self.is_deleting && is_first_time {
            return Err(Error::Invalid("its claim is being deleted".into()));
        }
        let (path, group) = match self.storage {
            Storage::Host(source) => (host_path::check(&source)?, None),
            Storage::Provisioned(path) => {
                scratch::on_disk(&path, None)?;
                (path, ownership.group)
            }
            Storage::Local(path) if fs::metadata(&path).during("find", &path)?.is_dir() => (path, ownership.group),
            Storage::Local(path) => {
                return Err(Error::Unsupported(format!("a local volume that is no directory ({})", path.display())));
            }
        };
        if let Some(group) = group.filter(|_| is_first_time) {
            tree::share(&path, group, ownership.trusts_top).during("give the fsGroup to", &path)?;
        }
        let text = path.as_os_str().as_encoded_bytes();
        if fs::read(&note).ok().as_deref() != Some(text) {
            write_file(&note, text, 0o600)?;
        }
        Ok(path)
    }
}
