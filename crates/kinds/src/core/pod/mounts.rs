//! How a container sees its pod's volumes: as folders, or as block devices.

use setpoint_api::core::v1::{Container, VolumeMount};

use super::checks::{Seen, climbs};
use super::spec::Scope;
use crate::Problems;

pub(super) fn validate(container: &Container, scope: &Scope, at: &Problems) {
    let (mounts, devices) = (&container.volume_mounts, &container.volume_devices);
    let device_names = Seen::from_iter(devices.iter().map(|device| &device.name));
    let device_paths = Seen::from_iter(devices.iter().map(|device| &device.device_path));
    let privileged = container.security_context.as_ref().is_some_and(|context| context.privileged == Some(true));

    let (list, mut names, mut paths) = (at.at("volumeMounts"), Seen::new(), Seen::new());
    for (index, mount) in mounts.iter().enumerate() {
        let at = list.index(index);
        let (name, path) = (at.at("name"), at.at("mountPath"));
        name.present(&mount.name);
        names.repeats(&mount.name);
        if !scope.volumes.contains_key(mount.name.as_str()) {
            name.not_found(&mount.name);
        }
        if device_names.contains(&mount.name) {
            name.invalid(&mount.name, "is also in volumeDevices");
        }
        path.present(&mount.mount_path);
        if paths.repeats(&mount.mount_path) || device_paths.contains(&mount.mount_path) {
            path.invalid(&mount.mount_path, "must be unique");
        }
        if !mount.sub_path.is_empty() && !mount.sub_path_expr.is_empty() {
            at.at("subPathExpr").invalid(&mount.sub_path_expr, "cannot be combined with subPath");
        }
        validate_options(mount, privileged, &list);
    }

    for (device, at) in at.at("volumeDevices").each(devices) {
        let (name, path) = (at.at("name"), at.at("devicePath"));
        name.present(&device.name);
        match scope.volumes.get(device.name.as_str()) {
            None => name.not_found(&device.name),
            Some(source) if source.persistent_volume_claim.is_none() && source.ephemeral.is_none() => {
                name.invalid(&device.name, "only a persistentVolumeClaim or ephemeral volume can be a device");
            }
            Some(_) => {}
        }
        if names.repeats(&device.name) {
            name.invalid(&device.name, "is already mounted, or a device");
        }
        path.present(&device.device_path);
        if climbs(&device.device_path) || paths.repeats(&device.device_path) {
            path.invalid(&device.device_path, "must be unique, and without '..'");
        }
    }
}

/// Kubernetes reports these at the list, without the mount's index.
fn validate_options(mount: &VolumeMount, privileged: bool, list: &Problems) {
    list.at("subPath").descending_path(&mount.sub_path);
    list.at("subPathExpr").descending_path(&mount.sub_path_expr);
    let propagation = mount.mount_propagation.as_deref().unwrap_or("None");
    list.at("mountPropagation").one_of(propagation, &["Bidirectional", "HostToContainer", "None"]);
    if propagation == "Bidirectional" && !privileged {
        list.at("mountPropagation").forbidden("Bidirectional needs a privileged container");
    }
    let (recursive, at) = (mount.recursive_read_only.as_deref(), list.at("recursiveReadOnly"));
    at.optional_choice(recursive, &["Disabled", "Enabled", "IfPossible"]);
    if matches!(recursive, Some("Enabled" | "IfPossible")) && !(mount.read_only && propagation == "None") {
        at.forbidden("needs readOnly, and no mountPropagation");
    }
}
