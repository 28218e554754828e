//! Keeps one pod, and its claims, for each ordinal of a StatefulSet.
//!
//! [`members`] sorts the pods by ordinal, [`steps`] says which may come or go now, and `decide` turns that into writes.

mod claims;
mod members;
mod status;
mod steps;
#[cfg(test)]
mod tests;
mod vacancies;

use std::sync::Arc;
use std::time::Duration;

use members::{Members, Ordinal};
use parking_lot::Mutex;
use setpoint_api::apps::v1::{ControllerRevision, StatefulSet};
use setpoint_api::core::v1::{PersistentVolumeClaim, Pod, PodTemplateSpec};
use setpoint_api::meta::v1::{LabelSelector, ObjectMeta};
use setpoint_reconcile::{Cache, Decision, Key, Note, Queue, Turn, Write};
use steps::Step;
use vacancies::Vacancies;

use crate::churn::{Churn, Pauses};
use crate::claim::{self, Selects};
use crate::history::{self, History, Revised, Stamp, stamp_of};
use crate::pods::{BURST, FAILED_CREATE, GATHER_READY, MinReady, ready_since};
use crate::{Context, quota};

/// What a decision looks up in the namespace of its set.
trait Surroundings {
    fn pod(&self, name: &str) -> Option<Arc<Pod>>;
    fn claim(&self, name: &str) -> Option<Arc<PersistentVolumeClaim>>;
    /// The claims that name the set as an owner.
    fn owned_claims(&self) -> Vec<Arc<PersistentVolumeClaim>>;
}

struct Cached<'a> {
    set: &'a ObjectMeta,
    pods: &'a Cache<Pod>,
    claims: &'a Cache<PersistentVolumeClaim>,
}

impl Surroundings for Cached<'_> {
    fn pod(&self, name: &str) -> Option<Arc<Pod>> {
        self.pods.get(&Key::new(&self.set.namespace, name))
    }

    fn claim(&self, name: &str) -> Option<Arc<PersistentVolumeClaim>> {
        self.claims.get(&Key::new(&self.set.namespace, name))
    }

    fn owned_claims(&self) -> Vec<Arc<PersistentVolumeClaim>> {
        let mut owned = self.claims.owned_by(&self.set.uid);
        owned.retain(|claim| claim.metadata.namespace == self.set.namespace);
        owned
    }
}

pub(crate) async fn run(context: Context) {
    let (sets, pods, claims) = (context.caches.of::<StatefulSet>(), context.caches.of(), context.caches.of());
    let driver = context.driver("statefulset-controller");
    let churn = Churn::by_place(&sets, &pods, |pod| &pod.metadata.name);
    sets.wake(driver.queue());
    let vacancies = Arc::<Mutex<Vacancies>>::default();
    watch_pods(&pods, sets.clone(), Arc::clone(&vacancies), driver.queue().clone());
    watch_claims(&claims, &sets, driver.queue().clone());
    let revisions = history::watch(&context.caches, &sets, driver.queue());
    quota::wake_when_room(&context, &sets, driver.queue(), |set| set.status.ready_replicas < members::size(set));
    tokio::join!(sets.synced(), pods.synced(), claims.synced(), revisions.synced());
    driver
        .run(move |key, turn| {
            let Some(set) = sets.get(key) else {
                vacancies.lock().forget(key);
                return Decision::default();
            };
            let around = Cached { set: &set.metadata, pods: &pods, claims: &claims };
            let (pods, revisions) = (claim::candidates(&*set, &pods), history::candidates(&*set, &revisions));
            let mut pauses = churn.pauses(&set.metadata, turn.now);
            vacancies.lock().extend(&mut pauses, key, |name| around.pod(name).is_some(), turn.now);
            let decision = decide(&set, &pods, &revisions, &around, &pauses, turn).unwrap_or_else(|first| *first);
            vacancies.lock().decided(key, &decision);
            decision
        })
        .await;
}

/// A pod concerns the set that its name points to, whoever owns it, and the set that controls it.
fn watch_pods(pods: &Cache<Pod>, sets: Cache<StatefulSet>, vacancies: Arc<Mutex<Vacancies>>, queue: Queue) {
    pods.on_change(move |before, after| {
        let Some(pod) = after.or(before) else { return };
        let stem = members::split(&pod.metadata.name).map(|(stem, _)| stem);
        let controller = claim::controller_key::<StatefulSet>(&pod.metadata);
        if stem.is_none() && controller.is_none() {
            return;
        }
        let is_news = before.zip(after).is_none_or(|(before, after)| facts(before) != facts(after));
        let named = stem.filter(|_| is_news).and_then(|stem| sets.get(&Key::new(&pod.metadata.namespace, stem)));
        if let Some(set) = &named {
            if after.is_some_and(|pod| pod.metadata.is_deleting()) {
                vacancies.lock().leaving(Key::of(&**set), &pod.metadata.name);
            }
            let gathers = steps::is_parallel(set) && pod.is_ready() && before.is_some_and(|before| !before.is_ready());
            queue.add_after(Key::of(&**set), if gathers { GATHER_READY } else { Duration::ZERO });
        }
        controller.filter(|key| is_news && stem != Some(key.name())).into_iter().for_each(|key| queue.add(key));
    });
}

/// All that a decision reads of a pod and that can change.
fn facts(pod: &Pod) -> impl PartialEq {
    let ObjectMeta { labels, owner_references, .. } = &pod.metadata;
    (pod.metadata.is_deleting(), pod.is_finished(), members::is_ready(pod), ready_since(pod), labels, owner_references)
}

