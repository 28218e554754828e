//! The `batch` group.

mod cron_job;
mod indexes;
mod job;
mod job_spec;
mod job_status;
