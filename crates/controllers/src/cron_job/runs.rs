//! When a CronJob's runs are due, and the Job that stands for each.

use std::iter::successors;
use std::time::Duration;

use setpoint_api::batch::v1::{CronJob, Job};
use setpoint_api::meta::v1::ObjectMeta;
use setpoint_api::{Kind, MicroTime, Time};
use setpoint_cron::{Timetable, Zone};
use setpoint_reconcile::Note;

const SCHEDULED: &str = "batch.kubernetes.io/cronjob-scheduled-timestamp";
/// More missed runs than this suggest a wrong clock.
const MANY: usize = 100;

/// The runs of one CronJob that its status does not know of.
pub(super) struct Calendar<'a> {
    cron: &'a CronJob,
    timetable: Timetable,
    since: Time,
    /// Whether the schedule names its own zone, which only objects from older clusters do.
    is_outdated: bool,
}

pub(super) struct Run {
    pub(super) time: Time,
    pub(super) local_time: String,
    /// Of its Job.
    pub(super) name: String,
    pub(super) is_too_late: bool,
    /// To be recorded when it starts.
    pub(super) warnings: Vec<Note>,
}

impl<'a> Calendar<'a> {
    pub(super) fn of(cron: &'a CronJob) -> Result<Self, Box<Note>> {
        let text = cron.spec.schedule.as_str();
        let inline = text.strip_prefix("CRON_").unwrap_or(text).strip_prefix("TZ=").and_then(|it| it.split_once(' '));
        let (zone, text) =
            inline.map_or((cron.spec.time_zone.as_deref(), text), |(zone, rest)| (Some(zone), rest.trim()));
        let refusal = |reason, message| Box::new(Note::warning(cron, reason, message));
        let zone = zone.map_or(Ok(Zone::default()), |name| {
            Zone::named(name).ok_or_else(|| refusal("UnknownTimeZone", format!("There is no time zone {name:?}")))
        })?;
        let schedule =
            text.parse().map_err(|why| refusal("UnparseableSchedule", format!("Cannot read {text:?}: {why}")))?;
        let since = cron.status.last_schedule_time.unwrap_or(cron.metadata.creation_timestamp);
        Ok(Self { cron, timetable: Timetable::new(schedule, zone), since, is_outdated: inline.is_some() })
    }

    /// The last that is not after `time`.
    pub(super) fn latest(&self, time: Time) -> Option<Time> {
        self.timetable.latest(self.since, time)
    }

    /// The first after `now`. If the clock has been set back, no run is repeated.
    pub(super) fn next(&self, now: Time) -> Option<Time> {
        let next = self.timetable.next(self.latest(now).unwrap_or(self.since));
        next.filter(|next| *next > now).or_else(|| self.timetable.next(now))
    }

    pub(super) fn due(&self, now: MicroTime) -> Option<Run> {
        let (cron, time) = (self.cron, self.latest(now.into())?);
        // No timer is exact, so a deadline of zero would allow nothing.
        let deadline = cron.spec.starting_deadline_seconds.map(|seconds| seconds.max(1));
        let is_too_late = deadline.is_some_and(|seconds| now.since(time) > Duration::from_secs(seconds.unsigned_abs()));

        let mut warnings = Vec::new();
        let from = deadline.map_or(self.since, |seconds| self.since.max(time.plus_seconds(-seconds)));
        let missed = successors(self.timetable.next(from), |run| self.timetable.next(*run));
        if missed.take_while(|run| *run <= time).nth(MANY).is_some() {
            let message =
                format!("Over {MANY} runs were missed, and only the last is made up for. Is the clock right?");
            warnings.push(Note::warning(cron, "TooManyMissedTimes", message));
        }
        if self.is_outdated {
            warnings.push(Note::warning(cron, "UnsupportedSchedule", "Move the schedule's time zone to spec.timeZone"));
        }
        Some(Run { time, local_time: self.timetable.local(time), name: job_name(cron, time), is_too_late, warnings })
    }
}

impl Run {
    pub(super) fn job(&self, cron: &CronJob) -> Job {
        let template = &cron.spec.job_template;
        let mut metadata = ObjectMeta {
            labels: template.metadata.labels.clone(),
            annotations: template.metadata.annotations.clone(),
            owner_references: vec![cron.controller_reference()],
            ..ObjectMeta::named(&cron.metadata.namespace, &self.name)
        };
        metadata.annotations.insert(SCHEDULED.into(), self.local_time.clone());
        Job { metadata, spec: template.spec.clone(), ..Job::default() }
    }
}

pub(super) fn job_name(cron: &CronJob, time: Time) -> String {
    format!("{}-{}", cron.metadata.name, time.unix() / 60)
}

/// The time of the run that `job` stands for; `None` if it was made by hand.
pub(super) fn scheduled_time(job: &Job) -> Option<Time> {
    let time: Time = job.metadata.annotations.get(SCHEDULED)?.parse().ok()?;
    let minute = job.metadata.name.strip_prefix(&job.metadata.controller()?.name)?.strip_prefix('-')?;
    (minute.parse() == Ok(time.unix() / 60)).then_some(time)
}
