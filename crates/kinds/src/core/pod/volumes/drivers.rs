//! The volumes that a storage system provides, through CSI or a driver built into the node.

use setpoint_api::core::v1::{self as core, LocalObjectReference};
use setpoint_api::{Map, names};

use super::Source;
use crate::Problems;
use crate::core::pod::fill;

/// The sources that get a warning.
pub(super) const RETIRED: [&str; 9] =
    ["cephfs", "flocker", "gitRepo", "glusterfs", "photonPersistentDisk", "quobyte", "rbd", "scaleIO", "storageos"];
const MAX_DRIVER_NAME: usize = 63;
const MAX_QUOBYTE_TENANT: usize = 64;
const MAX_ISCSI_INTERFACE: usize = 64;

pub(crate) fn default_rbd(pool: &mut String, user: &mut String, keyring: &mut String) {
    fill(pool, "rbd");
    fill(user, "admin");
    fill(keyring, "/etc/ceph/keyring");
}

pub(crate) fn default_azure_disk(disk: &mut core::AzureDiskVolumeSource) {
    disk.caching_mode.get_or_insert_with(|| "ReadWrite".into());
    disk.fs_type.get_or_insert_with(|| "ext4".into());
    disk.kind.get_or_insert_with(|| "Shared".into());
    disk.read_only.get_or_insert(false);
}

pub(crate) fn default_scale_io(storage_mode: &mut String, fs_type: &mut String) {
    fill(storage_mode, "ThinProvisioned");
    fill(fs_type, "xfs");
}

fn validate_secret(secret: &Option<Box<LocalObjectReference>>, at: &Problems) {
    if let Some(secret) = secret {
        at.at("secretRef.name").present(&secret.name);
    }
}

pub(crate) fn validate_monitors(monitors: &[String], at: &Problems) {
    if monitors.is_empty() {
        at.at("monitors").required("");
    }
}

pub(crate) fn validate_csi_name(name: &str, at: &Problems) {
    if name.len() > MAX_DRIVER_NAME {
        at.too_long(MAX_DRIVER_NAME);
    }
    at.present(name);
    at.name(&name.to_lowercase(), names::dns_subdomain);
}

impl Source for core::CSIVolumeSource {
    fn validate(&self, at: &Problems) {
        validate_csi_name(&self.driver, &at.at("driver"));
        if let Some(secret) = &self.node_publish_secret_ref
            && at.at("nodePublishSecretRef.name").present(&secret.name)
        {
            at.at("name").name(&secret.name, names::dns_subdomain);
        }
    }
}

impl Source for core::NFSVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("server", &self.server), ("path", &self.path)]);
        if !self.path.starts_with('/') {
            at.at("path").invalid(&self.path, "must be an absolute path");
        }
    }
}

impl Source for core::ISCSIVolumeSource {
    fn validate(&self, at: &Problems) {
        let target = (&*self.target_portal, &*self.iqn, self.lun);
        let lacks_secret = (self.chap_auth_discovery || self.chap_auth_session) && self.secret_ref.is_none();
        validate_iscsi(target, self.initiator_name.as_deref(), lacks_secret, at);
    }
}

pub(crate) fn validate_iscsi(
    (portal, iqn, lun): (&str, &str, i32),
    initiator: Option<&str>,
    lacks_secret: bool,
    at: &Problems,
) {
    let why = "must be an iSCSI name in the iqn, eui or naa format";
    at.at("targetPortal").present(portal);
    if at.at("iqn").present(iqn) && !is_iscsi_name(iqn) {
        at.at("iqn").invalid(iqn, why);
    }
    at.at("lun").within(lun, 0..=255);
    if lacks_secret {
        at.at("secretRef").required("CHAP needs credentials");
    }
    if let Some(name) = initiator.filter(|name| !is_iscsi_name(name)) {
        at.at("initiatorname").invalid(name, why);
    }
}

/// A volume with an initiator of its own gets an interface that is named after the volume and the portal.
pub(crate) fn validate_iscsi_interface(volume: &str, portal: &str, at: &Problems) {
    if volume.len() + 1 + portal.len() > MAX_ISCSI_INTERFACE {
        let why = format_args!("with an initiatorName, NAME:TARGET-PORTAL must fit in {MAX_ISCSI_INTERFACE} bytes");
        at.invalid(format!("{volume}:{portal}"), why);
    }
}

/// `iqn.2001-04.com.example:disk`, or `eui.` and 16 characters, or `naa.` and 32.
fn is_iscsi_name(name: &str) -> bool {
    let is_serial = |serial: &[u8], length| serial.len() == length && serial.iter().all(u8::is_ascii_alphanumeric);
    match name.as_bytes() {
        [b'e', b'u', b'i', _, serial @ ..] => is_serial(serial, 16),
        [b'n', b'a', b'a', _, serial @ ..] => is_serial(serial, 32),
        _ => name.strip_prefix("iqn.").and_then(|rest| rest.split_once(':')).is_some_and(|(authority, unit)| {
            let (date, domain) = authority.split_once('.').unwrap_or_default();
            let shape = date.bytes().map(|byte| if byte.is_ascii_digit() { b'0' } else { byte });
            shape.eq(*b"0000-00")
                && !domain.is_empty()
                && domain.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-.".contains(&byte))
                && !unit.is_empty()
                && !unit.contains(|c: char| c.is_ascii_whitespace() || ",;*&$|".contains(c))
        }),
    }
}

