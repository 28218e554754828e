//! Where a PersistentVolume's storage is. Most sources are also a pod's, apart from how they name their secrets.

use setpoint_api::core::v1::{self as core, PersistentVolumeSource, SecretReference};
use setpoint_api::names;

use crate::Problems;
use crate::core::pod::volumes::{Source, drivers, set};
use crate::core::pod::{climbs, fill};

const RETIRED: [&str; 6] = ["cephfs", "glusterfs", "photonPersistentDisk", "rbd", "scaleIO", "storageos"];
/// The sources that ignore the annotation for mount options.
const WITHOUT_MOUNT_OPTIONS: [&str; 9] =
    ["csi", "fc", "flexVolume", "flocker", "hostPath", "local", "portworxVolume", "scaleIO", "storageos"];

/// The sources that are set, with their fields. The first is the one that counts.
fn sources(of: &PersistentVolumeSource) -> impl Iterator<Item = (&'static str, &dyn Source)> {
    [
        set("hostPath", &of.host_path),
        set("gcePersistentDisk", &of.gce_persistent_disk),
        set("awsElasticBlockStore", &of.aws_elastic_block_store),
        set("glusterfs", &of.glusterfs),
        set("flocker", &of.flocker),
        set("nfs", &of.nfs),
        set("rbd", &of.rbd),
        set("quobyte", &of.quobyte),
        set("cephfs", &of.cephfs),
        set("iscsi", &of.iscsi),
        set("cinder", &of.cinder),
        set("fc", &of.fc),
        set("flexVolume", &of.flex_volume),
        set("azureFile", &of.azure_file),
        set("vsphereVolume", &of.vsphere_volume),
        set("photonPersistentDisk", &of.photon_persistent_disk),
        set("portworxVolume", &of.portworx_volume),
        set("azureDisk", &of.azure_disk),
        set("scaleIO", &of.scale_io),
        set("local", &of.local),
        set("storageos", &of.storageos),
        set("csi", &of.csi),
    ]
    .into_iter()
    .flatten()
}

pub(super) fn is_local(source: &PersistentVolumeSource) -> bool {
    sources(source).next().is_some_and(|(field, _)| field == "local")
}

pub(super) fn takes_mount_options(source: &PersistentVolumeSource) -> bool {
    sources(source).any(|(field, _)| !WITHOUT_MOUNT_OPTIONS.contains(&field))
}

pub(super) fn apply_defaults(source: &mut PersistentVolumeSource) {
    if let Some(host_path) = &mut source.host_path {
        host_path.type_.get_or_insert_default();
    }
    if let Some(iscsi) = &mut source.iscsi {
        fill(&mut iscsi.iscsi_interface, "default");
    }
    if let Some(rbd) = &mut source.rbd {
        drivers::default_rbd(&mut rbd.pool, &mut rbd.user, &mut rbd.keyring);
    }
    if let Some(disk) = &mut source.azure_disk {
        drivers::default_azure_disk(disk);
    }
    if let Some(scale_io) = &mut source.scale_io {
        drivers::default_scale_io(&mut scale_io.storage_mode, &mut scale_io.fs_type);
    }
}

/// Checks that the volume called `name` has one source, and that source.
pub(super) fn validate(of: &PersistentVolumeSource, name: &str, spec: &Problems) {
    let mut sources = sources(of);
    let Some((first, source)) = sources.next() else { return spec.required("must have a source, such as csi") };
    // Kubernetes spells two of these paths its own way.
    source.validate(&spec.at(if first == "gcePersistentDisk" { "persistentDisk" } else { first }));
    for (extra, source) in sources {
        match extra {
            // Kubernetes lets this one stand beside another.
            "flexVolume" => source.validate(&spec.at(extra)),
            _ => spec
                .at(if extra == "cephfs" { "cephFS" } else { extra })
                .forbidden(format_args!("may not specify more than 1 volume type, and {first} is set")),
        }
    }
    if let Some(iscsi) = of.iscsi.as_ref().filter(|iscsi| first == "iscsi" && iscsi.initiator_name.is_some()) {
        drivers::validate_iscsi_interface(name, &iscsi.target_portal, &spec.at("iscsi.targetportal"));
    }
}

pub(super) fn warn(source: &PersistentVolumeSource, spec: &Problems) {
    for (field, _) in sources(source).filter(|(field, _)| RETIRED.contains(field)) {
        spec.at(field).warn("Kubernetes has deprecated or removed this sort of volume");
    }
}

impl Source for core::CSIPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        drivers::validate_csi_name(&self.driver, &at.at("driver"));
        at.at("volumeHandle").present(&self.volume_handle);
        for (field, secret) in [
            ("controllerPublishSecretRef", &self.controller_publish_secret_ref),
            ("controllerExpandSecretRef", &self.controller_expand_secret_ref),
            ("nodePublishSecretRef", &self.node_publish_secret_ref),
            ("nodeExpandSecretRef", &self.node_expand_secret_ref),
        ] {
            let (Some(SecretReference { name, namespace }), at) = (secret.as_deref(), at.at(field)) else { continue };
            at.at("name").required_name(name, names::dns_subdomain);
            at.at("namespace").required_name(namespace, names::dns_label);
        }
    }
}

impl Source for core::LocalVolumeSource {
    fn validate(&self, at: &Problems) {
        if at.at("path").present(&self.path) && climbs(&self.path) {
            at.at("path").invalid(&self.path, "must not contain '..'");
        }
    }
}

impl Source for core::ISCSIPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        let target = (&*self.target_portal, &*self.iqn, self.lun);
        let lacks_secret = (self.chap_auth_discovery || self.chap_auth_session) && self.secret_ref.is_none();
        drivers::validate_iscsi(target, self.initiator_name.as_deref(), lacks_secret, at);
        if let Some(secret) = &self.secret_ref {
            at.at("secretRef.name").present(&secret.name);
        }
    }
}

impl Source for core::GlusterfsPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("endpoints", &self.endpoints), ("path", &self.path)]);
        self.endpoints_namespace.iter().for_each(|name| at.at("endpointsNamespace").name(name, names::dns_label));
    }
}

impl Source for core::RBDPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        drivers::validate_monitors(self.monitors(), at);
        at.at("image").present(&self.image);
    }
}

impl Source for core::CephFSPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        drivers::validate_monitors(self.monitors(), at);
    }
}

impl Source for core::CinderPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeID").present(&self.volume_id);
        if let Some(secret) = &self.secret_ref {
            at.at("secretRef").all_present(&[("name", &secret.name), ("namespace", &secret.namespace)]);
        }
    }
}

impl Source for core::FlexPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        drivers::validate_flex(&self.driver, &self.options, at);
    }
}

impl Source for core::AzureFilePersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("secretName", &self.secret_name), ("shareName", &self.share_name)]);
        if let Some(namespace) = &self.secret_namespace {
            at.at("secretNamespace").present(namespace);
        }
    }
}

impl Source for core::ScaleIOPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        at.all_present(&[("gateway", &self.gateway), ("system", &self.system), ("volumeName", &self.volume_name)]);
    }
}

impl Source for core::StorageOSPersistentVolumeSource {
    fn validate(&self, at: &Problems) {
        at.at("volumeName").required_name(&self.volume_name, names::dns_label);
        at.at("volumeNamespace").optional_name(&self.volume_namespace, names::dns_label);
        if let Some(secret) = &self.secret_ref {
            at.at("secretRef").all_present(&[("name", &secret.name), ("namespace", &secret.namespace)]);
        }
    }
}
