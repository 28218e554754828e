//! Which thresholds are crossed, and for how long.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use crate::agent::machine::Pressure;
use crate::agent::machine::host::{Disk, Level};
use crate::agent::machine::settings::{Settings, Signal, Threshold};

/// The bounds on the time between looks.
const PAUSE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(10));
/// The looks come soon enough for memory that is taken at this many bytes a second.
const BRISK_GROWTH: u64 = 100 << 20;

/// One look at the machine. `None` is what could not be read.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::agent::machine) struct Gauges {
    pub(super) memory: Level,
    pub(super) node_disk: Option<Disk>,
    pub(super) image_disk: Option<Disk>,
    pub(super) processes: Option<Level>,
}

impl Gauges {
    fn level(&self, signal: Signal) -> Option<Level> {
        let level = match signal {
            Signal::Memory => self.memory,
            Signal::NodeBytes => self.node_disk?.bytes,
            Signal::NodeInodes => self.node_disk?.inodes,
            Signal::ImageBytes => self.image_disk?.bytes,
            Signal::ImageInodes => self.image_disk?.inodes,
            Signal::Processes => self.processes?,
        };
        // Btrfs, for one, has no fixed number of inodes, and reports none.
        (level.capacity > 0).then_some(level)
    }

    pub(super) fn has_one_disk(&self) -> bool {
        self.node_disk.zip(self.image_disk).is_none_or(|(node, image)| node.device == image.device)
    }

    /// How long the next look can wait.
    pub(super) fn pause(&self, settings: &Settings) -> Duration {
        let of_memory = settings.thresholds.iter().filter(|threshold| threshold.signal == Signal::Memory);
        let Some(least) = of_memory.map(|threshold| threshold.least.of(self.memory.capacity)).max() else {
            return PAUSE.1;
        };
        Duration::from_secs(self.memory.available.saturating_sub(least) / BRISK_GROWTH).clamp(PAUSE.0, PAUSE.1)
    }
}

/// A threshold that calls for action.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::agent::machine) struct Shortage {
    pub(super) threshold: Threshold,
    pub(super) level: Level,
}

/// What earlier looks found.
#[derive(Default)]
pub(in crate::agent::machine) struct Strain {
    /// Since when each threshold, by its place in the settings, has been crossed without a break.
    crossed_since: BTreeMap<usize, Instant>,
    last_short: BTreeMap<Signal, Instant>,
}

impl Strain {
    /// Takes in a look, and returns the node's conditions and the most urgent shortage that is due.
    pub(super) fn observe(
        &mut self,
        settings: &Settings,
        gauges: &Gauges,
        now: Instant,
    ) -> (Pressure, Option<Shortage>) {
        self.last_short.retain(|_, last| now.duration_since(*last) < settings.pressure_transition);
        let mut due = Vec::new();
        for (index, &threshold) in settings.thresholds.iter().enumerate() {
            let level = gauges.level(threshold.signal);
            let Some(level) = level.filter(|level| level.available < threshold.least.of(level.capacity)) else {
                self.crossed_since.remove(&index);
                continue;
            };
            self.last_short.insert(threshold.signal, now);
            let since = *self.crossed_since.entry(index).or_insert(now);
            if now.duration_since(since) >= threshold.patience.unwrap_or_default() {
                due.push(Shortage { threshold, level });
            }
        }
        let short = |signal| self.last_short.contains_key(&signal);
        let pressure = Pressure {
            memory: short(Signal::Memory),
            disk: [Signal::NodeBytes, Signal::NodeInodes, Signal::ImageBytes, Signal::ImageInodes]
                .into_iter()
                .any(short),
            processes: short(Signal::Processes),
        };
        (pressure, due.into_iter().min_by_key(|due| (due.threshold.signal, due.threshold.patience)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(thresholds: &[(&str, Option<u64>)]) -> Settings {
        let threshold = |(text, seconds): &(&str, Option<u64>)| Threshold {
            patience: seconds.map(Duration::from_secs),
            ..text.parse().unwrap()
        };
        Settings { thresholds: thresholds.iter().map(threshold).collect(), ..Settings::default() }
    }

    fn memory(available: u64) -> Gauges {
        Gauges { memory: Level { capacity: 1000, available }, ..Gauges::default() }
    }

    #[test]
    fn a_soft_threshold_waits_a_hard_one_does_not_and_the_condition_outlasts_both() {
        let settings = settings(&[("memory.available<50%", Some(60)), ("memory.available<100", None)]);
        let (mut strain, began) = (Strain::default(), Instant::now());
        for (second, available, pressed, due) in [
            (0, 500, false, "none"),
            (10, 499, true, "none"),
            (60, 600, true, "none"),
            (70, 400, true, "none"),
            (130, 400, true, "soft"),
            (140, 99, true, "hard"),
            (439, 900, true, "none"),
            (440, 900, false, "none"),
        ] {
            let (pressure, shortage) =
                strain.observe(&settings, &memory(available), began + Duration::from_secs(second));
            let kind = shortage.map_or("none", |due| if due.threshold.patience.is_some() { "soft" } else { "hard" });
            assert_eq!((pressure.memory, kind), (pressed, due), "at {second} s");
        }
    }

    #[test]
    fn memory_comes_before_disk() {
        let settings = settings(&[("nodefs.available<10%", None), ("memory.available<100", None)]);
        let full = Disk { bytes: Level { capacity: 100, available: 1 }, ..Disk::default() };
        let gauges = Gauges { node_disk: Some(full), ..memory(1) };
        let (pressure, shortage) = Strain::default().observe(&settings, &gauges, Instant::now());
        assert_eq!(pressure, Pressure { memory: true, disk: true, processes: false });
        assert_eq!(shortage.unwrap().threshold.signal, Signal::Memory);
    }

    #[test]
    fn what_is_not_measured_is_not_short() {
        let settings = settings(&[("nodefs.inodesFree<1000", None), ("pid.available<10", None)]);
        let gauges = Gauges { node_disk: Some(Disk::default()), ..memory(1) };
        assert_eq!(Strain::default().observe(&settings, &gauges, Instant::now()), (Pressure::default(), None));
    }

    #[test]
    fn looks_come_sooner_as_memory_runs_out() {
        let pauses = [8000, 400, 50].map(|mebibytes| memory(mebibytes << 20).pause(&Settings::default()).as_secs());
        assert_eq!(pauses, [10, 3, 1]);
    }
}
