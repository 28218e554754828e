//! One turn of one Sync: hear the crew, decide, store the status, and only then give orders.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use setpoint_api::{MicroTime, Object};
use setpoint_reconcile::{Error, Key};

use super::crew::{Crew, Outfit, Roster};
use super::dependencies::Obstacle;
use super::keeper::Marks;
use super::meter::Meter;
use super::poller::{Shelf, Stock};
use super::rollout::{self, Situation, WaveView};
use super::spec::Spec;
use super::status::Status;
use super::summary::{self, Finding, Reason};
use super::{Claim, Controller};
use crate::condition::Condition;
use crate::own_kinds::{Events, SYNC, part, read};
use crate::secret::Account;
use crate::task::Waker;

/// What is kept of a Sync from turn to turn.
pub(super) struct Running {
    outfit: Outfit,
    /// The latest, which the cache may not show yet.
    status: Status,
    is_stored: bool,
    crew: Option<Crew>,
    /// The last disagreement with a dependency about which commit is the latest.
    hurried_for: Option<(String, String)>,
}

impl Running {
    pub(super) fn new(controller: &Controller, sync: &dyn Object, shelf: Arc<Shelf>) -> Self {
        let (key, uid) = (Key::of(sync), sync.metadata().uid.clone());
        let mut status: Status = read(sync, "status").unwrap_or_default();
        status.record.admit_begun();
        let outfit = Outfit {
            sources: controller.context.sources.clone(),
            shelf,
            events: Events::about(&SYNC.address(&key), &uid, controller.recorder.clone()),
            marks: Marks { uid, name: key.clone(), rivals: controller.rivals() },
            meter: Meter::of(&key),
            waker: Waker { queue: controller.queue.clone(), key },
        };
        Self { outfit, status, is_stored: true, crew: None, hurried_for: None }
    }

    /// Returns when the next is due, if no news comes first.
    pub(super) async fn turn(
        &mut self,
        controller: &Controller,
        sync: &dyn Object,
        now: MicroTime,
    ) -> Result<Option<Duration>, Error> {
        let (generation, mut status) = (sync.metadata().generation, self.status.clone());
        let (spec, roster, mut crew) = match self.prepare(controller, sync) {
            Ok(prepared) => prepared,
            Err(finding) => {
                self.stand_down(&mut status);
                return self.store(controller, sync, status, finding, now).await.map(|()| None);
            }
        };
        self.outfit.shelf.stock.lock().needed.clone_from(&status.record.recipes);
        crew.poll(&self.outfit, &spec, generation).await;
        let waves = crew.muster(&self.outfit, &spec, roster);
        let stock = self.outfit.shelf.stock.lock().clone();
        let obstacle = self.obstacle(controller, &stock);
        let hindrance = summary::hindrance(&spec, &stock, obstacle.as_ref());
        let head = stock.head.as_ref().filter(|_| hindrance.is_none()).and_then(|head| stock.release(head));
        let (patience, prunes) = (spec.patience(), spec.prune);
        let situation = Situation { head: head.map(AsRef::as_ref), waves: &waves, patience, prunes, now };
        let outcome = rollout::decide(&mut status.record, &situation);
        crew.check(&self.outfit, &spec, outcome.checks);
        self.crew = Some(crew);
        for failure in outcome.failed {
            self.outfit.meter.rollbacks.inc();
            status.failed_revision = failure.release.commit().into();
        }
        let finding = summary::summarize(&mut status, &spec, &stock, hindrance, &waves);
        if let Some(Obstacle::Missing(name) | Obstacle::Unready(name)) =
            obstacle.filter(|_| finding.0 == Reason::WaitingForDependency)
        {
            status.waiting_for = vec![SYNC.address(&Key::new(&sync.metadata().namespace, &name)).reference()];
        }
        self.show(controller, &status, &stock, &waves);
        self.store(controller, sync, status, finding, now).await?;
        let record = &self.status.record;
        self.outfit.shelf.stock.lock().keep_only(&record.recipes);
        self.crew.iter().for_each(|crew| crew.command(&spec, generation, record, &stock, head));
        Ok(rollout::next_deadline(record, patience, now))
    }

