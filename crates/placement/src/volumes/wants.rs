//! What a claim asks of a volume.

use std::fmt;
use std::ops::Deref;

use setpoint_api::core::v1::{PersistentVolume, PersistentVolumeClaim};
use setpoint_api::{Quantity, Selector};

use super::{class_of_claim, class_of_volume, is_free, is_kept_for, points_at};

/// A claim's demands, ready to be held against many volumes.
pub struct Wants<'a> {
    claim: &'a PersistentVolumeClaim,
    /// `None` if it is invalid, and so matches nothing.
    selector: Option<Selector>,
}

/// Why a volume will not do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mismatch {
    /// It is being deleted.
    Deleting,
    /// It is too small.
    Size,
    /// It is of another StorageClass.
    Class,
    /// It is of another VolumeAttributesClass.
    AttributesClass,
    /// One is a block device and the other a file system.
    VolumeMode,
    /// It lacks an access mode.
    AccessModes,
}

/// The size of a volume.
pub fn capacity(volume: &PersistentVolume) -> Quantity {
    volume.spec.capacity.get("storage").copied().unwrap_or_default()
}

impl<'a> Wants<'a> {
    /// Reads the claim.
    pub fn of(claim: &'a PersistentVolumeClaim) -> Self {
        let selector = claim.spec.selector.as_deref().map_or(Some(Selector::default()), |it| it.try_into().ok());
        Self { claim, selector }
    }

    /// The least size.
    pub fn size(&self) -> Quantity {
        self.claim.spec.resources.requests.get("storage").copied().unwrap_or_default()
    }

    /// Whether `volume` is free, and meets every demand.
    pub fn may_take(&self, volume: &PersistentVolume) -> bool {
        is_free(volume)
            && self.mismatch(volume).is_none()
            && self.selector.as_ref().is_some_and(|selector| selector.matches(&volume.metadata.labels))
    }

    /// Of the volumes that are kept for the claim and will do, the one whose binding has come furthest.
    pub fn best_kept<V: Deref<Target = PersistentVolume>>(&self, volumes: impl IntoIterator<Item = V>) -> Option<V> {
        let kept = volumes.into_iter().filter(|it| is_kept_for(it, self.claim) && self.mismatch(it).is_none());
        kept.min_by_key(|it| (!points_at(it, self.claim), it.status.phase != "Bound", capacity(it)))
    }

    /// What stands against `volume` even if one of the two names the other. That overrides the claim's selector, and
    /// a volume that names the claim may also be of any class.
    pub fn mismatch(&self, volume: &PersistentVolume) -> Option<Mismatch> {
        let (wanted, offered) = (&self.claim.spec, &volume.spec);
        let differ = |one: &Option<String>, other: &Option<String>, default: &str| {
            one.as_deref().unwrap_or(default) != other.as_deref().unwrap_or(default)
        };
        let class = class_of_claim(self.claim).unwrap_or_default();
        if volume.metadata.is_deleting() {
            Some(Mismatch::Deleting)
        } else if capacity(volume) < self.size() {
            Some(Mismatch::Size)
        } else if class_of_volume(volume) != class && !is_kept_for(volume, self.claim) {
            Some(Mismatch::Class)
        } else if differ(&wanted.volume_attributes_class_name, &offered.volume_attributes_class_name, "") {
            Some(Mismatch::AttributesClass)
        } else if differ(&wanted.volume_mode, &offered.volume_mode, "Filesystem") {
            Some(Mismatch::VolumeMode)
        } else if !wanted.access_modes.iter().all(|mode| offered.access_modes.contains(mode)) {
            Some(Mismatch::AccessModes)
        } else {
            None
        }
    }
}

impl fmt::Display for Mismatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Deleting => "the volume is being deleted",
            Self::Size => "the volume is too small",
            Self::Class => "storageClassName does not match",
            Self::AttributesClass => "volumeAttributesClassName does not match",
            Self::VolumeMode => "incompatible volumeMode",
            Self::AccessModes => "incompatible accessMode",
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn volume(metadata: Value, changes: Value) -> PersistentVolume {
        let mut spec = json!({"capacity": {"storage": "2Gi"}, "accessModes": ["ReadWriteOnce", "ReadOnlyMany"]});
        spec["storageClassName"] = json!("fast");
        changes.as_object().unwrap().iter().for_each(|(field, value)| spec[field] = value.clone());
        setpoint_api::json::from_value(json!({"metadata": metadata, "spec": spec, "status": {"phase": "Available"}}))
            .unwrap()
    }

    #[test]
    fn a_volume_must_meet_every_demand_unless_it_is_kept_for_the_claim() {
        let claim = json!({"metadata": {"namespace": "shop", "name": "data", "uid": "1"}, "spec": {
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "2048Mi"}},
            "storageClassName": "fast",
            "volumeMode": "Filesystem",
            "selector": {"matchLabels": {"tier": "gold"}},
        }});
        let claim = setpoint_api::json::from_value(claim).unwrap();
        let gold = || json!({"labels": {"tier": "gold"}});
        let renamed = json!({"labels": {"tier": "gold"}, "annotations": {super::super::CLASS: "slow"}});
        let deleted = json!({"labels": {"tier": "gold"}, "deletionTimestamp": "2030-01-01T00:00:00Z"});
        let kept = |uid: &str| json!({"namespace": "shop", "name": "data", "uid": uid});
        for (metadata, spec, mismatch, may_take, is_awaited) in [
            (gold(), json!({}), None, true, false),
            (json!({}), json!({}), None, false, false),
            (deleted, json!({}), Some(Mismatch::Deleting), false, false),
            (gold(), json!({"capacity": {"storage": "2G"}}), Some(Mismatch::Size), false, false),
            (gold(), json!({"storageClassName": ""}), Some(Mismatch::Class), false, false),
            (renamed, json!({}), Some(Mismatch::Class), false, false),
            (gold(), json!({"volumeAttributesClassName": "io"}), Some(Mismatch::AttributesClass), false, false),
            (gold(), json!({"volumeMode": "Block"}), Some(Mismatch::VolumeMode), false, false),
            (gold(), json!({"accessModes": ["ReadWriteMany"]}), Some(Mismatch::AccessModes), false, false),
            (json!({}), json!({"storageClassName": "slow", "claimRef": kept("")}), None, false, true),
            (gold(), json!({"claimRef": kept("1")}), None, false, true),
            (gold(), json!({"claimRef": kept("0")}), None, false, false),
            (gold(), json!({"claimRef": kept(""), "volumeMode": "Block"}), Some(Mismatch::VolumeMode), false, false),
        ] {
            let (wants, volume) = (Wants::of(&claim), volume(metadata, spec));
            let found = (wants.mismatch(&volume), wants.may_take(&volume), wants.best_kept([&volume]).is_some());
            assert_eq!(found, (mismatch, may_take, is_awaited), "{volume:?}");
        }
    }
}
