//! Work that ends.

use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::core::v1::{Event, Pod};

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
    let left = spec.completions.map_or(1, |completions| completions.saturating_sub(status.succeeded));
    let is_short = usize::try_from(left.min(spec.parallelism.unwrap_or(1))).is_ok_and(|wanted| running.len() < wanted);
    let is_idle = running.is_empty();
    let findings = some(trouble(explain_all(world, running)))
        .or_else(|| is_short.then(|| refusals::in_events(world, metadata, &spec.template.spec))?)
        .or_else(|| is_idle.then(last_failure)?)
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
    let CronJob { metadata, spec, status, .. } = cron_job;
    if spec.suspend == Some(true) {
        return None;
    }
    let is_news = |event: &Event| {
        event.reason == "FailedCreate"
            && Some(event.last_timestamp)
                > status.last_schedule_time.max(latest.map(|it| it.metadata.creation_timestamp))
    };
    Some(match world.warning(metadata, is_news) {
        Some(event) => {
            let template = &spec.job_template.spec.template.spec;
            (
                "it cannot create its Job".into(),
                refusals::read(world, metadata, template, &event.message, event.first_timestamp),
            )
        }
        None => ("its latest Job does not succeed".into(), trouble(explain_all(world, latest))),
    })
}
