//! CronJob, with its `status`.

use serde_json::Value;
use setpoint_api::Time;
use setpoint_api::batch::v1::{CronJob, CronJobStatus};
use setpoint_cron::{Schedule, Zone};

use super::job_spec;
use crate::apps::workload;
use crate::columns::{Column, age, elapsed, or_none};
use crate::core::pod::{self, fill};
use crate::facets::StatusRules;
use crate::rules::Rules;
use crate::{Context, Problems, Refusal};

/// A Job's name is 11 characters longer, and must fit in a label.
const MAX_NAME: usize = 52;

impl Rules for CronJob {
    const COLUMNS: &'static [Column] = &[
        Column::NAME,
        Column::text("Schedule", "When it starts a Job."),
        Column::text("Timezone", "The time zone of the schedule."),
        Column::new("Suspend", "boolean", "Whether it is kept from starting Jobs."),
        Column::integer("Active", "How many of its Jobs are running."),
        Column::text("Last Schedule", "How long ago it last started a Job."),
        Column::AGE,
        workload::CONTAINERS,
        workload::IMAGES,
        workload::SELECTOR,
    ];

    fn apply_defaults(&mut self) {
        let spec = &mut self.spec;
        fill(&mut spec.concurrency_policy, "Allow");
        spec.suspend.get_or_insert(false);
        spec.successful_jobs_history_limit.get_or_insert(3);
        spec.failed_jobs_history_limit.get_or_insert(1);
        job_spec::apply_defaults(&mut spec.job_template.spec);
    }

    fn prepare_create(&mut self, _: &Context) -> Result<(), Refusal> {
        self.status = CronJobStatus::default();
        self.metadata.generation = 1;
        pod::drop_disabled(&mut self.spec.job_template.spec.template.spec);
        Ok(())
    }

    fn prepare_update(&mut self, old: &Self, _: &Context) -> Result<(), Refusal> {
        self.status.clone_from(&old.status);
        pod::drop_disabled(&mut self.spec.job_template.spec.template.spec);
        self.metadata.generation += i64::from(self.spec != old.spec);
        Ok(())
    }

    fn validate(&self, old: Option<&Self>, context: &Context, problems: &Problems) {
        let (name, spec, at) = (&self.metadata.name, &self.spec, problems.at("spec"));
        if name.len() > MAX_NAME {
            let why = format_args!("must have at most {MAX_NAME} characters, since its Jobs' names add to it");
            problems.at("metadata.name").invalid(name, why);
        }
        if at.at("schedule").present(&spec.schedule)
            && let Err(why) = spec.schedule.parse::<Schedule>()
        {
            at.at("schedule").invalid(&spec.schedule, why);
        }
        if let Some(zone) = spec.time_zone.as_ref().filter(|zone| Zone::named(zone).is_none()) {
            at.at("timeZone").invalid(zone, "must be a name from the tz database, such as Europe/Lisbon");
        }
        at.at("concurrencyPolicy").one_of(&spec.concurrency_policy, &["Allow", "Forbid", "Replace"]);
        at.at("startingDeadlineSeconds").non_negative(spec.starting_deadline_seconds.unwrap_or(0));
        at.at("successfulJobsHistoryLimit").non_negative(spec.successful_jobs_history_limit.unwrap_or(0));
        at.at("failedJobsHistoryLimit").non_negative(spec.failed_jobs_history_limit.unwrap_or(0));

        let (job, at) = (&spec.job_template.spec, at.at("jobTemplate.spec"));
        job_spec::validate(job, context, &at);
        if let Some(selector) = &job.selector {
            at.at("selector").invalid(selector, "must be left out, since each Job gets its own");
        }
        if job.manual_selector == Some(true) {
            at.at("manualSelector").unsupported(true, &["false"]);
        }
        job_spec::warn(&self.metadata, old.map(|old| &old.metadata), job, problems, &at);
    }

    fn cells(&self, now: Time) -> Vec<Value> {
        let (spec, status) = (&self.spec, &self.status);
        let [containers, images] = workload::container_cells(&spec.job_template.spec.template);
        vec![
            self.metadata.name.as_str().into(),
            spec.schedule.as_str().into(),
            or_none(spec.time_zone.as_deref().unwrap_or_default()),
            if spec.suspend == Some(true) { "True" } else { "False" }.into(),
            status.active.len().into(),
            or_none(&status.last_schedule_time.map(|time| elapsed(time, now)).unwrap_or_default()),
            age(&self.metadata, now),
            containers,
            images,
            or_none(&workload::selector_text(spec.job_template.spec.selector.as_deref())),
        ]
    }
}

impl StatusRules for CronJob {
    fn prepare_status(&mut self, old: &Self, _: &Context) {
        self.spec.clone_from(&old.spec);
    }

    fn validate_status(&self, _: &Self, _: &Context, _: &Problems) {}
}