fn watch_claims(claims: &Cache<PersistentVolumeClaim>, sets: &Cache<StatefulSet>, queue: Queue) {
    let by_stem = sets.index(|set| {
        let stems = set.spec.volume_claim_templates.iter().map(|template| claims::name(template, &set.metadata.name));
        stems.map(|stem| format!("{}/{stem}", set.metadata.namespace)).collect()
    });
    claims.on_change(move |before, after| {
        let [old, new] = [before, after].map(|claim| claim.map(|claim| &claim.metadata.owner_references));
        if let Some(claim) = after.or(before).filter(|_| old != new)
            && let Some((stem, _)) = members::split(&claim.metadata.name)
        {
            let sets = by_stem.get(&format!("{}/{stem}", claim.metadata.namespace));
            sets.iter().for_each(|set| queue.add(Key::of(&**set)));
        }
    });
}

/// `pods` and `revisions` are those that `set` has or might adopt. The error is what must be done first.
fn decide(
    set: &StatefulSet,
    pods: &[Arc<Pod>],
    revisions: &[Arc<ControllerRevision>],
    around: &impl Surroundings,
    pauses: &Pauses,
    turn: &Turn,
) -> Result<Decision, Box<Decision>> {
    let is_member = |pod: &ObjectMeta| members::ordinal_in(set, &pod.name).is_some();
    let pods = claim::dependents_where(set, pods.iter().map(Arc::as_ref), is_member)?;
    let (history, members) = (History::of(set, revisions)?, Members::new(set, &pods, turn.now));
    let current = match history.template(&set.status.current_revision) {
        Some(template) => (set.status.current_revision.as_str(), template),
        None => (history.latest.as_str(), set.spec.template.clone()),
    };
    let decision = Decision::default()
        .status(set, status::of(&members, &history, current.0))
        .wake_after(MinReady(set.spec.min_ready_seconds).next_available(pods.iter().copied(), turn));
    if set.metadata.is_deleting() {
        return Ok(decision);
    }

    let (handovers, mut notes) = claims::assign_owners(&members, around);
    let held_back = steps::held_back(&members, current.0);
    let (mut writes, mut pause) = (Vec::new(), None);
    for step in steps::next(&members, |pod| history.is_latest(stamp_of(pod))) {
        match step {
            _ if writes.len() >= BURST => break,
            Step::Delete(pod) => writes.push(members::delete(set, pod)),
            Step::Supply(pod) => writes.extend(claims::create_missing(set, &pod.metadata.name, around)),
            Step::Fill(ordinal) => {
                let is_held_back = held_back.contains(&ordinal);
                let revision =
                    if is_held_back { (current.0, &current.1) } else { (&*history.latest, &set.spec.template) };
                match fill(set, ordinal, revision, around, pauses) {
                    Ok(creates) => writes.extend(creates),
                    Err(Wait::Pause(left)) => pause = pause.into_iter().chain([left]).min(),
                    Err(Wait::Obstacle(note)) => notes.extend(note.map(|note| *note)),
                }
            }
        }
    }
    writes.extend(members.pods.iter().filter_map(|(ordinal, pod)| members::relabel(set, *ordinal, pod)));
    writes.extend(history.trim(pods.iter().map(|pod| stamp_of(pod)).chain([current.0])));

    // The set may have been deleted and have orphaned its pods and claims, which must then be left as they are.
    let decision = if handovers.is_empty() && writes.is_empty() { decision } else { decision.if_still_live(set) };
    // A claim's owner decides what the deletion of its pod does to it, and so is settled first.
    Ok(notes.into_iter().fold(decision.then(handovers).then(writes).wake_after(pause), Decision::note))
}

/// Why an ordinal stays empty for now.
enum Wait {
    /// Its pods keep ending at once, or the last has only just gone.
    Pause(Duration),
    /// Another object is in the way, and its removal will wake the set.
    Obstacle(Option<Box<Note>>),
}

/// The pod follows in a later turn than its claims, so that a claim that is refused holds up no other pod.
fn fill(
    set: &StatefulSet,
    ordinal: Ordinal,
    (revision, template): (&str, &PodTemplateSpec),
    around: &impl Surroundings,
    pauses: &Pauses,
) -> Result<Vec<Write>, Wait> {
    let name = members::pod_name(set, ordinal);
    if let Some(holder) = around.pod(&name) {
        let is_ours = holder.metadata.controller().is_some_and(|controller| controller.uid == set.metadata.uid);
        let message = format!("Pod {name} exists and is not this StatefulSet's; delete it to have it replaced");
        let stays = !is_ours && !holder.metadata.is_deleting();
        return Err(Wait::Obstacle(stays.then(|| Box::new(Note::warning(set, FAILED_CREATE, message)))));
    }
    if let Some(left) = pauses.get(&name) {
        return Err(Wait::Pause(*left));
    }
    if let Some(note) = claims::obstacle(set, &name, around) {
        return Err(Wait::Obstacle(Some(Box::new(note))));
    }
    let claims = claims::create_missing(set, &name, around);
    Ok(if claims.is_empty() { vec![members::create(set, ordinal, revision, template)] } else { claims })
}

impl Selects for StatefulSet {
    fn label_selector(&self) -> Option<&LabelSelector> {
        self.spec.selector.as_deref()
    }
}

impl Revised for StatefulSet {
    const STAMP: Stamp = Stamp::Name;

    fn template(&self) -> &PodTemplateSpec {
        &self.spec.template
    }

    fn history_limit(&self) -> Option<i32> {
        self.spec.revision_history_limit
    }

    fn collisions(&self) -> Option<i32> {
        self.status.collision_count
    }

    fn set_collisions(&mut self, count: i32) {
        self.status.collision_count = Some(count);
    }
}
