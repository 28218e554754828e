//! All the volumes of one pod: set up on request, and then kept up to date.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use setpoint_api::Time;
use setpoint_api::core::v1::{ConfigMap, Pod, Secret, Volume};
use setpoint_placement::volumes::claim_name;
use setpoint_reconcile::Note;
use tokio::sync::{Notify, watch};

use super::content::{Material, Needs, Projection};
use super::folder::is_name;
use super::plan::{self, Plan};
use super::sources::{Signal, Subscriptions, raise};
use super::token::Tokens;
use super::{Downward, Error, Folder, Ownership, Ready, Watches, claim};
use crate::agent::Context;

/// The seconds until an update that failed is tried again.
const RETRY: i64 = 10;
/// Timers stand still while the host is suspended, and tokens age all the same.
const LONGEST_SLEEP: Duration = Duration::from_secs(300);

pub(in crate::agent) struct Volumes {
    context: Arc<Context>,
    pub(in crate::agent) folder: Folder,
    pub(in crate::agent) config_maps: Subscriptions<ConfigMap>,
    pub(in crate::agent) secrets: Subscriptions<Secret>,
    signal: Arc<Signal>,
    state: Mutex<State>,
    /// Held for the whole of an update, so that an older one never lands after a newer one.
    tokens: tokio::sync::Mutex<Tokens>,
    rescheduled: Notify,
}

struct State {
    pod: Arc<Pod>,
    ready: BTreeMap<String, Ready>,
    /// When to update, though nothing has changed.
    due: Option<Time>,
}

impl Volumes {
    pub(in crate::agent) fn new(
        context: &Arc<Context>,
        pod: &Arc<Pod>,
        folder: Folder,
        config_maps: &Arc<Watches<ConfigMap>>,
        secrets: &Arc<Watches<Secret>>,
    ) -> Self {
        let signal = Arc::new(Signal::new(0));
        Self {
            context: Arc::clone(context),
            folder,
            config_maps: Subscriptions::new(config_maps, &signal),
            secrets: Subscriptions::new(secrets, &signal),
            signal,
            state: Mutex::new(State { pod: Arc::clone(pod), ready: BTreeMap::new(), due: None }),
            tokens: tokio::sync::Mutex::default(),
            rescheduled: Notify::new(),
        }
    }

    /// Counts the changes to what the pod refers to.
    pub(in crate::agent) fn changes(&self) -> watch::Receiver<u64> {
        self.signal.subscribe()
    }

    pub(in crate::agent) fn ready(&self, name: &str) -> Option<Ready> {
        self.state.lock().ready.get(name).cloned()
    }

    /// Takes the pod's newest form, and sets up what is missing. If nothing is, it waits for nothing.
    pub(in crate::agent) async fn set_up(&self, pod: &Arc<Pod>) -> Result<(), Error> {
        let is_complete = {
            let mut state = self.state.lock();
            let old = std::mem::replace(&mut state.pod, Arc::clone(pod));
            if shown(&old) != shown(pod) {
                raise(&self.signal);
            }
            plan::in_use(pod).iter().all(|volume| state.ready.contains_key(&volume.name))
        };
        if is_complete { Ok(()) } else { self.update(|ready| ready.is_none()).await }
    }

    /// Waits until no update is under way.
    pub(in crate::agent) async fn settled(&self) {
        drop(self.tokens.lock().await);
    }

    /// Keeps the files current. Never returns.
    pub(in crate::agent) async fn keep_current(&self, mut changes: watch::Receiver<u64>) {
        loop {
            let wait = self.state.lock().due.map(|due| due.since(Time::now()));
            if wait != Some(Duration::ZERO) {
                tokio::select! {
                    _ = changes.changed() => {}
                    () = self.rescheduled.notified() => continue,
                    () = tokio::time::sleep(wait.unwrap_or_default().min(LONGEST_SLEEP)), if wait.is_some() => continue,
                }
            }
            self.state.lock().due = None;
            if let Err(failure) = self.update(|ready| ready.is_some_and(|ready| ready.is_projected)).await {
                let pod = Arc::clone(&self.state.lock().pod);
                self.report(&pod, failure.to_string());
            }
        }
    }

