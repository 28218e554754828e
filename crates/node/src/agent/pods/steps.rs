//! Carries out the steps of a plan.

use std::net::IpAddr;
use std::sync::Arc;

use setpoint_api::core::v1::Pod;
use setpoint_reconcile::{CancellationToken, Note};
use setpoint_runtime::{Sandbox, SandboxSpec};

use super::member::{Member, NoteKind};
use super::memory::{Failure, POLL, Verdict};
use super::plan::Step;
use super::probe::Target;
use super::slot::Slot;
use super::{Shared, resize, tidy};
use crate::agent::context::id_of;
use crate::agent::launch::{host_ports, resources};

const NO_SANDBOX: &str = "FailedCreatePodSandBox";
const NO_NETWORK: &str = "NetworkNotReady";
const NOT_RESIZED: &str = "ResizeError";
const NOT_REMOVED: &str = "FailedCleanup";

/// All that a piece of work needs, so that it can run beside the worker.
#[derive(Clone)]
pub(super) struct Job {
    pub(super) shared: Arc<Shared>,
    pub(super) slot: Arc<Slot>,
    /// With the resources that the node has granted.
    pub(super) pod: Arc<Pod>,
    pub(super) addresses: Vec<IpAddr>,
    /// Cancelled when the work is no longer wanted. A call that changes the runtime is still awaited.
    pub(super) abandon: CancellationToken,
}

/// How a step that did not fail ended.
pub(super) enum Done {
    Well,
    Abandoned,
    Rejected(Verdict),
    /// With the ID of the container, which runs.
    HookFailed(String),
}

impl Job {
    pub(super) async fn take(&self, step: &Step) -> Result<Done, Failure> {
        let Shared { context, launcher, .. } = &*self.shared;
        let (runtime, uid) = (&context.runtime, &self.pod.metadata.uid);
        match step {
            Step::Admit => {
                let admitted = self.abandon.run_until_cancelled(self.shared.admit(&self.slot, &self.pod)).await;
                return Ok(admitted.map_or(Done::Abandoned, |it| it.map_or_else(Done::Rejected, |()| Done::Well)));
            }
            Step::Start(start) => return self.start(start).await,
            Step::Guard(sandbox) => {
                return self.abandon.run_until_cancelled(self.guard(sandbox)).await.unwrap_or(Ok(Done::Abandoned));
            }
            Step::Prepare => match self.abandon.run_until_cancelled(launcher.prepare(&self.pod)).await {
                Some(prepared) => prepared.map_err(|error| self.fail("FailedMount", error))?,
                None => return Ok(Done::Abandoned),
            },
            Step::StartSandbox { attempt } => self.start_sandbox(*attempt).await?,
            Step::Resize { member, id, applied, sandbox_attempt } => {
                self.resize(member, id, applied, *sandbox_attempt).await?
            }
            Step::ResizePod { sandbox_attempt } => self.resize_pod(&self.whole(*sandbox_attempt).await?).await?,
            Step::StopSandbox(id) => {
                context.rules.release(uid).await;
                runtime.stop_sandbox(id).await.map_err(|error| self.fail("FailedKillPod", error))?;
            }
            Step::RemoveContainer(id) => runtime.remove_container(id).await.map_err(|it| self.fail(NOT_REMOVED, it))?,
            Step::RemoveSandbox(id) => runtime.remove_sandbox(id).await.map_err(|it| self.fail(NOT_REMOVED, it))?,
            Step::Release => {
                context.rules.release(uid).await;
                launcher.release(uid).await.map_err(|error| self.fail(NOT_REMOVED, error))?;
            }
            Step::Purge => self.purge().await.map_err(|error| self.fail(NOT_REMOVED, error))?,
        }
        Ok(Done::Well)
    }

    async fn start_sandbox(&self, attempt: u32) -> Result<(), Failure> {
        let Shared { context, launcher, .. } = &*self.shared;
        if !self.pod.spec.host_network {
            let runtime = context.runtime.describe().await.map_err(|error| self.fail(NO_SANDBOX, error))?;
            if let Some(trouble) = runtime.network_trouble.or_else(|| context.rules.trouble()) {
                return Err(Failure {
                    back_off: POLL,
                    ..Failure::new(NO_NETWORK, format!("network is not ready: {trouble}"))
                });
            }
        }
        if attempt > 0 {
            let message = "The pod's sandbox was lost, and is made anew";
            context.recorder.record(Note::normal(&*self.pod, "SandboxChanged", message));
        }
        let failed =
            |error: &dyn std::fmt::Display| self.fail(NO_SANDBOX, format!("Failed to create pod sandbox: {error}"));
        let spec = launcher.sandbox(&self.pod, attempt).await.map_err(|error| failed(&error))?;
        context.runtime.start_sandbox(&spec).await.map(drop).map_err(|error| failed(&error))
    }

