//! What one pod's volumes ask of a node.

use std::collections::{BTreeMap, BTreeSet};

use setpoint_api::core::v1::{PersistentVolume, Pod, VolumeSource};
use setpoint_placement::volumes::claim_names;
use setpoint_reconcile::Key;

use super::attachments::Attachable;
use super::late::{self, Open};
use super::reach::{Reach, Unmet};
use super::standing::{Standing, claims_of};
use super::stock::Stock;
use super::{ATTACHMENTS, CLAIM, CLAIM_UNUSED, CLASS, DRIVER, VOLUME, disks};
use crate::rule::{Blocked, Change, Check};
use crate::rules::Exclusion;
use crate::site::Site;

/// Each demand comes with the words for a node that does not meet it.
pub(super) struct Needs<'a> {
    stock: &'a Stock,
    /// Volumes that are settled, with words for their affinity and for their zone.
    settled: Vec<(Reach, String, String)>,
    /// The nodes that volumes are being made for.
    selected: Vec<(&'a str, String)>,
    /// Smallest first, so that a small claim does not take what only a large one needs.
    pub open: Vec<Open<'a>>,
    /// The claims that only one pod may use.
    exclusive: Vec<(Key, String)>,
    disks: Vec<(&'a VolumeSource, String)>,
    /// By driver.
    attached: BTreeMap<&'a str, (BTreeSet<Attachable<'a>>, String)>,
    awaits: Vec<Change>,
}

impl<'a> Needs<'a> {
    pub(super) fn of(pod: &'a Pod, stock: &'a Stock) -> Result<Self, Blocked> {
        let mut needs = Self {
            stock,
            settled: Vec::new(),
            selected: Vec::new(),
            open: Vec::new(),
            exclusive: Vec::new(),
            disks: Vec::new(),
            attached: BTreeMap::new(),
            awaits: Vec::new(),
        };
        let mut claims = BTreeMap::<Key, bool>::new();
        claims_of(pod).for_each(|(key, must_own)| *claims.entry(key).or_default() |= must_own);
        for (key, must_own) in claims {
            needs.add_claim(pod, key, must_own)?;
        }
        needs.open.sort_by_key(|open| open.floor.0);
        for source in pod.spec.volumes.iter().map(|volume| &volume.volume_source) {
            needs.disks.extend(disks::name(source).map(|it| (source, format!("node(s) had no available disk ({it})"))));
        }
        for volume in stock.attachables(pod) {
            let first = || (BTreeSet::new(), format!("node(s) exceed max volume count ({})", volume.driver));
            needs.attached.entry(volume.driver).or_insert_with(first).0.insert(volume);
        }
        needs.awaits.extend((!needs.attached.is_empty()).then(|| Change::any(ATTACHMENTS)));
        Ok(needs)
    }

    fn add_claim(&mut self, pod: &Pod, key: Key, must_own: bool) -> Result<(), Blocked> {
        let (claim, standing) = self.stock.standing(pod, &key, must_own)?;
        let name = &claim.metadata.name;
        match standing {
            Standing::Bound(volume) | Standing::Coming(volume) => self.add_volume(name, volume),
            Standing::Unseen(volume) => {
                let reason = format!("persistentvolume {volume:?} of persistentvolumeclaim {name:?} not found");
                return Err(Blocked { reason, awaits: vec![Change(VOLUME, Key::cluster(volume)), Change(CLAIM, key)] });
            }
            Standing::Provisioning(node) => {
                let why = format!("claim {name} is being provisioned for {node}");
                self.selected.push((node, format!("node(s) didn't find available persistent volumes to bind ({why})")));
            }
            Standing::Open(class) => {
                self.open.push(Open::new(claim, class, self.stock));
                self.awaits.extend([Change(CLASS, Key::of(class)), Change::any(DRIVER)]);
            }
        }
        if claim.spec.access_modes.iter().any(|mode| mode == "ReadWriteOncePod") {
            let words = "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already \
                         in-use by another pod";
            self.exclusive.push((key.clone(), format!("{words} (claim {name})")));
            self.awaits.push(Change(CLAIM_UNUSED, key.clone()));
        }
        self.awaits.push(Change(CLAIM, key));
        Ok(())
    }

    fn add_volume(&mut self, claim: &str, volume: &PersistentVolume) {
        let affinity = format!("node(s) didn't match PersistentVolume's node affinity (claim {claim})");
        let zone = format!("node(s) had no available volume zone (claim {claim})");
        self.settled.push((Reach::of(volume), affinity, zone));
        self.awaits.push(Change(VOLUME, Key::of(volume)));
    }

    /// Why the node will not do, whichever pods are on it.
    fn unsuited(&self, site: &Site) -> Option<&str> {
        let node = &site.host.node;
        let unreachable = self.settled.iter().find_map(|(reach, affinity, zone)| match reach.unmet(node)? {
            Unmet::Affinity => Some(affinity),
            Unmet::Zone => Some(zone),
        });
        let elsewhere = || self.selected.iter().find(|(name, _)| *name != node.metadata.name).map(|(_, words)| words);
        unreachable.or_else(elsewhere).map(String::as_str).or_else(|| late::settle(&self.open, node, |_, _| {}).err())
    }

    /// Which other pods are in the way.
    fn occupied(&self, site: &Site) -> Option<&str> {
        let is_in_use = |claim: &Key| {
            let names_it = |pod: &Pod| {
                pod.metadata.namespace == claim.namespace() && claim_names(pod).any(|name| name == claim.name())
            };
            self.stock.users.get(claim).into_iter().flatten().any(|user| !site.is_leaving(user))
                || site.coming.iter().any(|resident| names_it(&resident.pod))
        };
        let is_taken = |disk: &VolumeSource| {
            site.pods().flat_map(|pod| &pod.spec.volumes).any(|other| disks::clash(disk, &other.volume_source))
        };
        let claim = self.exclusive.iter().find(|(claim, _)| is_in_use(claim)).map(|(_, words)| words);
        let disk = || self.disks.iter().find(|(disk, _)| is_taken(disk)).map(|(_, words)| words);
        let limit = || {
            let mut drivers = self.attached.iter();
            drivers.find(|(driver, (wanted, _))| !self.stock.can_attach(site, driver, wanted)).map(|(_, it)| &it.1)
        };
        claim.or_else(disk).or_else(limit).map(String::as_str)
    }
}

impl Check for Needs<'_> {
    fn filter<'a>(&'a self, site: &Site<'a>, reasons: &mut Vec<Exclusion<'a>>) {
        reasons.extend(
            self.unsuited(site).map(Exclusion::Unsuited).or_else(|| self.occupied(site).map(Exclusion::Occupied)),
        );
    }

    fn awaits(&self) -> Vec<Change> {
        self.awaits.clone()
    }
}