    /// Brings the volumes that `choose` picks up to date. One that fails does not hold back the others.
    async fn update(&self, choose: impl Fn(Option<&Ready>) -> bool) -> Result<(), Error> {
        let mut tokens = self.tokens.lock().await;
        let pod = Arc::clone(&self.state.lock().pod);
        let mut volumes = plan::in_use(&pod);
        volumes.retain(|volume| choose(self.state.lock().ready.get(&volume.name)));
        if volumes.is_empty() {
            return Ok(());
        }
        let (plans, ownership) = (self.plan(&pod, &volumes, &mut tokens).await, Ownership::of(&pod));
        let carry_out = move |folder: &Folder| {
            let each = |(name, plan): (String, Result<Plan, Error>)| {
                let outcome = plan.and_then(|plan| plan.carry_out(folder, &name, ownership));
                (name, outcome)
            };
            Ok(Vec::from_iter(plans.into_iter().map(each)))
        };
        let mut first_failure = None;
        for (name, outcome) in self.folder.work(carry_out).await? {
            match outcome {
                Ok((ready, stale)) => {
                    self.state.lock().ready.insert(name.clone(), ready);
                    match stale {
                        // A watch tells when these are over.
                        Some(error @ (Error::Missing { .. } | Error::MissingKey { .. })) => {
                            self.warn(&pod, Error::Volume(name, error.into()).to_string());
                        }
                        Some(error) => self.report(&pod, Error::Volume(name, error.into()).to_string()),
                        None => {}
                    }
                }
                Err(error) => drop(first_failure.get_or_insert(Error::Volume(name, error.into()))),
            }
        }
        if let Some(why) = tokens.trouble() {
            self.warn(&pod, format!("A token is not renewed yet: {why}"));
        }
        if let Some(renewal) = tokens.next_renewal() {
            self.schedule(renewal.max(Time::now().plus_seconds(RETRY)));
        }
        first_failure.map_or(Ok(()), Err)
    }

    /// Asks the API server for all that is needed at once.
    async fn plan(&self, pod: &Pod, volumes: &[&Volume], tokens: &mut Tokens) -> Vec<(String, Result<Plan, Error>)> {
        let (context, namespace) = (&*self.context, &pod.metadata.namespace);
        let mut needs = Needs::default();
        volumes.iter().filter_map(|it| Projection::of(&it.volume_source)).for_each(|it| it.add_needs(&mut needs));
        let mut claims = Vec::new();
        for volume in volumes {
            claims.push(async { Some(claim::look_up(context, pod, volume, &claim_name(pod, volume)?).await) });
        }
        let (config_maps, secrets, (), claims) = tokio::join!(
            self.config_maps.read(namespace, needs.config_maps),
            self.secrets.read(namespace, needs.secrets),
            tokens.renew(&context.client, pod, needs.tokens, Time::now()),
            join_all(claims),
        );
        let node = context.node();
        let downward = Downward { pod, node: node.as_deref(), host_addresses: &[], pod_addresses: &[] };
        let material =
            Material { config_maps: &config_maps, secrets: &secrets, tokens, downward, ownership: Ownership::of(pod) };
        let plan = |volume: &Volume, claimed: Option<Result<_, _>>| {
            let source = &volume.volume_source;
            if !is_name(&volume.name) {
                Err(Error::Invalid("its name cannot name a folder".into()))
            } else if let Some(projection) = Projection::of(source) {
                Ok(Plan::Fill(projection.files(&material)))
            } else if let Some(claimed) = claimed {
                let read_only = source.persistent_volume_claim.as_ref().is_some_and(|claim| claim.read_only);
                Ok(Plan::Claim { claimed: claimed?, read_only })
            } else if let Some(empty) = &source.empty_dir {
                Plan::empty_dir(empty, pod, node.as_deref())
            } else if let Some(host) = &source.host_path {
                Ok(Plan::Host((**host).clone()))
            } else {
                Err(claim::unsupported(source))
            }
        };
        volumes.iter().zip(claims).map(|(volume, claimed)| (volume.name.clone(), plan(volume, claimed))).collect()
    }

    fn warn(&self, pod: &Pod, message: String) {
        self.context.recorder.record(Note::warning(pod, "FailedMount", message));
    }

    /// Warns, and tries again later.
    fn report(&self, pod: &Pod, message: String) {
        self.warn(pod, message);
        self.schedule(Time::now().plus_seconds(RETRY));
    }

    fn schedule(&self, time: Time) {
        let due = &mut self.state.lock().due;
        *due = Some(due.map_or(time, |due| due.min(time)));
        self.rescheduled.notify_one();
    }
}

/// The parts of a pod that can change and that a volume can show.
fn shown(pod: &Pod) -> impl PartialEq {
    let containers = pod.spec.containers().iter().chain(&pod.spec.init_containers);
    (&pod.metadata.labels, &pod.metadata.annotations, Vec::from_iter(containers.map(|container| &container.resources)))
}