impl Source for core::FCVolumeSource {
    fn validate(&self, at: &Problems) {
        match (self.target_wwns.is_empty(), self.wwids.is_empty()) {
            (true, true) => at.at("targetWWNs").required("give either targetWWNs or wwids"),
            (false, false) => at.at("targetWWNs").invalid(&self.target_wwns, "cannot be combined with wwids"),
            _ => {}
        }
        match self.lun {
            _ if self.target_wwns.is_empty() => {}
            None => at.at("lun").required("targetWWNs needs it"),
            Some(lun) => at.at("lun").within(lun, 0..=255),
        }
    }
}

impl Source for core::GitRepoVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("repository").present(&self.repository);
        at.at("directory").descending_path(&self.directory);
    }
}

impl Source for core::GCEPersistentDiskVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("pdName").present(&self.pd_name);
        at.at("partition").within(self.partition, 0..=255);
    }
}

impl Source for core::AWSElasticBlockStoreVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeID").present(&self.volume_id);
        at.at("partition").within(self.partition, 0..=255);
    }
}

impl Source for core::AzureFileVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("secretName", &self.secret_name), ("shareName", &self.share_name)]);
    }
}

impl Source for core::AzureDiskVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("diskName", &self.disk_name), ("diskURI", &self.disk_uri)]);
        at.at("cachingMode").optional_choice(self.caching_mode.as_deref(), &["None", "ReadOnly", "ReadWrite"]);
        at.at("kind").optional_choice(self.kind.as_deref(), &["Dedicated", "Managed", "Shared"]);
        let start = if self.kind.as_deref() == Some("Managed") { "/subscriptions/" } else { "https://" };
        if !self.disk_uri.starts_with(start) {
            at.at("diskURI").unsupported(&self.disk_uri, &[&format!("{start}...")]);
        }
    }
}

impl Source for core::GlusterfsVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("endpoints", &self.endpoints), ("path", &self.path)]);
    }
}

impl Source for core::FlockerVolumeSource {
    fn validate(&self, at: &Problems) {
        match (self.dataset_name.is_empty(), self.dataset_uuid.is_empty()) {
            (true, true) => at.required("give either a datasetName or a datasetUUID"),
            (false, false) => at.invalid(self, "cannot have both a datasetName and a datasetUUID"),
            _ => {}
        }
        if self.dataset_name.contains('/') {
            at.at("datasetName").invalid(&self.dataset_name, "must not contain '/'");
        }
    }
}

impl Source for core::RBDVolumeSource {
    fn validate(&self, at: &Problems) {
        validate_monitors(self.monitors(), at);
        at.at("image").present(&self.image);
    }
}

impl Source for core::CephFSVolumeSource {
    fn validate(&self, at: &Problems) {
        validate_monitors(self.monitors(), at);
    }
}

impl Source for core::CinderVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeID").present(&self.volume_id);
        validate_secret(&self.secret_ref, at);
    }
}

impl Source for core::QuobyteVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volume").present(&self.volume);
        if self.registry.is_empty() {
            at.at("registry").required("");
        } else if self.tenant.len() > MAX_QUOBYTE_TENANT {
            at.at("tenant").required(format_args!("must have at most {MAX_QUOBYTE_TENANT} bytes"));
        } else if !self.registry.split(',').all(has_port) {
            at.at("registry").invalid(&self.registry, "must be HOST:PORT, or several with commas between");
        }
    }
}

fn has_port(address: &str) -> bool {
    address.rsplit_once(':').is_some_and(|(host, port)| {
        let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
        !port.contains(['[', ']'])
            && bracketed.map_or(!host.contains(['[', ']', ':']), |host| !host.contains(['[', ']']))
    })
}

impl Source for core::FlexVolumeSource {
    fn validate(&self, at: &Problems) {
        validate_flex(&self.driver, &self.options, at);
    }
}

pub(crate) fn validate_flex(driver: &str, options: &Map<String>, at: &Problems) {
    at.at("driver").present(driver);
    for key in options.keys() {
        let domain = format!(".{}", key.split('/').next().unwrap_or_default().to_lowercase());
        if domain.ends_with(".kubernetes.io") || domain.ends_with(".k8s.io") {
            at.at("options").key(key).invalid(key, "the domains kubernetes.io and k8s.io are reserved");
        }
    }
}

impl Source for core::VsphereVirtualDiskVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumePath").present(&self.volume_path);
    }
}

impl Source for core::PhotonPersistentDiskVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("pdID").present(&self.pd_id);
    }
}

impl Source for core::PortworxVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeID").present(&self.volume_id);
    }
}

impl Source for core::ScaleIOVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("gateway", &self.gateway), ("system", &self.system), ("volumeName", &self.volume_name)]);
    }
}

impl Source for core::StorageOSVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeName").required_name(&self.volume_name, names::dns_label);
        at.at("volumeNamespace").optional_name(&self.volume_namespace, names::dns_label);
        validate_secret(&self.secret_ref, at);
    }
}
