//! What an administrator decides about a machine.

use std::str::FromStr;
use std::time::Duration;

use setpoint_api::core::v1::Taint;
use setpoint_api::{Map, Quantity};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// How the node registers, and how it keeps room.
#[derive(Clone, Debug)]
pub struct Settings {
    /// For a Node that does not exist yet.
    pub labels: Map<String>,
    /// For a Node that does not exist yet.
    pub taints: Vec<Taint>,
    /// What is not for pods, by resource.
    pub reserved: Map<Quantity>,
    /// How long a node may be silent, which sets the pace of its heartbeat.
    pub grace_period: Duration,
    pub thresholds: Vec<Threshold>,
    /// The most time that a pod gets to end in, when a soft threshold evicts it.
    pub longest_eviction_grace: Duration,
    /// How long a pressure condition outlasts its cause.
    pub pressure_transition: Duration,
    /// The percentage of the image disk in use at which unused images are removed. At 100 they never are.
    pub images_high_percent: u8,
    /// The percentage at which that stops.
    pub images_low_percent: u8,
    /// How long a new image is safe.
    pub images_least_age: Duration,
    /// The size at which a container's log is rotated.
    pub log_bytes: u64,
    /// How many files of log one run of a container has, with the one that it writes. At least 2.
    pub log_files: usize,
}

impl Default for Settings {
    fn default() -> Self {
        // Kubernetes' percentages alone would stop every pod on a large disk that has hundreds of gigabytes free.
        let hard = [
            (Signal::Memory, Amount::Units(100 * MIB)),
            (Signal::NodeBytes, Amount::PercentUpTo(10.0, 10 * GIB)),
            (Signal::NodeInodes, Amount::Percent(5.0)),
            (Signal::ImageBytes, Amount::PercentUpTo(15.0, 15 * GIB)),
            (Signal::ImageInodes, Amount::Percent(5.0)),
        ];
        Self {
            labels: Map::new(),
            taints: Vec::new(),
            reserved: Map::new(),
            grace_period: Duration::from_secs(50),
            thresholds: hard.map(|(signal, least)| Threshold { signal, least, patience: None }).into(),
            longest_eviction_grace: Duration::ZERO,
            pressure_transition: Duration::from_secs(300),
            images_high_percent: 85,
            images_low_percent: 80,
            images_least_age: Duration::from_secs(120),
            log_bytes: 10 * MIB,
            log_files: 5,
        }
    }
}

/// Something that a machine can run out of. The most urgent comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Signal {
    Memory,
    NodeBytes,
    NodeInodes,
    ImageBytes,
    ImageInodes,
    Processes,
}

impl Signal {
    const ALL: [Self; 6] =
        [Self::Memory, Self::NodeBytes, Self::NodeInodes, Self::ImageBytes, Self::ImageInodes, Self::Processes];

    /// Its name in flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Memory => "memory.available",
            Self::NodeBytes => "nodefs.available",
            Self::NodeInodes => "nodefs.inodesFree",
            Self::ImageBytes => "imagefs.available",
            Self::ImageInodes => "imagefs.inodesFree",
            Self::Processes => "pid.available",
        }
    }

    /// The resource that it is a measure of.
    pub(super) fn resource(self) -> &'static str {
        match self {
            Self::Memory => "memory",
            Self::NodeBytes | Self::ImageBytes => "ephemeral-storage",
            Self::NodeInodes | Self::ImageInodes => "inodes",
            Self::Processes => "pids",
        }
    }
}

impl FromStr for Signal {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = Self::ALL.into_iter().find(|signal| signal.name() == name);
        known.ok_or_else(|| format!("{name:?} is not a signal; use {}", Self::ALL.map(Self::name).join(", ")))
    }
}

/// So much of a signal, or such a part of all that there is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Units(u64),
    Percent(f64),
    /// The lower of a percentage and so many units.
    PercentUpTo(f64, u64),
}

impl Amount {
    pub(super) fn of(self, capacity: u64) -> u64 {
        match self {
            Self::Units(units) => units,
            // In Kubernetes, 100% turns a threshold off, as 0% does.
            Self::Percent(percent) if percent >= 100.0 => 0,
            Self::Percent(percent) => (capacity as f64 * percent / 100.0) as u64,
            Self::PercentUpTo(percent, most) => Self::Percent(percent).of(capacity).min(most),
        }
    }
}

/// When pods are evicted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Threshold {
    pub signal: Signal,
    /// What must stay available.
    pub least: Amount,
    /// How long a shortage is borne, if the threshold is a soft one.
    pub patience: Option<Duration>,
}

/// A hard threshold, such as `memory.available<100Mi` or `nodefs.available<10%`.
impl FromStr for Threshold {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (signal, amount) =
            text.split_once('<').ok_or_else(|| format!("{text:?} is not like memory.available<100Mi"))?;
        let amount = amount.trim();
        let least = match amount.strip_suffix('%') {
            Some(number) => number.parse().ok().filter(|percent| (0.0..=100.0).contains(percent)).map(Amount::Percent),
            None => amount.parse::<Quantity>().ok().and_then(|units| units.units().try_into().ok()).map(Amount::Units),
        };
        let least =
            least.ok_or_else(|| format!("{amount:?} is neither an amount, such as 100Mi, nor from 0% to 100%"))?;
        Ok(Self { signal: signal.trim().parse()?, least, patience: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_threshold_is_an_amount_or_a_percentage() {
        for (text, signal, of_1000) in [
            ("memory.available<1Ki", Signal::Memory, 1024),
            (" nodefs.inodesFree < 2.5% ", Signal::NodeInodes, 25),
            ("imagefs.available<0%", Signal::ImageBytes, 0),
            ("pid.available<100%", Signal::Processes, 0),
        ] {
            let threshold: Threshold = text.parse().unwrap();
            assert_eq!((threshold.signal, threshold.least.of(1000)), (signal, of_1000), "{text}");
        }
    }

    #[test]
    fn by_default_a_large_disk_keeps_no_more_free_than_one_of_100_gib() {
        let kept = |capacity: u64| {
            let of_bytes = Settings::default().thresholds.into_iter();
            let of_bytes = of_bytes.filter(|threshold| threshold.signal.resource() == "ephemeral-storage");
            Vec::from_iter(of_bytes.map(|threshold| threshold.least.of(capacity * GIB) / GIB))
        };
        assert_eq!([20, 100, 4000].map(kept), [[2, 3], [10, 15], [10, 15]]);
    }

    #[test]
    fn a_wrong_threshold_names_the_wrong_part() {
        for (text, part) in [
            ("memory.available>1", "memory.available>1"),
            ("memory<1", "\"memory\""),
            ("pid.available<-1", "-1"),
            ("pid.available<101%", "101%"),
            ("pid.available<NaN%", "NaN%"),
            ("pid.available<", "\"\""),
        ] {
            assert!(text.parse::<Threshold>().unwrap_err().contains(part), "{text}");
        }
    }

    #[test]
    fn no_accepted_percentage_asks_for_more_than_there_is() {
        let mut random = fastrand::Rng::with_seed(1);
        let pieces = ["0", "1", "9", "50", ".", "e", "-", "+", "inf", "<", "é", " "];
        for _ in 0..2000 {
            let number: String = (0..random.usize(..5)).filter_map(|_| random.choice(pieces)).collect();
            if let Ok(threshold) = format!("pid.available<{number}%").parse::<Threshold>() {
                assert!(threshold.least.of(1000) < 1000, "{number}");
            }
        }
    }
}
