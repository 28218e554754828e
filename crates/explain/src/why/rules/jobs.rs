//! Work that ends.

use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::Pod;

use super::super::Cause;
use super::super::world::World;
use super::status::{self, CONTROLLER_MANAGER, Condition};
use super::{Verdict, explain_all, refusals, some, trouble};

pub(super) fn judge_job(world: &World, job: &Job) -> Verdict {
    let Job { metadata, spec, status, .. } = job;
    if Condition::find(job, "Complete", "True").is_some() || spec.suspend == Some(true) {
        return None;
    }
    let (mut ended, running): (Vec<&Pod>, Vec<_>) =
        world.owned::<Pod>(metadata).into_iter().partition(|it| it.is_finished());
    ended.retain(|pod| pod.status.phase == "Failed");
    let last_failure =
        || some(explain_all(world, ended.iter().copied().max_by_key(|pod| pod.metadata.creation_timestamp)));
    if let Some(failed) = Condition::find(job, "Failed", "True") {
        let by_its_pods = last_failure().filter(|_| failed.reason != "DeadlineExceeded");
        let findings = by_its_pods.unwrap_or_else(|| Cause::JobFailed { message: failed.detail() }.since(failed.since));
        return Some(("it has failed".into(), findings));
    }
    let is_idle = running.is_empty();
    let findings = some(trouble(explain_all(world, running)))
        .or_else(|| is_idle.then(|| refusals::in_events(world, metadata, &spec.template.spec).or_else(last_failure))?)
        .unwrap_or_else(|| match status.start_time {
            Some(started) => Cause::in_progress("it is running").since(started),
            None => status::awaited(
                world,
                spec.managed_by.as_deref().unwrap_or(CONTROLLER_MANAGER),
                metadata.creation_timestamp,
            ),
        });
    Some((format!("{} of {} pods have succeeded", status.succeeded, spec.completions.unwrap_or(1)), findings))
}

/// It has converged while its latest Job runs well.
pub(super) fn judge_cron_job(world: &World, cron_job: &CronJob) -> Verdict {
    let latest = world.owned::<Job>(&cron_job.metadata).into_iter().max_by_key(|job| job.metadata.creation_timestamp);
    let is_active = cron_job.spec.suspend != Some(true);
    is_active.then(|| ("its latest Job does not succeed".into(), trouble(explain_all(world, latest))))
}
