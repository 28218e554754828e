//! One turn of one Module: read, decide, store, and only then act.
//!
//! The Module, its Job and the pods are read from the server, since a cache that lags could start an apply twice.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use setpoint_api::core::v1::Pod;
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{MicroTime, json as api_json};
use setpoint_reconcile::{Client, Error, Key, Method, Resource};

use super::decide::{self, Action, Event, Situation, Verdict};
use super::gatherer::{Fetched, Gatherer, Supply};
use super::hands::{Hands, HandsError};
use super::job::Step;
use super::names::{FINALIZER, LABEL, Names};
use super::progress::{self, Ended, Outcome, Progress};
use super::spec::Spec;
use super::status::{Finding, Reason, Record, Status};
use super::{CONTROLLER, Controller};
use crate::address::metadata;
use crate::condition::Condition;
use crate::own_kinds::{Events, MODULE};
use crate::secret::Account;
use crate::task::{Task, Waker};

/// A refusal is not reported for this long, since a quota goes on counting a replaced Job for a moment.
const PASSING_REFUSAL: Duration = Duration::from_secs(2);

/// What is kept of a Module from turn to turn. All of it can be found again.
pub(super) struct Running {
    names: Names,
    events: Events,
    fetched: Arc<Mutex<Option<Fetched>>>,
    gathering: Option<Gathering>,
    /// The last Job to end, so that its outputs are read once.
    ended: Option<Ended>,
    /// Why the last action was refused, and since when each has been.
    refusal: Option<(String, MicroTime)>,
    /// The Secrets of inputs that were last in use, and the guarded one.
    tidied: Option<(Vec<String>, Option<String>)>,
}

struct Gathering {
    generation: i64,
    supply: Arc<Mutex<Supply>>,
    _task: Task,
}

/// The Module, as it is stored.
struct Stored {
    metadata: ObjectMeta,
    status: Status,
}

impl Running {
    pub(super) fn new(controller: &Controller, names: Names) -> Self {
        let events = Events::about(&MODULE.address(&names.key), &names.uid, controller.recorder.clone());
        Self { names, events, fetched: Arc::default(), gathering: None, ended: None, refusal: None, tidied: None }
    }

    /// Returns when the next is due, if no news comes first.
    pub(super) async fn turn(&mut self, controller: &Controller, now: MicroTime) -> Result<Option<Duration>, Error> {
        let (client, names) = (&controller.context.client, self.names.clone());
        let address = MODULE.address(&names.key);
        let module = address.get(client).await?.filter(|it| metadata(it, "uid") == names.uid);
        let Some(module) = module else { return Ok(None) };
        let stored = Stored {
            metadata: api_json::from_value(module["metadata"].clone()).map_err(|it| Error::Reply(it.to_string()))?,
            status: Status::deserialize(&module["status"]).unwrap_or_default(),
        };
        let (metadata, mut status) = (&stored.metadata, stored.status.clone());
        let has_finalizer = metadata.finalizers.iter().any(|name| name == FINALIZER);
        if metadata.is_deleting() && !has_finalizer {
            self.gathering = None;
            return Ok(None);
        }
        let spec = match Spec::deserialize(&module["spec"]) {
            Ok(spec) => spec,
            Err(cause) => {
                self.gathering = None;
                let finding = Finding(Reason::InvalidSpec, format!("cannot read the spec: {cause}"));
                return self.store(client, &stored, status, Some(finding), now).await.map(|_| None);
            }
        };
        let account = Key::new(&metadata.namespace, &spec.service_account_name);
        let (has_account, acting) = (controller.accounts.get(&account).is_some(), client.acting_as(&account)?);
        let hands = Hands { client: &acting, names: &names };
        let is_read = !metadata.is_deleting() || status.record.destroy_is_amended(metadata.generation);
        let supply = match has_account && !spec.suspend && is_read {
            true => self.supply(controller, &stored, &spec, &acting),
            false => {
                self.gathering = None;
                Supply::default()
            }
        };
        let job = names.job().get(client).await?;
        let pods = self.pods(client).await?;
        let progress = self.with_outputs(progress::of(job.as_ref(), &pods), &hands).await?;
        let namespace = controller.namespaces.get(&Key::cluster(&metadata.namespace));
        let situation = Situation {
            names: &names,
            metadata,
            spec: &spec,
            has_account,
            namespace_is_deleted: namespace.is_some_and(|it| it.metadata.is_deleting()),
            edition: supply.edition(),
            input_fault: supply.fault.as_ref(),
            progress: &progress,
            leaving: progress::leaving(&pods),
            now,
        };
        let Verdict { finding, action, needs_finalizer, event, wake } = decide::decide(&mut status, &situation);
        if needs_finalizer && !has_finalizer {
            // That brings another turn.
            return address.hold(client, module, FINALIZER, true).await.map(|_| None);
        }
        self.refusal.take_if(|_| action.is_none());
        let refusal = self.refusal.clone().filter(|(_, since)| now.since(*since) >= PASSING_REFUSAL);
        let finding = refusal.map(|(cause, _)| Finding(Reason::JobRefused, cause)).or(finding);
        let (record, had_state) = (status.record.clone(), !status.applied_revision.is_empty());
        let is_leaving = matches!(action, Some(Action::Leave { .. }));
        let has_written = !is_leaving && self.store(client, &stored, status, finding, now).await?;
        match event {
            Some(Event::Normal(reason, message)) => self.events.normal(reason, message),
            Some(Event::Warning(reason, message)) => self.events.warning(reason, message),
            None => {}
        }
        let job = job.as_ref().map(|job| crate::address::metadata(job, "uid"));
        let done = match &action {
            Some(Action::Start(run)) => hands.start(&spec, run, supply.inputs.as_deref(), job, had_state).await,
            Some(Action::Withdraw) => names.job().delete(&acting, job.unwrap_or_default()).await.map_err(Into::into),
            Some(Action::Leave { is_destroyed }) => unless_refused(hands.leave(*is_destroyed).await),
            None => self.tidy(&hands, &spec, &record, &progress).await,
        };
        self.note(controller, done, now)?;
        // After a write the version is old, and another turn follows.
        if has_finalizer && !needs_finalizer && !has_written {
            address.hold(client, module, FINALIZER, false).await?;
        }
        Ok(wake)
    }

