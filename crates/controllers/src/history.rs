//! The pod templates that a StatefulSet or a DaemonSet has had, each kept as a ControllerRevision.
//!
//! A revision is recognised by its content and never by its hash, so one that another controller named starts no
//! rollout. A controller calls [`watch`] once, and in each turn hands [`candidates`] to [`History::of`].

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};
use setpoint_api::apps::v1::ControllerRevision;
use setpoint_api::core::v1::{Pod, PodTemplateSpec};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{RawJson, json};
use setpoint_reconcile::{Cache, Caches, Decision, Key, Queue, Write};

use crate::claim::{self, Selects};
use crate::template_hash;

/// On a pod, it says which revision the pod was made from.
pub(crate) const POD_LABEL: &str = "controller-revision-hash";
const DEFAULT_LIMIT: i32 = 10;

/// What a kind's pods have as their [`POD_LABEL`].
pub(crate) enum Stamp {
    /// The revision's name, as for a StatefulSet.
    Name,
    /// The revision's hash, which it has in the same label, as for a DaemonSet.
    Hash,
}

/// A kind that keeps a history.
pub(crate) trait Revised: Selects {
    const STAMP: Stamp;
    /// Whether the earlier revisions that pods still have count towards the limit. They are kept either way.
    const LIMIT_COUNTS_USED: bool = false;

    fn template(&self) -> &PodTemplateSpec;
    /// `spec.revisionHistoryLimit`
    fn history_limit(&self) -> Option<i32>;
    /// `status.collisionCount`
    fn collisions(&self) -> Option<i32>;
    fn set_collisions(&mut self, count: i32);
}

/// The cache of revisions, whose changes now wake the `owners` that they concern. Wait for it to be synced.
pub(crate) fn watch<O: Revised>(caches: &Caches, owners: &Cache<O>, queue: &Queue) -> Cache<ControllerRevision> {
    let (revisions, owners, queue) = (caches.of::<ControllerRevision>(), claim::owners(owners), queue.clone());
    revisions.on_change(move |before, after| {
        claim::concerned(&owners, before, after).into_iter().for_each(|key| queue.add(key));
    });
    revisions
}

/// The revisions that `owner` has or might adopt, and any that holds the name of its next one.
pub(crate) fn candidates(owner: &impl Revised, cache: &Cache<ControllerRevision>) -> Vec<Arc<ControllerRevision>> {
    let (mut found, name) = (claim::candidates(owner, cache), next_name(owner).0);
    if found.iter().all(|revision| revision.metadata.name != name) {
        found.extend(cache.get(&Key::new(&owner.metadata().namespace, &name)));
    }
    found
}

/// A history whose last entry is the owner's template.
pub(crate) struct History<'a> {
    /// The [`POD_LABEL`] for a pod that is made from the owner's template.
    pub(crate) latest: String,
    /// Oldest first.
    entries: Vec<Entry<'a>>,
    /// `None` keeps all.
    limit: Option<usize>,
    limit_counts_used: bool,
}

struct Entry<'a> {
    revision: &'a ControllerRevision,
    stamp: &'a str,
    is_latest: bool,
}

impl<'a> History<'a> {
    /// The history of `owner`, or else what must be done first: an adoption, a new revision, a new number for one that
    /// is rolled back to, or a higher count of collisions. An owner that is being deleted needs none of those.
    pub(crate) fn of<O: Revised>(owner: &O, candidates: &'a [Arc<ControllerRevision>]) -> Result<Self, Box<Decision>> {
        let mut held = claim::dependents(owner, candidates.iter().map(Arc::as_ref))?;
        held.sort_by_key(|held| (held.revision, held.metadata.creation_timestamp, &held.metadata.name));
        // As a revision would give it back, or one that the record alters would be recorded again without end.
        let recorded = template_in(&patch_for(owner.template()));
        let records_template = |revision: &ControllerRevision| template_in(&revision.data) == recorded;
        let entry = |revision| Entry { revision, stamp: stamp::<O>(revision), is_latest: records_template(revision) };
        let entries = Vec::from_iter(held.iter().copied().map(entry));
        let highest = held.last().map_or(0, |last| last.revision);
        let is_deleting = owner.metadata().is_deleting();

        // A lost reply can leave two templates with one number, and `kubectl rollout undo` needs them apart.
        let leads = |number| entries.iter().all(|other| other.is_latest || other.revision.revision < number);
        let latest = match entries.iter().rfind(|entry| entry.is_latest) {
            Some(found) if leads(found.revision.revision) || highest == i64::MAX || is_deleting => {
                found.stamp.to_owned()
            }
            Some(found) => {
                let renumbered = ControllerRevision { revision: highest.saturating_add(1), ..found.revision.clone() };
                return Err(Box::new(Decision::new([Write::update(renumbered)])));
            }
            None => {
                let new = new_revision(owner, highest.saturating_add(1));
                match candidates.iter().find(|other| other.metadata.name == new.metadata.name) {
                    _ if is_deleting => {}
                    // A deleted owner of the same name left it. It serves until it is collected or can be adopted.
                    Some(holder) if records_template(holder) => {}
                    Some(_) => return Err(Box::new(count_collision(owner))),
                    None => return Err(Box::new(Decision::new([Write::create(new)]).if_still_live(owner))),
                }
                stamp::<O>(&new).to_owned()
            }
        };
        let limit = usize::try_from(owner.history_limit().unwrap_or(DEFAULT_LIMIT)).ok().filter(|_| !is_deleting);
        Ok(Self { latest, entries, limit, limit_counts_used: O::LIMIT_COUNTS_USED })
    }

