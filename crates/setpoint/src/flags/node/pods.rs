//! The flags of the pod life cycle.

use std::time::Duration;

use clap::{Args, value_parser};
use setpoint_node::agent::PodSettings;

use crate::flags::values;

#[derive(Clone, Debug, Args)]
pub(crate) struct PodFlags {
    /// How many images are pulled at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..))]
    max_parallel_image_pulls: u16,
    /// The longest wait before a container that keeps ending is started again, from 1s to 5m
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = restart_period)]
    max_container_restart_period: Duration,
}

impl PodFlags {
    pub(crate) fn settings(&self) -> PodSettings {
        PodSettings {
            parallel_pulls: self.max_parallel_image_pulls,
            longest_back_off: self.max_container_restart_period,
        }
    }
}

fn restart_period(text: &str) -> Result<Duration, &'static str> {
    let allowed = Duration::from_secs(1)..=Duration::from_secs(300);
    Some(values::duration(text)?).filter(|period| allowed.contains(period)).ok_or("must be from 1s to 5m")
}
