//! Tells a CSI driver which claims and volumes of an in-tree plugin are now its own.

use setpoint_api::Kind;
use setpoint_placement::volumes::csi_successor;

pub(super) const MIGRATED_TO: &str = "pv.kubernetes.io/migrated-to";

/// A copy of `object` that names the successor of its `provisioner`, or nobody if there is none. `None` if it does so
/// already.
pub(super) fn marked<K: Kind>(object: &K, provisioner: Option<&String>) -> Option<K> {
    let successor = csi_successor(provisioner?);
    (object.metadata().annotations.get(MIGRATED_TO).map(String::as_str) != successor).then(|| {
        let mut changed = object.clone();
        let annotations = &mut changed.metadata_mut().annotations;
        annotations.remove(MIGRATED_TO);
        annotations.extend(successor.map(|driver| (MIGRATED_TO.into(), driver.into())));
        changed
    })
}
