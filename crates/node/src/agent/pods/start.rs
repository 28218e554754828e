//! Starting one run of a container: its image, the container, and its `postStart` hook.

use setpoint_reconcile::Note;
use setpoint_runtime::Share;

use super::memory::Failure;
use super::plan::Start;
use super::steps::{Done, Job};
use super::{hook, tidy, view};
use crate::agent::context::id_of;
use crate::agent::launch::Run;

const BAD_CONFIG: &str = "CreateContainerConfigError";

impl Job {
    pub(super) async fn start(&self, start: &Start) -> Result<Done, Failure> {
        let member = &start.member;
        let id = match self.create(start).await {
            Ok(Some(id)) => id,
            Ok(None) => return Ok(Done::Abandoned),
            Err(failure) => {
                // What went wrong with an image has been told already.
                let what = if failure.reason.contains("Image") { failure.reason } else { &failure.message };
                self.tell(member, Note::warning, "Failed", format!("Error: {what}"));
                return Err(failure);
            }
        };
        self.tell(member, Note::normal, "Created", format!("Created container: {}", member.name()));
        self.tell(member, Note::normal, "Started", format!("Started container {}", member.name()));

        let Some(handler) = member.spec.lifecycle.as_ref().and_then(|hooks| hooks.post_start.as_deref()) else {
            return Ok(Done::Well);
        };
        let target = self.target(member, &id);
        if let Some(Err(why)) = self.abandon.run_until_cancelled(hook::run(handler, &target)).await {
            self.tell(member, Note::warning, "FailedPostStartHook", format!("PostStartHook failed: {why}"));
            return Ok(Done::HookFailed(id));
        }
        Ok(Done::Well)
    }

    /// `None` if the start was abandoned.
    async fn create(&self, start: &Start) -> Result<Option<String>, Failure> {
        let Start { member, attempt, streak, sandbox, .. } = start;
        let (context, launcher, pod) = (&self.shared.context, &self.shared.launcher, &self.pod);
        let Some(image) = self.abandon.run_until_cancelled(self.image(member)).await.transpose()? else {
            return Ok(None);
        };
        let processes = self.processes(start)?;
        let run =
            Run { container: &member.spec, attempt: *attempt, image: &image, addresses: &self.addresses, processes };
        let misconfigured = |error| Failure::new(BAD_CONFIG, error);
        let whole = launcher.sandbox(pod, sandbox.attempt).await.map_err(misconfigured)?;
        let mut spec = launcher.container(pod, run).await.map_err(misconfigured)?;
        spec.notes = view::notes(member, *streak);
        // The run before this one keeps its log, for `kubectl logs --previous`.
        if let Some(oldest) = attempt.checked_sub(1).filter(|oldest| *oldest > 0) {
            let folder = context.log_folder(&id_of(pod)).join(member.name());
            if let Err(error) = tidy::remove_logs_before(folder, oldest).await {
                tracing::warn!(pod = pod.metadata.name, container = member.name(), %error, "cannot delete old logs");
            }
        }
        if self.abandon.is_cancelled() {
            return Ok(None);
        }
        let started = context.runtime.start_container(&sandbox.id, &whole, &spec).await;
        started.map(Some).map_err(|error| Failure::new("CreateContainerError", error))
    }

    /// Whose processes an ephemeral container sees, if the pod does not settle that.
    fn processes(&self, start: &Start) -> Result<Option<Share>, Failure> {
        let (name, spec) = (&start.member.target, &self.pod.spec);
        if name.is_empty() || spec.host_pid || spec.share_process_namespace == Some(true) {
            return Ok(None);
        }
        let absent = || Failure::new(BAD_CONFIG, format!("the target container {name:?} is not running"));
        start.target.clone().map(|id| Some(Share::Container(id))).ok_or_else(absent)
    }
}
