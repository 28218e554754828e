//! The flags of the HorizontalPodAutoscaler's controller.

use std::time::Duration;

use clap::Args;
use setpoint_controllers::Autoscaling;

use super::values::{duration, duration_or_zero};

#[derive(Debug, Args)]
pub(super) struct Autoscaler {
    /// The time between two evaluations of an autoscaler
    #[arg(long, value_name = "DURATION", value_parser = duration, default_value = "15s")]
    horizontal_pod_autoscaler_sync_period: Duration,
    /// How far from 1 the ratio of a metric to its target may be without a change of size
    #[arg(long, value_name = "RATIO", value_parser = tolerance, default_value = "0.1", allow_negative_numbers = true)]
    horizontal_pod_autoscaler_tolerance: f64,
    /// For how long a recommended size holds off a lower one
    #[arg(long, value_name = "DURATION", value_parser = duration_or_zero, default_value = "5m")]
    horizontal_pod_autoscaler_downscale_stabilization: Duration,
    /// For how long after a pod's start its CPU counts only from the moment that it is ready
    #[arg(long, value_name = "DURATION", value_parser = duration_or_zero, default_value = "5m")]
    horizontal_pod_autoscaler_cpu_initialization_period: Duration,
    /// A pod that has been unready since this soon after its start has never been ready
    #[arg(long, value_name = "DURATION", value_parser = duration_or_zero, default_value = "30s")]
    horizontal_pod_autoscaler_initial_readiness_delay: Duration,
}

impl Autoscaler {
    pub(super) fn config(&self) -> Autoscaling {
        Autoscaling {
            sync_period: self.horizontal_pod_autoscaler_sync_period,
            tolerance: self.horizontal_pod_autoscaler_tolerance,
            downscale_stabilization: self.horizontal_pod_autoscaler_downscale_stabilization,
            cpu_initialization_period: self.horizontal_pod_autoscaler_cpu_initialization_period,
            initial_readiness_delay: self.horizontal_pod_autoscaler_initial_readiness_delay,
        }
    }
}

fn tolerance(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|ratio| (0.0..f64::INFINITY).contains(ratio)).ok_or("use a number from 0 up, such as 0.1")
}

#[cfg(test)]
mod tests {
    use clap::{Command, FromArgMatches};

    use super::*;

    fn read(flags: &[&str]) -> Result<Autoscaling, clap::Error> {
        let given = Autoscaler::augment_args(Command::new("up").no_binary_name(true)).try_get_matches_from(flags)?;
        Ok(Autoscaler::from_arg_matches(&given)?.config())
    }

    #[test]
    fn the_defaults_are_the_controllers_and_nonsense_is_refused() {
        assert_eq!(read(&[]).unwrap(), Autoscaling::default());
        for flag in ["tolerance=-0.1", "tolerance=NaN", "tolerance=inf", "sync-period=0s"] {
            let error = read(&[&format!("--horizontal-pod-autoscaler-{flag}")]).unwrap_err();
            assert!(error.to_string().contains("use a"), "{error}");
        }
    }
}
