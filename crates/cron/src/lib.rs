//! When a CronJob is due, for the API server's validation and for the controller alike.
//!
//! A [`Schedule`] is cron's five fields or a shorthand. A [`Timetable`] is a schedule in a [`Zone`]: the instants at
//! which that zone's clocks show a matching minute. So a minute that the clocks skip in spring has no run, and one that
//! they repeat in autumn has two.

mod schedule;
mod timetable;

pub use schedule::{Schedule, ScheduleError};
pub use timetable::{Timetable, Zone};