    /// What has been gathered for this generation.
    fn supply(&mut self, controller: &Controller, stored: &Stored, spec: &Spec, acting: &Client) -> Supply {
        let Stored { metadata, status } = stored;
        self.gathering.take_if(|it| it.generation != metadata.generation);
        let gathering = self.gathering.get_or_insert_with(|| {
            let gatherer = Gatherer {
                sources: controller.context.sources.clone(),
                names: self.names.clone(),
                spec: spec.clone(),
                account: Account { client: acting.clone(), namespace: metadata.namespace.clone() },
                fallback: status.record.kept.clone().filter(|_| metadata.is_deleting()),
                fetched: Arc::clone(&self.fetched),
                supply: Arc::default(),
                waker: Waker { queue: controller.queue.clone(), key: self.names.key.clone() },
            };
            let supply = Arc::clone(&gatherer.supply);
            let _task = Task::start(CONTROLLER, move || gatherer.clone().run());
            Gathering { generation: metadata.generation, supply, _task }
        });
        gathering.supply.lock().clone()
    }

    async fn pods(&self, client: &Client) -> Result<Vec<Value>, Error> {
        let (key, pods) = (&self.names.key, Resource::of::<Pod>());
        let url = pods.url(key.namespace(), &[], &[("labelSelector", &format!("{LABEL}={}", key.name()))])?;
        let list = serde_json::from_slice::<Value>(client.send(Method::GET, &url, None).await?.bytes());
        Ok(list.map_err(|error| Error::Reply(error.to_string()))?["items"].as_array().cloned().unwrap_or_default())
    }

    async fn with_outputs(&mut self, progress: Progress, hands: &Hands<'_>) -> Result<Progress, Error> {
        let Progress::Ended(mut ended) = progress else { return Ok(progress) };
        if let Some(known) = self.ended.as_ref().filter(|known| known.job == ended.job) {
            return Ok(Progress::Ended(known.clone()));
        }
        if let Outcome::Settled { outputs, .. } = &mut ended.outcome
            && ended.run.step != Step::Destroy
            && ended.run.module == self.names.uid
        {
            *outputs = match hands.publish().await {
                Ok(published) => Ok(published),
                Err(error) => Err(format!("cannot publish the outputs: {}", error.into_message()?)),
            };
        }
        Ok(Progress::Ended(self.ended.insert(ended).clone()))
    }

    /// Returns whether it has changed.
    async fn store(
        &self,
        client: &Client,
        stored: &Stored,
        mut status: Status,
        finding: Option<Finding>,
        now: MicroTime,
    ) -> Result<bool, Error> {
        if let Some(Finding(reason, message)) = finding {
            let (generation, name) = (stored.metadata.generation, format!("{reason:?}"));
            let ready = Condition::ready((reason.truth(), &name, &message), generation, &status.conditions, now.into());
            (status.observed_generation, status.conditions) = (generation, vec![ready]);
        }
        if status != stored.status {
            MODULE.address(&self.names.key).set_status(client, &self.names.uid, &json!(status)).await?;
        }
        Ok(status != stored.status)
    }

    async fn tidy(
        &mut self,
        hands: &Hands<'_>,
        spec: &Spec,
        record: &Record,
        progress: &Progress,
    ) -> Result<(), HandsError> {
        let (Progress::Unstarted { run, .. } | Progress::Running(run) | Progress::Ended(Ended { run, .. })) = progress
        else {
            return Ok(());
        };
        let kept = record.kept.as_ref().map(|kept| kept.secret.clone());
        let in_use = Vec::from_iter(kept.iter().chain([&run.edition.secret]).cloned());
        let wanted = (in_use, kept.filter(|_| spec.destroy_on_deletion));
        if self.tidied.as_ref() != Some(&wanted) {
            unless_refused(hands.tidy(&wanted.0, wanted.1.as_ref()).await)?;
            self.tidied = Some(wanted);
        }
        Ok(())
    }

    /// Remembers a refusal for a later turn's `Ready`. Any failure makes the driver try again after a pause.
    fn note(&mut self, controller: &Controller, done: Result<(), HandsError>, now: MicroTime) -> Result<(), Error> {
        let refusal = done.err().map(HandsError::into_message).transpose()?;
        let since = self.refusal.take().map(|(_, since)| since);
        if refusal.is_none() && since.is_some() {
            controller.queue.add(self.names.key.clone());
        }
        self.refusal = refusal.clone().map(|cause| (cause, since.unwrap_or(now)));
        refusal.map_or(Ok(()), |cause| Err(Error::Request(cause)))
    }
}

/// Cleaning up must not hold back a Module whose ServiceAccount has lost its rights.
fn unless_refused(done: Result<(), Error>) -> Result<(), HandsError> {
    match done {
        Err(error) if error.code() != Some(403) => Err(error.into()),
        _ => Ok(()),
    }
}
