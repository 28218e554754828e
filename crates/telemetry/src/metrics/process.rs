//! What the process uses, under the names that every Prometheus client gives it.

use std::fs;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use rustix::time::{ClockId, clock_gettime};
use setpoint_api::MicroTime;

use super::{Family, Metrics};

pub(super) static STARTED: LazyLock<MicroTime> = LazyLock::new(MicroTime::now);

/// What only Linux tells is left out elsewhere.
pub(super) fn usage() -> Metrics {
    let metrics = Metrics::default();
    let started = metrics.seconds("process_start_time_seconds", "When the process started, since the Unix epoch", []);
    started.get([]).set(STARTED.unix_micros() as f64 / 1e6);
    let cpu = Family::new([], Counter::<f64, AtomicU64>::default);
    let used = Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap_or_default();
    metrics.add("process_cpu_seconds", "CPU time, in user and system mode", cpu).get([]).inc_by(used.as_secs_f64());

    let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|it| it.split(' ').nth(1)?.parse::<usize>().ok());
    let resident = pages.map(|pages| pages * rustix::param::page_size());
    let files = fs::read_dir("/proc/self/fd").ok().map(Iterator::count);
    for (name, help, value) in [
        ("process_resident_memory_bytes", "Resident memory", resident),
        ("process_open_fds", "Open files and sockets", files),
    ] {
        if let Some(value) = value.and_then(|value| value.try_into().ok()) {
            metrics.gauges(name, help, []).get([]).set(value);
        }
    }
    metrics
}
