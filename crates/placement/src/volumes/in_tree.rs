//! The storage plugins that Kubernetes once had built in, and the CSI drivers that now do their work.

use setpoint_api::core::v1::{PersistentVolumeSource, VolumeSource};

/// A disk that is described in the terms of such a plugin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct InTree<'a> {
    /// Such as `kubernetes.io/aws-ebs`.
    pub plugin: &'static str,
    /// Such as `ebs.csi.aws.com`.
    pub driver: &'static str,
    /// What tells it from the plugin's other disks.
    pub id: &'a str,
}

macro_rules! plugins {
    ($($field:ident . $id:ident: $plugin:literal => $driver:literal,)*) => {
        /// The CSI driver that has taken over from `plugin`, if one has.
        pub fn csi_successor(plugin: &str) -> Option<&'static str> {
            match plugin {
                $($plugin => Some($driver),)*
                _ => None,
            }
        }

        impl<'a> InTree<'a> {
            /// The disk behind a PersistentVolume.
            pub fn of_volume(source: &'a PersistentVolumeSource) -> Option<Self> {
                None$(.or(source.$field.as_ref().map(|disk| Self { plugin: $plugin, driver: $driver, id: &disk.$id })))*
            }

            /// The disk that a pod names itself.
            pub fn of_inline(source: &'a VolumeSource) -> Option<Self> {
                None$(.or(source.$field.as_ref().map(|disk| Self { plugin: $plugin, driver: $driver, id: &disk.$id })))*
            }
        }
    };
}

plugins! {
    aws_elastic_block_store.volume_id: "kubernetes.io/aws-ebs" => "ebs.csi.aws.com",
    azure_disk.disk_uri: "kubernetes.io/azure-disk" => "disk.csi.azure.com",
    azure_file.share_name: "kubernetes.io/azure-file" => "file.csi.azure.com",
    cinder.volume_id: "kubernetes.io/cinder" => "cinder.csi.openstack.org",
    gce_persistent_disk.pd_name: "kubernetes.io/gce-pd" => "pd.csi.storage.gke.io",
    portworx_volume.volume_id: "kubernetes.io/portworx-volume" => "pxd.portworx.com",
    vsphere_volume.volume_path: "kubernetes.io/vsphere-volume" => "csi.vsphere.vmware.com",
}
