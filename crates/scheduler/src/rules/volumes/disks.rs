//! Disks that a pod names itself, and that two pods on one node may not both write to.

use setpoint_api::core::v1::VolumeSource;

/// What to call the disk, if it is of such a kind.
pub(super) fn name(source: &VolumeSource) -> Option<&String> {
    let VolumeSource { aws_elastic_block_store: ebs, gce_persistent_disk: gce, iscsi, rbd, .. } = source;
    let cloud = ebs.as_ref().map(|disk| &disk.volume_id).or(gce.as_ref().map(|disk| &disk.pd_name));
    cloud.or(iscsi.as_ref().map(|disk| &disk.iqn)).or(rbd.as_ref().map(|disk| &disk.image))
}

pub(super) fn clash(one: &VolumeSource, other: &VolumeSource) -> bool {
    fn both<T>(one: Option<&T>, other: Option<&T>, clash: impl Fn(&T, &T) -> bool) -> bool {
        one.zip(other).is_some_and(|(one, other)| clash(one, other))
    }
    name(one) == name(other)
        // Such a disk cannot be shared even for reading.
        && (both(one.aws_elastic_block_store.as_ref(), other.aws_elastic_block_store.as_ref(), |_, _| true)
            || both(one.gce_persistent_disk.as_ref(), other.gce_persistent_disk.as_ref(), |a, b| {
                !(a.read_only && b.read_only)
            })
            || both(one.iscsi.as_ref(), other.iscsi.as_ref(), |a, b| !(a.read_only && b.read_only))
            || both(one.rbd.as_ref(), other.rbd.as_ref(), |a, b| {
                let same_cluster = a.monitors().iter().any(|monitor| b.monitors().contains(monitor));
                same_cluster && a.pool == b.pool && !(a.read_only && b.read_only)
            }))
}