    /// Whether a pod with this stamp runs the owner's template. Several revisions can hold that.
    pub(crate) fn is_latest(&self, stamp: &str) -> bool {
        stamp == self.latest || self.entries.iter().any(|entry| entry.is_latest && entry.stamp == stamp)
    }

    /// The template of the revision with this stamp, if the history still has it.
    pub(crate) fn template(&self, stamp: &str) -> Option<PodTemplateSpec> {
        template_in(&self.entries.iter().find(|entry| entry.stamp == stamp)?.revision.data)
    }

    /// Deletes the oldest revisions past the limit. The latest stays, and so do those whose stamps are `in_use`.
    pub(crate) fn trim<'s>(&self, in_use: impl IntoIterator<Item = &'s str>) -> Vec<Write> {
        let Some(limit) = self.limit.filter(|limit| self.entries.len() > *limit) else { return Vec::new() };
        let in_use = BTreeSet::from_iter(in_use);
        let is_earlier = |entry: &&Entry<'_>| entry.stamp != self.latest && !entry.revision.metadata.is_deleting();
        let (used, spare): (Vec<_>, Vec<_>) =
            self.entries.iter().rev().filter(is_earlier).partition(|entry| in_use.contains(entry.stamp));
        let room = if self.limit_counts_used { limit.saturating_sub(used.len()) } else { limit };
        spare.iter().skip(room).map(|entry| Write::delete(entry.revision)).collect()
    }
}

/// The [`POD_LABEL`] of `pod`; empty if it has none.
pub(crate) fn stamp_of(pod: &Pod) -> &str {
    pod.metadata.labels.get(POD_LABEL).map_or("", String::as_str)
}

fn stamp<O: Revised>(revision: &ControllerRevision) -> &str {
    let ObjectMeta { name, labels, .. } = &revision.metadata;
    match O::STAMP {
        Stamp::Name => name,
        Stamp::Hash => labels.get(POD_LABEL).map_or_else(|| name.rsplit('-').next().unwrap_or(name), String::as_str),
    }
}

/// The name and the hash. They follow from the owner alone, so a revision cannot be made twice.
fn next_name(owner: &impl Revised) -> (String, String) {
    let hash = template_hash::of(owner.template(), owner.collisions());
    (template_hash::name(&owner.metadata().name, &hash), hash)
}

fn new_revision<O: Revised>(owner: &O, number: i64) -> ControllerRevision {
    let (name, hash) = next_name(owner);
    let mut metadata = ObjectMeta {
        labels: owner.template().metadata.labels.clone(),
        // `kubectl rollout history` reads the cause of a change from them.
        annotations: owner.metadata().annotations.clone(),
        owner_references: vec![owner.controller_reference()],
        ..ObjectMeta::named(&owner.metadata().namespace, &name)
    };
    let label = match O::STAMP {
        Stamp::Name => "controller.kubernetes.io/hash",
        Stamp::Hash => POD_LABEL,
    };
    metadata.labels.insert(label.into(), hash);
    ControllerRevision { metadata, data: patch_for(owner.template()), revision: number, ..Default::default() }
}

fn count_collision<O: Revised>(owner: &O) -> Decision {
    let mut counted = owner.clone();
    counted.set_collisions(owner.collisions().unwrap_or(0).saturating_add(1));
    Decision::new([Write::update_status(counted)])
}

/// The strategic merge patch that restores `template`. kubectl compares it byte for byte with one of its own, so the
/// order of keys and the escapes are Go's.
fn patch_for(template: &PodTemplateSpec) -> RawJson {
    let mut patch = json!({"spec": {"template": json::to_value(template)}});
    patch["spec"]["template"]["$patch"] = "replace".into();
    patch.sort_all_objects();
    let escape = |text: String, special: char| text.replace(special, &format!("\\u{:04x}", u32::from(special)));
    let text = ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(patch.to_string(), escape);
    RawJson::parse(text.as_bytes()).unwrap_or_default()
}

fn template_in(patch: &RawJson) -> Option<PodTemplateSpec> {
    let mut patch: Value = serde_json::from_str(patch.as_str()).ok()?;
    json::from_value(patch.pointer_mut("/spec/template")?.take()).ok()
}
