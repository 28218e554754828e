//! A pod's volumes: their names, and that each has one source.

pub(super) mod claim;
pub(crate) mod drivers;
mod files;

use std::collections::BTreeMap;

use setpoint_api::core::v1::{EmptyDirVolumeSource, HostPathVolumeSource, Volume, VolumeSource};
use setpoint_api::names;

use super::checks::{Seen, climbs};
use crate::Problems;

const HOST_PATH_TYPES: [&str; 8] =
    ["", "BlockDevice", "CharDevice", "Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket"];

/// One sort of volume.
pub(crate) trait Source {
    fn validate(&self, at: &Problems);

    /// Points out what is allowed but unwise.
    fn warn(&self, _at: &Problems) {}
}

/// A source and its field, if it is set.
pub(crate) fn set<'a>(
    field: &'static str,
    source: &'a Option<Box<impl Source>>,
) -> Option<(&'static str, &'a dyn Source)> {
    Some((field, source.as_deref()?))
}

/// The sources that are set, with their fields. The first is the one that counts.
fn sources(of: &VolumeSource) -> impl Iterator<Item = (&'static str, &dyn Source)> {
    [
        set("emptyDir", &of.empty_dir),
        set("hostPath", &of.host_path),
        set("gitRepo", &of.git_repo),
        set("gcePersistentDisk", &of.gce_persistent_disk),
        set("awsElasticBlockStore", &of.aws_elastic_block_store),
        set("secret", &of.secret),
        set("nfs", &of.nfs),
        set("iscsi", &of.iscsi),
        set("glusterfs", &of.glusterfs),
        set("flocker", &of.flocker),
        set("persistentVolumeClaim", &of.persistent_volume_claim),
        set("rbd", &of.rbd),
        set("cinder", &of.cinder),
        set("cephfs", &of.cephfs),
        set("quobyte", &of.quobyte),
        set("downwardAPI", &of.downward_api),
        set("fc", &of.fc),
        set("flexVolume", &of.flex_volume),
        set("configMap", &of.config_map),
        set("azureFile", &of.azure_file),
        set("vsphereVolume", &of.vsphere_volume),
        set("photonPersistentDisk", &of.photon_persistent_disk),
        set("portworxVolume", &of.portworx_volume),
        set("azureDisk", &of.azure_disk),
        set("storageos", &of.storageos),
        set("projected", &of.projected),
        set("scaleIO", &of.scale_io),
        set("csi", &of.csi),
        set("ephemeral", &of.ephemeral),
    ]
    .into_iter()
    .flatten()
}

/// Gives the volumes that have no problem, by name. `pod` is the pod's name, or empty for a template.
pub(super) fn validate<'a>(volumes: &'a [Volume], pod: &str, list: &Problems) -> BTreeMap<&'a str, &'a VolumeSource> {
    let mut sound = BTreeMap::new();
    // An ephemeral volume gets a claim named POD-VOLUME.
    let ephemeral =
        Seen::from_iter(volumes.iter().filter(|it| it.volume_source.ephemeral.is_some()).map(|it| &*it.name));
    for (index, volume) in volumes.iter().enumerate() {
        let (at, name) = (list.index(index), volume.name.as_str());
        let is_sound = at.passes(|| {
            validate_source(volume, pod, &at);
            at.at("name").required_name(name, names::dns_label);
            if sound.contains_key(name) {
                at.at("name").duplicate(name);
            }
        });
        if is_sound {
            sound.insert(name, &volume.volume_source);
        }
        if let Some(claim) = volume.volume_source.persistent_volume_claim.as_ref().filter(|_| !pod.is_empty())
            && let Some(owner) = claim.claim_name.strip_prefix(pod).and_then(|rest| rest.strip_prefix('-'))
            && ephemeral.contains(owner)
        {
            let why = format_args!("is the claim that will be made for the ephemeral volume {owner}");
            at.at("persistentVolumeClaim.claimName").invalid(&claim.claim_name, why);
        }
    }
    sound
}

fn validate_source(Volume { name, volume_source }: &Volume, pod: &str, at: &Problems) {
    let mut sources = sources(volume_source);
    let Some((first, source)) = sources.next() else { return at.required("must have a source, such as emptyDir") };
    // Kubernetes spells three of these paths its own way.
    source.validate(&at.at(if first == "gcePersistentDisk" { "persistentDisk" } else { first }));
    for (extra, _) in sources {
        let extra = match extra {
            "cephfs" => "cephFS",
            "downwardAPI" => "downwarAPI",
            other => other,
        };
        at.at(extra).forbidden(format_args!("may not specify more than 1 volume type, and {first} is set"));
    }
    if let Some(iscsi) = volume_source.iscsi.as_ref().filter(|iscsi| iscsi.initiator_name.is_some()) {
        drivers::validate_iscsi_interface(name, &iscsi.target_portal, &at.at("name"));
    }
    if first == "ephemeral"
        && !pod.is_empty()
        && !name.is_empty()
        && let Err(why) = names::dns_subdomain(&format!("{pod}-{name}"))
    {
        at.at("name").invalid(name, format_args!("its claim would be named {pod}-{name}, which {why}"));
    }
}

pub(super) fn warn(volumes: &[Volume], list: &Problems) {
    for (volume, at) in list.each(volumes) {
        for (field, source) in sources(&volume.volume_source) {
            if drivers::RETIRED.contains(&field) {
                at.at(field).warn("Kubernetes has deprecated or removed this sort of volume");
            }
            source.warn(&at.at(field));
        }
    }
}

impl Source for EmptyDirVolumeSource {
    fn validate(&self, at: &Problems) {
        if self.size_limit.is_some_and(|limit| limit.is_negative()) {
            at.at("sizeLimit").forbidden("must not be negative");
        }
    }
}

impl Source for HostPathVolumeSource {
    fn validate(&self, at: &Problems) {
        if !at.at("path").present(&self.path) {
            return;
        }
        if climbs(&self.path) {
            at.at("path").invalid(&self.path, "must not contain '..'");
        }
        at.at("type").optional_choice(self.type_.as_deref(), &HOST_PATH_TYPES);
    }
}