    async fn guard(&self, sandbox: &Sandbox) -> Result<Done, Failure> {
        if !self.pod.spec.host_network {
            let (pod, ports) = (id_of(&self.pod), host_ports(&self.pod));
            let admitted = self.shared.context.rules.admit(&pod, &sandbox.addresses, &ports).await;
            admitted.map_err(|error| self.fail(NO_SANDBOX, format!("Cannot set the pod's network rules: {error}")))?;
        }
        Ok(Done::Well)
    }

    async fn resize(
        &self,
        member: &Member,
        id: &str,
        applied: &resize::Sizes,
        sandbox_attempt: u32,
    ) -> Result<(), Failure> {
        let runtime = &self.shared.context.runtime;
        let failed = |error| self.fail(NOT_RESIZED, error);
        let wanted = resources::of_container(&self.pod, &member.spec);
        if let Some(limit) = wanted.memory_limit_bytes {
            let usage = runtime.usage().await.map_err(failed)?;
            if let Some(usage) = usage.iter().find(|usage| usage.id == id && usage.working_set_bytes > limit) {
                let (name, used) = (member.name(), usage.working_set_bytes);
                let message =
                    format!("Container {name} uses {used} bytes, which is over its new memory limit of {limit}");
                return Err(self.fail(NOT_RESIZED, message));
            }
        }
        let before = resources::of_pod(&resize::with(&self.pod, applied));
        let mut between = self.whole(sandbox_attempt).await?;
        between.resources = resize::envelope(&before, &between.resources);
        self.resize_pod(&between).await?;
        runtime.resize_container(id, &wanted).await.map_err(failed)
    }

    async fn whole(&self, attempt: u32) -> Result<SandboxSpec, Failure> {
        self.shared.launcher.sandbox(&self.pod, attempt).await.map_err(|error| self.fail(NOT_RESIZED, error))
    }

    async fn resize_pod(&self, whole: &SandboxSpec) -> Result<(), Failure> {
        self.shared.context.runtime.resize_pod(whole).await.map_err(|error| self.fail(NOT_RESIZED, error))
    }

    /// The pod's folder goes last, since it is how an agent that starts again finds the rest.
    async fn purge(&self) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
        let Shared { context, launcher, .. } = &*self.shared;
        let uid = &self.pod.metadata.uid;
        for sandbox in context.runtime.pod(uid).await?.sandboxes {
            context.runtime.remove_sandbox(&sandbox.id).await?;
        }
        let logs = tidy::remove_logs(context.config.log_folder.clone(), uid).await;
        logs.map_err(|error| format!("cannot delete the pod's logs: {error}"))?;
        Ok(launcher.remove(uid).await?)
    }

    /// Where a container's probes and hooks go.
    pub(super) fn target(&self, member: &Arc<Member>, id: &str) -> Target {
        let runtime = Arc::clone(&self.shared.context.runtime);
        Target { runtime, member: Arc::clone(member), id: id.into(), address: self.addresses.first().copied() }
    }

    pub(super) fn tell(&self, member: &Member, kind: NoteKind, reason: &'static str, message: String) {
        self.record(member.note(&self.pod, kind, reason, message));
    }

    /// A failure that the pod's Events tell of.
    pub(super) fn fail(&self, reason: &'static str, message: impl ToString) -> Failure {
        let failure = Failure::new(reason, message);
        if self.slot.wanted.borrow().is_gone {
            tracing::warn!(
                pod = self.pod.metadata.uid,
                reason,
                error = failure.message,
                "cannot clear a deleted pod away"
            );
        } else {
            self.record(Note::warning(&*self.pod, reason, failure.message.clone()));
        }
        failure
    }

    pub(super) fn record(&self, note: Note) {
        if !self.pod.metadata.name.is_empty() {
            self.shared.context.recorder.record(note);
        }
    }
}

/// Whether a failure is only a wait for the node's network, which is retried too often to be told each time.
pub(super) fn is_wait_for_network(failure: &Failure) -> bool {
    failure.reason == NO_NETWORK
}
