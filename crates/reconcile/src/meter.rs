//! The client side's metrics. Those of queues, requests and elections have client-go's names.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use http::{Method, StatusCode};
use parking_lot::Mutex;
use setpoint_telemetry::metrics::{Counter, Family, Gauge, Histogram, Seconds, of_process};
use tokio::time::Instant;

/// Kubernetes' powers of ten, and more where work usually falls.
const QUEUE_BOUNDS: &[f64] =
    &[1e-8, 1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 0.005, 0.01, 0.05, 0.1, 0.5, 1.0, 5.0, 10.0, 60.0, 300.0];
const LIMITER_BOUNDS: &[f64] = &[0.005, 0.025, 0.1, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0, 15.0, 30.0, 60.0];

static FAMILIES: LazyLock<Families> = LazyLock::new(Families::new);

struct Families {
    depth: Family<Gauge, 1>,
    adds: Family<Counter, 1>,
    retries: Family<Counter, 1>,
    waits: Family<Histogram, 1>,
    work: Family<Histogram, 1>,
    unfinished: Family<Seconds, 1>,
    longest: Family<Seconds, 1>,
    reconciles: Family<Counter, 2>,
    panics: Family<Counter, 1>,
    requests: Family<Counter, 2>,
    limited: Family<Histogram, 1>,
    leading: Family<Gauge, 1>,
    meters: Mutex<HashMap<&'static str, Arc<Meter>>>,
}

impl Families {
    fn new() -> Self {
        let (all, name) = (of_process(), ["name"]);
        all.before_each_scrape(|| FAMILIES.meters.lock().values().for_each(|meter| meter.show_running()));
        Self {
            depth: all.gauges("workqueue_depth", "Keys that are due", name),
            adds: all.counters("workqueue_adds_total", "Keys that have become due", name),
            retries: all.counters("workqueue_retries_total", "Keys that were put back after a failure", name),
            waits: all.histograms("workqueue_queue_duration_seconds", "How long a key was due", name, QUEUE_BOUNDS),
            work: all.histograms("workqueue_work_duration_seconds", "How long a turn took", name, QUEUE_BOUNDS),
            unfinished: all.seconds("workqueue_unfinished_work_seconds", "The sum of the open turns' ages", name),
            longest: all.seconds("workqueue_longest_running_processor_seconds", "The oldest open turn's age", name),
            reconciles: all.counters("setpoint_controller_reconciles_total", "Turns", ["controller", "result"]),
            panics: all.counters("setpoint_controller_panics_total", "Panics that were recovered from", ["controller"]),
            requests: all.counters("rest_client_requests_total", "Requests to the API server", ["code", "method"]),
            limited: all.histograms(
                "rest_client_rate_limiter_duration_seconds",
                "How long a request waited for the client's own rate limit",
                ["verb"],
                LIMITER_BOUNDS,
            ),
            leading: all.gauges("leader_election_master_status", "1 while this process holds the Lease", name),
            meters: Mutex::default(),
        }
    }
}

/// How a turn ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    #[default]
    Success,
    /// It rested on an old view, which is usual.
    Conflict,
    Failure,
}

impl Ending {
    pub(crate) fn as_str(self) -> &'static str {
        ["success", "conflict", "failure"][self as usize]
    }
}

/// The series of one controller. All drivers of that name share them.
pub(crate) struct Meter {
    pub(crate) name: &'static str,
    pub(crate) depth: Gauge,
    pub(crate) adds: Counter,
    pub(crate) retries: Counter,
    pub(crate) waits: Histogram,
    work: Histogram,
    endings: [Counter; 3],
    /// How many turns that began at each instant are open.
    running: Mutex<BTreeMap<Instant, u32>>,
}

/// An open turn.
pub(crate) struct Running<'a> {
    meter: &'a Meter,
    pub(crate) began: Instant,
}

impl Meter {
    pub(crate) fn of(controller: &'static str) -> Arc<Self> {
        let (all, name) = (&*FAMILIES, short(controller));
        let new = || {
            all.panics.get([name]);
            let endings = [Ending::Success, Ending::Conflict, Ending::Failure];
            Arc::new(Self {
                name,
                depth: all.depth.get([name]),
                adds: all.adds.get([name]),
                retries: all.retries.get([name]),
                waits: all.waits.get([name]),
                work: all.work.get([name]),
                endings: endings.map(|ending| all.reconciles.get([name, ending.as_str()])),
                running: Mutex::default(),
            })
        };
        Arc::clone(all.meters.lock().entry(name).or_insert_with(new))
    }

    pub(crate) fn begin(&self) -> Running<'_> {
        let began = Instant::now();
        *self.running.lock().entry(began).or_default() += 1;
        Running { meter: self, began }
    }

    fn show_running(&self) {
        let running = self.running.lock();
        let age = |began: &Instant| began.elapsed().as_secs_f64();
        let sum = running.iter().fold(0.0, |sum, (began, turns)| sum + age(began) * f64::from(*turns));
        FAMILIES.unfinished.get([self.name]).set(sum);
        FAMILIES.longest.get([self.name]).set(running.keys().next().map_or(0.0, age));
    }
}

impl Running<'_> {
    pub(crate) fn end(self, ending: Ending) {
        self.meter.work.observe(self.began.elapsed().as_secs_f64());
        self.meter.endings[ending as usize].inc();
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        let mut running = self.meter.running.lock();
        if let Some(others @ 1..) = running.remove(&self.began).map(|turns| turns - 1) {
            running.insert(self.began, others);
        }
    }
}

/// As Kubernetes names the queues of its main controllers.
fn short(controller: &str) -> &str {
    match controller.trim_end_matches("-controller") {
        "daemon-set" => "daemonset",
        "endpointslice" => "endpoint_slice",
        name => name,
    }
}

/// Counts a panic of `controller` that did not stop it.
pub(crate) fn count_panic(controller: &str) {
    FAMILIES.panics.get([short(controller)]).inc();
}

/// Without a `code`, there was no answer.
pub(crate) fn count_request(method: &Method, code: Option<StatusCode>) {
    FAMILIES.requests.get([code.as_ref().map_or("<error>", StatusCode::as_str), method.as_str()]).inc();
}

pub(crate) fn count_limited(method: &Method, wait: Duration) {
    FAMILIES.limited.get([method.as_str()]).observe(wait.as_secs_f64());
}

/// Shows 1 from [`Self::won`] until it is dropped, and else 0.
pub(crate) struct Candidacy(Gauge);

impl Candidacy {
    pub(crate) fn for_lease(name: &str) -> Self {
        Self(FAMILIES.leading.get([name]))
    }

    pub(crate) fn won(&self) {
        self.0.set(1);
    }
}

impl Drop for Candidacy {
    fn drop(&mut self) {
        self.0.set(0);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn open_turns_show_their_age_until_they_end_or_are_dropped() {
        let meter = Meter::of("ageing");
        let shown = || {
            meter.show_running();
            [&FAMILIES.unfinished, &FAMILIES.longest].map(|family| family.get(["ageing"]).get())
        };
        let (first, twin) = (meter.begin(), meter.begin());
        tokio::time::advance(Duration::from_secs(2)).await;
        let later = meter.begin();
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!(shown(), [7.0, 3.0]);
        first.end(Ending::Success);
        assert_eq!(shown(), [4.0, 3.0]);
        drop((twin, later));
        assert_eq!(shown(), [0.0, 0.0]);
        assert!(of_process().text().contains("workqueue_work_duration_seconds_sum{name=\"ageing\"} 3"));
    }
}