    /// The error is why nothing can be done.
    fn prepare(&mut self, controller: &Controller, sync: &dyn Object) -> Result<(Spec, Roster, Crew), Finding> {
        let invalid = |cause: String| Finding(Reason::InvalidSpec, cause);
        let (spec, crew) = (read::<Spec>(sync, "spec"), self.crew.take());
        let spec = spec.map_err(|cause| invalid(format!("cannot read the spec: {cause}")))?;
        if spec.suspend {
            return Err(Finding(Reason::Suspended, "it is suspended".into()));
        }
        let (namespace, name) = (&sync.metadata().namespace, &spec.service_account_name);
        let key = Key::new(namespace, name);
        if controller.accounts.get(&key).is_none() {
            return Err(Finding(Reason::ServiceAccountMissing, format!("there is no ServiceAccount {key}")));
        }
        let roster = controller.roster(namespace, &spec).map_err(invalid)?;
        let client = controller.context.client.acting_as(&key).map_err(|cause| invalid(cause.to_string()))?;
        let crew = crew.filter(|crew| crew.account_name == *name);
        let crew = crew.unwrap_or_else(|| Crew::new(name.clone(), Account { client, namespace: namespace.clone() }));
        Ok((spec, roster, crew))
    }

    /// Without a crew nothing is known of the clusters, and no trial runs.
    fn stand_down(&self, status: &mut Status) {
        for place in status.record.places.values_mut() {
            place.tried_since = None;
        }
        status.record.admit_begun();
        (status.clusters, status.drift, status.waiting_for) = Default::default();
        self.outfit.meter.drifted.set(0);
    }

    /// Dependencies decide only whether a commit begins.
    fn obstacle(&mut self, controller: &Controller, stock: &Stock) -> Option<Obstacle> {
        let (key, head) = (&self.outfit.waker.key, stock.head.as_ref()?);
        let obstacle = controller.obstacle(key, head.commit())?;
        if self.status.record.has_begun(head) && !matches!(obstacle, Obstacle::Circle(_)) {
            return None;
        }
        if let Obstacle::Elsewhere { name, commit } = &obstacle
            && self.hurried_for.replace((head.commit().into(), commit.clone())) != self.hurried_for
        {
            // There is no telling which of the two is behind.
            [key, &Key::new(key.namespace(), name)].into_iter().for_each(|key| controller.hurry(key));
        }
        Some(obstacle)
    }

    /// Tells the metrics, other Syncs and Events.
    fn show(&self, controller: &Controller, status: &Status, stock: &Stock, waves: &[WaveView]) {
        let members = || waves.iter().flat_map(|wave| &wave.members);
        let drifted: usize = members().flat_map(|it| &it.report.standing).map(|it| it.drifted_objects).sum();
        self.outfit.meter.drifted.set(drifted.try_into().unwrap_or(i64::MAX));
        let claims = members().flat_map(|member| {
            let place = status.record.places.get(&member.name).into_iter();
            let wanted = place.flat_map(|place| place.current.iter().chain(&place.next));
            wanted.map(|id| Claim { server: member.report.server.clone(), release: stock.release(id).cloned() })
        });
        controller.claims.lock().insert(self.outfit.marks.uid.clone(), claims.collect());
        let new = stock.head.iter().filter(|_| status.source_revision != self.status.source_revision);
        for release in new.filter_map(|head| stock.release(head)).filter(|release| !release.left_out.is_empty()) {
            let hooks = crate::condition::listed(&release.left_out, release.left_out.len());
            self.outfit
                .events
                .warning("HooksLeftOut", format!("Only hooks for installs and upgrades are applied, so not {hooks}"));
        }
    }

    async fn store(
        &mut self,
        controller: &Controller,
        sync: &dyn Object,
        mut status: Status,
        Finding(reason, message): Finding,
        now: MicroTime,
    ) -> Result<(), Error> {
        let (generation, name) = (sync.metadata().generation, format!("{reason:?}"));
        let ready = Condition::ready((reason.truth(), &name, &message), generation, &status.conditions, now.into());
        let is_news = Condition::ready_in(&status.conditions)
            .is_none_or(|it| (&it.reason, &it.message) != (&name, &ready.message));
        match reason {
            _ if !is_news => {}
            Reason::Synced => self.outfit.events.normal("Synced", message),
            Reason::RolledBack => self.outfit.events.warning("RolledBack", message),
            Reason::InvalidCommit | Reason::DryRunFailed => self.outfit.events.warning("CommitRefused", message),
            _ => {}
        }
        (status.observed_generation, status.conditions) = (generation, vec![ready]);
        let value = json!(status);
        self.is_stored &= std::mem::replace(&mut self.status, status) == self.status && value == *part(sync, "status");
        if !self.is_stored {
            SYNC.address(&self.outfit.waker.key)
                .set_status(&controller.context.client, &self.outfit.marks.uid, &value)
                .await?;
            self.is_stored = true;
        }
        Ok(())
    }
}
